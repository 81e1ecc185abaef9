from collections import Counter
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject

import geodamage
from geodamage.geo.box import Box
from geodamage.geo.scene import Scene
from geodamage.geo.shift import measure_shift
from geodamage.learn.recipe import Recipe
from geodamage.learn.sampling import Crops, free_tiles
from geodamage.pipeline.inputs.pairs import Earlier
from geodamage.store.card import read_card
from geodamage.store.dataset import Dataset
from tests.made import (
    TINY,
    UTM,
    card,
    cli,
    cli_json,
    ground,
    read,
    refusal,
    texture,
    write_image,
    write_polygons,
    write_scores,
)
from tests.pairs import HALF_METRE, LEVELS, houses, street, write_pair
from tests.village import decide

TILE = "tile images --before before --labels labels --resolution 0.5 --size 64 --stride 32 -o set"


def mapped(path="out/damage.gpkg"):
    return gpd.read_file(path, layer="damage")


def grades_at(frame, found):
    centres = [ground(*box, HALF_METRE).centroid for box, _ in found]
    return [list(frame[frame.contains(centre)]["class"]) for centre in centres]


@pytest.mark.parametrize("footprints", ["", "--buildings labels"])
def test_a_pair_is_graded_assessed_and_scored(grader, footprints):
    found = write_pair("a")
    result = cli_json(
        f"run images --before before --model {grader} --reference labels {footprints} -o out"
    )
    assert grades_at(mapped(), found) == [[grade] for _, grade in found]
    counts = Counter(grade for _, grade in found)
    assert {k: v for k, v in result["assessment"]["states"].items() if v} == counts
    assert result["accuracy"]["xview2"]["score"] == pytest.approx(1, abs=1e-5)
    assert len(list(Path("out/report").glob("tiles-*"))) == 2


def test_the_images_may_differ_in_crs_resolution_extent_and_place(grader):
    found = houses()
    after, before = street(found)
    write_image("a.tif", after, Affine.translation(3, -2) @ HALF_METRE)
    part = before[:, :, :200]
    bounds = ground(0, 0, 200, 320, HALF_METRE).bounds
    place, width, height = calculate_default_transform(
        UTM, 4326, 200, 320, *bounds, dst_width=500, dst_height=800
    )
    warped = np.zeros((3, height, width), np.uint8)
    reproject(
        part, warped, HALF_METRE, src_crs=UTM, dst_transform=place, dst_crs="EPSG:4326",
        resampling=Resampling.bilinear,
    )  # fmt: skip
    write_image("old.tif", warped, place, "EPSG:4326", nodata=0)
    cli(f"run a.tif --before old.tif --model {grader} -o out")
    coverage = gpd.read_file("out/damage.gpkg", layer="coverage").iloc[0]
    assert coverage["shift"] == "[-3.0, 2.0]" and coverage["before"].endswith("old.tif")
    assert coverage["area_m2"] == pytest.approx(200 * 320 / 4, rel=0.01)
    inside = [each for each in found if each[0][2] < 198]
    assert grades_at(mapped(), inside) == [[grade] for _, grade in inside]
    assert mapped().total_bounds[2] <= bounds[2] + 0.5
    assert mapped().confidence.median() > 0.9
    cli(f"run a.tif --before old.tif --model {grader} --max-shift 0 -o unmoved")
    assert mapped("unmoved/damage.gpkg").confidence.median() < 0.7


