import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from subprocess import PIPE
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import rasterio.features
from affine import Affine

from tests.made import (
    ORIGIN,
    cli,
    cli_json,
    ground,
    refusal,
    texture,
    write_image,
    write_polygons,
    write_scores,
)


def vectorized(options):
    cli(f"vectorize {options} -o damage.gpkg --overwrite")
    return gpd.read_file("damage.gpkg", layer="damage")


def square(score=90, side=20):
    return np.pad(np.full((side, side), score), 10)


def test_polygons_rasterise_back_to_the_same_pixels(monkeypatch):
    monkeypatch.setattr("geodamage.store.geopackage.BATCH_POINTS", 5000)
    scores = np.random.default_rng(0).integers(0, 101, (2, 40, 2200))
    scores[:, :9, 2000:] = 255
    found = vectorized(write_scores("a.tif", decking=scores[0], hole=scores[1]))
    assert list(found) == ["id", "image", "class", "area_m2", "confidence", "geometry"]
    assert found.is_valid.all() and found["id"].is_unique and set(found.geom_type) == {"Polygon"}
    assert found["area_m2"].to_numpy() == pytest.approx(found.area.to_numpy(), abs=1e-6)
    for name, plane in zip(("decking", "hole"), scores, strict=True):
        back = rasterio.features.rasterize(
            found[found["class"] == name].geometry, plane.shape, transform=ORIGIN
        )
        assert np.array_equal(back, (plane >= 50) & (plane != 255))
    assert gpd.read_file("damage.gpkg", layer="coverage").area[0] == pytest.approx(
        (88_000 - 1800) * 0.0025
    )


def test_a_ring_and_a_u_across_many_blocks_are_whole():
    ring = np.pad(np.zeros((4100, 4100), np.uint8), 3, constant_values=80)
    u = ring.copy()
    u[:3, 3:-3] = 0
    found = vectorized(write_scores("a.tif", ring=ring, u=u))
    assert [(len(p.exterior.coords), len(p.interiors)) for p in found.geometry] == [(5, 1), (9, 0)]
    assert list(found["confidence"]) == [0.8, 0.8]


def test_thresholds_min_area_and_confidence():
    scores = np.hstack([square(45), square(60), square(80)])
    scores[0, 0] = 100
    write_scores("a.tif", hole=scores)
    assert sorted(vectorized("a.tif")["confidence"]) == [0.6, 0.8, 1]
    assert sorted(vectorized("a.tif --min-area 1")["confidence"]) == [0.6, 0.8]
    assert (
        len(vectorized("a.tif --threshold Hole=0.61"))
        == len(vectorized("a.tif --threshold hole=80"))
        == 2
    )
    assert len(vectorized(write_scores("b.tif", {"threshold": "40"}, hole=scores))) == 4
    assert "the classes are hole" in refusal("vectorize a.tif --threshold tarp=50 -o x.gpkg")


def test_exclusive_group_takes_the_highest_with_background_as_the_rest():
    write_scores(
        "a.tif", {"group": "roof"}, decking=[[40, 0, 30, 0, 10]], hole=[[35, 0, 30, 0, 46]]
    )
    found = vectorized("a.tif")
    assert sorted(zip(found["class"], found["confidence"], strict=True)) == [
        ("decking", 0.4),
        ("hole", 0.46),
    ]


def test_ids_follow_image_class_and_shape_only():
    first = vectorized(write_scores("one/a.tif", decking=square(), hole=square()))["id"]
    wider = np.pad(square(70), ((5, 0), (2040, 0)))
    write_scores("two/a.tif", transform=ORIGIN @ Affine.translation(-2040, -5), hole=wider)
    assert list(vectorized("two --dst-crs EPSG:4326")["id"]) == [first[1]] != [first[0]]
    assert vectorized(write_scores("b.tif", hole=square()))["id"][0] != first[1]


