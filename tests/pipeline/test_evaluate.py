import csv
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from affine import Affine

from tests.made import (
    ORIGIN,
    UTM,
    cli,
    cli_json,
    ground,
    plain,
    refusal,
    texture,
    write_image,
    write_polygons,
    write_scores,
)

EVALUATE = "evaluate damage.gpkg --reference truth.gpkg"


def write_damage(name="a", boxes=(), transform=ORIGIN):
    scores = np.zeros((200, 200))
    for left, top, right, bottom in boxes:
        scores[top:bottom, left:right] = 90
    write_scores(f"scores/{name}.tif", transform=transform, hole=scores)
    cli("vectorize scores -o damage.gpkg")


def pick(row, names):
    return [row[name] for name in names.split()]


@pytest.mark.parametrize("seed", range(5))
def test_counts_equal_a_brute_force_count(seed, monkeypatch):
    monkeypatch.setattr("geodamage.pipeline.scoring.tally.BLOCK", 100)
    monkeypatch.setattr("geodamage.pipeline.scoring.subjects.HELD_IN_MEMORY", 100 * (seed % 2))
    rng, scores = np.random.default_rng(seed), texture(230, 310, seed, grain=15)[:2] // 3
    scores[:, 200:, 250:] = 255
    cli(f"vectorize {write_scores('a.tif', decking=scores[0], hole=scores[1])} -o damage.gpkg")
    blobs = [
        shapely.MultiPoint(
            ORIGIN @ tuple(rng.uniform(0, 300, 2)) + rng.normal(0, 1, (6, 2))
        ).convex_hull
        for _ in range(24)
    ]
    classes = np.array(["decking"] * 11 + ["hole"] * 11 + ["ignore"] * 2)
    area = shapely.Point(ORIGIN @ (160, 120)).buffer(7.3)
    write_polygons("truth.gpkg", blobs, classes)
    write_polygons("area.gpkg", [area])

    x, y = ORIGIN @ np.meshgrid(np.arange(310) + 0.5, np.arange(230) + 0.5)
    inside = {
        name: shapely.contains_xy(shapely.union_all(np.array(blobs)[classes == name]), x, y)
        for name in set(classes)
    }
    scored = shapely.contains_xy(area, x, y) & ~inside["ignore"] & (scores[0] != 255)
    rows = cli_json(f"{EVALUATE} --boundary area.gpkg --errors errors.gpkg")["rows"]
    errors = gpd.read_file("errors.gpkg", layer="errors")
    for row, plane in zip(rows[1::2], scores, strict=True):
        ours, theirs = (plane >= 50) & scored, inside[row["class"]] & scored
        expected = [(ours & theirs).sum(), (ours & ~theirs).sum(), (~ours & theirs).sum()]
        assert pick(row, "tp fp fn union") == [*expected, (ours | theirs).sum()]
        areas = errors[errors["class"] == row["class"]].dissolve("outcome").area
        assert [round(areas[name] / 0.0025) for name in ("TP", "FP", "FN")] == expected


