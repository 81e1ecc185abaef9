"""Every command on xBD: many small, turned JPEG images, where the other suites have one large."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.commands import Row
from benchmarks.measure import through_api, through_cli

QUICK = {"preset": "fast", "steps": 20}

Call = tuple[str, Any, Path | None, dict[str, Any]]


def tour(xbd: Path, model: Path, out: Path) -> Iterator[Row]:
    """`xbd` is one split, and `model` grades its pairs."""
    labels = sorted(xbd.glob("labels/*_post_disaster.json"), key=lambda path: -path.stat().st_size)
    for chosen in (labels[:2], labels):
        folder = out / str(len(chosen))
        for label in chosen:
            for file in xbd.glob(f"*/{label.stem.removesuffix('post_disaster')}*"):
                (folder / "xbd" / file.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, folder / "xbd" / file.parent.name / file.name)
        for name, source, output, options in _calls(folder, model, chosen[0].stem):
            if name == "import masks":  # the chips' own side files are no masks
                for file in source.glob("*/*.[!t]*"):
                    file.unlink()
            cli, api = (way(name, source, output, **options) for way in (through_cli, through_api))
            yield {
                "command": name, "pairs": len(chosen), "CLI s": cli.wall, "API s": api.call,
                "peak MB": round(cli.peak_mb),
            }  # fmt: skip


def _calls(out: Path, model: Path, first: str) -> list[Call]:
    images, labels, damage = out / "data/images", out / "data/labels", out / "damage.gpkg"
    pair = {"before": out / "data/before"}
    one = images / f"{first.removesuffix('_post_disaster')}.tif"
    grades = {"1": "a", "2": "b", "3": "c", "4": "d"}
    return [
        ("import xbd", out / "xbd", out / "data", {"class_map": {"un-classified": "no-damage"}}),
        ("info", images, None, {}),
        ("prepare", images, out / "prepared", {"resolution": 0.5}),
        ("tile", images, out / "dataset", {"labels": labels, "stride": 512} | pair),
        ("train", out / "dataset", out / "m.safetensors", QUICK),
        ("predict", images, out / "scores", {"models": model} | pair),
        ("vectorize", out / "scores", damage, {}),
        ("evaluate", damage, None, {"reference": labels}),
        ("assess", damage, out / "buildings.gpkg", {"buildings": labels}),
        ("report", damage, out / "report", {"buildings": out / "buildings.gpkg"}),
        ("preview", damage, out / "damage.png", {"images": one}),
        ("run", images, out / "run", {"models": model, "buildings": labels} | pair),
        ("export classified-tiles", out / "dataset", out / "chips", {}),
        ("import classified-tiles", out / "chips", out / "joined", {}),
        ("import masks", out / "chips", out / "masks", {"class_map": grades}),
        ("export onnx", model, out / "m.onnx", {}),
    ]
