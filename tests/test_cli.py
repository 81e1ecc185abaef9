import ast
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.main import get_command

import geodamage
from geodamage.cli import app
from tests.made import cli, cli_json, ground, painted, refusal, write_image, write_polygons

COMMANDS = {
    f"{name} {inner}".strip(): command
    for name, group in get_command(app).commands.items()
    for inner, command in getattr(group, "commands", {"": group}).items()
}
LAYERS = ["cli", "studies", "pipeline", "reporting", "repair", "formats", "learn", "store", "geo"]
# Runs the command line, and prints the modules it loaded and any use it made of the network.
WATCHED = """
import atexit, json, sys
events = []
watched = ("socket.connect", "socket.getaddrinfo", "os.fork")
sys.addaudithook(lambda name, _: name in watched and events.append(name))
loaded = lambda: [name for name, module in sys.modules.items() if module]
atexit.register(lambda: print(json.dumps([loaded(), events])))
import geodamage.cli
geodamage.cli.main()
"""


def watched(line, **environment):
    done = subprocess.run(
        [sys.executable, "-c", WATCHED, *line.split()],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stderr
    modules, events = json.loads(done.stdout.splitlines()[-1])
    return set(modules), events


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_mirrors_its_function_and_has_an_example(name):
    assert f"geodamage {name} " in cli(f"{name} --help").stdout.partition("Example:")[2]
    function = inspect.signature(getattr(geodamage, re.sub("[ -]", "_", name))).parameters
    options = inspect.signature(COMMANDS[name].callback).parameters
    assert set(options) == {*function, "json", "quiet", "verbose"}
    for key, parameter in function.items():
        assert options[key].default == (None if parameter.default == () else parameter.default)


def test_help_loads_nothing_slow():
    assert not watched("predict --help")[0] & {"numpy", "torch", "rasterio", "rich"}


def test_prediction_sends_nothing_and_loads_torch_only_to_convert(random_model, tmp_path):
    line = (
        f"predict {write_image('a.tif', painted(64, 64))} --model {random_model} --device cpu "
        "-o out.tif --overwrite"
    )
    environment = {
        "GEODAMAGE_CACHE": str(tmp_path / "cache"),
        "HOME": str(tmp_path / "home"),
        "CI": "",
    }
    (first, first_events), (second, second_events) = (
        watched(line, **environment) for _ in range(2)
    )
    assert "torch" in first and "torch" not in second and "openvino" in second
    assert not first_events + second_events and "openvino_telemetry" not in first | second
    assert not Path("home/intel").exists()


def test_shell_completion():
    environment = {
        "_GEODAMAGE_COMPLETE": "complete_bash",
        "COMP_WORDS": "geodamage pre",
        "COMP_CWORD": "1",
    }
    done = subprocess.run(
        [sys.executable, "-m", "geodamage"],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert sorted(done.stdout.split()) == ["predict", "prepare", "preview"]


def test_imports_point_one_way():
    package = Path(geodamage.__file__).parent
    for file in set(package.rglob("*.py")) - set(package.glob("__*__.py")):
        layer = file.relative_to(package).parts[0]
        above = LAYERS[: LAYERS.index(layer)] if file.parent != package else LAYERS
        nodes = list(ast.walk(ast.parse(file.read_text())))
        froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
        assert not any(node.level for node in froms), file
        names = [f"{node.module}.{alias.name}" for node in froms for alias in node.names]
        names += [
            alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
        ]
        banned = [f"geodamage.{name}" for name in above]
        banned += ["torch"] * (layer != "learn")
        assert not [name for name in names if name.startswith(tuple(banned))], file


def test_errors_are_short_unless_verbose():
    assert refusal("prepare missing.tif -o out") == "Error: missing.tif does not exist.\n"
    assert "Traceback" in cli("prepare missing.tif -o out -v", code=2).stderr
    assert "NAME=VALUE" in refusal("vectorize a.tif -o x.gpkg --threshold 50")
    assert cli(f"prepare {write_image('a.tif', painted(9, 9))} -o out -q").output == ""


def test_run_keeps_good_images_and_marks_success_last(model):
    write_image("in/a.tif", painted(100, 100, blue=[(10, 10, 30, 30)]))
    Path("in/b.tif").write_text("broken")
    write_polygons("truth.gpkg", [ground(10, 10, 50, 30)], "hole")
    line = f"run in --model {model} --reference truth.gpkg -o out"
    assert cli_json(line, code=1)["damage"]["polygons"] == {"decking": 0, "hole": 1}
    Path("in/b.tif").unlink()
    assert cli_json(f"{line} --min-f1 0.9", code=1)["accuracy"]["passed"] is False
    assert not Path("out/manifest.json").exists()
    assert "0.667" in cli(line).stdout
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "accuracy.csv",
        "damage.gpkg",
        "manifest.json",
        "predictions",
        "report",
    ]
    again = cli_json(f"run in --model {model} --min-area 2 -o out")
    assert again["images"][0]["status"] == "unchanged" and again["damage"]["polygons"]["hole"] == 0
    assert not Path("out/accuracy.csv").exists()


def test_info_and_preview_on_every_kind_of_file(model):
    write_image("a.tif", painted(100, 200, blue=[(20, 20, 80, 80)]))
    write_polygons("labels.gpkg", [ground(10, 10, 30, 30)], "Hole")
    geodamage.tile("a.tif", "set", labels="labels.gpkg")
    geodamage.run("a.tif", "out", models=model)
    expected = {
        "a.tif": {
            "kind": "image",
            "area_m2": 50,
            "resolution": 0.05,
            "crs": "EPSG:32620",
            "problems": [],
        },
        "labels.gpkg": {"kind": "polygons"},
        "set": {"kind": "dataset", "tiles": 1, "objects": {"hole": 1}},
        model: {"kind": "model", "classes": ["decking", "hole"], "window": 256},
        "out/predictions/a.tif": {"kind": "prediction", "classes": ["decking", "hole"]},
        "out/damage.gpkg": {"kind": "damage", "area_m2": {"decking": 0, "hole": 9}},
        "out": {"kind": "folder"},
    }
    for path, facts in expected.items():
        assert facts.items() <= cli_json(f"info {path}").items()
        assert f"kind: {facts['kind']}" in cli(f"info {path}").stdout
    write_image("nowhere.tif", painted(9, 9), crs=None)
    assert "no CRS" in cli_json("info nowhere.tif")["problems"][0]

    cli("preview out/damage.gpkg --reference labels.gpkg -o map.png")
    picture = np.asarray(Image.open("map.png").convert("RGB")).astype(int)
    tinted, grey = (abs(picture - colour).max(2) < 3 for colour in ((126, 46, 149), (60, 60, 60)))
    assert tinted.sum() / (tinted.sum() + grey.sum()) == pytest.approx(0.18, abs=0.02)
