import csv
import json
from functools import wraps
from itertools import combinations
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import shapely
from PIL import Image

import geodamage
from geodamage.pipeline.evaluate import Accuracy
from geodamage.store.card import read_card
from geodamage.store.dataset import Dataset
from geodamage.studies.compare import ranked
from geodamage.studies.ground import Ground
from geodamage.studies.scores import score_rows
from tests.made import cli, cli_json, read_valid, refusal, write_polygons
from tests.pairs import LEVELS, write_pair

pytestmark = pytest.mark.usefixtures("in_torch", "untuned")

SMALL = (
    "--steps 3 --train encoder=test_resnet --train pretrained=false --train crop=64 "
    "--device cpu --threads 1"
)


def event(name, east, scenes=2, step=1000, side=256):
    for number in range(scenes):
        write_pair(f"{name}{number}", f"in/{name}", side, east + number, east + step * number)
    geodamage.tile(
        f"in/{name}/images", name, before=f"in/{name}/before", labels=f"in/{name}/labels",
        resolution=0.5, size=64, stride=64, max_shift=0,
    )  # fmt: skip


def stored_ground(files):
    """The ground of which some images hold pixels."""
    import rasterio.features

    found = []
    for path in files:
        with rasterio.open(path) as image:
            valid = read_valid(path)
            shapes = rasterio.features.shapes(
                valid.view(np.uint8), valid, transform=image.transform
            )
            found += [shapely.geometry.shape(shape) for shape, _ in shapes]
    return shapely.union_all(found)


def learnt_from(model):
    """The datasets that the model's own header names."""
    inputs = read_card(model).provenance["inputs"]
    return [
        (Path(model).parent / each).resolve().relative_to(Path.cwd()).as_posix() for each in inputs
    ]


def means(result):
    return [row for row in result["rows"] if row["class"] == "mean"]


@pytest.mark.parametrize("seed", range(3))
def test_a_split_keeps_the_share_of_the_area_and_of_each_class(seed):
    event("storm", seed, side=512)
    whole = Ground.of(Dataset.open("storm").load(), LEVELS, seed)
    parts = whole.split((70, 15, 15), seed)
    shares = np.array([part.content.sum(0) / whole.content.sum(0) for part in parts])
    assert abs(shares - [[0.7], [0.15], [0.15]]).max() < 0.035
    places = [[(cell.scene.record.name, cell.box) for cell in part.cells] for part in parts]
    assert len({*places[0], *places[1], *places[2]}) == len(whole.cells)
    assert parts[0].first(0.001).content.all()
    again, other = (Ground.of(Dataset.open("storm").load(), LEVELS, k) for k in (seed, seed + 1))
    assert np.array_equal(again.content, whole.content)
    assert not np.array_equal(other.content, whole.content)


def test_cross_trains_on_each_all_and_all_but_one_and_never_on_test_ground():
    event("storm", 0, step=60)  # its two images overlap
    event("fire", 30, scenes=1)  # and this one lies on both
    event("flood", 9000, scenes=1)
    result = cli_json(f"study cross storm fire flood {SMALL} -o out")
    names = ["storm", "fire", "flood"]
    plans = {name: [name] for name in names} | {"all together": names}
    plans |= {f"all but {out}": [name for name in names if name != out] for out in names}
    assert {(r["trained_on"], r["tested_on"], r["unseen"]) for r in means(result)} == {
        (label, name, name not in plans[label]) for label in plans for name in names
    }
    for label, own in json.loads(Path("out/manifest.json").read_text())["trainings"].items():
        parts = [f"out/splits/{name}/{part}" for part in ("train", "val") for name in plans[label]]
        assert learnt_from(f"out/{own['model']}") == parts
    grounds = [
        stored_ground(Path("out/splits").glob(pattern))
        for pattern in ("*/train/scenes/*/*.tif", "*/val/scenes/*/*.tif", "*/test/images/*.tif")
    ]
    assert all(a.area and b.area and (a & b).area == 0 for a, b in combinations(grounds, 2))
    scored = gpd.read_file("out/tests/all-but-flood/flood/damage.gpkg", layer="coverage")
    assert scored.union_all().equals(stored_ground(Path("out/splits/flood/test").glob("images/*")))
    with Path(result["table"]).open() as file:
        assert len(list(csv.DictReader(file))) == 7 * 3 * 5
    assert Image.open(result["plot"]).width > 500


