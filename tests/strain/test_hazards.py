"""Awkward imagery and polygons, through every command that takes them.

Each case is the same ground: 6 m square, with a hole of 2 m square in the middle.
"""

import json
import os
import shlex
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine

from tests.made import (
    ORIGIN,
    UTM,
    X,
    Y,
    cli,
    cli_json,
    ground,
    painted,
    read_valid,
    refusal,
    texture,
    write_image,
    write_polygons,
    write_scores,
)

PIXELS, HOLE = painted(120, 120, blue=[(40, 40, 80, 80)]), ground(40, 40, 80, 80)
HALVES = [ground(40, 40, 60, 80), ground(60, 40, 80, 80)]
SCORES = 90 * (PIXELS[2] > 200)
INSIDE = np.broadcast_to(np.arange(120) >= 10, (120, 120))
BLUE_COLLAR = painted(120, 120, blue=[(40, 40, 80, 80), (0, 0, 10, 120)])
FEET = "+proj=utm +zone=20 +datum=WGS84 +units=us-ft"
FOUR = pytest.approx(4, abs=0.02)


@pytest.fixture(autouse=True)
def polygons():
    write_polygons("labels.gpkg", [HOLE], "hole")
    write_polygons("houses.gpkg", [ground(20, 20, 100, 100)])


@pytest.fixture
def damage():
    write_image("a.tif", PIXELS)
    cli(f"vectorize {write_scores('scores/a.tif', hole=SCORES)} -o damage.gpkg")


def placed_in(crs):
    move = pyproj.Transformer.from_crs(UTM, crs, always_xy=True).transform
    corner, right, below = (np.array(move(*ORIGIN @ at)) for at in [(0, 0), (120, 0), (0, 120)])
    terms = np.column_stack([(right - corner) / 120, (below - corner) / 120, corner])
    return {"transform": Affine(*terms.ravel()), "crs": crs}


def assessed(line):
    return cli_json(f"assess {line} -o list.csv --overwrite")["totals"]


def counts(line):
    row = cli_json(f"evaluate {line}")["rows"][-1]
    return row["tp"], row["fp"], row["fn"]


IMAGES = {
    "degrees": placed_in("EPSG:4326"),
    "feet-with-no-code": placed_in(FEET),
    "rotated": {"transform": ORIGIN @ Affine.rotation(90, (60, 60))},
    "masked": {"pixels": BLUE_COLLAR, "mask": INSIDE},
    "12-bit-bgr-infrared": {
        "pixels": np.vstack([PIXELS[::-1], texture(120, 120)[:1]]).astype("uint16") * 16,
        "colours": "blue green red undefined",
    },
    "floats": {"pixels": np.where(INSIDE, PIXELS / 255, np.nan).astype("float32")},
    "name": {"path": "in/Été #1 $x$ <b>.TIF"},
}


@pytest.mark.parametrize("case", IMAGES)
def test_awkward_imagery_gives_the_same_hole_in_every_command(case, model):
    path = write_image(**{"path": "in/a.tif", "pixels": PIXELS} | IMAGES[case])
    image = shlex.quote(path)
    given = f"labels.gpkg --image {image}"
    assert cli_json(f"info {image}")["problems"] == []
    result = cli_json(
        f"run {image} --model {model} --buildings houses.gpkg --reference labels.gpkg -o out "
        "--precision fp32 --threads 1"
    )
    assert result["assessment"]["totals"]["hole_m2"] == result["damage"]["area_m2"]["hole"] == FOUR
    assert result["accuracy"]["rows"][-1]["f1"] > 0.99
    assert counts(f"{given} --reference labels.gpkg") == (1600, 0, 0)
    assert assessed(f"{given} --buildings houses.gpkg")["hole_m2"] == FOUR

    write_image(f"masks/{Path(path).stem}.tif", (SCORES[None] > 0).astype("uint8"))
    cli("import masks in --masks masks --class-map 1=hole -o data")
    assert counts("data/labels --image data/images --reference labels.gpkg") == (1600, 0, 0)
    cli("tile data/images --labels data/labels --size 64 --stride 64 -o set")
    cli("export classified-tiles set -o chips")
    assert cli_json("import classified-tiles chips -o again")["objects"] == {"hole": 1}


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", FEET])
def test_scores_and_heights_in_any_crs(crs):
    cli(f"vectorize {write_scores('a.tif', **placed_in(crs), hole=SCORES)} -o damage.gpkg")
    assert counts("damage.gpkg --reference labels.gpkg") == (1600, 0, 0)
    heights = np.broadcast_to(0.05 * np.arange(120, dtype="float32") * 0.75, (1, 120, 120))
    write_image("dsm.tif", heights, **placed_in(crs))
    with rasterio.open("dsm.tif", "r+") as dsm:
        dsm.units = ["m"]
    assert assessed("damage.gpkg --buildings houses.gpkg")["hole_m2"] == FOUR
    assert assessed("damage.gpkg --buildings houses.gpkg --dsm dsm.tif")["hole_m2"] / 1.25 == FOUR


