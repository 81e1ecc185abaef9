"""Every command that writes is killed and runs out of disk while it replaces its output.

To cover a new command, add it to COMMANDS, and any input that it needs to `write_inputs`.
GEODAMAGE_STRAIN=20 adds twenty strains of each, and twenty of its first run.
GEODAMAGE_SMALL_DISK names an empty file system of 32 to 256 MB to fill, without xdist; otherwise
a cap on file size stands in for one.
"""

import hashlib
import json
import os
import random
import re
import shutil
import signal
import sqlite3
import sys
import zlib
from contextlib import chdir, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio
import pytest
import rasterio
from safetensors.numpy import load_file

from tests import made
from tests.arcgis.esri import model_files, zipped
from tests.made import BOXES, cli, ground, texture, write_image, write_polygons, write_scores
from tests.pipeline.test_import import GRADES, mask_of, save, xbd_pair
from tests.strain import forks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks and Linux's limits")

MORE = int(os.environ.get("GEODAMAGE_STRAIN", "0"))
SMALL_DISK = os.environ.get("GEODAMAGE_SMALL_DISK")
# These go first, to show that their folder is changing.
WITHDRAWN = (
    "out/manifest.json",
    "predictions/manifest.json",
    "report/manifest.json",
    "accuracy.csv",
)


class Command(NamedTuple):
    """`{v}` is the folder of inputs. A later run replaces what the other folder's gave."""

    line: str
    replacing: str = "--overwrite"
    prior: str | None = None  # makes the earlier output, if the command itself does not
    rerun: str = ""  # what its documented rerun adds
    imports: tuple[str, ...] = ()  # slow ones, made once for all of its forks


NETWORKS = ("geodamage.learn.training", "segmentation_models_pytorch", "timm", "torch._dynamo")
RUNTIME = ("geodamage.learn.openvino_runtime",)
PLOTS = ("matplotlib.backends.backend_agg",)
TILE = "tile {v}/images/a.tif --labels {v}/labels.gpkg -o set --size 128 --stride 128"
SCORE = "evaluate {v}/damage.gpkg --reference {v}/labels.gpkg"
ASSESS = "assess {v}/damage.gpkg --buildings {v}/labels.gpkg --grid 10"
PREDICT = "{v}/images --model {v}/../shared.safetensors --device cpu --precision fp32"
COMMANDS = {
    "prepare": Command("prepare {v}/images -o out"),
    "tile": Command(TILE),
    "tile --append": Command(TILE.replace("a.tif", "b.tif") + " --append", "", prior=TILE),
    "vectorize": Command("vectorize {v}/scores.tif -o mine.gpkg"),
    "vectorize gdb": Command("vectorize {v}/scores.tif -o mine.gdb"),
    "evaluate": Command(f"{SCORE} -o out.csv --errors mine.gpkg"),
    "evaluate gdb": Command(f"{SCORE} -o mine.gdb"),
    "assess": Command(f"{ASSESS} -o mine.gpkg --table out.csv --table out.xlsx"),
    "report": Command("report {v}/damage.gpkg --image {v}/images/a.tif -o out", ""),
    "preview": Command(
        "preview {v}/damage.gpkg --image {v}/strip.tif -o out.png",
        rerun="--overwrite",
        imports=PLOTS,
    ),
    "import masks": Command("import masks {v}/masks --class-map 1=hole -o out"),
    "import xbd": Command("import xbd {v}/xbd -o out"),
    "import rescuenet": Command("import rescuenet {v}/net --release 2023 -o out"),
    "import classified-tiles": Command("import classified-tiles {v}/chips -o set"),
    "export classified-tiles": Command("export classified-tiles {v}/set -o out"),
    "predict": Command(f"predict {PREDICT} -o out", imports=NETWORKS + RUNTIME),
    "run": Command(
        f"run {PREDICT} --buildings {{v}}/labels.gpkg --reference {{v}}/labels.gpkg -o out "
        "--min-area 0.5",
        imports=NETWORKS + RUNTIME,
    ),
    "train": Command(
        f"train {{v}}/set -o out.safetensors {made.TINY} --epochs 1 --batch-size 2 --workers 0",
        rerun="--resume",
        imports=NETWORKS + PLOTS,
    ),
    "export onnx": Command(
        "export onnx {v}/m.safetensors -o out.onnx",
        imports=(*NETWORKS, "geodamage.learn.onnx_file"),
    ),
    "import arcgis-model": Command(
        "import arcgis-model {v}/m.dlpk -o out.safetensors",
        imports=("geodamage.learn.mmseg", "geodamage.learn.networks.mask2former"),
    ),
}
# These are slow, or write as another does, so they wait for GEODAMAGE_STRAIN.
RARELY = {"predict", "run", "export onnx", "import arcgis-model"}
RARELY |= {"import rescuenet", "evaluate gdb"}
CHOSEN = [name for name in COMMANDS if MORE or name not in RARELY]
WITH_TORCH = [name for name in CHOSEN if set(COMMANDS[name].imports) - set(PLOTS)]


