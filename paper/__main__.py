"""Scores the published models, or retrains them, and sets each beside the paper's table."""

import argparse
import math
import shlex
import sys
from pathlib import Path
from typing import Any

import numpy as np

from geodamage.cli import app
from geodamage.cli.printing import table_lines
from geodamage.errors import GeodamageError, InputError
from geodamage.geo.crs import to_degrees
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.evaluate import TOTAL, evaluate
from geodamage.pipeline.scoring.tally import Counts
from geodamage.store.damage import read_coverage
from geodamage.store.table import csv_bytes
from paper.download import Download
from paper.published import LOCATIONS, RUNS, Run

Row = dict[str, Any]


def geodamage(*words: object) -> None:
    """Each step is an ordinary command, which skips what is already done."""
    print("geodamage", shlex.join(map(str, words)), file=sys.stderr)
    if code := app([str(word) for word in words], standalone_mode=False):
        sys.exit(code)


def imported(run: Run, download: Download, out: Path) -> Path:
    geodamage(
        "import", "arcgis-model", download.part(run.name), "-o", model := out / "model.safetensors"
    )
    return model


def retrained(run: Run, download: Download, out: Path, options: argparse.Namespace) -> Path:
    labels = download.polygons(f"Training_Polygons_{run.labels}")
    source = VectorSource.open(labels)
    images = [
        image for place in run.places for image in download.images(f"Training_Images_{place}")
    ]
    geodamage(
        "tile", *(image for image in images if _has_layer(source, image.stem)), "--labels", labels,
        "--boundary", download.polygons("Image_Boundary_Polygons"), "--recipe", "paper",
        *(word for name in run.counts for word in ("--class", name)),
        "-o", out / "dataset", *shlex.split(options.tile_options),
    )  # fmt: skip
    geodamage(
        "train", out / "dataset", "--recipe", "paper", "--resume",
        "-o", model := out / "model.safetensors", *shlex.split(options.train_options),
    )  # fmt: skip
    return model


def _has_layer(source: VectorSource, image: str) -> bool:
    """An image with no damage of a class may have no layer for it, and gives no tile."""
    try:
        source.layer_for(image)
    except InputError:
        print(f"{source.path} has no layer for {image}, which is left out.", file=sys.stderr)
        return False
    return True


def scored(run: Run, model: Path, download: Download, out: Path, more: str) -> list[Row]:
    geodamage(
        "predict", *download.images("Test_Images"), "--model", model, "--recipe", "paper",
        "--boundary", download.polygons("Image_Boundary_Polygons"), "-o", out / "predictions",
        *shlex.split(more),
    )  # fmt: skip
    geodamage("vectorize", out / "predictions", "-o", damage := out / "damage.gpkg")
    groups: dict[str, list[str]] = {}
    for coverage in read_coverage(str(damage)):
        site = to_degrees(np.array([coverage.grid.centre]), coverage.grid.crs)[0]
        nearest = min(LOCATIONS, key=lambda name: math.dist(site, LOCATIONS[name]))
        groups.setdefault(f"{nearest} ", []).append(coverage.image)  # no image's name ends so
    accuracy = evaluate(
        damage, out / "accuracy.csv", reference=download.polygons("Reference_Polygons"),
        classes=list(run.counts), groups=groups, overwrite=True,
    )  # fmt: skip
    ours = {(row["image"], row["class"]): row for row in accuracy.rows}
    rows = []
    for name, by_location in run.counts.items():
        published = {f"{k} ": Counts(*each) for k, each in zip(LOCATIONS, by_location, strict=True)}
        for place, counts in (published | {TOTAL: sum(published.values(), Counts())}).items():
            found, theirs = ours.get((place, name), {}), counts.row()
            rows.append(
                {"model": run.name, "class": name, "location": place.strip()}
                | {
                    key: found.get(key)
                    for key in ("tp", "fp", "fn", "union", "precision", "recall", "f1", "iou")
                }
                | {f"paper_{key}": theirs[key] for key in ("precision", "recall", "f1", "iou")}
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser("python -m paper", description=__doc__)
    parser.add_argument("step", choices=("published", "retrained"))
    parser.add_argument("data", type=Path, help="the folder of the download")
    parser.add_argument("out", type=Path)
    for command in ("tile", "train", "predict"):
        parser.add_argument(f"--{command}-options", default="", help=f"more options for {command}")
    options = parser.parse_args()
    download, rows = Download(options.data, options.out / "unpacked"), []
    for run in RUNS:
        out = options.out / options.step / run.name
        if options.step == "published":
            model = imported(run, download, out)
        else:
            model = retrained(run, download, out, options)
        rows += scored(run, model, download, out, options.predict_options)
    table = options.out / f"{options.step}.csv"
    table.write_bytes(csv_bytes(rows[0], (row.values() for row in rows)))
    print(*table_lines(rows), f"The table is in {table}.", sep="\n")


if __name__ == "__main__":
    try:
        main()
    except GeodamageError as error:
        sys.exit(f"Error: {error}")
