"""What every network must do, and what a model file must survive."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from geodamage.learn import networks
from geodamage.learn.losses import Objective
from geodamage.learn.model import build_model
from geodamage.learn.model_file import load_model, save_model
from geodamage.store.card import read_card
from geodamage.store.dataset import UNKNOWN
from tests import made
from tests.made import cli, cli_json, read, refusal, small_swin

UNETS = ["light-unet", "shortcut-unet", "unet", "attention-unet", "unet3plus"]
ENCODERS = ["test_resnet", "densenet121", "test_efficientnet", "test_convnext"]


def pixels_of(path):
    return torch.from_numpy(read(path).transpose(1, 2, 0).copy())[None]


@pytest.mark.parametrize(
    "network",
    [
        *(f"--arch {arch} --encoder test_resnet --no-pretrained" for arch in UNETS),
        "--arch light-unet --encoder test_vit --no-pretrained",
        "--arch mask2former --encoder swin/",
    ],
)
def test_train_save_load_predict_export(network, monkeypatch):
    monkeypatch.setattr("geodamage.learn.tuning.LARGE_WINDOW", 128)
    made.squares()
    small_swin("swin")
    cli("tile a.tif --labels labels.gpkg -o set --size 64 --stride 96")
    cli(f"train set -o m.safetensors {network} --crop 64 --epochs 1 --threads 1")
    window = read_card("m.safetensors").window
    made.write_image("b.tif", made.texture(window, window))
    cli("predict b.tif --model m.safetensors --precision fp32 -o b_out.tif")
    with torch.no_grad():
        expected = 100 * load_model("m.safetensors")(pixels_of("b.tif"))[0].numpy()
    assert abs(read("b_out.tif") - expected)[expected > 6].max(initial=0) <= 1
    assert read("b_out.tif")[expected < 4].max(initial=0) == 0
    cli("predict b.tif --model m.safetensors --size 96 --precision fp32 -o a_out.tif")
    assert read("a_out.tif").max() <= 100
    assert cli_json("export onnx m.safetensors -o m.onnx")["difference"] < 1e-3


@pytest.mark.parametrize(
    ("arch", "encoder"),
    [
        *((arch, encoder) for arch in UNETS for encoder in ENCODERS),
        *((arch, "resnet10t") for arch in networks.ARCHITECTURES[6:] if arch != "dpt"),
        ("dpt", "test_vit"),
    ],
)
def test_every_pair_takes_a_step_and_comes_back_from_its_file(arch, encoder):
    side = 64 if arch in UNETS else 128
    traits = networks.traits(arch, encoder, side, False)
    model = build_model(made.card(arch=arch, encoder=encoder, **traits))
    pixels = torch.randint(0, 256, (2, side, side, 3), dtype=torch.uint8)
    loss, logits = Objective(model)(pixels, torch.ones(2, 2, side, side, dtype=torch.uint8))
    assert logits.shape == (2, 2, side, side) and loss.isfinite()
    save_model(model, Path("m.safetensors"))
    with torch.no_grad():
        assert torch.equal(load_model("m.safetensors")(pixels), model(pixels))


def test_a_compact_file_is_a_quarter_of_the_size_and_scores_nearly_the_same():
    model = load_model(made.random_model("whole.safetensors", encoder="resnet10t"))
    pixels = pixels_of(made.write_image("a.tif", made.texture(64, 64)))
    with torch.no_grad():
        exact = model(pixels)
        save_model(model, Path("compact.safetensors"), compact=True)
        rounded = load_model("compact.safetensors")(pixels)
    sizes = [Path(f"{name}.safetensors").stat().st_size for name in ("whole", "compact")]
    assert sizes[1] < 0.27 * sizes[0] and 0 < (rounded - exact).abs().mean() < 0.01


class Chain(torch.nn.Module):
    """Two layers of one shape, under any names and registered in either order."""

    def __init__(self, names, runs):
        super().__init__()
        self.runs = runs
        for name in names:
            self.add_module(name, torch.nn.Conv2d(3, 3, 1))

    def forward(self, image):
        for name in self.runs:
            image = 5 * self.get_submodule(name)(image).tanh()
        return image


def test_a_file_outlives_a_librarys_renaming_and_notices_other_changes(monkeypatch):
    def library(names, runs, then=lambda logits: logits):
        network = Chain(names, runs)
        network.register_forward_hook(lambda _, __, logits: then(logits))
        monkeypatch.setattr(networks, "create", lambda *_: network)

    library(["query", "key"], ["query", "key"])
    model, pixels = build_model(made.card(exclusive=True)), torch.randint(0, 256, (1, 8, 8, 3))
    save_model(model, Path("m.safetensors"))
    library(["k_proj", "q_proj"], ["q_proj", "k_proj"])
    assert torch.equal(load_model("m.safetensors")(pixels), model(pixels))

    library(["query", "key"], ["query", "key"], then=torch.neg)
    made.write_image("a.tif", made.plain(8, 8))
    assert "timm==" in refusal("predict a.tif --model m.safetensors -o out.tif")
    weights = load_file("m.safetensors")
    weights.popitem()
    save_file(weights, "m.safetensors", read_card("m.safetensors").header)
    assert "do not fit" in refusal("predict a.tif --model m.safetensors -o out.tif")


@pytest.mark.parametrize("whole", [True, False])
def test_mask2former_starts_from_published_weights(whole):
    published = small_swin("swin", whole)
    card = made.card(arch="mask2former", encoder="swin", exclusive=True)
    card = replace(card, **networks.traits("mask2former", "swin", 64, True))
    ours = build_model(card, pretrained=True).network
    theirs = published.model if whole else published.swin
    own, given = ([p for p in side.parameters() if p.ndim > 1] for side in (ours.encoder, theirs))
    assert len(own) > 30 and all(map(torch.equal, own, given))
    queries = ours.body.model.transformer_module.queries_features.weight
    assert not whole or torch.equal(queries, theirs.transformer_module.queries_features.weight)


def test_mask2former_refusals(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    made.squares_dataset()
    train = "train set -o m.safetensors --arch mask2former --crop 64"
    assert "mask2former-swin-tiny-cityscapes" in refusal(train, code=1)
    transformers.ViTConfig().save_pretrained("vit")
    assert "is a vit" in refusal(f"{train} --encoder vit")
    cli("tile a.tif --labels labels.gpkg --class hole -o holes --size 64")
    assert "labelled only for hole" in refusal(f"{train} holes")


def test_mask2former_learns_nothing_from_unknown_pixels():
    small_swin("swin")
    traits = networks.traits("mask2former", "swin", 64, True)
    objective = Objective(build_model(made.card(arch="mask2former", exclusive=True, **traits)))
    masks = []
    predictor = objective.model.network.body.model.transformer_module.decoder.mask_predictor
    predictor.register_forward_hook(lambda _, __, result: masks.append(result[0]))
    pixels = torch.randint(0, 256, (2, 64, 64, 3), dtype=torch.uint8)
    labels = torch.zeros(2, 2, 64, 64, dtype=torch.uint8)
    labels[0, 1, 8:40, 8:40], labels[0, :, :, 32:], labels[1] = 1, UNKNOWN, UNKNOWN
    (gradient,) = torch.autograd.grad(objective(pixels, labels)[0], masks[-1])
    assert gradient[0, ..., :8].any() and not gradient[0, ..., 8:].any() and not gradient[1].any()
    assert objective(pixels, labels * 0 + UNKNOWN)[0] == 0


def test_onnx_takes_bytes_and_names_its_classes(random_model):
    cli(f"export onnx {random_model} -o m.onnx")
    from geodamage.learn.onnx_file import onnxruntime

    session = onnxruntime.InferenceSession("m.onnx")
    tags = session.get_modelmeta().custom_metadata_map
    assert json.loads(tags["classes"]) == ["decking", "hole"] and tags["resolution"] == "0.05"
    pixels = pixels_of(made.write_image("a.tif", made.texture(96, 160)))
    with torch.no_grad():
        expected = load_model(random_model)(pixels).numpy()
    assert expected.std() > 0.01
    assert np.allclose(session.run(None, {"pixels": pixels.numpy()})[0], expected, atol=1e-4)
    assert cli_json(f"export onnx {random_model} -o m.onnx")["status"] == "unchanged"
    Path("m.onnx").write_text("someone's own")
    assert "--overwrite" in refusal(f"export onnx {random_model} -o m.onnx")
