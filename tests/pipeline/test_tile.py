import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import shapely
from affine import Affine

from geodamage.geo.box import Box
from geodamage.store.dataset import ABSENT, PRESENT, UNKNOWN, Dataset
from tests.made import (
    ORIGIN,
    cli,
    cli_json,
    ground,
    read_valid,
    refusal,
    texture,
    write_image,
    write_polygons,
)

TILE = "tile a.tif --labels labels.gpkg -o set"
PIXELS = texture(1100, 1300)


@pytest.fixture(autouse=True)
def image():
    write_image("a.tif", PIXELS)


def labels_in(box, tile=None, classes=("hole",), scene=0, folder="set"):
    return Dataset.open(folder).load()[scene].read(box, classes, tile)[2]


@pytest.mark.parametrize("seed", range(4))
def test_paper_recipe_equals_a_brute_force_reading_of_the_paper(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 1000, (6, 2))
    objects = [shapely.box(*at, *(at + rng.integers(20, 300, 2))) for at in corners]
    area = shapely.Polygon([(0, 0), (1300, 0), (1300, 1100), (250, 1100), (0, 850)])
    to_ground = lambda shape: shapely.affinity.affine_transform(shape, ORIGIN.to_shapely())  # noqa: E731
    write_polygons("labels.gpkg", map(to_ground, objects), ["hole"] * 6)
    write_polygons("area.gpkg", [to_ground(area)])
    expected = {}
    for top in range(0, 1100 - 511, 128):
        for left in range(0, 1300 - 511, 128):
            tile = shapely.box(left, top, left + 512, top + 512)
            drawn = [each for each in objects if each.intersection(tile).area >= each.area / 2]
            if drawn and area.covers(tile):
                expected[Box.square(left, top, 512)] = (
                    shapely.union_all(drawn).intersection(tile).area
                )

    assert cli_json(f"{TILE} --boundary area.gpkg --recipe paper")["tiles"] == len(expected)
    (scene,) = Dataset.open("set").load()
    for tile in (Box(*box) for box in scene.tiles.tolist()):
        rgb, _, labels = scene.read(tile, ["hole"], tile)
        assert (labels == PRESENT).sum() == expected[tile] and not (labels == UNKNOWN).any()
        assert np.array_equal(
            rgb.transpose(2, 0, 1), PIXELS[:, *tile.within(Box(0, 0, 1300, 1100))]
        )


def test_default_keeps_large_cut_and_edge_objects_and_adds_background():
    write_polygons("labels.gpkg", [ground(0, 0, 400, 400), ground(1299, 1099, 1300, 1100)], "hole")
    result = cli_json(f"{TILE} --size 128 --stride 128")
    assert (result["tiles"], result["background_tiles"]) == (16 + 1 + 5, 5)
    tiles = gpd.read_file("set/tiles.gpkg")
    assert tiles["hole_m2"].sum() == pytest.approx(400.0025)
    assert set(tiles["image"]) == {"a"} and tiles.area.to_numpy() == pytest.approx(6.4**2)
    corner = Box.square(384, 384, 128)
    assert (labels_in(corner, corner) == PRESENT).sum() == 16 * 16
    assert "--min-overlap" in refusal(f"{TILE}2 --size 128 --stride 128 --recipe paper")


def test_an_object_under_min_overlap_is_unknown_and_not_background():
    write_polygons("labels.gpkg", [ground(10, 10, 20, 20), ground(120, 50, 160, 60)], "hole")
    cli(f"{TILE} --size 128 --stride 128 --min-overlap 0.5")
    (labels,) = labels_in(Box.square(0, 0, 128), Box.square(0, 0, 128))
    assert (labels[10, 10], labels[55, 125], labels[100, 100]) == (PRESENT, UNKNOWN, ABSENT)


def test_pixels_are_stored_only_under_tiles_and_the_folder_can_move():
    write_polygons("labels.gpkg", [ground(300, 300, 310, 310)], "hole")
    cli(f"{TILE} --size 128 --stride 64 --background 0")
    assert read_valid(next(Path("set").rglob("image.tif"))).sum() == 192 * 192
    shutil.move("set", "moved")
    Path("a.tif").unlink()
    assert (labels_in(Box.square(256, 256, 128), folder="moved") == PRESENT).sum() == 100


