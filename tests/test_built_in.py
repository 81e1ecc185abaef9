"""The model that comes with the package."""

import os
import subprocess
from pathlib import Path

import geopandas as gpd
import pytest
from affine import Affine

import geodamage
from geodamage.store.card import BUILT_IN, read_card
from recipe import measure
from tests import made
from tests.made import cli, cli_json, refusal, write_image

ROOT = Path(__file__).parent.parent
CLASSES = ["building", "decking", "hole", "tarp"]


def test_it_is_small_and_says_what_it_bears():
    facts = cli_json("info roofs")
    assert facts["classes"] == CLASSES == list(facts["min_areas"]) and facts["problems"] == []
    assert facts["measured_range"][0] <= 0.02 and facts["measured_range"][1] >= 0.15
    assert BUILT_IN.stat().st_size < 30e6


def test_imagery_alone_gives_a_list_and_no_output_names_the_install():
    sample = ROOT / "sample_data/test"
    result = geodamage.run(sample / "images", "out")
    assert list(result.damage.polygons) == CLASSES and Path(result.report).exists()
    found, drawn = measure.listed("out/buildings.gpkg"), gpd.read_file(sample / "buildings.gpkg")
    assert measure.object_f1(found.geometry, drawn.geometry) > 0.7
    assert "tarp_m2" in Path("out/buildings.csv").read_text()
    (prediction,) = Path("out/predictions").glob("*.tif")
    assert geodamage.info(prediction)["made_by"]["inputs"][-1] == "geodamage://roofs"
    again = cli_json(f"predict {sample}/images --model roofs -o out/predictions")
    assert again["images"][0]["status"] == "unchanged"


def test_imagery_coarser_than_it_was_measured_on_is_refused():
    write_image("a.tif", made.texture(64, 64), made.ORIGIN @ Affine.scale(10))
    message = refusal("run a.tif -o out")
    assert "0.5 m pixels" in message and "up to 0.3 m" in message


def test_a_file_of_the_users_own_with_its_name_comes_first():
    made.squares_dataset()
    made.pixel_model("roofs")
    assert read_card("roofs").classes == ["decking", "hole"]
    assert "named roofs" in refusal("train set --init roof -o m.safetensors")


def test_it_can_be_fine_tuned_and_exported(untuned):
    made.squares_dataset()
    cli("train set --init roofs --steps 1 --batch-size 2 --crop 64 -o local.safetensors")
    local, own = read_card("local.safetensors"), read_card("roofs")
    assert (local.downsample, local.min_areas["hole"]) == (2, own.min_areas["hole"])
    assert local.provenance["settings"]["encoder_lr"] == own.provenance["settings"]["encoder_lr"]
    exported = cli_json("export onnx roofs -o roofs.onnx")
    assert exported["classes"] == CLASSES and exported["difference"] < 1e-3


@pytest.mark.parametrize("target", ["map", "demo"])
def test_make_never_maps_real_imagery_with_a_model_of_the_sample(target):
    Path("flights").mkdir()
    line = ["make", "-n", "-f", ROOT / "Makefile", target, "IMAGES=flights", "GEODAMAGE=geodamage"]
    planned = subprocess.check_output(line, text=True, env={"PATH": os.environ["PATH"]})
    assert "predict flights --model roofs " in planned
    assert "train" not in planned and "build/demo" not in planned


def test_object_f1_matches_by_overlap():
    truth = gpd.GeoSeries([made.ground(x, 0, x + 100, 100) for x in (0, 200, 400)], crs=made.UTM)
    found = gpd.GeoSeries(
        [made.ground(30, 0, 130, 100), made.ground(240, 0, 340, 100)], crs=made.UTM
    )
    assert measure.object_f1(found, truth) == 2 * 1 / (2 + 3)