def test_a_dst_crs_in_feet_keeps_its_units(damage):
    cli(f"vectorize scores --dst-crs '{FEET}' -o feet.gpkg")
    assert counts("feet.gpkg --reference labels.gpkg") == (1600, 0, 0)


def test_heights_in_whole_metres_are_refused(damage):
    write_image("dsm.tif", np.ones((1, 120, 120), "int16"))
    line = "assess damage.gpkg --buildings houses.gpkg --dsm dsm.tif -o list.csv"
    assert "steps of 1 m" in refusal(line)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"crs": None}, "no CRS"),
        ({"crs": "EPSG:4326"}, "do not fit its CRS"),
        ({"pixels": PIXELS[:1]}, "grey"),
        ({"pixels": PIXELS[:1].astype("float32")}, "elevation"),
        ({"pixels": PIXELS.astype("complex64")}, "complex"),
        ({"pixels": PIXELS * 0, "nodata": 0}, "all nodata"),
    ],
)
def test_unusable_imagery_is_refused_by_every_command(options, cause, model):
    write_image("a.tif", **{"pixels": PIXELS} | options)
    assert cause in " ".join(cli_json("info a.tif")["problems"])
    for line in (
        "tile a.tif --labels labels.gpkg -o set",
        f"run a.tif --model {model} -o out --precision fp32 --threads 1",
        "preview labels.gpkg --image a.tif -o a.png",
        "report labels.gpkg --image a.tif -o report",
        "assess labels.gpkg --image a.tif --buildings houses.gpkg -o list.csv",
    ):
        assert cause in refusal(line)


@pytest.mark.parametrize("mosaic", ["", "--mosaic whole"])
def test_an_image_cut_in_four(mosaic):
    for x, y in [(0, 0), (0, 60), (60, 0), (60, 60)]:
        quarter = PIXELS[:, y : y + 60, x : x + 60]
        write_image(f"in/{x}_{y}.tif", quarter, ORIGIN @ Affine.translation(x, y))
    given = f"labels.gpkg --image in {mosaic}"
    assert counts(f"{given} --reference labels.gpkg") == (1600, 0, 0)
    assert assessed(f"{given} --buildings houses.gpkg")["hole_m2"] == FOUR


def test_info_tells_of_two_images_with_one_name():
    for name in ("in/a.tif", "in/A.tiff"):
        write_image(name, PIXELS)
    assert "share the name" in cli_json("info in")["problems"][0]


def zipped_in_capitals():
    write_polygons("parts/inner/v.shp", [HOLE], "hole")
    for file in Path("parts/inner").iterdir():
        file.rename(file.with_name(file.name.upper()))
    return shutil.make_archive("v", "zip", "parts")


def with_one_in_metres():
    return write_polygons(
        "v.gpkg", [*gpd.GeoSeries([HOLE], crs=UTM).to_crs(4326), HOLE], "hole", 4326
    )


def with_debris():
    mixed = shapely.GeometryCollection([HOLE, shapely.Point(X, Y)])
    with np.errstate(invalid="ignore"):
        broken = shapely.Polygon([(X, Y), (X + 1, np.nan), (X + 1, Y - 1)])
        return write_polygons("v.gpkg", [None, shapely.Point(X, Y), broken, mixed], "hole")


def as_text():
    Path("v.csv").write_text(f'WKT,class\n"{HOLE.wkt}",hole\n')
    Path("v.prj").write_text(pyproj.CRS(UTM).to_wkt("WKT1_GDAL"))
    return "v.csv"


def named_layer():
    write_polygons("v.gpkg", HALVES[:1], "hole", layer="draft")
    return write_polygons("v.gpkg", [HOLE], "hole", layer="final") + ":Final"


