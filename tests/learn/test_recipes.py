"""The recipes' parts, and fine-tuning."""

import math
from dataclasses import asdict

import numpy as np
import pytest
import torch
from affine import Affine

from geodamage.learn.losses import Objective, inverse_shares, targets
from geodamage.learn.model import build_model
from geodamage.learn.model_file import load_model
from geodamage.learn.optimising import Average
from geodamage.learn.recipe import Recipe, choose_recipe
from geodamage.learn.sampling import Crops, free_tiles
from geodamage.learn.schedule import Schedule
from geodamage.learn.starting import starting_model
from geodamage.store.card import read_card
from geodamage.store.dataset import Dataset
from tests import made
from tests.made import BOXES, TINY, cli, cli_json, ground, painted, read, refusal


@pytest.fixture(autouse=True)
def dataset():
    made.squares_dataset()


def test_the_papers_recipe_is_as_published():
    recipe = asdict(choose_recipe("paper", "balanced", False, {}, {"classes": ["decking", "hole"]}))
    published = {"arch": "mask2former", "encoder": "swin-large", "crop": 512, "batch_size": 4}
    published |= {"lr": 1e-4, "schedule": "constant", "val_share": 0.1, "class_weights": True}
    assert published.items() <= recipe.items()
    assert not choose_recipe("paper", "balanced", False, {}, {"classes": ["hole"]}).class_weights


def test_the_papers_rule_stops_five_epochs_after_the_last_gain_in_loss():
    options = "--recipe paper --arch unet --lr 1e-9 --freeze-encoder --crop 64 --threads 1"
    cli("tile a.tif --labels labels.gpkg -o set --size 64 --stride 96 --overwrite")
    made.random_model("start.safetensors")
    result = cli_json(f"train set -o m.safetensors --init start.safetensors {options}")
    losses = [row["val_loss"] for row in read_card("m.safetensors").training["history"]]
    lowest, gains = math.inf, []
    for epoch, loss in enumerate(losses, 1):
        if loss < lowest - 0.001:
            lowest, gains = loss, [*gains, epoch]
    assert result["stopped_by"] == "patience" and result["epochs"] == gains[-1] + 5
    assert result["best_epoch"] == np.argmin(losses) + 1 and not result["thresholds"]


def test_the_cross_disaster_settings_are_options():
    options = {
        "loss": "focal", "optimizer": "adam", "schedule": "constant", "augment": "dihedral",
        "sampling": "tiles", "monitor": "loss", "lr": 0.0001, "encoder_lr": 0.0001,
    }  # fmt: skip
    line = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    cli(f"train set -o m.safetensors {TINY} {line} --class-weights --no-average --epochs 1")
    card = read_card("m.safetensors")
    assert options.items() <= card.provenance["settings"].items()
    assert card.training["class_weights"][0] < 1 < min(card.training["class_weights"][1:])


def test_class_weights_are_inverse_shares():
    cli("tile a.tif --labels labels.gpkg -o whole --size 320")
    shares = np.array([320**2 - 25 * 28**2, 13 * 28**2, 12 * 28**2]) / 320**2
    weights = inverse_shares(Dataset.open("whole").load(), ["decking", "hole"])
    assert weights == pytest.approx(1 / 3 / shares)


def test_focal_loss_by_hand():
    model = build_model(made.card(exclusive=True, training={"rule": [0, 2]}))
    logits = torch.tensor([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8]]).log().view(2, 3, 1, 1)
    labels = torch.tensor([[0, 0], [0, 1]], dtype=torch.uint8).view(2, 2, 1, 1)
    loss = Objective(model, "focal", [1.0, 5.0, 7.0]).of_logits(logits, *targets(labels, True))
    assert loss == pytest.approx((-(0.5**2) * math.log(0.5) - 7 * 0.2**2 * math.log(0.8)) / 2)


