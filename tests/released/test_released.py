"""What a release stored opens whole, and gives the same results, in every later one."""

import shutil
from pathlib import Path

import geopandas as gpd
import pytest

from geodamage.geo.box import Box
from geodamage.store.dataset import Dataset
from tests.made import BOXES, TINY, cli, cli_json, painted, read

JOBS = {
    "houses": ("a.tif", "labels.gpkg"),  # from version 2: compact, with edges and least areas
    "roofs": ("a.tif", "labels.gpkg"),
    "grades": ("pair/images --before pair/before", "pair/labels"),
}


@pytest.fixture(
    autouse=True, params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda p: p.stem
)
def stored(request, in_scratch_folder):
    shutil.unpack_archive(request.param)


@pytest.fixture(params=JOBS)
def name(request):
    if not Path(request.param).exists():
        pytest.skip("that version had no such model")
    return request.param


def test_a_model_gives_its_stored_scores(name):
    cli(f"predict {JOBS[name][0]} --model {name}.safetensors --precision fp32 -o again")
    (old,), (new,) = (Path(folder).glob("*.tif") for folder in (f"{name}/predictions", "again"))
    gap = abs(read(old).astype(int) - read(new))
    # A score at the floor of 5 may round either way.
    assert read(old).std() > 5 and gap.max() <= 5 and gap.mean() < 0.01


def test_a_prediction_gives_its_stored_polygons_and_they_their_list(name):
    footprints = f"--buildings {JOBS[name][1]}"
    cli(f"vectorize {name}/predictions {footprints} -o again.gpkg")
    cli(f"assess {name}/damage.gpkg {footprints} -o listed.gpkg")
    for layer, path in (("damage", "again.gpkg"), ("buildings", "listed.gpkg")):
        old, new = (gpd.read_file(each, layer=layer) for each in (f"{name}/{layer}.gpkg", path))
        assert len(old) > 3 and old.equals(new[old.columns])
    cli(
        f"report {name}/damage.gpkg --buildings {name}/buildings.gpkg --image "
        f"{JOBS[name][0]} -o report"
    )


@pytest.mark.parametrize("name", ["houses"], indirect=True)
def test_a_teachers_dataset_holds_its_labels_and_its_doubts(name):
    (scene,) = Dataset.open("taught").load()
    building, hole = scene.read(Box(0, 0, 320, 320), ["building", "hole"])[2]
    scores = read(f"{name}/predictions/a.tif")[0]
    assert (building == 1).any() and (scores[building == 1] >= 50).all() and not hole.any()
    assert (building == 255).any() and (building[(scores > 45) & (scores < 55)] == 255).all()
    assert "hard negative" in scene.object_classes


def test_decisions_still_apply():
    cli("report roofs/damage.gpkg --review decisions.json --image a.tif -o report")
    assert "reviewed 2 of" in Path("report/index.html").read_text()


def test_a_dataset_holds_its_pixels_and_labels_and_trains():
    (scene,) = Dataset.open("dataset").load()
    rgb, valid, labels = scene.read(Box(0, 0, 320, 320), ["decking", "hole"])
    image = painted(320, 320, red=BOXES[::2], blue=BOXES[1::2])
    assert valid.all() and (rgb.transpose(2, 0, 1) == image).all()
    assert (labels == (image[[0, 2]] == 230)).all()
    (pair,) = Dataset.open("pairs").load(paired=True)
    pixels, valid, _ = pair.read(Box(0, 0, 160, 160), [])
    assert (read("pair/before/street.tif")[:, valid] == pixels[valid][:, 3:].T).all()
    trained = cli_json(
        "train pairs --init grades.safetensors --steps 2 "
        f"{TINY.replace('--no-pretrained', '')} -o m.safetensors"
    )
    assert len(trained["classes"]) == 4