@pytest.mark.parametrize(
    ("tp", "fp", "fn", "ratios"),
    [
        (3_553_676, 276_119, 725_965, [0.93, 0.83, 0.88, 0.78]),
        (3_356_396, 923_740, 795_357, [0.78, 0.81, 0.80, 0.66]),
    ],
)
def test_the_papers_counts_give_its_published_ratios(tp, fp, fn, ratios):
    def pixels(start, stop):
        rows = range(start // 3000, stop // 3000 + 1)
        return [
            ground(max(start - r * 3000, 0), r, min(stop - r * 3000, 3000), r + 1) for r in rows
        ]

    write_image("a.tif", plain(1800, 3000), compress="deflate")
    write_polygons("damage.gpkg", pixels(0, fp + tp), "hole")
    write_polygons("truth.gpkg", pixels(fp, fp + tp + fn), "hole")
    row = cli_json(f"{EVALUATE} --image a.tif")["rows"][-1]
    assert pick(row, "tp fp fn") == [tp, fp, fn]
    assert [round(value, 2) for value in pick(row, "precision recall f1 iou")] == ratios


def test_objects_found_missed_and_false(monkeypatch):
    monkeypatch.setattr("geodamage.pipeline.scoring.tally.BLOCK", 16)
    write_damage(boxes=[(10, 10, 30, 30), (50, 10, 54, 30), (100, 100, 120, 120)])
    overlapping = [ground(10, 10, 25, 30), ground(20, 10, 32, 30)]
    write_polygons(
        "truth.gpkg", [*overlapping, ground(50, 10, 70, 30), ground(70, 10, 90, 30)], "hole"
    )
    assert pick(cli_json(EVALUATE)["rows"][-1], "found missed false") == [1, 2, 1]


def test_totals_and_groups_sum_counts_and_the_gate_reads_them():
    for index, name in enumerate(["dom_1", "dom_2", "sxm"]):
        write_damage(
            name, [(0, 0, 10 * (index + 1), 10)], ORIGIN @ Affine.translation(1000 * index, 0)
        )
    write_polygons("truth.gpkg", [ground(0, 0, 10, 10), ground(1000, 0, 1010, 10)], "hole")
    rows = cli_json(
        f"{EVALUATE} --group Dominica=DOM_* --group Both=sxm --group Both=dom_1 --min-f1 0.5"
    )["rows"]
    assert [pick(row, "image tp fp") for row in rows[2:]] == [
        ["sxm", 0, 300],
        ["Dominica", 200, 100],
        ["Both", 100, 300],
        ["All", 200, 400],
    ]
    assert pick(rows[2], "precision recall f1") == [0, None, 0]
    assert cli_json(f"{EVALUATE} --min-f1 0.51 -o table.csv", code=1)["passed"] is False
    assert Path("table.csv").exists()
    assert "matches none" in refusal(f"{EVALUATE} --group Bahamas=bah*")


def test_nothing_on_either_side_gives_nulls_and_fails_a_gate():
    write_damage()
    write_polygons("truth.gpkg", [], [])
    assert pick(cli_json(EVALUATE)["rows"][-1], "union precision recall f1 iou") == [
        0,
        None,
        None,
        None,
        None,
    ]
    assert "hole (null)" in refusal(f"{EVALUATE} --min-f1 0", code=1)


def test_two_small_polygons_five_kilometres_apart():
    profile = {
        "width": 100_100,
        "height": 100_100,
        "count": 3,
        "dtype": "uint8",
        "tiled": True,
        "sparse_ok": True,
    }
    rasterio.open("a.tif", "w", crs=UTM, transform=ORIGIN, **profile).close()
    write_polygons(
        "damage.gpkg", [ground(0, 0, 10, 10), ground(100_000, 100_000, 100_010, 100_010)], "hole"
    )
    write_polygons("truth.gpkg", [ground(100_005, 100_000, 100_020, 100_010)], "hole")
    assert "--image" in refusal(EVALUATE)
    assert pick(cli_json(f"{EVALUATE} --image a.tif")["rows"][-1], "tp fp fn") == [50, 150, 100]


def test_an_images_mask_limits_what_is_scored():
    write_image("a.tif", plain(100, 100), mask=np.broadcast_to(np.arange(100) < 30, (100, 100)))
    write_polygons("damage.gpkg", [ground(0, 0, 50, 10)], "hole")
    write_polygons("truth.gpkg", [ground(20, 0, 90, 10)], "hole")
    assert pick(cli_json(f"{EVALUATE} --image a.tif")["rows"][-1], "tp fp fn") == [100, 200, 0]


def test_a_polygon_drawn_in_by_hand_counts():
    write_damage()
    write_polygons("damage.gpkg", [ground(0, 0, 10, 10)], "Hole", layer="damage", mode="a")
    write_polygons("truth.gpkg", [ground(0, 0, 10, 10)], "hole")
    assert cli_json(EVALUATE)["rows"][-1]["f1"] == 1


def test_tables_keep_hostile_names_as_text_and_other_layers_as_they_are():
    name = "=1+1 <script>'é"
    write_damage(name, [(0, 0, 10, 10)])
    write_polygons("truth.gpkg", [ground(0, 0, 20, 10)], "hole")
    for table, driver, layer in (
        ("t.gpkg", "GPKG", "accuracy"),
        ("t.gdb", "OpenFileGDB", "Accuracy_Hole"),
    ):
        write_polygons(table, [ground(0, 0, 1, 1)], "mine", layer="notes", driver=driver)
        cli(f"{EVALUATE} -o {table}")
        cli(f"{EVALUATE} -o {table} --overwrite")
        frame = pyogrio.read_dataframe(table, layer=layer).rename(columns=str.lower)
        assert frame[["image", "tp", "fn", "iou"]].to_numpy().tolist() == [
            [name, 100, 100, 0.5],
            ["All", 100, 100, 0.5],
        ]
        assert len(gpd.read_file(table, layer="notes")) == 1
    cli(f"{EVALUATE} -o t.csv")
    assert (
        next(csv.DictReader(Path("t.csv").read_text("utf-8-sig").splitlines()))["image"]
        == f"'{name}"
    )
    assert "also an input" in refusal(f"{EVALUATE} -o truth.gpkg --overwrite")
    Path("t.csv").write_text("mine")
    assert "--overwrite" in refusal(f"{EVALUATE} -o t.csv")
