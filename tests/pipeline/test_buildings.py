"""Buildings as objects, and a list of them with no footprints."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.features
import shapely
from affine import Affine

from geodamage.geo.trace import BLOCK
from tests import made
from tests.made import X, Y, cli, cli_json, ground, refusal, write_image, write_polygons
from tests.village import edit

STEP = Affine(0.1, 0, X, 0, -0.1, Y)
LEAST = {"building": 4, "hole": 0.5, "debris": 0.5}


def scores(shape=(300, 400), **classes):
    """Boxes in pixels, each with its score. A later one is painted over an earlier one."""
    planes = {name: np.zeros(shape) for name in classes}
    for name, boxes in classes.items():
        for left, top, right, bottom, score in boxes:
            planes[name][top:bottom, left:right] = score
    return tagged(planes)


def tagged(planes):
    with rasterio.open(made.write_scores("a.tif", transform=STEP, **planes), "r+") as file:
        for band, name in enumerate(planes, 1):
            file.update_tags(band, min_area=LEAST[name])


def mapped(options=""):
    cli(f"vectorize a.tif -o damage.gpkg --overwrite {options}")
    found = gpd.read_file("damage.gpkg", layer="damage")
    assert found.is_valid.all() and found.area.values == pytest.approx(found.area_m2.values)
    return {name: sorted(rows.area.round(2)) for name, rows in found.groupby("class")}


@pytest.mark.parametrize("left", [20, BLOCK - 150], ids=["in a block", "across two"])
def test_a_row_of_houses_comes_apart_at_its_edges_and_loses_no_ground(left):
    walls = [(left + x - 3, 20, left + x + 3, 120, 60) for x in (100, 180)]
    scores((200, BLOCK + 200), building=[(left, 20, left + 300, 120, 95), *walls])
    assert mapped() == {"building": [80, 100, 120]}


def test_houses_joined_by_a_neck_come_apart_and_a_wing_does_not():
    scores(
        building=[
            (10, 10, 110, 110, 95), (110, 50, 130, 56, 95), (130, 10, 230, 110, 95),
            (10, 150, 110, 250, 95), (110, 150, 200, 180, 95),
        ]
    )  # fmt: skip
    assert mapped() == {"building": [100.6, 100.6, 127]}


def test_a_doubtful_building_stays_whole():
    scores(building=[(10, 10, 210, 110, 70), (100, 10, 106, 110, 55)])
    assert mapped() == {"building": [200]}


def test_specks_are_no_buildings_and_pinholes_no_courtyards():
    scores(
        building=[
            (10, 10, 110, 110, 95), (30, 30, 40, 40, 0), (60, 60, 90, 90, 0),
            (200, 10, 219, 30, 95), (250, 10, 270, 30, 95),
        ]
    )  # fmt: skip
    assert mapped() == {"building": [4, 91]}
    assert mapped("--min-area 0") == {"building": [4, 91]}
    assert mapped("--min-area 5") == {"building": [91]}


def test_roof_damage_needs_a_roof_and_a_size():
    holes = [(20, 20, 30, 30, 90), (50, 50, 56, 56, 90)]
    holes += [(115, 20, 135, 30, 90), (200, 200, 230, 210, 90)]  # beside the house, and far off
    scores(building=[(10, 10, 110, 110, 95)], hole=holes, debris=[(300, 200, 320, 220, 90)])
    assert mapped() == {"building": [100], "debris": [4], "hole": [1, 2]}
    assert mapped("--min-area 0.1")["hole"] == [0.36, 1, 2]
    write_polygons("homes.gpkg", [ground(190, 190, 260, 260, STEP)])
    assert mapped("--buildings homes.gpkg")["hole"] == [1, 2, 3]


@pytest.mark.parametrize("seed", range(4))
def test_buildings_never_overlap_and_keep_nearly_all_of_their_ground(seed):
    plane = made.texture(400, 500, seed, grain=45)[0] // 2
    plane = (3 * (plane.astype(int) - 40)).clip(0, 100)
    tagged({"building": plane})
    areas = mapped()["building"]
    found = gpd.read_file("damage.gpkg", layer="damage")
    count = rasterio.features.rasterize(
        found.geometry, plane.shape, transform=STEP, merge_alg=rasterio.enums.MergeAlg.add
    )
    regions = [shapely.geometry.shape(each) for each, _ in rasterio.features.shapes(
        np.uint8(plane >= 50), plane >= 50
    )]  # fmt: skip
    large = [each for each in regions if each.area >= 400]
    assert count.max() == 1 and min(areas) >= 4 and len(areas) > len(large) and found.id.is_unique
    assert sum(areas) == pytest.approx(sum(each.area for each in large) / 100, rel=0.02)


def test_a_region_must_be_sure_enough_on_the_whole_unless_a_threshold_is_given():
    hole = np.zeros((100, 100))
    hole[10:20, 10:20], hole[10:20, 20:30], hole[50:60, 10:20], hole[50:60, 20:50] = 99, 75, 99, 75
    made.write_scores("a.tif", {"min_confidence": "85"}, STEP, hole=hole)
    assert mapped() == {"hole": [2]} and mapped("--threshold hole=50") == {"hole": [2, 4]}


def test_a_spoilt_least_area_is_named():
    made.write_scores("a.tif", {"min_area": "1,5"}, hole=np.zeros((8, 8)))
    assert "min_area tag '1,5'" in refusal("vectorize a.tif -o damage.gpkg")


@pytest.fixture
def town(in_torch):
    """Red is a building, blue a hole, and purple both."""
    pixels = made.painted(400, 800, red=[(20, 20, 220, 220), (300, 20, 500, 220)])
    pixels[2, 40:80, 40:80] = pixels[2, 300:340, 600:640] = 230
    write_image("town.tif", pixels)
    made.pixel_model("m.safetensors", classes=["building", "hole"], min_areas=LEAST)
    return "run town.tif --model m.safetensors -o out"


def listed(path="out/buildings.gpkg"):
    return gpd.read_file(path, layer="buildings")


def test_with_no_footprints_run_lists_the_buildings_that_it_finds(town):
    result = cli_json(f"{town} --pitch 60 --grid 500")
    rows = listed()
    assert rows.state.tolist() == ["moderate", "none detected"] and rows.id.is_unique
    assert rows.roof_m2.tolist() == pytest.approx([200, 200], rel=0.002)
    assert rows.hole_m2.tolist() == pytest.approx([8, 0], rel=0.002)
    assert list(rows)[:3] == ["id", "outline_confidence", "roof_m2"]
    assert result["assessment"]["unassigned"] == 0 and Path("out/buildings.xlsx").exists()
    assert cli_json(f"{town} --pitch 60 --grid 500")["assessment"]["status"] == "unchanged"
    cli("assess out/damage.gpkg --pitch 60 -o again.gpkg")
    assert listed("again.gpkg").equals(rows)


def test_with_footprints_those_are_listed_and_keep_their_damage(town):
    cli(town)
    write_polygons("homes.gpkg", [ground(580, 280, 700, 380)], "ruin")
    result = cli_json(f"{town} --buildings homes.gpkg")
    assert listed()[["class", "state"]].values.tolist() == [["ruin", "moderate"]]
    assert result["assessment"]["unassigned"] == 1


def test_imagery_with_no_building_gives_an_empty_list(town):
    write_image("town.tif", made.plain(300, 300))
    write_polygons("wards.gpkg", [ground(0, 0, 300, 300)], [40], field="population")
    result = cli_json(f"{town} --zones wards.gpkg")
    assert result["assessment"]["totals"]["buildings"] == 0 and listed().empty
    assert Path(result["report"]).exists()


def test_a_model_that_looks_for_no_damage_calls_no_building_undamaged(town):
    made.pixel_model("m.safetensors", rule=[0], classes=["building"])
    cli(town)
    assert listed().state.tolist() == ["not observed"] * 2


def test_assess_asks_for_footprints_if_the_map_has_no_buildings():
    scores(hole=[(20, 20, 30, 30, 90)])
    mapped()
    assert "--buildings" in refusal("assess damage.gpkg -o out.gpkg")


def test_an_exclusive_models_building_takes_in_its_damage():
    building, decking = np.zeros((2, 300, 400))
    building[10:110, 10:60], decking[10:110, 60:110], decking[10:100, 200:300] = 90, 90, 90
    made.write_scores("a.tif", {"group": "roof"}, STEP, building=building, decking=decking)
    assert mapped() == {"building": [90, 100], "decking": [50, 90]}


def test_a_least_area_in_pixels_keeps_its_pixels_on_the_ground(town):
    least = {"building": 1600, "hole": 200}
    made.pixel_model(
        "m.safetensors", classes=list(least), units="px", resolution=1, min_areas=least
    )
    assert cli_json(town)["damage"]["polygons"] == {"building": 2, "hole": 1}
    assert cli_json("info out/predictions/town.tif")["rules"]["hole"]["min_area"] == "0.5"


def test_edits_to_the_map_outlast_new_footprints(town):
    cli(town)
    edit(lambda found: found[found["class"] != "hole"], "out/damage.gpkg")
    write_polygons("homes.gpkg", [ground(20, 20, 220, 220)])
    assert cli_json(f"{town} --buildings homes.gpkg")["damage"]["status"] == "edited"
    assert listed().state.tolist() == ["none detected"]


def test_a_reference_of_damage_alone_does_not_fail_the_buildings(town):
    write_polygons("truth.gpkg", [ground(40, 40, 80, 80)], "hole")
    rows = cli_json(f"{town} --reference truth.gpkg --min-f1 0.99")["accuracy"]["rows"]
    assert {row["class"] for row in rows} == {"hole"}
