"""What a crop shows besides its own ground: rims, pasted damage and other crops."""

import numpy as np
import pytest
import torch
from affine import Affine

from geodamage.geo.box import Box
from geodamage.learn.model import build_model
from geodamage.learn.recipe import Recipe
from geodamage.learn.sampling import Crops, free_tiles
from geodamage.store.card import read_card
from geodamage.store.dataset import PRESENT, UNKNOWN, Dataset
from tests import made
from tests.made import BLUE, RED, TINY, cli, ground, painted, refusal, write_image, write_polygons

CARD = made.card(classes=["building", "hole"], edges=True)
HOUSES = [(0, 20, 60, 100), (60, 20, 110, 100)]


def tiled(name, red, blue=(), east=0):
    """Red roofs, with blue holes."""
    place = made.ORIGIN @ Affine.translation(east, 0)
    write_image(f"{name}.tif", painted(128, 128, red=red, blue=blue), place)
    names = ["building"] * len(red) + ["hole"] * len(blue)
    write_polygons(f"{name}.gpkg", [ground(*box, place) for box in (*red, *blue)], names)
    absent = "" if blue else "--absent hole"
    cli(f"tile {name}.tif --labels {name}.gpkg {absent} -o {name} --size 64 --stride 32")
    return Dataset.open(name).load()


def test_rims_lie_inside_each_house_and_not_along_the_images_edge():
    (scene,) = tiled("row", HOUSES)
    rims = scene.read(Box(-10, 0, 128, 128), CARD.outputs)[2][2]
    assert (rims[:, :10] == UNKNOWN).all()
    # 0.3 m is six pixels.
    assert np.flatnonzero(rims[60, 10:]).tolist() == [*range(54, 66), *range(104, 110)]
    assert np.flatnonzero(rims[:, 40]).tolist() == [*range(20, 26), *range(94, 100)]


def test_an_edge_holds_a_buildings_score_down_but_over_the_threshold():
    model = build_model(CARD)
    logits = torch.tensor([[9.0, 9, -9], [9, 9, 9], [-9, 9, 9]]).view(3, 3, 1, 1)
    scores = model.class_scores(logits)[:, :, 0, 0]
    assert torch.allclose(scores, torch.tensor([[1, 1], [0.55, 1], [0, 1]]), atol=0.001)


def test_pasted_damage_is_real_lies_on_roofs_and_is_labelled():
    scenes = tiled("storm", HOUSES, [(20, 40, 44, 64)]) + tiled("town", HOUSES, east=5000)
    counts = []
    for share in (0, 1):
        crops = Crops(scenes, free_tiles(scenes), CARD, 64, Recipe(augment="dihedral", paste=share))
        counts.append(0)
        for pixels, (roof, hole, _) in map(crops.__getitem__, range(120)):
            assert (roof[hole == PRESENT] == PRESENT).all()
            # Only the blended rim is of neither colour.
            assert (hole[(pixels == BLUE).all(2)] == PRESENT).all()
            assert (hole[(pixels == RED).all(2)] != PRESENT).all()
            counts[-1] += (hole == PRESENT).any()
    assert counts[1] > counts[0] + 20


def test_strong_augmentation_fills_blank_ground_with_labelled_ground():
    scenes, known = tiled("storm", HOUSES, [(20, 40, 44, 64)]), {}
    for kind in ("full", "strong"):
        crops = Crops(scenes, free_tiles(scenes), CARD, 192, Recipe(augment=kind))
        samples = [crops[number] for number in range(60)]
        known[kind] = np.mean([labels[0] != UNKNOWN for _, labels in samples])
        assert all((p[labels[0] == UNKNOWN] == CARD.blank_colour).all() for p, labels in samples)
        assert (crops[7][0] == samples[7][0]).all()
    assert known["strong"] > known["full"] + 0.1


@pytest.mark.parametrize(("option", "edges"), [("", True), ("--exclusive", False)])
def test_a_model_of_buildings_learns_their_edges_and_maps_only_its_classes(option, edges, untuned):
    tiled("storm", HOUSES, [(20, 40, 44, 64)])
    cli(f"train storm -o m.safetensors {TINY} --steps 2 --paste 0.5 --augment strong {option}")
    assert read_card("m.safetensors").edges == edges
    cli("predict storm.tif --model m.safetensors -o scores.tif")
    assert made.read("scores.tif").shape == (2, 128, 128)
    assert "--paste needs" in refusal(f"train storm -o x.safetensors {TINY} --paste 1 --class hole")
