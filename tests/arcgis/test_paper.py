"""`make paper` on a synthetic miniature of the authors' download."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import pyproj
import pytest
from affine import Affine

from geodamage.store.card import read_card
from geodamage.store.dataset import Dataset
from paper.published import EXPANDED, LOCATIONS, RUNS
from tests import made
from tests.arcgis.esri import published_zip
from tests.made import ground, painted, write_image, write_polygons

ROOT = Path(__file__).parents[2]
DECKING, HOLE = (20, 20, 60, 50), (70, 70, 100, 110)
ZONES = (32620, 32620, 32618, 32620)


@pytest.fixture
def miniature():
    def layer(database, image, boxes, classes, place, crs):
        polygons, path = [ground(*box, place) for box in boxes], f"Polygons/Polygons/{database}.gdb"
        write_polygons(
            path, polygons, classes, crs, field="ClassName", layer=image, driver="OpenFileGDB"
        )

    for island, site, crs in zip(EXPANDED, LOCATIONS.values(), ZONES, strict=True):
        x, y = map(round, pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(*site))
        for part, east in (("Test_Images", 0), (f"Training_Images_{island}", 100)):
            name, place = f"2017-{island} {east}", Affine(0.05, 0, x + east, 0, -0.05, y)
            pixels = painted(128, 140, red=[DECKING], blue=[HOLE])
            write_image(f"Downloaded_{part}/Downloaded_{part}/{name}.tif", pixels, place, crs)
            layer("Image_Boundary_Polygons", name, [(0, 0, 128, 128)], None, place, crs)
            both = "Training_Polygons_RoofDecking_RoofHole" if east else "Reference_Polygons"
            layer(both, name, [DECKING, HOLE], ["Decking", "Hole"], place, crs)
            if east:
                layer("Training_Polygons_RoofDecking", name, [DECKING], "Decking", place, crs)
            if east and island != "USVI":
                layer("Training_Polygons_RoofHole", name, [HOLE], "Hole", place, crs)
    for folder in [*Path().glob("Downloaded_*"), Path("Polygons")]:
        shutil.make_archive(f"the download/{folder}", "zip", folder)
    for run in RUNS:
        only_decking = (
            {"Classes": [{"Value": 1, "Name": "Decking"}]} if "hole" not in run.counts else {}
        )
        published_zip(
            f"the download/{run.name}.zip",
            "dual" if len(run.counts) == 2 else "hole",
            **only_decking,
        )


def test_the_published_counts_add_up_to_the_papers_totals():
    totals = [
        [sum(each) for each in zip(*c, strict=True)] for run in RUNS for c in run.counts.values()
    ]
    assert totals == [
        [2544085, 136701, 1735556], [1934037, 187126, 2217716], [3104821, 468302, 1174820],
        [2170665, 234389, 1981088], [3553676, 276119, 725965], [3356396, 923740, 795357],
    ]  # fmt: skip


@pytest.mark.filterwarnings("ignore:Normalized/laundered")
def test_make_paper(miniature, monkeypatch):
    # As on a machine without OpenVINO, since converting ten models would take most of the time.
    Path("sitecustomize.py").write_text("import sys; sys.modules['openvino'] = None")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    made.small_swin("swin")
    settings = {
        "DATA": Path("the download").absolute(),
        "PAPER_OUT": Path("out").absolute(),
        "BIN": Path(sys.executable).parent,
        "INSTALLED": "",
        "PAPER_TILE": "--size 64 --stride 32",
        "PAPER_TRAIN": f"--encoder {Path('swin').absolute()} --crop 64 --epochs 1",
        "PAPER_PREDICT": "--size 128 --padding 32 --precision fp32",
    }
    command = ["make", "-C", ROOT, "paper", *(f"{k}={v}" for k, v in settings.items())]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for step in ("published", "retrained"):
        rows = list(csv.DictReader(Path(f"out/{step}.csv").read_text().splitlines()))
        assert [row["location"] for row in rows] == [*LOCATIONS, "All"] * 6
        assert [float(row["paper_f1"]) for row in rows[4::5]] == pytest.approx(
            [0.73, 0.62, 0.79, 0.66, 0.88, 0.80], abs=0.005
        )
        assert [int(row["tp"]) + int(row["fn"]) for row in rows] == ([1200] * 4 + [4800]) * 6
    for run, scenes in zip(RUNS, (2, 2, 2, 4, 3), strict=True):
        dataset = Dataset.open(f"out/retrained/{run.name}/dataset")
        assert len(dataset.scenes) == scenes and all(s.name.endswith("100") for s in dataset.scenes)
        card = read_card(f"out/retrained/{run.name}/model.safetensors")
        assert (card.arch, card.classes) == ("mask2former", list(run.counts))
