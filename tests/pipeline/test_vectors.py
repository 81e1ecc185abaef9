"""Polygon files as users have them, through `evaluate`, which counts their pixels."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pyproj
import pytest
import shapely

from tests.made import (
    UTM,
    X,
    Y,
    cli,
    cli_json,
    ground,
    plain,
    refusal,
    write_image,
    write_polygons,
    write_scores,
)

SQUARE, OTHER = ground(10, 10, 50, 50), ground(60, 60, 70, 70)
EVALUATE = "evaluate damage.gpkg --reference"


@pytest.fixture(autouse=True)
def damage():
    scores = np.zeros((100, 100))
    scores[10:50, 10:50] = 90
    cli(f"vectorize '{write_scores('2017-x y.tif', hole=scores)}' -o damage.gpkg")


def counts(reference):
    row = cli_json(f"{EVALUATE} {reference}")["rows"][-1]
    return row["tp"], row["fp"], row["fn"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.geojson", {"to_crs": "EPSG:4326"}),
        ("a.gpkg", {"to_crs": "EPSG:32619"}),
        ("a.shp", {"field": "Classname", "to_crs": "EPSG:3857"}),
        ("a.kml", {"to_crs": "EPSG:4326", "driver": "LIBKML"}),
        ("a.gdb", {"driver": "OpenFileGDB", "field": "ClassName"}),
        ("a.fgb", {"field": "CLASS"}),
    ],
)
def test_formats_and_coordinate_systems(name, options):
    assert counts(write_polygons(name, [SQUARE, OTHER], ["Hole ", "HOLE"], **options)) == (
        1600,
        0,
        100,
    )


@pytest.mark.parametrize("inside", [".", "export"])
def test_zipped_shapefile(inside):
    write_polygons(f"parts/{inside}/a.shp", [SQUARE], "hole")
    assert counts(shutil.make_archive("a", "zip", "parts")) == (1600, 0, 0)


@pytest.mark.parametrize(
    ("polygons", "expected"),
    [
        ([shapely.force_3d(SQUARE, 12)], (1600, 0, 0)),
        ([shapely.MultiPolygon([SQUARE, OTHER])], (1600, 0, 100)),
        ([shapely.MultiPolygon([SQUARE, ground(20, 20, 30, 30)])], (1600, 0, 0)),
        ([SQUARE, SQUARE, ground(40, 40, 60, 50)], (1600, 0, 100)),
        ([shapely.GeometryCollection([SQUARE, shapely.Point(X, Y)])], (1600, 0, 0)),
        (
            [
                shapely.Polygon(
                    [(X + 0.5, Y - 0.5), (X + 2.5, Y - 1.5), (X + 2.5, Y - 0.5), (X + 0.5, Y - 1.5)]
                )
            ],
            (400, 1200, 0),
        ),
    ],
    ids=["z", "multipart", "overlapping-parts", "overlapping", "collection", "bow-tie"],
)
def test_untidy_geometry(polygons, expected):
    assert counts(write_polygons("a.gpkg", polygons, "hole")) == expected


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson"])
def test_a_layer_of_mixed_geometry_with_z(name):
    write_polygons(
        name,
        shapely.force_3d([SQUARE, shapely.MultiPolygon([OTHER])], 12),
        "hole",
        promote_to_multi=False,
    )
    if name == "a.gpkg":
        with closing(sqlite3.connect(name)) as package, package:
            package.execute(
                "UPDATE gpkg_geometry_columns SET geometry_type_name = 'GEOMETRY', z = 1"
            )
    assert counts(name) == (1600, 0, 100)


def test_curves_and_measures():
    circle = f"CURVEPOLYGON(CIRCULARSTRING({X + 1} {Y - 1.5},{X + 2} {Y - 1.5},{X + 1} {Y - 1.5}))"
    measured = "POLYGON M((" + ",".join(f"{x} {y} 7" for x, y in OTHER.exterior.coords) + "))"
    Path("a.csv").write_text(f'WKT,class\n"{circle}",hole\n"{measured}",hole\n')
    Path("a.prj").write_text(pyproj.CRS(UTM).to_wkt("WKT1_GDAL"))
    centres = np.arange(-10, 10) + 0.5
    disc = int((np.hypot(*np.meshgrid(centres, centres)) < 10).sum())
    assert counts("a.csv") == (disc, 1600 - disc, 100)


def test_what_is_dropped_is_counted_aloud():
    write_polygons(
        "a.gpkg", [SQUARE, None, shapely.Point(X, Y), OTHER], ["hole", "hole", "hole", None]
    )
    result = cli(f"{EVALUATE} a.gpkg --json")
    assert "dropped 2 features" in result.stderr and "1 polygons have no class" in result.stderr
    assert json.loads(result.stdout)["rows"][-1]["f1"] == 1


def test_layers_and_files_named_like_the_image():
    for name, polygon in (("2017-x y", SQUARE), ("else", OTHER)):
        write_polygons("a.gpkg", [polygon], "hole", layer=name)
        write_polygons("a.gdb", [polygon], "hole", layer=name, driver="OpenFileGDB")
        write_polygons(f"folder/{name}.geojson", [polygon], "hole")
    assert counts("a.gpkg") == counts("a.gdb") == counts("folder") == (1600, 0, 0)
    assert counts("a.gpkg:else") == (0, 1600, 100)


def test_ambiguity_lists_what_was_found():
    for layer in ("north", "south"):
        write_polygons("a.gpkg", [SQUARE], "hole", layer=layer)
    assert "north, south" in refusal(f"{EVALUATE} a.gpkg")
    write_polygons("b.gpkg", [SQUARE], "hole", field="kind")
    assert "Its fields: kind" in refusal(f"{EVALUATE} b.gpkg")
    assert counts("b.gpkg --class-field KIND") == counts("b.gpkg --class hole") == (1600, 0, 0)
    write_polygons("c.gpkg", [SQUARE], [2.0])
    assert "has the classes 2, and the prediction hole" in refusal(f"{EVALUATE} c.gpkg")
    assert counts("c.gpkg --class-map 2=hole") == (1600, 0, 0)
    write_polygons("d.gpkg", [SQUARE, OTHER], ["hole", "tarp"])
    assert "also has tarp" in cli(f"{EVALUATE} d.gpkg").stderr


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize(
    "command", [EVALUATE, "tile a.tif -o set --labels", "prepare a.tif -o out --boundary"]
)
@pytest.mark.parametrize(("crs", "cause"), [(None, "no CRS"), (UTM, "misses")])
def test_misplaced_polygons_are_refused_with_both_extents(command, crs, cause):
    write_image("a.tif", plain(100, 100))
    message = refusal(
        f"{command} {write_polygons('a.shp', [shapely.box(1001, 2002, 1003, 2004)], 'hole', crs)}"
    )
    assert (
        cause in message
        and "[1001, 2002, 1003, 2004]" in message
        and "[670000, 1699995, 670005, 1700000]" in message
    )


def test_one_class_for_all_is_refused_when_a_field_says_otherwise():
    write_polygons("a.gpkg", [SQUARE, OTHER], ["hole", "decking"], field="type")
    assert "--class-field type" in refusal(f"{EVALUATE} a.gpkg --class hole")


def test_the_references_class_field_is_not_applied_to_the_damage():
    write_polygons("a.shp", [SQUARE], [2], field="id")
    assert counts("a.shp --class-field id --class-map 2=hole") == (1600, 0, 0)


def test_a_named_layer_of_a_damage_file_is_the_one_scored():
    write_polygons("damage.gpkg", [OTHER], "hole", layer="cleaned")
    write_polygons("a.gpkg", [OTHER], "hole")
    assert cli_json("evaluate damage.gpkg:cleaned --reference a.gpkg")["rows"][-1]["f1"] == 1
    assert counts("a.gpkg") == (0, 1600, 100)
