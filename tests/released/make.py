"""Pack one of every stored format, from synthetic imagery: python -m tests.released.make OUT.zip

Run it once for each new format version, and never replace an earlier archive.
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import torch

from geodamage.learn.model_file import load_model, save_model
from tests import made, pairs
from tests.made import TINY, cli
from tests.village import decide

KEPT_SHARE = 0.01
SMALL = "--size 64 --stride 32"


def thin(path, compact):
    """Most weights of the wide layers are zeroed, so that the archive stays small."""
    model = load_model(path)
    with torch.no_grad():
        for weights in (each for each in model.parameters() if each.numel() > 5000):
            weights *= weights.abs() >= weights.abs().quantile(1 - KEPT_SHARE)
    model.card = replace(model.card, int8_weight_bits=None)
    save_model(model, Path(path), compact)


def write_all():
    made.squares()
    pairs.write_pair("street", "pair", side=160)
    pair = "pair/images --before pair/before"
    cli("tile a.tif --labels labels.gpkg -o dataset --size 64 --stride 32")
    cli(f"tile {pair} --labels pair/labels -o pairs --size 64 --stride 32 --resolution 0.5")
    cli(f"tile a.tif --labels labels.gpkg --class-map decking=building -o homes {SMALL}")
    for dataset, model, images, buildings in (
        ("homes", "houses", "a.tif", "labels.gpkg"),
        ("dataset", "roofs", "a.tif", "labels.gpkg"),
        ("pairs", "grades", pair, "pair/labels"),
    ):
        cli(f"train {dataset} {TINY} --steps 150 --lr 0.01 --augment none -o {model}.safetensors")
        thin(f"{model}.safetensors", compact=model == "houses")
        cli(
            f"run {images} --model {model}.safetensors --precision fp32 --buildings "
            f"{buildings} -o {model}"
        )
        shutil.rmtree(f"{model}/report")
    shutil.rmtree("homes")
    cli("tile a.tif --teacher houses/predictions --absent hole -o taught --size 64 --stride 64")
    decide(damage="roofs/damage.gpkg", accepted=[0], rejected=[1])
    for extra in [*Path().glob("*.history.*"), *Path().glob("*/buildings*.[cx]*")]:
        extra.unlink()


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory(prefix="geodamage") as folder, chdir(folder):
        write_all()
        shutil.make_archive(str(archive.with_suffix("")), "zip")