def test_compare_carries_on_after_an_interruption(monkeypatch):
    event("storm", 0)
    event("fire", 9000, scenes=1)
    line = (
        "study compare storm fire --network siamese-unet --network light-unet,augment=none "
        f"{SMALL} -o out"
    )
    trained = []

    @wraps(geodamage.train)
    def interrupted(*arguments, **options):
        if len(trained) == 3:
            raise KeyboardInterrupt
        trained.append(geodamage.train(*arguments, **options).output)

    with monkeypatch.context() as patch:
        patch.setattr("geodamage.studies.study.train", interrupted)
        cli(line, code=130)
    assert not Path("out/results.csv").exists() and not Path("out/manifest.json").exists()
    times = [Path(path).stat().st_mtime_ns for path in trained]
    rows = means(cli_json(line))
    assert [Path(path).stat().st_mtime_ns for path in trained] == times
    cards = [read_card(path) for path in Path("out/models").glob("*.safetensors")]
    kinds = sorted((each.arch, each.provenance["settings"]["augment"]) for each in cards)
    assert kinds == [("light-unet", "none")] * 2 + [("siamese-unet", "full")] * 2
    assert sum(row["rank"] for row in rows) == 6 and all(row["mpx_per_s"] > 0 for row in rows)
    assert [row["rank_sum"] for row in rows] == sorted(row["rank_sum"] for row in rows)
    assert "other settings (seed)" in refusal(f"{line} --seed 1")


def test_transfer_grows_nested_shares_with_and_without_the_model():
    event("storm", 0, scenes=1)
    event("fire", 9000)
    cli(
        "train storm --encoder test_resnet --no-pretrained --crop 64 --steps 2 -o storm.safetensors"
    )
    line = "--init storm.safetensors --share 20 --share 50 --share 100 --steps 2 --train crop=64"
    offline = "--train encoder_weights=none.safetensors"
    assert "--encoder-weights" in refusal(f"study transfer fire {line} {offline} -o no")
    rows = means(cli_json(f"study transfer fire {line} -o out"))
    starts = ("the starting model", "scratch")
    assert [(row["start"], row["share_pct"]) for row in rows] == [
        (starts[0], 0),
        *((start, share) for start in starts for share in (20, 50, 100)),
    ]
    parts = ["train-20", "train-50", "train"]
    for share, part in zip((20, 50, 100), parts, strict=True):
        own = [f"out/splits/fire/{part}", "out/splits/fire/val"]
        assert learnt_from(f"out/models/from-scratch-on-{share}.safetensors") == own
        tuned = f"out/models/from-the-starting-model-on-{share}.safetensors"
        assert learnt_from(tuned) == [*own, "storm.safetensors"]
    small, half, whole = (
        stored_ground(Path(f"out/splits/fire/{k}").glob("*/*/image.tif")) for k in parts
    )
    assert whole.covers(half) and half.covers(small)
    assert [small.area / whole.area, half.area / whole.area] == pytest.approx([0.2, 0.5], abs=0.05)
    event("storm", 0, scenes=1)  # new files, of the same imagery
    assert "flatter" in refusal(f"study transfer storm {line} -o same")


def test_what_cannot_work_is_refused_before_any_training():
    event("storm", 0, scenes=1)
    write_polygons("other.gpkg", gpd.read_file("in/storm/labels/storm0.gpkg").geometry, "hole")
    cli("tile in/storm/images --labels other.gpkg --resolution 0.5 --size 64 -o holes")
    compare = f"study compare storm {SMALL} -o out --network light-unet --network"
    for line, cause in {
        f"{compare} unet:nonesuch": "not a timm encoder",
        f"{compare} unet,crop=big": "crop takes a number",
        f"{compare} unet,val=storm": "takes no val",
        f"{compare} light-unet": "two or more",
        f"{compare} unet --split 90 10 0": "--split",
        "study cross storm holes -o out": "not labelled for",
        "study cross storm storm/ -o out": "share one",
    }.items():
        assert cause in refusal(line)
    assert not Path("out/models").exists()


def test_the_lowest_rank_sum_comes_first():
    f1 = {"a": (0.5, 0.9, 0.7), "b": (0.6, 0.8, 0.7), "c": (0.7, 0.85, 0.9)}
    rows = [
        {"network": name, "dataset": k, "class": "mean", "f1": value, "mpx_per_s": ord(name)}
        for name, values in f1.items()
        for k, value in enumerate(values)
    ]
    found = {row["network"]: row["rank_sum"] for row in ranked(rows)}
    assert list(found.items()) == [("c", 4), ("a", 6.5), ("b", 7.5)]


def test_intervals_resample_whole_scenes():
    ratios = dict.fromkeys(("precision", "recall", "accuracy"), 0.5)
    counts = {"good": (90, 10, 10), "bad": (10, 40, 40), "All": (100, 50, 50)}
    rows = [
        {"image": image, "class": name, "tp": tp * has, "fp": fp, "fn": fn * has} | ratios
        for name, has in (("hole", 1), ("absent", 0))
        for image, (tp, fp, fn) in counts.items()
    ]
    hole, absent, mean = score_rows(Accuracy(rows, {}, None, []), ["hole", "absent"], 0)
    assert [hole[key] for key in ("f1_low", "f1", "f1_high")] == pytest.approx([0.2, 2 / 3, 0.9])
    assert absent["f1"] is None and mean == hole | {"class": "mean"}
