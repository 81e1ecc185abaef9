import csv
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from affine import Affine
from safetensors.torch import load_file, save_file

from geodamage.learn.losses import Objective, targets
from geodamage.learn.model import build_model
from geodamage.learn.model_file import load_model
from geodamage.learn.recipe import Recipe
from geodamage.learn.sampling import Crops, free_tiles
from geodamage.learn.split import choose_cells, hold_out
from geodamage.store.card import read_card
from geodamage.store.dataset import PRESENT, UNKNOWN, Dataset
from tests import made
from tests.made import (
    BOXES,
    ORIGIN,
    TINY,
    cli,
    cli_json,
    ground,
    painted,
    refusal,
    start,
    wait_for,
    write_image,
    write_polygons,
)

TRAIN = f"train set -o m.safetensors {TINY}"


@pytest.fixture(autouse=True)
def dataset():
    made.squares_dataset()


def same_weights(first, second):
    return all(
        torch.equal(a, b)
        for a, b in zip(load_file(first).values(), load_file(second).values(), strict=True)
    )


@pytest.mark.parametrize("kind", ["--independent", "--exclusive"])
def test_a_model_learns_and_predicts(kind):
    result = cli_json(f"{TRAIN} {kind} --epochs 7 --lr 0.01")
    history = list(csv.DictReader(Path(result["history"]).read_text().splitlines()))
    assert len(history) == 7 and Path(result["plot"]).read_bytes()[:4] == b"\x89PNG"
    assert (
        float(history[result["best_epoch"] - 1]["val_f1"])
        > max(float(row["val_f1"]) for row in history) - 0.002
    )
    cli("run a.tif --model m.safetensors --reference labels.gpkg --min-f1 0.85 -o out")
    assert cli_json(f"{TRAIN} {kind} --epochs 7 --lr 0.01")["status"] == "unchanged"
    assert "--overwrite" in refusal(f"{TRAIN} --epochs 1")
    assert cli_json("info m.safetensors")["exclusive"] == (kind == "--exclusive")


def test_seed_decides_the_model_whatever_the_workers():
    cli(f"{TRAIN} --epochs 1 --seed 3")
    cli(f"train set -o other.safetensors {TINY} --epochs 1 --seed 4")
    script = (
        "import multiprocessing as m, geodamage.cli as c; m.set_start_method('spawn'); c.main()"
    )
    line = f"train set -o spawned.safetensors {TINY} --epochs 1 --seed 3 --workers 1"
    subprocess.run([sys.executable, "-c", script, *shlex.split(line)], check=True)
    assert same_weights("m.safetensors", "spawned.safetensors")
    assert not same_weights("m.safetensors", "other.safetensors")


def test_a_killed_training_resumes_to_the_same_model():
    process = start(f"{TRAIN} --epochs 3")
    wait_for(Path("m.checkpoint").exists, process)
    process.kill()
    process.communicate()
    assert not Path("m.safetensors").exists()
    assert "--resume" in refusal(f"{TRAIN} --epochs 3")
    assert "Resuming after epoch 1" in cli(f"{TRAIN} --epochs 3 --resume").stderr
    cli(f"train set -o straight.safetensors {TINY} --epochs 3")
    assert (
        same_weights("m.safetensors", "straight.safetensors") and not Path("m.checkpoint").exists()
    )
    assert cli_json(f"{TRAIN} --epochs 4 --resume")["epochs"] == 4


