"""The figures of the model card: python -m recipe.measure DATA OUT [--model MODEL] [PART ...]

Every map is made by the command line, with default settings.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import geopandas as gpd
import numpy as np
import rasterio
from affine import Affine

from geodamage.cli.printing import table_lines
from geodamage.repair.rules import NOT_OBSERVED, STATES

DAMAGED = STATES[1:]
MATCHING_IOU, HOUSE_M2 = 0.5, 20

Row = dict[str, Any]
# From RGB and its pixel size to the RGB of another flight.
Change = Callable[[np.ndarray, float], np.ndarray]


def at(resolution: float) -> Change:
    def change(rgb: np.ndarray, own: float) -> np.ndarray:
        kernel = cv2.INTER_AREA if resolution > own else cv2.INTER_CUBIC
        return cv2.resize(rgb, None, None, own / resolution, own / resolution, kernel)

    return change


def compressed(rgb: np.ndarray, _: float) -> np.ndarray:
    packed = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 20])[1]
    return np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR))[..., ::-1]


CHANGES: dict[str, Change] = {
    **{f"{size:.2f}": at(size) for size in (0.02, 0.1, 0.15, 0.2, 0.3)},
    "darker": lambda rgb, _: cv2.convertScaleAbs(rgb, alpha=0.5),
    "hazier": lambda rgb, _: cv2.convertScaleAbs(rgb, alpha=0.6, beta=0.4 * 200),
    "compressed": compressed,
}


def changed(images: Path, change: Change, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for path in (path for path in images.glob("*.tif") if not (folder / path.name).exists()):
        with rasterio.open(path) as image:
            rgb = change(np.dstack(list(image.read([1, 2, 3]))), image.res[0])
            height, width = rgb.shape[:2]
            placed = image.transform @ Affine.scale(image.width / width, image.height / height)
            mask = cv2.resize(image.dataset_mask(), (width, height), None, 0, 0, cv2.INTER_NEAREST)
            with rasterio.open(
                folder / path.name, "w", "GTiff", width, height, 3, image.crs, placed, "uint8"
            ) as copy:
                copy.write(rgb.transpose(2, 0, 1))
                copy.write_mask(mask)
    return folder


def command(*words: object) -> Any:
    line = [sys.executable, "-m", "geodamage", *map(str, words), "--json", "--quiet"]
    return json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)


def pixel_f1(result: Row) -> Row:
    return {row["class"]: row["f1"] for row in result["accuracy"]["rows"] if row["image"] == "All"}


def listed(path: Path) -> gpd.GeoDataFrame:
    return gpd.read_file(path, layer="buildings")


def object_f1(found: gpd.GeoSeries, truth: gpd.GeoSeries) -> float:
    """At an IoU over a half, an outline can match only one other."""
    found = found.to_crs(truth.crs)
    own, other = (each.values[rows] for each, rows in zip(
        (found, truth), truth.sindex.query(found, "intersects"), strict=True
    ))  # fmt: skip
    shared = own.intersection(other).area
    matches = (shared / (own.area + other.area - shared) >= MATCHING_IOU).sum()
    return float(2 * matches / (len(found) + len(truth)))


def storm(split: Path, images: Path, out: Path, model: str) -> Row:
    labels, footprints = split / "labels.gpkg", split / "buildings.gpkg"
    truth = out.with_name("labelled.gpkg")
    command("assess", labels, "--image", split / "images", "--buildings", footprints, "-o", truth)
    run = ("run", images, "--model", model, "-o", out)
    row = pixel_f1(command(*run, "--reference", labels))
    row["objects"] = object_f1(listed(out / "buildings.gpkg").geometry, listed(truth).geometry)
    command(*run, "--buildings", footprints)
    known, mapped = listed(truth), listed(out / "buildings.gpkg")
    # The labels leave out disputed ground, where the model may still find damage.
    chosen = {"undisputed": known.observed_pct > 99, "damaged": known.state != NOT_OBSERVED}
    for name, rows in chosen.items():
        true, called = (each.state[rows].isin(DAMAGED) for each in (known, mapped))
        row[name] = float(2 * (true & called).sum() / (true.sum() + called.sum()))
    counts = {"found": true & called, "missed": true & ~called, "false": ~true & called}
    return row | {name: int(rows.sum()) for name, rows in counts.items()}


def undamaged(split: Path, out: Path, model: str) -> Row:
    reference = ("--reference", split / "labels") if (split / "labels").exists() else ()
    result = command("run", split / "images", "--model", model, *reference, "-o", out)
    states = listed(out / "buildings.gpkg").query(f"roof_m2 > {HOUSE_M2}").state
    damaged = states.isin(DAMAGED)
    return {
        "building F1": pixel_f1(result)["building"] if reference else None,
        "buildings": len(states), "damaged": int(damaged.sum()),
        "damaged %": float(100 * damaged.mean()), "tarped": int((states == "tarped").sum()),
    }  # fmt: skip


def lines(data: Path, out: Path, model: str, parts: list[str]) -> Iterator[str]:
    split, rows = data / "storm" / "val", []
    for name in (name for name in ("storm", *CHANGES) if name in parts):
        images = split / "images"
        if name in CHANGES:
            images = changed(images, CHANGES[name], out / "images" / name)
        rows.append({"imagery": name} | storm(split, images, out / name, model))
    yield from table_lines(rows) if rows else ()
    rows = [
        {"imagery": name} | undamaged(data / name / "val", out / name, model)
        for name in ("intact", "drone")
        if name in parts
    ]
    yield from table_lines(rows) if rows else ()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", default=["storm", *CHANGES, "intact", "drone"])
    parser.add_argument("--model", default="roofs")
    for line in lines(**vars(parser.parse_intermixed_args())):
        print(line)


if __name__ == "__main__":
    main()
