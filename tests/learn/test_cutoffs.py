"""Thresholds and least areas, on scores whose best cutoffs can be worked out by hand."""

import numpy as np
import pytest
import torch

from geodamage.learn.cutoffs import tuned_cutoffs
from geodamage.store.card import read_card
from tests import made
from tests.made import TINY, cli, cli_json

CARD = made.card(classes=["building", "hole"], resolution=0.1, edges=True, min_areas={"hole": 0.2})


def street():
    """Ten houses. The first two have a large hole, which scores 90."""
    labels, percents = np.zeros((10, 3, 64, 64), np.uint8), np.zeros((10, 2, 64, 64), np.uint8)
    labels[:, 0, 2:62, 2:62], labels[:2, 1, 5:55, 5:55] = 1, 1
    percents[:2, 1, 5:55, 5:55] = 90
    return labels, percents


def tuned(labels, percents):
    card = tuned_cutoffs(CARD, percents, (None, torch.from_numpy(labels)))
    return card.thresholds.get("hole", 50), card.min_areas["hole"]


def test_cutoffs_stay_where_nothing_is_gained():
    assert tuned(*street()) == (50, 0.2)


def test_a_threshold_falls_only_as_far_as_it_must():
    labels, percents = street()
    percents[0, 1, 5:55, 5:55] = 37
    assert tuned(labels, percents) == (35, 0.2)


@pytest.mark.parametrize(
    ("side", "score", "cutoffs"), [(4, 90, (50, 0.2)), (6, 90, (50, 0.4)), (10, 57, (60, 0.2))]
)
def test_one_false_spot_that_pixels_would_forgive_is_cut_off(side, score, cutoffs):
    labels, percents = street()
    percents[5, 1, 20 : 20 + side, 20 : 20 + side] = score
    assert tuned(labels, percents) == cutoffs


@pytest.mark.parametrize(("score", "least"), [(90, 85), (78, 75), (60, None)])
def test_the_least_confidence_is_as_high_as_the_true_damage_allows(score, least):
    labels, percents = street()
    percents[0, 1, 5:55, 5:55] = score
    card = tuned_cutoffs(CARD, percents, (None, torch.from_numpy(labels)))
    assert card.min_confidences.get("hole") == least


def test_training_keeps_least_areas_in_the_card_and_fine_tuning_inherits_them(untuned):
    made.squares_dataset()
    result = cli_json(f"train set -o m.safetensors {TINY} --steps 2 --monitor last")
    # Half of a square of 28 pixels at 0.05 m.
    assert result["min_areas"] == {"decking": 0.98, "hole": 0.98}
    made.random_model("start.safetensors", thresholds={"hole": 70}, min_areas={"hole": 0.3})
    cli("train set -o tuned.safetensors --init start.safetensors --steps 2")
    card = read_card("tuned.safetensors")
    assert (card.thresholds, card.min_areas) == ({"hole": 70}, {"decking": 0.98, "hole": 0.3})
