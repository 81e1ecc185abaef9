"""Learning from images with no outlines: negatives, and a teacher's predictions."""

import shutil

import numpy as np
import pytest
from affine import Affine

from geodamage.geo.box import Box
from geodamage.learn.recipe import Recipe
from geodamage.learn.sampling import Crops, free_tiles
from geodamage.store.dataset import ABSENT, PRESENT, UNKNOWN, Dataset
from tests import made
from tests.made import TINY, cli, cli_json, ground, refusal, write_image, write_polygons

SMALL = "-o town --size 64 --stride 64"
EAST = made.ORIGIN @ Affine.translation(5000, 0)


@pytest.fixture(autouse=True)
def town():
    write_image("town.tif", made.painted(320, 320, blue=[(260, 260, 280, 280)]), EAST)


def labels(*classes):
    (scene,) = Dataset.open("town").load()
    return scene.read(Box(0, 0, 320, 320), classes)[2]


def test_negative_images_need_no_labels_and_teach_only_their_classes():
    result = cli_json(f"tile town.tif --absent Hole {SMALL}")
    assert (result["tiles"], result["background_tiles"], result["classes"]) == (25, 25, ["hole"])
    hole, decking = labels("hole", "decking")
    assert (hole == ABSENT).all() and (decking == UNKNOWN).all()
    assert "only where hole is not" in refusal(f"train town -o m.safetensors {TINY}")


def test_negatives_teach_a_model_what_is_not_damage(untuned, in_torch):
    """The town's pools are nearly the colour of holes."""
    made.squares_dataset()
    pools = made.painted(320, 320, blue=made.BOXES)
    pools[1][pools[2] == 230] = 150
    write_image("town.tif", pools, EAST)
    cli(f"tile town.tif --absent hole --absent tarp {SMALL}")
    found = []
    for sets in ("set", "set town"):
        options = f"{TINY} --steps 120 --lr 0.01 --augment none --overwrite"
        trained = cli_json(f"train {sets} -o m.safetensors {options}")
        assert trained["classes"] == ["decking", "hole"] and trained["val_f1"]["hole"] > 0.8
        mapped = cli_json("run town.tif --model m.safetensors -o out --overwrite")
        found.append(mapped["damage"]["polygons"]["hole"])
    assert found[0] > 20 and found[1] == 0


def test_what_cannot_be_meant_is_refused():
    write_polygons("holes.gpkg", [ground(10, 10, 30, 30, EAST)], "hole")
    write_polygons("none.gpkg", [], [])
    for options, cause in (
        ("", "--labels, --absent or --teacher"),
        ("--labels holes.gpkg --absent hole", "has polygons of it"),
        ("--labels none.gpkg", "name it with --absent"),
        ("--absent ignore", "the name of a class"),
        ("--teacher roofs", "Run geodamage predict first"),
    ):
        assert cause in refusal(f"tile town.tif {options} {SMALL}")


def teacher(name="town", transform=EAST):
    """At half the dataset's resolution: a sure roof, a doubtful one, a pool, and unseen ground."""
    building, hole = np.zeros((2, 160, 160))
    building[10:40, 10:40], building[10:40, 60:90], building[60:70, 10:20] = 95, 60, 30
    hole[130:140, 130:140] = 40
    building[100:120, :30] = hole[100:120, :30] = 255
    placed = transform @ Affine.scale(2)
    made.write_scores(f"scores/{name}.tif", transform=placed, building=building, hole=hole)


def test_a_teacher_labels_what_it_is_sure_of():
    teacher()
    cli(f"tile town.tif --teacher scores --absent hole {SMALL}")
    building, hole, rims = labels("building", "hole", "edge: building")
    expected = np.full((2, 320, 320), ABSENT)
    expected[0, 20:80, 20:80] = PRESENT
    expected[0, 20:80, 120:180] = expected[0, 120:140, 20:40] = expected[0, 200:240, :60] = UNKNOWN
    assert (np.stack([building, hole]) == expected).all() and (rims == UNKNOWN).all()
    again = cli_json(f"tile town.tif --teacher scores --absent hole {SMALL}")
    assert again["images"][0]["status"] == "unchanged"


def test_labels_stand_over_a_teacher():
    teacher()
    write_polygons("homes.gpkg", [ground(200, 100, 240, 140, EAST)], "building")
    cli(f"tile town.tif --teacher scores --labels homes.gpkg --background 1 {SMALL}")
    building, hole = labels("building", "hole")
    assert (building == PRESENT).sum() == 1600 and (building[100:140, 200:240] == PRESENT).all()
    assert (hole[260:280, 260:280] == UNKNOWN).all()


def test_crops_are_drawn_to_what_the_teacher_nearly_took_for_damage():
    teacher()
    shares = []
    for option in ("", "--teacher scores"):
        cli(f"tile town.tif --absent hole --class hole {option} {SMALL} --overwrite")
        scenes, card = Dataset.open("town").load(), made.card(classes=["hole"])
        crops = Crops(scenes, free_tiles(scenes), card, 64, Recipe(augment="none"))
        shares.append(np.mean([crops[number][0][..., 2].max() == 230 for number in range(200)]))
    assert shares[0] < 0.15 and shares[1] == pytest.approx(0.53, abs=0.1)


def test_a_teachers_predictions_must_be_of_these_images():
    teacher("other")
    assert "no prediction for town" in refusal(f"tile town.tif --teacher scores {SMALL}")
    teacher(transform=made.ORIGIN)
    assert "other ground" in refusal(f"tile town.tif --teacher scores {SMALL}")
    shutil.copytree("scores", "copy")
    assert "two predictions" in refusal(f"tile town.tif --teacher scores --teacher copy {SMALL}")