def test_ignore_collar_and_ground_outside_the_boundary_are_unknown():
    write_image("a.tif", PIXELS, mask=np.broadcast_to(np.arange(1300) >= 20, (1100, 1300)))
    write_polygons(
        "labels.gpkg", [ground(0, 0, 50, 50), ground(40, 40, 60, 60)], ["hole", "Ignore"]
    )
    write_polygons("area.gpkg", [ground(0, 0, 100, 100)])
    assert cli_json(f"{TILE} --boundary area.gpkg")["classes"] == ["hole"]
    (labels,) = labels_in(Box.square(0, 0, 128))
    assert (labels == PRESENT).sum() == 30 * 50 - 100
    assert (labels != UNKNOWN).sum() == 80 * 100 - 400


def test_append_keeps_one_number_per_class_and_unlabelled_classes_unknown():
    write_polygons("labels.gpkg", [ground(0, 0, 9, 9), ground(20, 0, 29, 9)], ["HOLE", "hole "])
    cli(f"{TILE} --resolution 0.1")
    write_image("b.tif", PIXELS)
    write_polygons(
        "more.gpkg",
        [ground(0, 0, 8, 8), ground(20, 0, 28, 8)],
        ["Decking", "Hole"],
        field="ClassName",
    )
    assert "--append" in refusal("tile b.tif --labels more.gpkg -o set")
    assert "cannot change" in refusal(
        "tile b.tif --labels more.gpkg -o set --append --resolution 0.05"
    )
    first = cli_json("tile b.tif --labels more.gpkg -o set --append")
    assert (first["classes"], first["resolution"]) == (["hole", "decking"], 0.1)
    assert cli_json("tile b.tif --labels more.gpkg -o set --append")["tiles"] == first["tiles"]
    box, classes = Box.square(0, 0, 32), first["classes"]
    assert (labels_in(box, classes=classes)[1] == UNKNOWN).all()
    assert (labels_in(box, classes=classes, scene=1) == PRESENT).sum((1, 2)).tolist() == [16, 16]
    assert "--overwrite" in refusal(f"{TILE} --resolution 0.1")


def test_prepared_images_keep_their_resolution_and_reruns_follow_the_labels():
    write_polygons("labels.gpkg", [ground(0, 0, 40, 40)], "hole")
    cli("prepare a.tif -o ready --resolution 0.2")
    line = "tile ready --labels labels.gpkg -o set"
    assert cli_json(line)["resolution"] == 0.2
    assert cli_json(line)["images"][0]["status"] == "unchanged"
    write_polygons("labels.gpkg", [ground(0, 0, 80, 40)], "hole")
    cli(line)
    assert (labels_in(Box.square(0, 0, 64)) == PRESENT).sum() == 200
    assert len(list(Path("set/scenes").iterdir())) == 1


def test_a_failed_image_leaves_the_earlier_dataset_whole():
    write_polygons("labels.gpkg", [ground(0, 0, 40, 40)], "hole")
    cli(TILE)
    before = Path("set/manifest.json").read_bytes()
    write_image("more/b.tif", PIXELS)
    write_image("more/c.tif", PIXELS[:1])
    result = cli_json("tile more --labels labels.gpkg -o set --append", code=1)
    assert [image["status"] for image in result["images"]] == ["written", "failed"]
    assert Path("set/manifest.json").read_bytes() == before
    assert (labels_in(Box.square(0, 0, 64)) == PRESENT).sum() == 1600


def test_an_image_that_shared_labels_miss_is_not_taught_as_background():
    write_image("far.tif", PIXELS, ORIGIN @ Affine.translation(9000, 0))
    write_polygons("labels.gpkg", [ground(0, 0, 40, 40)], "hole")
    result = cli("tile a.tif far.tif --labels labels.gpkg -o set")
    assert "far was left out" in result.stderr
    assert [scene.name for scene in Dataset.open("set").scenes] == ["a"]


def test_classes_are_chosen_merged_or_refused_aloud():
    write_polygons(
        "labels.gpkg",
        [ground(i * 20, 0, i * 20 + 9, 9) for i in range(3)],
        ["decking", "gap", "hole"],
    )
    assert "decking, gap, hole" in refusal(f"{TILE} --class tarp")
    result = cli(f"{TILE} --class Hole --class-map GAP=hole")
    assert "also has decking" in result.stderr
    assert (labels_in(Box.square(0, 0, 64)) == PRESENT).sum() == 2 * 81


def test_append_never_replaces_another_flight_of_the_same_name():
    write_polygons("labels.gpkg", [ground(0, 0, 40, 40)], "hole")
    cli(TILE)
    line = f"tile {write_image('second/a.tif', PIXELS)} --labels labels.gpkg -o set --append"
    assert "--mosaic" in refusal(f"{line} --overwrite")
    cli(f"{line} --mosaic b")
    assert [scene.name for scene in Dataset.open("set").scenes] == ["a", "b"]
