"""`export onnx`: a model for other runtimes."""

from dataclasses import dataclass
from pathlib import Path

from geodamage.geo.files import PathLike
from geodamage.store.card import ModelFile
from geodamage.store.geopackage import require_suffix
from geodamage.store.provenance import TAG, Provenance
from geodamage.store.staging import staged


@dataclass(frozen=True)
class OnnxResult:
    output: str
    status: str
    classes: list[str]
    difference: float  # the largest gap between its scores and the original's


def export_onnx(model: PathLike, output: PathLike, *, overwrite: bool = False) -> OnnxResult:
    """Write a graph from RGB bytes to scores, with the classes in its metadata."""
    path, file = Path(output), ModelFile.open(model)
    require_suffix(path, ".onnx")
    made = Provenance.of("export onnx", path, [file.origin], {}, file.sha256)

    from geodamage.learn.model_file import load_model
    from geodamage.learn.onnx_file import read_tags, write_onnx

    tags = read_tags(path) if path.exists() else {}
    unchanged = path.exists() and made.is_current(path, Provenance.parse(tags.get(TAG)), overwrite)
    if not unchanged:
        with staged(path) as draft:
            write_onnx(load_model(model), draft, {TAG: made.text})
        tags = read_tags(path)
    status = "unchanged" if unchanged else "written"
    return OnnxResult(str(path), status, file.card.classes, float(tags["difference"]))
