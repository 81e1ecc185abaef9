"""The built-in model's recipe, on a synthetic miniature of its data and with a tiny network."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from affine import Affine

from geodamage.learn import recipe as recipes
from geodamage.store.card import read_card
from geodamage.store.dataset import HARD_NEGATIVE, Dataset
from recipe import __main__ as rebuilding
from recipe import corrections, measure, sites
from tests import made
from tests.made import ground, painted, write_image, write_polygons

NAMES = {
    "storm": ["sxm_1", "sxm_500"],
    "drone": ["banepa_a", "kampala_a"],
    "intact": ["nacala", "unguja", "chia_0211", "bogota_1", "lake_a", "caliterra_9379"],
}
HOUSE, SPOTS = (20, 20, 100, 100), [(30 + 22 * n, 40, 46 + 22 * n, 56) for n in range(3)]


def miniature():
    labels, areas, east = [], [], 0
    for folder, names in NAMES.items():
        for name in names:
            place = made.ORIGIN @ Affine.translation(east := east + 4000, 0) @ Affine.scale(2)
            spots = SPOTS * (folder == "storm")
            pixels = painted(160, 160, red=[HOUSE], blue=spots)
            write_image(f"data/{folder}/train/images/{name}.tif", pixels, place)
            outlines = [ground(*box, place) for box in (HOUSE, *spots)]
            if spots:
                labels, areas = labels + outlines, [*areas, ground(0, 0, 160, 160, place)]
            else:
                write_polygons(f"data/{folder}/train/labels/{name}.geojson", outlines, "building")
    write_polygons("data/storm/train/labels.gpkg", labels, ["building", *sites.DAMAGE] * 2)
    write_polygons("data/storm/train/boundaries.gpkg", areas)


def test_one_command_rebuilds_the_model(monkeypatch, in_torch, untuned):
    def small(*arguments):
        chosen = recipes.choose_recipe(*arguments)
        return replace(chosen, encoder="test_resnet", pretrained=False, crop=64)

    miniature()
    monkeypatch.setattr("geodamage.pipeline.training.options.choose_recipe", small)
    monkeypatch.setattr("geodamage.learn.starting.FIRST_LOGIT", 1.0)  # it finds things everywhere
    monkeypatch.setattr(sys, "argv", ["recipe", "data", "out", "--steps", "2", "3"])
    rebuilding.main()
    card, trial = (read_card(f"out/{name}.safetensors") for name in ("roofs", "trial"))
    assert card.classes == ["building", *sites.DAMAGE] and card.min_areas == trial.min_areas
    assert (len(trial.training["sources"]), len(card.training["sources"])) == (5, 9)
    taught = Dataset.open("out/final/chia")
    assert "building" in taught.classes and HARD_NEGATIVE in taught.totals["objects"]


def test_corrections_are_drawn_to_scale(monkeypatch, tmp_path):
    drawn = {"roof": [[0, 0, 600, 0, 600, 300, 0, 300]], "doubt_all": True}
    monkeypatch.setitem(corrections.DRAWN, "a", drawn)
    made.write_scores("a.tif", hole=np.full((40, 40), 70), building=np.full((40, 40), 90))
    corrections.correct(tmp_path / "a.tif", tmp_path / "out")
    hole, building = made.read("out/a.tif")
    assert (building[:10, :20] == 100).all() and (building[12:] == 40).all() and (hole == 70).all()


def test_the_shipped_model_has_learnt_from_training_imagery_alone(real_data):
    images = [path for site in (*sites.SITES, sites.CHECK) for path in site.images(real_data)]
    assert all(path.parts[-3] == "train" and path.parts[-4] != "xbd" for path in images)
    assert len(read_card("roofs").training["sources"]) == len(set(images))


def test_the_shipped_model_maps_real_damage_and_spares_real_towns(real_data, tmp_path):
    """Well under the card's figures, so that only a fault in the pipeline fails it."""
    storm = real_data / "storm/train"
    images = [storm / f"images/sxm_{number}.tif" for number in (607, 667, 670, 6566)]
    line = ("run", *images, "--reference", storm / "labels.gpkg", "-o", tmp_path / "storm")
    assert min(measure.pixel_f1(measure.command(*line)).values()) > 0.8
    town = measure.command("run", real_data / "intact/train/images/nacala.tif", "-o", "town")
    assert town["assessment"]["totals"]["buildings"] == pytest.approx(45, abs=12)
    assert town["assessment"]["totals"]["damaged"] <= 1