def write_inputs(seed):
    boxes = BOXES[seed : seed + 8]
    for name in "ab":
        write_image(f"images/{name}.tif", texture(160, 320, seed))
    write_image("strip.tif", texture(16, 320, seed))
    write_polygons("labels.gpkg", [ground(*box) for box in boxes], ["decking", "hole"] * 4)
    scores = [texture(160, 320, seed + n, grain=12)[0] // 3 for n in (2, 4)]
    write_scores("scores.tif", decking=scores[0], hole=scores[1])
    cli("vectorize scores.tif -o damage.gpkg")
    cli(TILE.format(v="."))
    cli("export classified-tiles set -o chips")
    xbd_pair("xbd", "storm_001", GRADES[seed:])
    for image, mask, value in (
        ("masks/images/a.png", "masks/masks/a.png", 1),
        ("net/val-org-img/1.jpg", "net/val-label-img/1_lab.png", 2),
    ):
        save(image, texture(160, 320, seed))
        save(mask, mask_of(*[value] * (3 + seed), shape=(160, 320)))


def write_models(seed):
    made.random_model("m.safetensors", seed, window=128, padding=16)
    if MORE:
        zipped(model_files("m", ["dual", "hole"][seed]), "m.dlpk")
    # One model for all predictions, so that it is converted once.
    shutil.copy("m.safetensors", "../shared.safetensors")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folders = [tmp_path_factory.mktemp(name) for name in ("earlier", "later")]
    for seed, folder in enumerate(folders):
        with chdir(folder):
            write_inputs(seed)
    return folders


# What the outputs hold, apart from the times at which they were made.
STAMP = r"\b[0-9a-f]{24}\b|(?<=files-)[0-9a-f]{12}"  # follows the times of inputs
RENUMBERED = ("layer_styles", "gpkg_metadata", "gpkg_metadata_reference", "sqlite_sequence")


def _raster(path):
    with rasterio.open(path) as dataset:
        return zlib.crc32(dataset.read()), zlib.crc32(dataset.read_masks()), dataset.tags()


def _geopackage(path):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        schema = sorted(database.execute("SELECT name, type FROM sqlite_master"))
        rows = [
            # These tables number their rows anew at each write.
            (name, [value for value in row if not (name in RENUMBERED and type(value) is int)])
            for name, kind in schema
            if kind == "table"
            for row in database.execute(f'SELECT * FROM "{name}"')
        ]
    return schema, sorted(re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+", "", repr(row)) for row in rows)


def _geodatabase(path):
    layers = {name: pyogrio.raw.read(path, name)[2:] for name, _ in pyogrio.list_layers(path)}
    with np.printoptions(threshold=sys.maxsize):
        layers = sorted(map(repr, layers.items()))
    # Tables are numbered anew at each write, and GDAL reads one whose index is cut short.
    own = [file for file in path.iterdir() if file.stem > "a00000008"]
    return layers, sorted((file.suffix, file.stat().st_size) for file in own)


def _manifest(path):
    return json.loads(path.read_text().replace('"unchanged"', '"written"'))


def _table(path):
    rows = [line.split(",") for line in path.read_text().splitlines()]
    return [[v for k, v in zip(rows[0], row, strict=True) if "second" not in k] for row in rows]


READERS = {
    ".tif": _raster,
    ".gpkg": _geopackage,
    ".gdb": _geodatabase,
    ".json": _manifest,
    ".csv": _table,
    ".safetensors": lambda path: sorted((k, zlib.crc32(v)) for k, v in load_file(path).items()),
}


def contents(folder=Path()):
    found = {}
    for path in folder.glob("[!.]*"):
        if path.is_dir() and path.suffix != ".gdb":
            found |= contents(path)
        elif path.suffix != ".checkpoint":  # --resume reads it
            held = READERS.get(path.suffix, Path.read_bytes)(path)
            text = re.sub(STAMP, "", repr(held))
            found[re.sub(STAMP, "", str(path))] = hashlib.sha256(text.encode()).hexdigest()
    return found


class Trial:
    """A command, the folder that it starts from, and what it makes of that when undisturbed."""

    def __init__(self, name, inputs, replacing, scratch):
        command, (earlier, later) = COMMANDS[name], inputs
        forks.preload(*command.imports)
        self.name = f"{name}, {'replacing' if replacing else 'first'}"
        self.line = f"{command.line.format(v=later)} {command.replacing * replacing}"
        self.rerun = f"{self.line} {command.rerun}"
        self.start, self.folder = scratch / self.name, Path(SMALL_DISK or scratch, "work")
        self.start.mkdir()
        if replacing:
            with self.afresh():
                for own in re.findall(r"mine\.\w+", self.line):
                    driver = {"mine.gpkg": "GPKG", "mine.gdb": "OpenFileGDB"}[own]
                    write_polygons(own, [ground(*BOXES[0])], "x", layer="own", driver=driver)
                finish((command.prior or command.line).format(v=earlier))
                shutil.copytree(".", self.start, dirs_exist_ok=True)
        with self.afresh():
            self.before, self.calm = contents(), finish(self.line)
            self.after = contents()
            self.sizes = [path.stat().st_size for path in Path().rglob("*") if path.is_file()]
            for own in Path().glob("mine.*") if replacing else ():
                assert pyogrio.read_info(own, layer="own")["features"] == 1
        assert self.before != self.after

    @contextmanager
    def afresh(self):
        shutil.copytree(self.start, self.folder)
        try:
            with chdir(self.folder):
                yield
        finally:
            shutil.rmtree(self.folder)

    def withstand(self, *strains):
        """Each strain in turn, and then a rerun."""
        with self.afresh():
            for count, strain in enumerate(strains):
                print(self.name, strain)  # shown if it fails
                line = self.rerun if count else self.line
                ended = self.fill(line, **strain) if "room" in strain else kill(line, **strain)
                self.check_intact(ended)
            finish(self.rerun)
            differing = {name for name, _ in contents().items() ^ self.after.items()}
            assert not differing, f"the rerun differs in {differing}"
            hidden = [path for path in Path().rglob("*") if "/." in f"/{path}"]
            assert not [p for p in hidden if p.is_file() and p.stat().st_size], "left behind"
        return ended

    def fill(self, line, room):
        if SMALL_DISK:
            with room_for(int(room * sum(size + 4096 for size in self.sizes))):
                ended = forks.run(line)
        else:
            ended = forks.run(line, file_bytes=int(room * max(self.sizes)))
        if ended.code:
            # A command that can tell beforehand refuses, as it does any input.
            refused = ended.code in (1, 2) and re.search(r"needs .* GB", ended.output)
            assert refused or (ended.code == 1 and "disk space" in ended.output), ended.output
            assert "Traceback" not in ended.output and "-v to see" not in ended.output
        return ended

    def check_intact(self, ended):
        found = contents()
        assert ended.code or found == self.after, "it claimed success"
        for name, held in found.items():
            assert held in (self.before.get(name), self.after.get(name)), f"{name} is partial"
        lost = (self.before.keys() & self.after.keys()) - found.keys()
        assert not {name for name in lost if not name.endswith(WITHDRAWN)}, f"lost: {lost}"

    def strains(self):
        """Endless: a kill beside a rename, a full disk, a kill at any step, one at any time."""
        chance, steps = random.Random(self.name), self.calm.steps
        renames = [n for n, step in enumerate(steps) if step.startswith(forks.RENAMES)]
        while True:
            yield {"kill_step": chance.choice(renames) + chance.randrange(2)}
            yield {"room": chance.random()}
            yield {"kill_step": chance.randrange(len(steps))}
            yield {"kill_after": chance.random() * self.calm.seconds}


def finish(line):
    ended = forks.run(line)
    assert ended.code == 0, ended.output
    return ended


def kill(line, **moment):
    ended = forks.run(line, **moment)
    assert ended.code in (0, -signal.SIGKILL), ended.output
    return ended


@contextmanager
def room_for(size):
    disk, ballast = shutil.disk_usage(SMALL_DISK), Path(SMALL_DISK, "ballast")
    assert disk.total <= 256 << 20, "GEODAMAGE_SMALL_DISK must be a small disk of its own"
    try:
        with ballast.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, max(1, disk.free - size))
        yield
    finally:
        ballast.unlink()


def withstands(name, inputs, scratch):
    trial = Trial(name, inputs, True, scratch)
    trial.withstand(*islice(trial.strains(), 2))
    for each in [trial, Trial(name, inputs, False, scratch)] if MORE else []:
        for strain in islice(each.strains(), MORE):
            each.withstand(strain)


@pytest.mark.parametrize("name", [name for name in CHOSEN if name not in WITH_TORCH])
def test_a_kill_or_a_full_disk_loses_nothing(name, inputs, tmp_path):
    withstands(name, inputs, tmp_path)


def test_nor_does_it_in_commands_that_load_torch(inputs, tmp_path):
    """One test, so that under xdist only one worker pays for the imports."""
    for seed, folder in enumerate(inputs):
        with chdir(folder):
            write_models(seed)
    for name in WITH_TORCH:
        withstands(name, inputs, tmp_path)
    forks.unload()


def test_a_first_run_killed_again_and_again(inputs, tmp_path):
    trial = Trial("tile", inputs, False, tmp_path)
    trial.withstand(*islice(trial.strains(), 4))


def test_a_geodatabase_is_never_absent_or_cut_short(inputs, tmp_path):
    trial = Trial("evaluate gdb", inputs, True, tmp_path)
    swap = max(n for n, step in enumerate(trial.calm.steps) if step.startswith(forks.RENAMES))
    trial.withstand({"kill_step": swap}, {"kill_step": swap + 1}, {"room": 0.999})
