"""Every command in the README and the guides is run as typed, on tiny synthetic stand-ins.

Only the length and the size of a training are cut down, and a tiny model stands in for the
built-in one. The pages of figures need real data.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
from contextlib import ExitStack, chdir
from dataclasses import replace
from pathlib import Path

import pytest
import timm

from geodamage.learn import recipe, schedule
from geodamage.learn.model_file import load_model, save_model
from tests import made, pairs
from tests.arcgis.esri import published_zip
from tests.made import cli, ground, write_polygons
from tests.pipeline.test_import import GRADES, mask_of, save, xbd_pair
from tests.village import decide

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = [page for page in PAGES if page.stem not in ("accuracy", "speed", "commands", "model")]
ZIP = "Dominica_SintMaarten_TheBahamas_USVI_Roof{}.zip"
COPIES = {
    "flights": "new_flights few_flights labelled suburb",
    "labels.gpkg": "truth.gpkg footprints.gpkg homes.gpkg",
    "labelled.gpkg": "wards.gpkg",
    "flights/a.tif": "other_flight.tif ortho.tif",
}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("stand_ins")):
        made.squares()
        Path("flights").mkdir()
        Path("a.tif").rename("flights/a.tif")
        write_polygons("labelled.gpkg", [ground(0, 0, 320, 320)])
        cli("tile flights --labels labels.gpkg -o dataset --size 64 --stride 32")
        cli(f"train dataset {made.TINY} --steps 80 --lr 0.01 --augment none -o local.safetensors")
        model = load_model("local.safetensors")
        model.card = replace(model.card, half=False)  # so that the decisions fit every run of it
        save_model(model, Path("local.safetensors"))
        cli("predict flights --model local.safetensors -o own")
        cli("vectorize own -o damage.gpkg")
        cli("assess damage.gpkg --buildings labels.gpkg -o buildings.gpkg")
        decide(accepted=[0, -1], rejected=[1, -2])
        cli("export classified-tiles dataset -o Training_Dataset")
        for name in ("Decking", "Hole"):
            classes = [{"Value": 1, "Name": name}]
            published_zip(ZIP.format(name), "hole", change=finding_damage, Classes=classes)
        xbd_pair("xbd/train", "storm_001", GRADES)
        xbd_pair("xbd/val", "storm_002", GRADES)
        save("roofs/images/a.png", made.texture(320, 320))
        save("roofs/masks/a.png", mask_of(1, 1))
        for number, event in enumerate(("storm", "fire", "flood")):
            pairs.write_pair("a", f"in/{event}", 192, number, east=1000 * number)
            cli(
                f"tile in/{event}/images --labels in/{event}/labels --resolution 0.5 --size "
                f"64 -o {event}"
            )
        Path("in/storm/images").rename("after")
        Path("in/storm/before").rename("before")
        for source, names in COPIES.items():
            for name in names.split():
                copy(source, name)
    return folder


def finding_damage(weights):
    weights["decode_head.cls_embed.bias"][1] += 10


def copy(source, target):
    (shutil.copytree if Path(source).is_dir() else shutil.copy2)(source, target)


@pytest.fixture
def quick(monkeypatch, in_torch, untuned, stand_ins):
    def small(*arguments):
        chosen = recipe.choose_recipe(*arguments)
        assert timm.is_model(chosen.encoder)
        return replace(chosen, encoder="test_resnet", pretrained=False, crop=64, batch_size=2)

    monkeypatch.setattr("geodamage.pipeline.training.options.choose_recipe", small)
    monkeypatch.setattr("geodamage.store.card.BUILT_IN", stand_ins / "local.safetensors")
    monkeypatch.setattr(schedule.Schedule, "steps", 2)
    monkeypatch.setattr("geodamage.learn.starting.FIRST_LOGIT", 1.0)  # so that it finds something


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    return [block.replace("\\\n", " ") for block in found]


class Reader:
    """Types what a page says, and has at hand whatever file it names and has not made."""

    def __init__(self, stand_ins, stack):
        self.stand_ins, self.stack, self.scheduler = stand_ins, stack, ""

    def fetch(self, words):
        for name in {word.rpartition("=")[2].rstrip("/") for word in words} - {""}:
            if (self.stand_ins / name).exists() and not Path(name).exists():
                copy(self.stand_ins / name, name)

    def geodamage(self, *words):
        self.fetch(b for a, b in zip(("", *words), words, strict=False) if a != "-o")
        cli(shlex.join(words).replace("tcp://SCHEDULER:8786", self.scheduler))

    def make(self, *words):
        """The Makefile's own commands are run here, so that their training is quick too."""
        self.fetch(word for word in words if not word.startswith(("OUT=", "DATA=")))
        own = ["-n", "-f", ROOT / "Makefile", "GEODAMAGE=geodamage"]
        on_sample = not any(word.startswith("IMAGES=") for word in words)  # CI runs these whole
        done = subprocess.run(
            ["make", *own, *words], cwd=ROOT if on_sample else None, capture_output=True, text=True,
            env={"PATH": os.environ["PATH"]},
        )  # fmt: skip
        assert done.returncode == 0, done.stderr
        for line in [] if on_sample else done.stdout.splitlines():
            if line.startswith("geodamage "):
                self.geodamage(*shlex.split(line)[1:])

    def pip(self, *words):
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        assert words[0] == "install"
        assert set(re.findall(r"\[(\w+)\]", words[1])) <= set(extras["optional-dependencies"])

    def dask(self, role, *_):
        if role == "scheduler":
            local = pytest.importorskip("distributed").LocalCluster
            cluster = local(n_workers=1, processes=False, protocol="tcp://", dashboard_address=None)
            self.scheduler = self.stack.enter_context(cluster).scheduler_address

    def torchrun(self, *words):
        self.geodamage(*words[words.index("geodamage") + 1 :])


@pytest.mark.parametrize("page", [p for p in GUIDES if blocks(p, "sh")], ids=lambda page: page.stem)
def test_the_commands_of_a_page_run_in_turn(page, stand_ins, quick):
    with ExitStack() as stack:
        reader = Reader(stand_ins, stack)
        for line in "".join(blocks(page, "sh")).splitlines():
            program, *words = shlex.split(line, comments=True)
            getattr(reader, program)(*words)


def test_the_python_example_runs(stand_ins, quick, capsys):
    (code,) = blocks(ROOT / "docs/automation.md", "python")
    Reader(stand_ins, None).fetch(["flights", "new_flights", "labels.gpkg", "truth.gpkg"])
    exec(code, {"__name__": "__main__"})
    assert 0 <= float(capsys.readouterr().out) <= 1


def test_the_command_reference_is_current():
    generated = runpy.run_path(str(ROOT / "docs/generate_commands.py"))["reference"]()
    assert (ROOT / "docs/commands.md").read_text() == generated, "Run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        x.partition("#") for x in re.findall(r"\]\((.*?)\)", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
        assert not anchor or anchor in slugs, f"{target}#{anchor}"


def test_the_make_rule_runs(stand_ins, quick):
    (rule,) = blocks(ROOT / "docs/automation.md", "make")
    (reader := Reader(stand_ins, None)).fetch(rule.split())
    Path("Makefile").write_text(rule)
    reader.geodamage(*shlex.split(subprocess.check_output(["make", "-sn"], text=True))[1:])
    assert subprocess.run(["make", "-q"]).returncode == 0