def test_two_processes_train_one_model():
    launcher = (
        "-m torch.distributed.run --nnodes 1 --nproc-per-node 2 --rdzv-backend c10d "
        "--rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    )
    subprocess.run(
        [sys.executable, *shlex.split(f"{launcher} -m geodamage {TRAIN} --epochs 10 --lr 0.01")],
        check=True,
    )
    record = read_card("m.safetensors").training
    assert record["processes"] == 2 and record["steps"] == 10 * -(-record["tiles"] // 8)
    assert max(row["val_f1"] for row in record["history"]) > 0.8


def test_patience_and_the_clock_stop_training():
    assert (
        cli_json(f"{TRAIN} --epochs 50 --patience 1 --lr 1e-9 --class hole")["stopped_by"]
        == "patience"
    )
    assert cli_json(f"{TRAIN} --max-minutes 0.01 --overwrite")["stopped_by"] == "time"


@pytest.mark.parametrize("seed", range(3))
def test_training_never_sees_validation_ground_in_any_image(seed):
    """Colour gives a pixel's place on the ground. The second image is shifted and in degrees."""
    rows, columns = np.mgrid[:250, :250].astype(np.uint8)
    pixels = np.stack([rows, columns, rows * 0])
    write_image("in/a.tif", pixels)
    write_image("b.tif", pixels[:, 37:, 53:], ORIGIN @ Affine.translation(53, 37))
    cli("prepare b.tif -o in/b.tif --dst-crs EPSG:4326 --resampling nearest")
    cli("tile in --labels labels.gpkg -o both --size 64 --stride 16")
    scenes, card = Dataset.open("both").load(), made.card()
    cells = choose_cells(scenes, card.classes, 64, 0.15, 1 << 30, seed)
    seen = np.zeros((2, 256, 256), bool)
    views = [
        [(cell.scene, cell.box) for cell in cells],
        [(s, s.scene.grid.box) for s in hold_out(scenes, cells)],
    ]
    for side, boxes in zip(seen, views, strict=True):
        for scene, box in boxes:
            rgb, valid, labels = scene.read(box, card.classes)
            assert (labels[:, ~valid] == UNKNOWN).all()
            side[rgb[valid][:, 0], rgb[valid][:, 1]] = True
    assert not seen.all(0).any()
    assert 0.05 < seen[0].mean() < 0.4 < seen[1].mean()


@pytest.mark.parametrize("sampling", ["objects", "tiles"])
@pytest.mark.parametrize("augment", ["full", "paper", "dihedral", "none"])
def test_augmented_labels_stay_on_their_pixels(sampling, augment):
    scenes = Dataset.open("set").load()
    recipe = Recipe(sampling=sampling, augment=augment)
    crops, agree = Crops(scenes, free_tiles(scenes), made.card(), 64, recipe), []
    for rgb, labels in map(crops.__getitem__, range(40)):
        redness = rgb[..., 0].astype(int) - rgb[..., 1]
        if (labels[0] == PRESENT).sum() > 200:
            agree.append(((redness > redness.max() / 2) == labels[0])[labels[0] != UNKNOWN].mean())
    assert len(agree) > 10 and min(agree) >= (0.95 if augment in ("full", "paper") else 1)


def test_validation_on_the_training_ground_is_refused():
    assert "share no pixel" in refusal(f"{TRAIN} --val set")


def test_a_class_absent_from_validation_and_a_single_tile():
    far = ORIGIN @ Affine.translation(1000, 0)
    write_image("b.tif", painted(60, 60, red=BOXES[:1]), far)
    write_polygons("b.gpkg", [ground(*BOXES[0], far)], "decking")
    assert cli_json("tile b.tif --labels b.gpkg -o one --size 64")["tiles"] == 1
    assert cli_json(f"{TRAIN} --val one --epochs 1")["val_f1"]["hole"] is None
    assert cli_json(f"train one -o one.safetensors {TINY} --epochs 2")["epochs"] == 2
    assert cli_json(f"train one set -o two.safetensors {TINY} --epochs 1")["classes"] == [
        "decking",
        "hole",
    ]


@pytest.mark.parametrize("kind", ["dice", "focal"])
@pytest.mark.parametrize("exclusive", [False, True])
def test_unknown_labels_teach_nothing(exclusive, kind):
    model = build_model(made.card(exclusive=exclusive, training={"rule": [0, 2]}))
    logits = torch.randn(2, 2 + exclusive, 8, 8, requires_grad=True)
    labels = torch.full((2, 2, 8, 8), UNKNOWN, dtype=torch.uint8)
    loss = Objective(model, kind).of_logits(logits, *targets(labels, exclusive))
    assert loss == 0 and torch.autograd.grad(loss, logits)[0].abs().max() < 1e-6
    labels[:, 0] = 0  # no decking here, and holes were never labelled
    loss = Objective(model, kind).of_logits(logits, *targets(labels, exclusive))
    (gradient,) = torch.autograd.grad(loss, logits)
    assert (gradient[:, -2] > 0).all() and (gradient[:, -1] <= 0).all()


def test_out_of_memory_splits_the_batch_and_nan_fails(monkeypatch):
    of_logits = Objective.of_logits

    def loss(objective, logits, *labels):
        if len(logits) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return of_logits(objective, logits, *labels)

    monkeypatch.setattr(Objective, "of_logits", loss)
    assert "runs in 4 parts" in cli(f"{TRAIN} --epochs 1 --batch-size 8").stderr
    monkeypatch.setattr(Objective, "of_logits", lambda _, logits, *labels: logits.sum() * np.nan)
    assert "NaN" in refusal(f"train set -o nan.safetensors {TINY} --epochs 1", code=1)
    assert not Path("nan.safetensors").exists()


def test_missing_pretrained_weights_are_an_error_and_a_file_mends_it(monkeypatch, tmp_path):
    import timm

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    line = "train set -o m.safetensors --encoder test_resnet --crop 64 --epochs 1 --lr 1e-9"
    assert "--encoder-weights" in refusal(line, code=1)
    assert not Path("m.safetensors").exists()
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, "encoder.safetensors")
    cli(f"{line} --encoder-weights encoder.safetensors")
    assert torch.allclose(
        next(load_model("m.safetensors").network.encoder.parameters()),
        weights["conv1.0.weight"],
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--arch magic", "unetplusplus"),
        ("--encoder magic", "not a timm encoder"),
        ("--class tarp", "decking, hole"),
        ("--device tpu", "cuda:0"),
        ("--epochs 0", "above 0"),
        ("--loss magic", "focal"),
        ("--arch mask2former", "swin-large"),
        ("--arch mask2former --independent", "exclusive"),
        ("--freeze-encoder", "--no-pretrained"),
    ],
)
def test_bad_options_name_the_choices(options, cause):
    assert cause in refusal(f"{TRAIN} {options}")