@pytest.mark.parametrize("seed", range(6))
def test_a_shift_is_found_to_the_pixel(seed):
    rng = np.random.default_rng(seed)
    metres = [0.5, 0.1][seed % 2]
    place, shift = HALF_METRE @ Affine.scale(metres / 0.5), rng.integers(-6 / metres, 6 / metres, 2)
    pixels = texture(700, 900, seed, grain=round(4 / metres))
    write_image("old.tif", pixels, place)
    write_image("a.tif", 200 - pixels // 2, place @ Affine.translation(*-shift))
    write_image("other.tif", texture(700, 900, seed + 99), place)
    found, none = (
        measure_shift(Earlier.open("old.tif", 1).paired(Scene.open("a", [name])), 10)
        for name in ("a.tif", "other.tif")
    )
    assert found.tolist() == shift.tolist() and none is None


def test_earlier_tiles_are_found_by_their_ground(grader):
    found = houses()
    after, before = street(found)
    write_image("a.tif", after, HALF_METRE)
    write_image("old/a.tif", before[:, :, :150], HALF_METRE)
    write_image("old/b.tif", before[:, :, 150:], HALF_METRE @ Affine.translation(150, 0))
    write_image("old/far.tif", before, HALF_METRE @ Affine.translation(9000, 0))
    line = f"predict a.tif --before old --model {grader} -o out"
    geodamage.vectorize(cli_json(line)["output"], "damage.gpkg")
    assert grades_at(mapped("damage.gpkg"), found) == [[grade] for _, grade in found]
    write_image("old/far.tif", after, HALF_METRE @ Affine.translation(9000, 0))
    assert cli_json(line)["images"][0]["status"] == "unchanged"
    write_image("old/b.tif", after[:, :, 150:], HALF_METRE @ Affine.translation(150, 0))
    assert cli_json(line)["images"][0]["status"] == "written"


def test_refusals_name_the_cause(grader, model):
    write_pair("a")
    write_pair("far", "away", east=5000)
    predict = "predict images -o out --model"
    assert "with --before" in refusal(f"{predict} {grader}")
    assert "looks at one image" in refusal(f"{predict} {model} --before before")
    assert "shares no ground" in refusal(f"{predict} {grader} --before away/before")
    assert "its own --before" in refusal(f"{predict} {grader} --before images")
    assert "also an input" in refusal(
        f"predict images --before before --model {grader} -o before --overwrite"
    )
    cli(TILE.replace("--before before", ""))
    assert "--before" in refusal(f"train set --arch siamese-unet {TINY} -o m.safetensors")


def terrace():
    """One block, of which the left 60% is undamaged; and a shed with no footprint."""
    scores = {name: np.zeros((100, 100)) for name in LEVELS}
    scores["no-damage"][10:30, 10:40], scores["destroyed"][10:30, 40:60] = 90, 80
    scores["minor-damage"][60:70, 60:70], scores["major-damage"][60:70, 60:70] = 25, 35
    for plane in scores.values():
        plane[:, 90:] = 255
    scores["destroyed"][80:90, 80:90] = 70
    return write_scores("a.tif", {"group": "g", "graded": "yes"}, HALF_METRE, **scores)


def test_a_building_gets_the_grade_with_the_highest_total():
    cli(f"vectorize {terrace()} -o damage.gpkg")
    found = mapped("damage.gpkg").sort_values(["area_m2", "confidence"])
    assert found[["class", "area_m2", "confidence"]].to_numpy().tolist() == [
        ["major-damage", 25, 0.35],
        ["destroyed", 25, 0.7],
        ["no-damage", 250, 0.54],
    ]
    assert (
        cli_json("vectorize a.tif -o sure.gpkg --threshold building=65")["polygons"]["major-damage"]
        == 0
    )
    assert "building" in refusal("vectorize a.tif -o x.gpkg --threshold destroyed=65")


def test_footprints_are_graded_each_on_its_own():
    boxes = [(10, 10, 40, 30), (40, 10, 61, 30), (10, 60, 30, 80), (80, 80, 100, 90)]
    write_polygons("homes.gpkg", [ground(*box, HALF_METRE) for box in boxes], to_crs="EPSG:4326")
    cli(f"vectorize {terrace()} --buildings homes.gpkg -o damage.gpkg")
    found = mapped("damage.gpkg")
    assert found["class"].tolist() == ["no-damage", "destroyed", "destroyed", "major-damage"]
    assert found.area_m2.tolist() == pytest.approx([150, 105, 25, 25], abs=1e-3)
    assert found.confidence.tolist() == [0.9, 0.8, 0.7, 0.35] and found.id.is_unique
    assert (
        cli_json(
            "assess damage.gpkg --buildings homes.gpkg -o homes_.gpkg --set min_observed_pct=40"
        )["unassigned"]
        == 1
    )
    states = gpd.read_file("homes_.gpkg", layer="buildings").state.tolist()
    assert states == ["no-damage", "destroyed", "no building found", "destroyed"]
    # A map of damage alone has no use for them.
    write_scores("roof.tif", hole=np.full((9, 9), 90))
    assert cli_json("vectorize roof.tif --buildings homes.gpkg -o x.gpkg")["polygons"] == {
        "hole": 1
    }


@pytest.mark.parametrize("seed", range(4))
def test_confusion_accuracy_and_xview2_equal_a_count_of_pixels(seed):
    rng = np.random.default_rng(seed)
    write_image("a.tif", texture(60, 80), mask=(np.arange(80) < 70) & np.ones((60, 1), bool))
    maps = rng.integers(0, 5, (2, 6, 8))
    maps[1] = np.where(rng.random((6, 8)) < 0.6, maps[0], maps[1])
    for name, values in zip(("truth", "ours"), maps, strict=True):
        cells = [(y, x) for y, x in np.ndindex(6, 8) if values[y, x]]
        outlines = [ground(10 * x, 10 * y, 10 * x + 10, 10 * y + 10) for y, x in cells]
        write_polygons(f"{name}.gpkg", outlines, [LEVELS[values[at] - 1] for at in cells])
    result = cli_json(line := "evaluate ours.gpkg --reference truth.gpkg --image a.tif")
    truth, ours = maps[:, :, :7]
    order = [["background", *LEVELS].index(name) for name in result["confusion"]["classes"]]
    expected = [[100 * ((truth == r) & (ours == p)).sum() for p in order] for r in order]
    assert result["confusion"]["pixels"] == expected
    for row in result["rows"]:
        level = 1 + LEVELS.index(row["class"])
        assert row["accuracy"] == pytest.approx(((truth == level) == (ours == level)).mean())

    def f1(a, b):
        return 2 * (a & b).sum() / (a.sum() + b.sum())

    levels = [f1(truth == k, (ours == k) & (truth > 0)) for k in (1, 2, 3, 4)]
    score = 0.3 * f1(truth > 0, ours > 0) + 0.7 * 4 / sum(1 / (each + 1e-6) for each in levels)
    assert result["xview2"]["score"] == pytest.approx(score, abs=1e-12)
    assert f"xView2 {score:.3f}" in cli(line).stdout
    assert cli_json(f"{line} --class destroyed")["xview2"] is None


def test_a_dataset_holds_both_images_on_shared_ground():
    write_pair("a")
    before = read("before/a.tif")
    write_image("before/a.tif", before[:, :, :200], HALF_METRE)
    cli(TILE)
    (scene,) = Dataset.open("set").load(paired=True)
    pixels, valid, labels = scene.read(Box(0, 0, 320, 320), LEVELS)
    assert valid[30:280, 30:200].all() and not valid[:, 200:].any()
    assert np.array_equal(pixels[valid].T, np.vstack([read("images/a.tif"), before])[:, valid])
    assert (labels[:, :, 200:] == 255).all()


def test_cutmix_pastes_a_hard_class_with_both_images_and_its_labels():
    write_pair("a")
    cli(TILE)
    scenes = Dataset.open("set").load(paired=True)
    graded = card(arch="siamese-unet", classes=LEVELS)

    def crops(**options):
        recipe = Recipe(augment="dihedral", **options)
        return [Crops(scenes, free_tiles(scenes), graded, 64, recipe)[n] for n in range(60)]

    plain, mixed = crops(cutmix=0), crops(cutmix=1, hard_classes=["major-damage"])
    for pixels, labels in mixed:
        assert np.array_equal((pixels == (0, 250, 0, 250, 250, 250)).all(2), labels[2] == 1)
    shown = [np.mean([(labels[2] == 1).any() for _, labels in each]) for each in (plain, mixed)]
    assert shown[0] < 0.8 < 0.95 < shown[1]


def test_a_siamese_network_learns_what_only_the_pair_shows():
    """A lost house leaves plain ground, so only the earlier image shows where it stood."""
    for name, seed in (("a", 0), ("b", 1)):
        found = [(box, LEVELS[0 if k == LEVELS[0] else 3]) for box, k in houses(seed=seed)]
        standing = [each for each in found if each[1] == LEVELS[0]]
        write_image(f"{name}/a.tif", street(standing, seed=seed)[0], HALF_METRE)
        write_image(f"{name}/old/a.tif", street(found, seed=seed)[1], HALF_METRE)
        outlines = [ground(*box, HALF_METRE) for box, _ in found]
        write_polygons(f"{name}/a.gpkg", outlines, [grade for _, grade in found])
    cli("tile a --before a/old --labels a/a.gpkg --resolution 0.5 --size 64 -o set --stride 32")
    cli(f"train set {TINY} --steps 120 --lr 0.01 --augment dihedral -o m.safetensors")
    trained = read_card("m.safetensors")
    assert (trained.arch, trained.graded, trained.training["steps"]) == ("siamese-unet", True, 120)
    cli("run b --before b/old --model m.safetensors --reference b/a.gpkg --min-f1 0.8 -o out")
    cli("export onnx m.safetensors -o m.onnx")
    with rasterio.open("out/predictions/a.tif") as scores:
        assert scores.descriptions == ("no-damage", "destroyed")
    assert not shapely.overlaps(*np.meshgrid(*[mapped().geometry.to_numpy()] * 2)).any()


def test_a_house_that_touches_a_footprint_is_not_lost():
    write_polygons("homes.gpkg", [ground(12, 10, 40, 30, HALF_METRE)] * 2)
    cli(f"vectorize {terrace()} --buildings homes.gpkg -o damage.gpkg")
    found = mapped("damage.gpkg")[["class", "area_m2"]].to_numpy().tolist()
    expected = [["destroyed", 25], ["destroyed", 100], ["major-damage", 25], ["no-damage", 140]]
    assert sorted(found) == expected


def test_shifted_tiles_leave_no_gap_and_teach_only_with_their_pair(grader):
    after, before = street(houses())
    write_image("old.tif", before, HALF_METRE)
    for name, left in (("a", 0), ("b", 160)):
        place = Affine.translation(4, -3) @ HALF_METRE @ Affine.translation(left, 0)
        write_image(f"new/{name}.tif", after[:, :, left : left + 160], place)
    cli(f"run new --before old.tif --model {grader} -o out")
    seen = gpd.read_file("out/damage.gpkg", layer="coverage").union_all()
    assert seen.equals(ground(0, 0, 320, 320, HALF_METRE))
    decide(damage="out/damage.gpkg", accepted=[0])
    line = "tile new --labels out/damage.gpkg --review decisions.json --resolution 0.5 -o set"
    assert "--before" in refusal(line)
