"""The report's folder and tiles, and labels from a review."""

import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import rasterio
from affine import Affine
from PIL import Image

from geodamage.store.dataset import ABSENT, PRESENT, UNKNOWN, Dataset
from tests import made
from tests.made import BLUE, ORIGIN, RED, TINY, cli, cli_json, painted, plain, refusal, write_image
from tests.village import HOUSE, assessed, decide, flight, houses


def stitched(folder, level):
    tiles = {tuple(map(int, p.stem.split("_"))): p for p in Path(folder).glob(f"tiles-*/{level}/*")}
    whole = np.zeros((512 * (1 + max(y for _, y in tiles)), 512 * (1 + max(tiles)[0]), 3), int)
    for (x, y), path in tiles.items():
        whole[512 * y : 512 * y + 512, 512 * x : 512 * x + 512] = Image.open(path)
    return whole


@pytest.mark.parametrize("tiled", [True, False])
def test_each_level_of_tiles_shows_the_image(model, tiled):
    pixels = made.texture(1100, 2200, grain=40) // 2
    write_image("a.tif", pixels, tiled=tiled)
    cli(f"run a.tif --model {model} -o out")
    for level, step in enumerate((1, 2, 4)):
        expected = pixels.reshape(3, 1100 // step, step, -1, step).mean((2, 4)).transpose(1, 2, 0)
        shown = stitched("out/report", level)[: len(expected), : expected.shape[1]]
        assert abs(shown - expected).mean() < 2 * step
    assert stitched("out/report", 3).shape == (512, 512, 3)


def test_the_flight_that_counts_is_on_top_and_far_ones_cost_nothing(model):
    for name, colour, date, right in (
        ("a", RED, "02", 0),
        ("b", BLUE, "01", 100),
        ("c", RED, "01", 900_000),
    ):
        write_image(
            f"in/{name}.tif", plain(200, 200, colour), ORIGIN @ Affine.translation(right, 0)
        )
        with rasterio.open(f"in/{name}.tif", "r+") as dataset:
            dataset.update_tags(ACQUISITION_DATE=f"2017-10-{date}")
    cli(f"run in --model {model} -o out")
    tile = np.array(Image.open(next(Path("out/report").glob("tiles-*/0/0_0.jpg")))).astype(int)
    assert abs(tile[100, [50, 150, 250]] - [RED, RED, BLUE]).max() < 4
    assert len(list(Path("out/report").glob("tiles-*/*/*.jpg"))) < 30
    page = Path("out/report/index.html").read_text()
    assert "200.0 m²" in page and "50.0 m²" in page and str(Path.cwd()) not in page


def test_a_rerun_keeps_tiles_and_other_peoples_files(model):
    write_image("a.tif", painted(100, 100, blue=[(10, 10, 30, 30)]))
    cli(f"run a.tif --model {model} -o out")
    line = "report out/damage.gpkg -o page"
    assert [cli_json(line)["status"] for _ in range(2)] == ["written", "unchanged"]
    tile = next(Path("page").glob("tiles-*/0/*"))
    Path("page/notes.txt").write_text("mine")
    before = tile.stat().st_mtime_ns
    assert cli_json(f"{line} --title Roseau")["status"] == "written"
    assert tile.stat().st_mtime_ns == before and Path("page/notes.txt").exists()
    assert len(list(Path("page").glob("files-*"))) == 1
    Path("page/index.html").write_text("my own site")
    assert "not made by report" in refusal(line)
    assert "not an assessment" in refusal("report out/damage.gpkg --buildings out/damage.gpkg -o x")
    assert "need --buildings" in refusal(f"run a.tif --model {model} --pitch 20 -o y")


def test_reviewed_objects_teach_and_unreviewed_ground_does_not(model):
    blue = [(20, 20, 50, 50), (100, 20, 130, 50), (180, 20, 210, 50)]
    write_image("a.tif", painted(320, 320, blue=blue))
    cli(f"run a.tif --model {model} -o out")
    decide(damage="out/damage.gpkg", accepted=[0], rejected=[1])
    line = "tile a.tif --labels out/damage.gpkg --review decisions.json --size 128 --stride 32"
    result = cli_json(f"{line} -o set")
    assert result["objects"] == {"hole": 1, "not: hole": 1} and not result["background_tiles"]
    (scene,) = Dataset.open("set").load()
    expected = np.full((2, 320, 320), UNKNOWN)
    expected[1, 20:50, 20:50], expected[1, 20:50, 100:130] = PRESENT, ABSENT
    assert np.array_equal(scene.read(scene.scene.grid.box, ["decking", "hole"])[2], expected)

    decide(damage="out/damage.gpkg", accepted=[0])
    cli(f"{line} -o set")
    assert "where it is not" in refusal(f"train set -o m.safetensors {TINY}")
    decide(damage="out/damage.gpkg", rejected=[0, 1, 2])
    assert cli_json(f"{line} -o set")["objects"] == {"not: hole": 3}
    made.write_polygons("labels.gpkg", [made.ground(*blue[0])], "hole")
    cli("tile a.tif --labels labels.gpkg --size 128 -o full")
    assert cli_json(f"train full set -o m.safetensors {TINY} --epochs 1")["classes"] == ["hole"]
    Path("decisions.json").write_text(json.dumps({"decisions": {"abc": "accepted"}}))
    assert "other polygons" in refusal(f"{line} -o other")


def test_totals_count_overlaps_once_and_follow_a_corrected_list():
    flight(decking=[(11, 11, 15, 14)], hole=[(12, 12, 14, 13)])
    houses(HOUSE, (30, 10, 40, 20))
    assessed("--grid 50")
    frame = gpd.read_file("out.gpkg", layer="buildings").assign(state=["Destroyed", "minor"])
    frame.to_file(
        "out.gpkg",
        layer="buildings",
        metadata=pyogrio.read_info("out.gpkg", layer="buildings")["layer_metadata"],
    )
    cli("report damage.gpkg --buildings out.gpkg -o page")
    page = Path("page/index.html").read_text()
    assert "10.0 m²" in page and "<b>1</b> destroyed" in page and "damaged</dt><dd>2<" in page
    flight("newer", step=0.05)
    assert "Run assess again" in refusal("report damage.gpkg --buildings out.gpkg -o page")


def test_run_spares_a_crews_table_and_reports_even_if_it_cannot_assess(model):
    write_image("a.tif", painted(100, 100, blue=[(10, 10, 50, 50)]))
    houses((0, 0, 5, 5))
    line = f"run a.tif --model {model} --buildings houses.gpkg -o out"
    cli(line)
    Path("out/buildings.csv").write_text("notes")
    result = cli_json(f"{line} --class-map hole=decking")
    assert result["assessment"]["totals"]["decking_m2"] == 4
    assert Path("out/buildings.csv").read_text() == "notes"
    houses((90_000, 0, 90_005, 5))
    assert "misses" in refusal(f"{line}2") and Path("out2/report/index.html").exists()
