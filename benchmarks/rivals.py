"""geodamage beside its peers, on the same files and weights.

Our times are whole processes. A Python peer's time is its call alone, without its imports.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import rasterio

from benchmarks.commands import Row
from benchmarks.inputs import Inputs, megapixels
from benchmarks.measure import Timing, best_of, measure, through_cli
from geodamage.geo.blocks import thread_count

SCRIPTS = Path(__file__).parent / "peers"
MEDIUM, LARGE = (5, 5), (10, 10)


@dataclass(frozen=True)
class Peers:
    folder: Path

    def script(self, name: str, *arguments: object) -> Timing:
        return measure(self.folder / "bin/python", SCRIPTS / f"{name}.py", *arguments)

    def gdals(self, tool: str) -> dict[str, Callable[..., Timing]]:
        """By version: the system's GDAL, and the one installed with the peers."""
        own, found = self.folder / "gdal", {}
        data = {"PROJ_DATA": str(own / "share/proj"), "GDAL_DATA": str(own / "share/gdal")}
        for folder, environment in ((None, {}), (own / "bin", data)):
            if warp := shutil.which("gdalwarp", path=folder):
                version = (
                    subprocess.check_output([warp, "--version"], text=True).split()[1].rstrip(",")
                )
                program = shutil.which(tool, path=folder) or shutil.which(f"{tool}.py", path=folder)
                found[version] = partial(measure, program, **environment)
        return found


def _row(tool: str, seconds: float, timing: Timing, size: float, **more: object) -> Row:
    return {
        "tool": tool,
        "s": seconds,
        "Mpx/s": size / seconds,
        "peak MB": round(timing.peak_mb),
    } | more


def predict(peers: Peers, inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    image, size = inputs.image(MEDIUM), megapixels(MEDIUM)
    from safetensors.torch import save_file

    from geodamage.learn.model_file import load_model

    save_file(load_model(model).network.state_dict(), out / "named.safetensors")
    peers.script("export", out / "named.safetensors", out / "exported")
    times = {}
    for peer, precision in [
        ("habitat-mapper", "fp32"),
        ("geo-inference", "fp32"),
        ("geoai", "fp32"),
        ("geoai", "bf16"),
    ]:
        timing = peers.script(
            "predict", peer, out / "exported", image, out / f"{peer}.tif", "--precision", precision
        )
        times[peer, precision] = timing.call
        yield _row(f"{peer}, {precision}", timing.call, timing, size, ratio="")
    fastest = min(seconds for (_, precision), seconds in times.items() if precision == "fp32")
    runs = {
        "their windows": {"recipe": "paper"},
        "defaults": {},
        "defaults, bf16": {"precision": "half"},
        "defaults, fp32": {"precision": "fp32"},
    }
    for label, options in runs.items():
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, GEODAMAGE_CACHE=cache):
            for turn in ["first run", "cached"] if not options else ["first run"]:
                timing = through_cli("predict", image, out / "ours.tif", models=model, **options)
                yield _row(
                    f"geodamage, {label}, {turn}",
                    timing.wall,
                    timing,
                    size,
                    ratio=f"{fastest / timing.wall:.1f}x",
                )


def prepare(peers: Peers, inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    threads, size = thread_count(), megapixels(MEDIUM)
    options = (
        "TILED=YES BLOCKXSIZE=512 BLOCKYSIZE=512 COMPRESS=ZSTD ZSTD_LEVEL=1 INTERLEAVE=BAND "
        f"PREDICTOR=2 NUM_THREADS={threads}"
    )
    for label, in_degrees in (("resampling", False), ("reprojecting", True)):
        source = inputs.raw(MEDIUM, in_degrees)
        ours = best_of(3, partial(through_cli, "prepare", source, out / "ours.tif"))
        with rasterio.open(out / "ours.tif") as dataset:
            grid = ["-t_srs", dataset.crs, "-te", *dataset.bounds, "-tr", 0.05, 0.05]
        flags = [
            "-q",
            "-overwrite",
            "-multi",
            "-r",
            "cubic",
            "-wo",
            f"NUM_THREADS={threads}",
            *grid,
        ]
        flags += [word for option in options.split() for word in ("-co", option)]
        yield _row(f"geodamage, {label}", ours.wall, ours, size, ratio="", difference="")
        for version, run in peers.gdals("gdalwarp").items():
            theirs = best_of(3, partial(run, *flags, source, out / "theirs.tif"))
            more = {
                "ratio": f"{theirs.wall / ours.wall:.1f}x",
                "difference": _mean_difference(out / "ours.tif", out / "theirs.tif"),
            }
            yield _row(f"gdalwarp {version}, {label}", theirs.wall, theirs, size, **more)


def _mean_difference(first: Path, second: Path) -> float:
    total = count = 0
    with rasterio.open(first) as ours, rasterio.open(second) as theirs:
        for _, window in ours.block_windows():
            pixels = ours.read(window=window, masked=True).astype(np.int16)
            gaps = abs(pixels - theirs.read((1, 2, 3), window=window)).compressed()
            total, count = total + gaps.sum(), count + gaps.size
    return total / count


def tile(peers: Peers, inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    repeats = (3, 3)  # one file per tile fills a disk quickly
    image, labels, size = inputs.image(repeats), inputs.labels(repeats), megapixels(repeats)
    theirs = peers.script("tile", image, labels, out / "theirs")
    ours = best_of(3, partial(through_cli, "tile", image, out / "ours", labels=labels))
    for tool, timing, folder in (("geoai", theirs, "theirs"), ("geodamage", ours, "ours")):
        disk = sum(path.stat().st_size for path in (out / folder).rglob("*"))
        more = {
            "tiles": timing.reported["tiles"],
            "disk MB": round(disk / 1e6),
            "ratio": f"{theirs.call / timing.call:.1f}x",
        }
        yield _row(tool, timing.call, timing, size, **more)


def vectorize(peers: Peers, inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    for label, repeats, noisy in (
        ("10,000 regions", LARGE, False),
        ("a million regions", (5, 4), True),
    ):
        mask, size = inputs.prediction(repeats, noisy, as_mask=True), megapixels(repeats)
        tries, scores = 1 if noisy else 3, inputs.prediction(repeats, noisy)
        ours = best_of(tries, partial(_afresh, out, through_cli, "vectorize", scores))
        yield _row(f"geodamage, {label}", ours.wall, ours, size, ratio="")
        tools = {
            f"gdal_polygonize {version}": partial(run, "-q", "-mask", mask, mask, "-of", "GPKG")
            for version, run in peers.gdals("gdal_polygonize").items()
        }
        tools |= {} if noisy else {"geoai": partial(peers.script, "vectorize", mask)}
        for tool, run in tools.items():
            theirs = best_of(tries, partial(_afresh, out, run))
            yield _row(
                f"{tool}, {label}",
                theirs.call,
                theirs,
                size,
                ratio=f"{theirs.call / ours.wall:.1f}x",
            )


def _afresh(out: Path, run: Callable[..., Timing], *arguments: object) -> Timing:
    (out / "polygons.gpkg").unlink(missing_ok=True)
    return run(*arguments, out / "polygons.gpkg")
