"""`import arcgis-model`: a Mask2Former trained in ArcGIS, as an ordinary model."""

from dataclasses import asdict, dataclass
from pathlib import Path

from geodamage import defaults
from geodamage.errors import require
from geodamage.formats.dlpk import unpack
from geodamage.geo.files import PathLike, Paths, as_list, stamp
from geodamage.geo.raster import raster_session
from geodamage.geo.scene import Scene
from geodamage.learn.devices import find_devices
from geodamage.learn.recipe import MASK2FORMER
from geodamage.pipeline.inputs.batch import find_images
from geodamage.store.card import Card, read_card, stored_provenance
from geodamage.store.geopackage import require_suffix
from geodamage.store.provenance import Provenance
from geodamage.store.staging import scratch_beside


@dataclass(frozen=True)
class ImportedModel:
    output: str
    status: str
    classes: list[str]
    resolution: float
    window: int
    agreement_with_fp32: dict[str, float]


def import_arcgis_model(
    source: PathLike,
    output: PathLike,
    *,
    resolution: float | None = None,
    images: Paths = (),
    device: str = defaults.DEVICE,
    overwrite: bool = False,
) -> ImportedModel:
    """Convert a .dlpk, an .emd with its .pth, or a zip of either. No code in it is run.

    With `images`, 16 and 8-bit arithmetic are tried on a sample, and kept only if the map holds.
    """
    path, source = Path(output), Path(source)
    require_suffix(path, ".safetensors")
    require(source.exists(), f"{source} does not exist.")
    require(resolution is None or 0 < resolution <= 1000, "--resolution must be above 0 metres.")
    with raster_session():
        scenes = [Scene.open(*image) for image in find_images(images)] if images else []
        beside = [source.with_suffix(s) for s in (".emd", ".pth", ".dlpk") if source.is_file()]
        stamps = [stamp(source, *beside), [scene.stamp for scene in scenes]]
        named, settings = [str(source), *as_list(images)], {"resolution": resolution}
        made = Provenance.of("import arcgis-model", path, named, settings, stamps)
        unchanged = path.exists() and made.is_current(path, stored_provenance(path), overwrite)
        if not unchanged:
            _convert(source, path, resolution, scenes, device, made)
    card, status = read_card(path), "unchanged" if unchanged else "written"
    measured = card.training.get("agreement_with_fp32", {})
    return ImportedModel(str(path), status, card.classes, card.resolution, card.window, measured)


def _convert(
    source: Path,
    path: Path,
    resolution: float | None,
    scenes: list[Scene],
    device: str,
    made: Provenance,
) -> None:
    with scratch_beside(path) as scratch:
        definition, weights_file = unpack(source, scratch)
        classes, window = [name for _, name in definition.classes()], definition.window()
        require(len(set(classes)) == len(classes), f"{source} has two classes of one name.")
        mean, std = definition.normalisation()
        card = Card(
            MASK2FORMER, "swin", classes, True, resolution or definition.resolution(), mean, std,
            window, window // 4, training={"crop": window}, provenance=asdict(made),
        )  # fmt: skip

        from geodamage.learn.agreement import checked_card
        from geodamage.learn.mmseg import convert, read_weights
        from geodamage.learn.model_file import save_model

        model = convert(read_weights(weights_file, source), card, definition.bands(), source)
    if scenes:
        seen = [scene.at(card.resolution) for scene in scenes]
        model.card = checked_card(model, seen, find_devices(device)[0])
    save_model(model, path)
