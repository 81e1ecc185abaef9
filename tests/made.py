"""Inputs built by the tests, and the command line run on them."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import rasterio
import shapely
import torch
from affine import Affine
from typer.testing import CliRunner

from geodamage.cli import app
from geodamage.store.card import Card

UTM = "EPSG:32620"
X, Y = 670_000.0, 1_700_000.0
ORIGIN = Affine(0.05, 0, X, 0, -0.05, Y)
RED, BLUE, GREY = (230, 60, 60), (60, 60, 230), (60, 60, 60)
TINY = "--encoder test_resnet --no-pretrained --crop 64 --device cpu --threads 1"
BOXES = [(x, y, x + 28, y + 28) for x in range(10, 300, 60) for y in range(10, 300, 60)]


def squares():
    """`a.tif`, with red squares of decking and blue ones of hole in `labels.gpkg`."""
    write_image("a.tif", painted(320, 320, red=BOXES[::2], blue=BOXES[1::2]))
    write_polygons("labels.gpkg", [ground(*box) for box in BOXES], (["decking", "hole"] * 13)[:25])


def squares_dataset():
    squares()
    cli("tile a.tif --labels labels.gpkg -o set --size 64 --stride 32")


def cli(line, code=0):
    result = CliRunner().invoke(app, shlex.split(line))
    assert result.exit_code == code, result.output
    return result


def cli_json(line, code=0):
    return json.loads(cli(f"{line} --json", code).stdout)


def refusal(line, code=2):
    message = cli(line, code).stderr
    assert "Traceback" not in message and "-v to see" not in message
    return message


def start(line, **options):
    command = [sys.executable, "-m", "geodamage", *shlex.split(line)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def wait_for(condition, process, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def plain(height, width, colour=GREY):
    return np.broadcast_to(np.array(colour, np.uint8)[:, None, None], (3, height, width)).copy()


def painted(height, width, **boxes):
    """Grey, with `red` and `blue` boxes given as left, top, right, bottom."""
    pixels = plain(height, width)
    for name, found in boxes.items():
        for left, top, right, bottom in found:
            pixels[:, top:bottom, left:right] = np.array({"red": RED, "blue": BLUE}[name])[
                :, None, None
            ]
    return pixels


def texture(height, width, seed=0, grain=6):
    coarse = np.random.default_rng(seed).integers(
        20, 236, (height // grain + 2, width // grain + 2, 3), np.uint8
    )
    return (
        cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR)
        .transpose(2, 0, 1)
        .copy()
    )


def write_image(path, pixels, transform=ORIGIN, crs=UTM, mask=None, colours=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    count, height, width = pixels.shape
    profile = {
        "driver": "GTiff",
        "count": count,
        "height": height,
        "width": width,
        "dtype": pixels.dtype,
    }
    with rasterio.open(path, "w", crs=crs, transform=transform, **profile | options) as dataset:
        if colours:
            dataset.colorinterp = [rasterio.enums.ColorInterp[name] for name in colours.split()]
        dataset.write(pixels)
        if mask is not None:
            dataset.write_mask(mask)
    return str(path)


def write_scores(path, tags=None, transform=ORIGIN, crs=UTM, **classes):
    write_image(
        path,
        np.array(list(classes.values()), np.uint8),
        transform,
        crs,
        nodata=255,
        photometric="minisblack",
    )
    with rasterio.open(path, "r+") as dataset:
        dataset.descriptions = list(classes)
        for band in dataset.indexes:
            dataset.update_tags(band, **tags or {})
    return str(path)


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def read_valid(path):
    with rasterio.open(path) as dataset:
        return dataset.read_masks(1) > 0


def ground(left, top, right, bottom, transform=ORIGIN):
    """A box of pixels as a polygon on the ground."""
    return shapely.box(*(transform @ (left, bottom)), *(transform @ (right, top)))


def write_polygons(path, polygons, classes=None, crs=UTM, to_crs=None, field="class", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    classes = [classes] * len(polygons) if isinstance(classes, str) else classes
    frame = gpd.GeoDataFrame(
        {} if classes is None else {field: classes}, geometry=list(polygons), crs=crs
    )
    (frame.to_crs(to_crs) if to_crs else frame).to_file(path, **options)
    return str(path)


def card(**fields):
    usual = {
        "arch": "unet",
        "encoder": "test_resnet",
        "classes": ["decking", "hole"],
        "exclusive": False,
    }
    usual |= {
        "resolution": 0.05,
        "mean": [0.3] * 3,
        "std": [0.25] * 3,
        "window": 256,
        "padding": 32,
    }
    return Card(**usual | fields)


class ColourRule(torch.nn.Conv2d):
    """One channel each for red and blue, at the level halfway between grey and full colour."""

    def __init__(self, card):
        super().__init__(3, len(card.classes) + card.exclusive, 1)
        self.weight.data.zero_()
        self.bias.data.zero_()
        for output, channel in enumerate(card.training["rule"], card.exclusive):
            self.weight.data[output, channel] = 8
            self.bias.data[output] = -8 * (145 / 255 - 0.3) / 0.25


def pixel_model(path, rule=(0, 2), **fields):
    from geodamage.learn.model import build_model
    from geodamage.learn.model_file import save_model

    save_model(build_model(card(training={"rule": list(rule)}, **fields)), Path(path))
    return str(path)


def random_model(path, seed=0, **fields):
    from geodamage.learn.model import build_model
    from geodamage.learn.model_file import save_model

    torch.manual_seed(seed)
    model = build_model(card(**fields)).train()
    with torch.no_grad():
        for step in range(30):  # settles BatchNorm, so that scores spread over their range
            model(
                torch.from_numpy(
                    texture(64, 128, step).transpose(1, 2, 0).reshape(2, 32, 128, 3).copy()
                )
            )
    save_model(model.eval(), Path(path))
    return str(path)


def small_swin(folder, whole=True):
    """A folder as transformers saves one: a small Mask2Former, or a Swin classifier."""
    import transformers

    torch.manual_seed(0)
    swin = transformers.SwinConfig(
        embed_dim=8, depths=[2, 1, 1, 1], num_heads=[1, 1, 2, 2], window_size=2
    )
    swin.out_features = ["stage1", "stage2", "stage3", "stage4"]
    sizes = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim"], 32)
    config = transformers.Mask2FormerConfig(
        backbone_config=swin, encoder_layers=1, decoder_layers=2, num_queries=6, num_labels=19,
        num_attention_heads=2, dim_feedforward=32, encoder_feedforward_dim=32, **sizes,
    )  # fmt: skip
    model = (
        transformers.Mask2FormerForUniversalSegmentation(config)
        if whole
        else transformers.SwinForImageClassification(swin)
    )
    model.save_pretrained(folder)
    return model