def test_plain_sampling_gives_each_tile_once_an_epoch():
    made.write_image("a.tif", made.texture(320, 320))
    cli("tile a.tif --labels labels.gpkg -o set --size 64 --stride 32")
    scenes, image = Dataset.open("set").load(), read("a.tif").transpose(1, 2, 0)
    crops = Crops(
        scenes, free_tiles(scenes), made.card(), 64, Recipe(sampling="tiles", augment="none")
    )
    tiles = [
        image[top:bottom, left:right].tobytes() for left, top, right, bottom in scenes[0].tiles
    ]
    epochs = [[crops[e * len(tiles) + n][0].tobytes() for n in range(len(tiles))] for e in (0, 1)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(tiles) and epochs[0] != epochs[1]


def test_the_average_trails_the_weights_and_gives_them_back():
    layer = torch.nn.Linear(1, 1)
    average = Average(layer)
    for step in range(1, 1001):
        layer.weight.data.fill_(step)
        average.update(step)
    with average.in_place():
        assert 880 < layer.weight.item() < 930
    assert layer.weight.item() == 1000


def test_large_objects_are_learnt_on_coarser_pixels_and_mapped_on_the_fine_ones():
    boxes = [tuple(5 * side for side in box) for box in BOXES]
    made.write_image("big.tif", painted(1600, 1600, red=boxes))
    made.write_polygons("big.gpkg", [ground(*box) for box in boxes], "roof")
    cli("tile big.tif --labels big.gpkg -o big --stride 64")
    cli(f"train big -o m.safetensors {TINY} --epochs 10 --lr 0.01")
    card = read_card("m.safetensors")
    assert (card.downsample, card.resolution) == (4, 0.05)
    cli("run big.tif --model m.safetensors --reference big.gpkg --min-f1 0.95 -o out")
    assert read("out/predictions/big.tif").shape == (1, 1600, 1600)
    assert "multiple of 128" in refusal("predict big.tif --model m.safetensors --size 96 -o x.tif")


@pytest.mark.parametrize("kinds", [(False, False), (False, True), (True, False), (True, True)])
def test_kept_and_renamed_classes_start_as_they_were(kinds):
    earlier = build_model(made.card(exclusive=kinds[0])).eval()
    later = starting_model(made.card(classes=["gap", "decking"], exclusive=kinds[1]), True, earlier)
    pixels = torch.randint(0, 256, (1, 64, 64, 3))
    with torch.no_grad():
        old, new = (
            logits[:, 1:] - logits[:, :1] if exclusive else logits
            for logits, exclusive in zip(
                (earlier.logits(pixels), later.logits(pixels)), kinds, strict=True
            )
        )
    assert torch.allclose(new, old.flip(1), atol=1e-4)


def test_fine_tuning_adds_a_class_beats_a_fresh_start_and_can_freeze_the_encoder():
    cli(f"train set -o old.safetensors {TINY} --class decking --epochs 4 --lr 0.01")
    tune = "train set --init old.safetensors --epochs 1 --threads 1 --lr 0.003"
    tuned = cli_json(f"{tune} -o new.safetensors --freeze-encoder")
    fresh = cli_json(f"train set -o fresh.safetensors {TINY} --epochs 1 --lr 0.003")
    assert tuned["classes"] == ["decking", "hole"]
    assert tuned["val_f1"]["decking"] > max(0.8, fresh["val_f1"]["decking"])
    cli(f"{tune} -o free.safetensors")
    old, frozen, free = (
        torch.cat([t.flatten() for t in encoder.state_dict().values() if t.is_floating_point()])
        for encoder in (
            load_model(f"{name}.safetensors").network.encoder for name in ("old", "new", "free")
        )
    )
    assert torch.equal(old, frozen) and not torch.equal(old, free)
    assert "own network" in refusal(f"{tune} -o x.safetensors --encoder resnet18")
    assert "also an input" in refusal(f"{tune} -o old.safetensors --overwrite")


def test_a_small_dataset_beside_a_large_one_gets_its_root_share():
    made.write_image(
        "b.tif", made.plain(64, 64, (0, 255, 0)), made.ORIGIN @ Affine.translation(900, 0)
    )
    made.write_polygons("b.gpkg", [ground(900, 0, 964, 64)], "hole")
    cli("tile b.tif --labels b.gpkg -o one --size 64")
    scenes = Dataset.open("set").load() + Dataset.open("one").load()
    crops = Crops(
        scenes, free_tiles(scenes), made.card(classes=["hole"]), 64, Recipe(augment="none")
    )
    share = np.mean([crops[number][0][..., 1].max() == 255 for number in range(400)])
    assert len(scenes[0].tiles) == 81 and share == pytest.approx(1 / (1 + 9), abs=0.04)


def test_short_epochs_run_together_unless_they_are_counted():
    def between(epochs):
        return Schedule(2, epochs, None, None, None, (10, 300), 50).steps_between_validations

    assert (between(None), between(7)) == (50, 2)
