"""`assess` and `report`, and how soon the report's page can be used."""

import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import Row
from benchmarks.inputs import Inputs
from benchmarks.measure import measure, through_api, through_cli
from benchmarks.town import write_town

# What an analyst would write: areas by class, and none of the rules against double counting.
OVERLAY = """
import sys, geopandas as gpd
damage = gpd.read_file(sys.argv[1], layer="damage")
homes = gpd.read_file(sys.argv[2]).to_crs(damage.crs).reset_index()
parts = homes.overlay(damage)
areas = parts.area.groupby([parts["index"], parts["class"]]).sum().unstack()
homes.join(areas).to_file(sys.argv[3])
"""


def assess(inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    for count, repeats in ((50, (1, 1)), (5000, (10, 10)), (100_000, None)):
        damage, homes = write_town(inputs.folder, count, repeats and inputs.image(repeats))
        cli, api = (
            way("assess", damage, out / "buildings.gpkg", buildings=homes, grid=100)
            for way in (through_cli, through_api)
        )
        plain = measure(sys.executable, "-c", OVERLAY, damage, homes, out / "overlay.gpkg")
        yield {
            "buildings": count, "polygons": 3 * count, "CLI s": cli.wall, "API s": api.call,
            "peak MB": round(cli.peak_mb), "GeoPandas overlay s": plain.wall,
        }  # fmt: skip


def report(inputs: Inputs, model: Path, out: Path) -> Iterator[Row]:
    for count, repeats in ((50, (1, 1)), (5000, (10, 10))):
        damage, homes = write_town(inputs.folder, count, inputs.image(repeats))
        through_cli("assess", damage, out / "buildings.gpkg", buildings=homes, grid=100)
        cli, api = (
            way("report", damage, out / "report", buildings=out / "buildings.gpkg")
            for way in (through_cli, through_api)
        )
        size = sum(file.stat().st_size for file in (out / "report").rglob("*"))
        yield {
            "buildings": count, "CLI s": cli.wall, "API s": api.call, "peak MB": round(cli.peak_mb),
            "disk MB": size / 1e6, "page usable s": _seconds_to_open(out / "report/index.html"),
        }  # fmt: skip


def _seconds_to_open(page: Path) -> float:
    """In a fresh browser, until the lists answer and the map's tiles are in."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            offline=True
        )
        began = time.perf_counter()
        tab.goto(page.absolute().as_uri())
        tab.wait_for_function(
            "document.body.dataset.ready && "
            "!document.querySelector('.leaflet-tile:not(.leaflet-tile-loaded)')"
        )
        return time.perf_counter() - began
