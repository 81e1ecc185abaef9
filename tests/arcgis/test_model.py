import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from geodamage.learn.model_file import load_model
from geodamage.store.card import read_card
from tests import made
from tests.arcgis.esri import CELL, ORACLE, model_files, oracle, published_zip, zipped
from tests.arcgis.weights import pixels
from tests.made import cli, cli_json, read, refusal

IMPORT = "import arcgis-model m.dlpk -o m.safetensors"
LARGE = os.environ.get("GEODAMAGE_LARGE_ORACLE")


def files_here():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("folder", [ORACLE, *[LARGE] * bool(LARGE)], ids=lambda f: Path(f).name)
@pytest.mark.parametrize(("case", "classes"), [("dual", ["decking", "hole"]), ("hole", ["hole"])])
def test_scores_match_mmsegmentation(case, classes, folder):
    zipped(model_files("m", case, folder=folder), "m.dlpk", zipfile.ZIP_STORED)
    result = cli_json(IMPORT)
    assert (result["classes"], result["resolution"]) == (classes, 0.05)
    expected, _, side = oracle(case, folder)
    with torch.no_grad():
        sums = load_model("m.safetensors").logits(torch.from_numpy(pixels(side))[None])[0].exp()
    gap = abs(sums[:, ::3, ::3].numpy() - expected).max()
    print(f"largest gap {gap:.2g}, in scores from {expected.min():.2f} to {expected.max():.2f}")
    assert gap < 1e-3 and expected.std((1, 2)).min() > 0.05
    assert not Path("was_run").exists() and files_here() == ["m.dlpk", "m.safetensors"]


def test_the_published_zip_predicts_and_fine_tunes():
    published_zip("RoofHole.zip", "hole")
    line = "import arcgis-model RoofHole.zip -o m.safetensors"
    assert [cli_json(line)["status"] for _ in range(2)] == ["written", "unchanged"]
    made.write_image("b.tif", pixels(128).transpose(2, 0, 1))
    cli("run b.tif --model m.safetensors --precision fp32 -o out")
    background, hole = oracle("hole")[0]
    assert (
        abs(read("out/predictions/b.tif")[0, ::3, ::3] - 100 * hole / (hole + background)).max()
        < 0.7
    )
    made.squares()
    cli("tile a.tif --labels labels.gpkg -o set --size 64 --stride 96")
    tuned = cli_json("train set --init m.safetensors -o tuned.safetensors --epochs 1 --threads 1")
    assert tuned["classes"] == ["decking", "hole"]
    old, new = (read_card(f"{name}.safetensors") for name in ("m", "tuned"))
    assert (new.layout, new.mean) == (old.layout, old.mean)


def test_every_form_gives_the_same_model():
    files = model_files(
        "m",
        ModelFile="C:\\models\\m.pth",
        change=lambda weights: {f"module.{k}": v for k, v in weights.items()},
    )
    Path("loose").mkdir()
    Path("loose/m.emd").write_text(files["m.emd"], "utf-8-sig", newline="\r\n")
    Path("loose/m.pth").write_bytes(files["m.pth"])
    zipped(model_files("m"), "m.dlpk")
    cli(IMPORT)
    for source in ("loose", "loose/m.emd", "loose/m.pth"):
        cli(f"import arcgis-model {source} -o other.safetensors --overwrite")
        assert read_card("other.safetensors").probe == read_card("m.safetensors").probe


def test_precision_is_checked_on_imagery(monkeypatch):
    def more_holes(weights):
        weights["decode_head.cls_embed.bias"][1] += 3

    zipped(model_files("m", "hole", more_holes), "m.dlpk")
    made.write_image("b.tif", made.texture(256, 256))
    measured = cli_json(f"{IMPORT} --image b.tif")["agreement_with_fp32"]
    assert (read_card("m.safetensors").int8_weight_bits == 8) == (measured["int8"] >= 0.98)
    monkeypatch.setattr("geodamage.learn.agreement.MIN_AGREEMENT", 1.1)
    monkeypatch.setattr("geodamage.learn.agreement.half_type", lambda _: torch.bfloat16)
    cli(f"{IMPORT} --image b.tif --overwrite")
    assert "fp32" in cli_json("predict b.tif --model m.safetensors -o x --dry-run")[
        "runtime"
    ].replace("float", "fp")


class Payload:
    def __reduce__(self):
        return open, ("was_run", "w")


def without(key):
    return lambda weights: weights.__delitem__(key)


def with_tensor(key, tensor):
    return lambda weights: weights.__setitem__(key, tensor)


DEGREES = CELL | {"spatialReference": {"wkid": 4326}}
BIAS = "backbone.stages.2.blocks.1.ffn.layers.1.bias"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ModelName": "UnetClassifier", "Kwargs": {}}, "describes UnetClassifier"),
        ({"Kwargs": {"model": "deeplabv3plus"}}, "MMSegmentation deeplabv3plus"),
        ({"change": without(BIAS)}, f"lacks the tensor {BIAS}"),
        ({"change": with_tensor("auxiliary_head.conv.weight", torch.ones(2))}, "auxiliary_head"),
        ({"change": with_tensor(BIAS, torch.ones(33))}, "wrong shape"),
        ({"change": with_tensor(BIAS, torch.ones(32) * np.nan)}, "NaN"),
        ({"change": with_tensor(BIAS, torch.ones(1).expand(10**12))}, "claim more numbers"),
        (
            {
                "change": with_tensor(
                    "decode_head.pixel_decoder.mask_feature.weight", torch.ones(10**6, 1)
                )
            },
            "shape",
        ),
        ({"change": lambda weights: {"model": weights, "opt": Payload()}}, "None of it was run"),
        ({"change": lambda _: [1, 2]}, "not a table"),
        ({"Classes": [{"Value": 1, "Name": "Hole"}]}, "lists 1 classes"),
        ({"Classes": "<CLASSES>"}, "no usable Classes"),
        ({"ExtractBands": [0, 1, 3]}, "red, green and blue"),
        ({"MinCellSize": DEGREES}, "--resolution"),
        ({"ModelFile": "../other.pth"}, "does not hold its weights"),
    ],
)
def test_other_models_are_refused(options, cause):
    zipped(model_files("m", **options), "m.dlpk")
    assert cause in refusal(IMPORT)
    assert files_here() == ["m.dlpk"]


def test_hostile_archives_are_refused():
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    for files, cause in (
        (model_files("m") | {"../escaped.txt": "x"}, "points outside"),
        (model_files("m") | {"C:\\escaped.txt": "x"}, "points outside"),
        (model_files("m") | {link: "elsewhere"}, "points outside"),
        ({"m.emd": model_files("m")["m.emd"], "m.pth": bytes(100 << 20)}, "times its size"),
        ({"a.dlpk": zipped({"b.dlpk": zipped(model_files("m"))})}, "holds no model"),
        (model_files("m") | model_files("n"), "several models"),
        ({"m.emd": "[" * 100_000}, "not a model definition"),
    ):
        zipped(files, "m.dlpk")
        assert cause in refusal(IMPORT)
    Path("m.dlpk").write_bytes(zipped(model_files("m"))[:5000])
    assert "damaged" in refusal(IMPORT)
    assert files_here() == ["m.dlpk"] and not Path("../escaped.txt").exists()
