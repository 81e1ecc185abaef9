"""geodamage alone: speed at three sizes, memory at ten times the area, and noisy predictions."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.inputs import Inputs, Repeats, megapixels
from benchmarks.measure import through_api, through_cli, through_warm_api
from geodamage.store.card import read_card

Row = dict[str, Any]
Call = tuple[str, Path, Path | None, dict[str, Any]]

SIZES = [(1, 1), (5, 5), (10, 10)]
AREAS = {"1 km²": (10, 10), "10 km², 20 km wide": (200, 5)}
TINY = {"arch": "pan", "encoder": "test_resnet", "pretrained": False, "epochs": 1}


def _calls(
    inputs: Inputs, repeats: Repeats, raw: Path, image: Path, model: Path, out: Path
) -> list[Call]:
    labels = inputs.labels(repeats)
    return [
        ("prepare", raw, out / "prepared.tif", {}),
        ("tile", image, out / "dataset", {"labels": labels}),
        ("predict", image, out / "scores.tif", {"models": model}),
        ("vectorize", inputs.prediction(repeats), out / "damage.gpkg", {}),
        ("evaluate", out / "damage.gpkg", None, {"reference": labels}),
    ]


def speed(inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    through_cli("predict", inputs.image((1, 1)), out / "warm.tif", models=model)
    for repeats in SIZES:
        image = inputs.image(repeats)
        calls = _calls(inputs, repeats, inputs.raw(repeats), image, model, out)
        calls += [("run", image, out / "run", {"models": model}), ("info", image, None, {})]
        calls += [("preview", out / "damage.gpkg", out / "damage.png", {"images": image})]
        for name, source, output, options in calls:
            cli, api = (way(name, source, output, **options) for way in (through_cli, through_api))
            size = megapixels(repeats)
            yield {
                "command": name, "Mpx": round(size), "CLI s": cli.wall, "API s": api.call,
                "CLI Mpx/s": size / cli.wall, "peak MB": round(cli.peak_mb),
            }  # fmt: skip


def run(inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    """From an orthomosaic to the report. The first call also converts the model."""
    with patch.dict(os.environ, GEODAMAGE_CACHE=str(out / "cache")):
        for repeats in (SIZES[0], SIZES[0], SIZES[-1]):
            image, first = inputs.image(repeats, jpeg=True), not (out / "cache").exists()
            cli = through_cli("run", image, out / "run", models=model)
            api = None if first else through_api("run", image, out / "run", models=model).call
            yield {
                "run": "first" if first else "later", "Mpx": round(megapixels(repeats)),
                "buildings": cli.reported["damage"]["polygons"].get("building"),
                "CLI s": cli.wall, "API s": api, "peak MB": round(cli.peak_mb),
            }  # fmt: skip


def survey(inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    """4 km², which is meant for a GPU."""
    size, image = megapixels((20, 20)), inputs.image((20, 20))
    for label, way in (("CLI", through_cli), ("API, after a first call", through_warm_api)):
        timing = way("predict", image, out / "scores.tif", models=model)
        yield {
            "predict": label, "Mpx": round(size), "s": timing.call, "Mpx/s": size / timing.call,
            "peak MB": round(timing.peak_mb),
        }  # fmt: skip


def training(inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    for repeats in SIZES:
        through_cli("tile", inputs.image(repeats), out / "dataset", labels=inputs.labels(repeats))
        for label, way in (("CLI", through_cli), ("API", through_api)):
            timing = way("train", out / "dataset", out / "m.safetensors", max_minutes=0.5)
            record = read_card(out / "m.safetensors").training
            pixels = record["steps"] * record["batch_size"] * record["crop"] ** 2
            yield {
                "train --max-minutes 0.5": label,
                "Mpx": round(megapixels(repeats)),
                "s": timing.wall,
                "Mpx/s of crops": pixels / 1e6 / record["seconds"],
                "peak MB": round(timing.peak_mb),
            }


def memory(inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    tiny, first = inputs.model("tiny", **TINY), {}
    through_cli("predict", inputs.image((1, 1)), out / "warm.tif", models=tiny, size=1024)
    for area, repeats in AREAS.items():
        image = inputs.image(repeats, jpeg=True)
        calls = _calls(inputs, repeats, image, image, tiny, out)
        calls[0][3]["resolution"], calls[2][3]["size"] = 0.0625, 1024
        calls.insert(2, ("train", out / "dataset", out / "m.safetensors", {"max_minutes": 0.3}))
        for name, source, output, options in calls:
            timing = through_cli(name, source, output, **options)
            growth = timing.peak_mb / first.setdefault(name, timing.peak_mb) - 1
            yield {
                "command": name,
                "area": area,
                "s": timing.wall,
                "peak MB": round(timing.peak_mb),
                "growth": f"{growth:+.0%}",
            }
        shutil.rmtree(out)


def noise(inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    for repeats in [(2, 1), (5, 2), (5, 4)]:
        traced = through_cli(
            "vectorize", inputs.prediction(repeats, noisy=True), out / "noisy.gpkg"
        )
        scored = through_cli("evaluate", out / "noisy.gpkg", None, reference=inputs.labels(repeats))
        yield {
            "regions": traced.reported["polygons"]["roof"],
            "vectorize s": traced.wall, "vectorize MB": round(traced.peak_mb),
            "evaluate s": scored.wall, "evaluate MB": round(scored.peak_mb),
        }  # fmt: skip