def test_two_utm_zones_make_one_layer_with_true_areas_and_exact_counts():
    noise = np.random.default_rng(1).integers(0, 101, (60, 60))
    east = Affine(0.05, 0, 185_000, 0, -0.05, 1_700_000)
    write_scores("in/a.tif", hole=square())
    write_scores("in/b.tif", hole=square())
    write_scores("in/c.tif", transform=east, crs="EPSG:32621", hole=noise)
    found = vectorized("in")
    assert found.crs == "EPSG:32620"
    assert found[found["image"] == "c"]["area_m2"].sum() == pytest.approx(
        (noise >= 50).sum() * 0.0025
    )
    write_polygons("truth.gpkg", [ground(0, 0, 60, 60, east)], "hole", crs="EPSG:32621")
    row = cli_json("evaluate damage.gpkg --reference truth.gpkg")["rows"][2]
    assert (row["image"], row["tp"], row["fp"], row["fn"]) == (
        "c",
        (noise >= 50).sum(),
        0,
        (noise < 50).sum(),
    )


def test_no_damage_is_a_valid_empty_layer_with_a_style():
    assert vectorized(write_scores("a.tif", decking=square(0), hole=square(0))).empty
    assert pyogrio.read_info("damage.gpkg", layer="damage")["geometry_type"] == "Polygon"
    styles = pyogrio.read_dataframe("damage.gpkg", layer="layer_styles").set_index("f_table_name")
    qml = ElementTree.fromstring(styles.loc["damage", "styleQML"])
    assert [each.get("value") for each in qml.iter("category")] == ["decking", "hole"]
    assert [each.get("value")[:7] for each in qml.findall(".//Option[@name='color']")] == [
        "255,215",
        "227,26,",
    ]


def test_the_users_layers_and_edits_are_never_lost():
    write_scores("a.tif", hole=square())
    write_polygons("damage.gpkg", [ground(0, 0, 5, 5)], "mine", layer="notes")
    line = "vectorize a.tif -o damage.gpkg"
    assert [cli_json(line)["status"] for _ in range(2)] == ["written", "unchanged"]
    write_scores("a.tif", hole=square(side=40))
    assert cli_json(line)["area_m2"] == {"hole": 4}
    write_polygons("damage.gpkg", [ground(0, 0, 5, 5)], "hole", layer="damage", mode="a")
    write_scores("a.tif", hole=square())
    assert "was edited" in refusal(line)
    assert len(vectorized("a.tif")) == 1
    assert list(gpd.read_file("damage.gpkg", layer="notes")["class"]) == ["mine"]
    assert len(pyogrio.read_dataframe("damage.gpkg", layer="layer_styles")) == 2


def test_a_package_with_pending_edits_or_of_another_kind_is_left_alone():
    vectorized(write_scores("a.tif", hole=square()))
    editor = (
        "import sqlite3; package = sqlite3.connect('damage.gpkg');"
        "package.executescript('PRAGMA journal_mode = WAL; CREATE TABLE pending (x)');"
        "print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", editor], stdin=PIPE, stdout=PIPE) as other:
        other.stdout.readline()
        assert "another program" in refusal("vectorize a.tif -o damage.gpkg --overwrite")
        other.kill()
    vectorized("a.tif")
    with closing(sqlite3.connect("damage.gpkg")) as package:
        assert package.execute("SELECT count(*) FROM pending").fetchone() == (0,)
    Path("text.gpkg").write_text("mine")
    assert "cannot be opened" in refusal("vectorize a.tif -o text.gpkg --overwrite")


def test_imagery_and_clashing_names_are_refused():
    assert "not a prediction" in refusal(
        f"vectorize {write_image('a.tif', texture(9, 9))} -o x.gpkg"
    )
    for folder, name in (("one", "hole"), ("two", "hole"), ("three", "decking")):
        write_scores(f"{folder}/a.tif", **{name: square()})
    assert "both give hole" in refusal("vectorize one two -o x.gpkg")
    assert list(vectorized("one three")["class"]) == ["hole", "decking"]