LAYERS = {
    "kml": lambda: write_polygons("v.kml", [HOLE], "HOLE ", to_crs=4326, driver="LIBKML"),
    "gdb-with-z": lambda: write_polygons(
        "v.gdb", [shapely.force_3d(HOLE, 3)], "Hole", driver="OpenFileGDB"
    ),
    "multipart": lambda: write_polygons("v.gpkg", [shapely.MultiPolygon(HALVES)], "hole"),
    "overlapping": lambda: write_polygons("v.gpkg", [HOLE, HOLE, HALVES[0]], "hole"),
    "zipped": zipped_in_capitals,
    "one-in-metres": with_one_in_metres,
    "debris": with_debris,
    "csv": as_text,
    "named-layer": named_layer,
}


@pytest.mark.parametrize("case", LAYERS)
def test_awkward_polygons_are_the_same_square_in_every_role(case, damage):
    layer = LAYERS[case]()
    assert list(cli_json(f"info {layer}")["layers"][0]["classes"]) == ["hole"]
    cli(f"prepare a.tif --boundary {layer} -o clipped.tif")
    assert read_valid("clipped.tif").sum() == 1600
    assert counts(f"damage.gpkg --reference {layer}") == (1600, 0, 0)
    assert counts(f"{layer} --image a.tif --reference labels.gpkg") == (1600, 0, 0)
    assert assessed(f"{layer} --image a.tif --buildings houses.gpkg")["hole_m2"] == FOUR
    cli(f"report {layer} --image a.tif -o report")
    cli(f"assess damage.gpkg --buildings {layer} --zones {layer} -o list.gdb --table list.xlsx")
    buildings, zones = (gpd.read_file("list.gdb", layer=name) for name in ("buildings", "zones"))
    assert buildings["roof_m2"].sum() == FOUR and zones["hole_m2"].sum() == FOUR


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize(
    ("name", "crs", "cause"),
    [("v.shp", None, "no CRS"), ("v.gpkg", "EPSG:32630", "CRS"), ("v.geojson", None, "670002")],
)
def test_misplaced_polygons_are_refused_in_every_role(name, crs, cause, damage):
    write_polygons(name, [HOLE], "hole", crs)
    for line in (
        f"assess {name} --image a.tif --buildings houses.gpkg -o list.csv",
        f"assess damage.gpkg --buildings {name} -o list.csv",
        f"assess damage.gpkg --buildings houses.gpkg --zones {name} -o list.csv",
        f"report {name} --image a.tif -o report",
        f"report damage.gpkg --reference {name} -o report",
    ):
        assert cause in refusal(line)


def test_info_and_preview_tell_of_metres_taken_for_degrees(damage):
    write_polygons("v.geojson", [HOLE], "hole", 4326)
    assert "does not fit EPSG:4326" in cli_json("info v.geojson")["problems"][0]
    assert "misses a" in cli("preview v.geojson --image a.tif -o a.png").stderr


def test_preview_draws_polygons_with_no_class(damage):
    assert "taken as damage" in cli("preview houses.gpkg --image a.tif -o a.png").stderr


def test_an_empty_layer_is_no_damage_of_the_class_asked_for(damage):
    Path("v.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": []}))
    totals = assessed("v.geojson --image a.tif --class hole --buildings houses.gpkg")
    assert (totals["buildings"], totals["damaged"]) == (1, 0)


def test_a_vast_zone_has_the_true_area_seen(damage):
    write_polygons("zones.gpkg", [shapely.box(X - 2e6, Y - 1e5, X + 1e5, Y + 1e5)])
    cli("assess damage.gpkg --buildings houses.gpkg --zones zones.gpkg -o list.gpkg")
    zone = gpd.read_file("list.gpkg", layer="zones").iloc[0]
    assert zone["damaged_per_km2"] == pytest.approx(1e6 / 36)


def test_long_class_codes_stay_apart_in_a_field_with_nulls():
    write_polygons("v.gpkg", [*HALVES, HOLE], [1100101, 1100102, None])
    assert list(cli_json("info v.gpkg")["layers"][0]["classes"]) == ["1100101", "1100102", "ignore"]


@pytest.mark.parametrize("name", ["old!labels.gpkg", "labels.gpkg;1.gpkg"])
def test_a_path_that_would_open_another_file_is_refused(name, damage):
    shutil.copy("houses.gpkg", name)
    assert "! or ;" in refusal(f"evaluate damage.gpkg --reference '{name}'")


def test_an_edit_to_a_shapefile_in_capitals_is_noticed(damage):
    zipped_in_capitals()
    line = "assess damage.gpkg --buildings parts/inner/V.SHP -o list.gpkg"
    assert [cli_json(line)["status"] for _ in range(2)] == ["written", "unchanged"]
    os.utime("parts/inner/V.DBF", (0, 0))
    assert cli_json(line)["status"] == "written"
