"""Input past a limit is refused by name in little memory, and input below one is worked on."""

import json
import re
import shutil
import sqlite3
import sys
import zipfile
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pytest
import shapely
from safetensors.numpy import save_file

from geodamage import limits
from tests import made
from tests.arcgis.esri import CELL
from tests.made import UTM, X, Y, cli, ground, write_image, write_polygons, write_scores
from tests.strain import forks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks and Linux's limits")

MEMORY = 500 << 20
TOO_MANY = [f"c{number}" for number in range(limits.MAX_CLASSES + 1)]

# `{x}` is the input under test, and `{v}` the folder of sound ones.
TAKE_IMAGES = [
    "prepare {x} -o out.tif",
    "tile {x} --labels {v}/labels.gpkg -o set",
    "predict {x} --model {v}/m.safetensors -o out --dry-run",
    "evaluate {v}/labels.gpkg --reference {v}/labels.gpkg --image {x}",
    "assess {v}/labels.gpkg --buildings {v}/labels.gpkg --image {x} -o out.gpkg",
    "report {v}/labels.gpkg --image {x} -o out",
    "preview {v}/labels.gpkg --image {x} -o out.png",
]
TAKE_DAMAGE = [
    "evaluate {x} --reference {v}/labels.gpkg --image {v}/a.tif",
    "assess {x} --buildings {v}/labels.gpkg --image {v}/a.tif -o out.gpkg",
    "report {x} --image {v}/a.tif -o report",
    "preview {x} --image {v}/a.tif -o out.png",
]
TAKE_LABELS = [
    "tile {v}/a.tif --labels {x} -o set --size 64 --stride 64",
    "evaluate {v}/labels.gpkg --image {v}/a.tif --reference {x}",
]
TAKE_OUTLINES = [
    "prepare {v}/a.tif --boundary {x} -o out.tif",
    "assess {v}/damage.gpkg --buildings {x} -o buildings.gpkg",
    "info {x}",
]
TAKE_POLYGONS = TAKE_DAMAGE + TAKE_LABELS + TAKE_OUTLINES


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("sound")):
        write_image("a.tif", made.texture(320, 320))
        write_polygons("labels.gpkg", [ground(10, 10, 90, 90)], "hole")
        write_scores("scores/a.tif", hole=made.painted(320, 320, red=made.BOXES)[0] // 3)
        cli("vectorize scores -o damage.gpkg")
        write_card("m.safetensors", ["hole"])
    return folder


@pytest.fixture
def refused(sound):
    def check(lines, given, limit, code=2, **strain):
        for line in lines:
            ended = forks.run(line.format(x=given, v=sound), memory=MEMORY, **strain)
            print(f"{ended.cpu_seconds:.2f} s, {ended.megabytes} MB: {line}")
            assert ended.code == code, (line, ended.output)
            assert f"past the limit of {limit:,}" in ended.output, (line, ended.output)
            assert not [path for path in Path().rglob("out.*") if path.is_file()]

    return check


def write_card(path, classes):
    save_file({}, path, made.card(classes=classes).header)


def write_vrt(path, width, height, bands=("", "", ""), kind="Byte", pixel=0.05):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    inner = "".join(
        f'<VRTRasterBand dataType="{kind}"><Description>{name}</Description></VRTRasterBand>'
        for name in bands
    )
    Path(path).write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}"><SRS>{UTM}</SRS>'
        f"<GeoTransform>{X},{pixel},0,{Y},0,-{pixel}</GeoTransform>{inner}</VRTDataset>"
    )
    return path


def wavy(vertices):
    """One valid polygon over most of `a.tif`."""
    angle = np.linspace(0, 2 * np.pi, vertices - 1, endpoint=False)
    radius = 7 + 0.5 * np.sin(40 * angle)
    return shapely.Polygon(np.c_[X + 8 + radius * np.cos(angle), Y - 8 + radius * np.sin(angle)])


def test_too_many_pixels(refused):
    side, limit = 1_000_001, limits.MAX_PIXELS
    refused(TAKE_IMAGES, write_vrt("huge.vrt", side, side), limit)
    refused(["info {x}"], "huge.vrt", limit, code=0)  # as one of its problems
    refused(["vectorize {x} -o out.gpkg"], write_vrt("scores.vrt", side, side, ["hole"]), limit)
    dsm = "assess {v}/damage.gpkg --buildings {v}/labels.gpkg --dsm {x} -o out.gpkg"
    refused([dsm], write_vrt("dsm.vrt", side, side, [""], "Float32"), limit)
    write_vrt("in/images/a.vrt", side, side), write_vrt("in/masks/a.vrt", side, side, [""])
    refused(["import masks {x} --class-map 1=hole -o out"], "in", limit)


def test_too_many_pixels_on_a_side_once_resampled_or_once_joined(refused):
    refused(TAKE_IMAGES[:1], write_vrt("long.vrt", limits.MAX_SIDE + 1, 1), limits.MAX_SIDE)
    refused(TAKE_IMAGES[:2], write_vrt("coarse.vrt", 10**5, 10**5, pixel=0.6), limits.MAX_PIXELS)
    for step in (0, 10**6):
        place = made.ORIGIN @ made.Affine.translation(step, step)
        write_image(f"far/{step}.tif", made.plain(8, 8), place)
    refused([f"{TAKE_IMAGES[3]} --mosaic both"], "far", limits.MAX_PIXELS)


def test_too_many_pixels_in_a_damage_file(refused, sound):
    with closing(sqlite3.connect(shutil.copy(sound / "damage.gpkg", "d.gpkg"))) as database:
        for (name,) in database.execute(
            "SELECT name FROM sqlite_master WHERE name LIKE 'rtree_coverage_geom_update%'"
        ).fetchall():
            database.execute(f"DROP TRIGGER {name}")  # they call GDAL's own functions
        database.executescript("UPDATE coverage SET width = 2000000, height = 2000000")
    refused([*TAKE_DAMAGE[:3], "info {x}"], "d.gpkg", limits.MAX_PIXELS)


@pytest.mark.parametrize("name", ["MAX_FEATURE_VERTICES", "MAX_LAYER_VERTICES"])
def test_too_many_vertices(name, refused):
    """With the limits lowered, since the real ones take gigabytes to pass."""
    polygons = [wavy(1001)] if "FEATURE" in name else [wavy(501), wavy(500)]
    write_polygons("many.gpkg", polygons, "hole")
    lines = TAKE_POLYGONS if "FEATURE" in name else TAKE_OUTLINES
    refused(lines, "many.gpkg", 1000, values={f"geodamage.geo.layer.{name}": 1000})


def test_too_many_classes(refused):
    limit, boxes = limits.MAX_CLASSES, [ground(n, n, n + 9, n + 9) for n in range(len(TOO_MANY))]
    write_polygons("many.gpkg", boxes, ["hole", *TOO_MANY[1:]])
    refused(TAKE_DAMAGE + TAKE_LABELS, "many.gpkg", limit)
    refused(["vectorize {x} -o out.gpkg"], write_vrt("scores.vrt", 9, 9, TOO_MANY), limit)
    write_card("many.safetensors", TOO_MANY)
    models = ["predict {v}/a.tif --model {x} -o out", "run {v}/a.tif --model {x} -o out"]
    refused([*models, "export onnx {x} -o out.onnx", "info {x}"], "many.safetensors", limit)
    classes = [{"Value": value, "Name": name} for value, name in enumerate(TOO_MANY, 1)]
    for kind in ("images", "labels"):
        write_image(f"chips/{kind}/0.tif", made.plain(8, 8))
    definition = json.dumps({"Classes": classes, "MinCellSize": CELL})
    Path("chips/esri_model_definition.emd").write_text(definition)
    refused(["import classified-tiles {x} -o set"], "chips", limit)


def test_too_many_classes_between_datasets(refused, sound):
    boxes = [ground(n, n, n + 9, n + 9) for n in range(limits.MAX_CLASSES)]
    write_polygons("most.gpkg", boxes, TOO_MANY[1:])
    cli(f"tile {sound}/a.tif --labels most.gpkg -o most")
    cli(f"tile {sound}/a.tif --labels {sound}/labels.gpkg -o one")
    lines = ["tile {v}/a.tif --labels {v}/labels.gpkg -o {x} --mosaic b --append"]
    refused([*lines, "train {x} one -o out.safetensors"], "most", limits.MAX_CLASSES)


@pytest.mark.parametrize("limit", [limits.MAX_ARCHIVE_BYTES, limits.MAX_ARCHIVE_MEMBERS])
def test_too_large_an_archive(limit, refused):
    with zipfile.ZipFile("big.zip", "w") as archive:
        archive.writestr("a.geojson", "{}")
        if limit == limits.MAX_ARCHIVE_BYTES:
            archive.filelist[0].file_size = limit + 1
        else:
            archive.filelist *= limit + 1
    refused(["import arcgis-model {x} -o out.safetensors"], "big.zip", limit)
    if limit == limits.MAX_ARCHIVE_BYTES:
        refused(TAKE_POLYGONS, "big.zip", limit)
    refused(["info {x}"], shutil.copy("big.zip", "big.kmz"), limit)


def test_a_polygon_of_many_vertices_is_worked_on_in_little_memory(sound):
    write_polygons("wavy.gpkg", [wavy(50_000)], "hole")
    for line in TAKE_LABELS + TAKE_OUTLINES:
        ended = forks.run(line.format(x="wavy.gpkg", v=sound), memory=MEMORY)
        assert ended.code == 0, (line, ended.output)


def test_the_docs_give_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    for name in filter(str.isupper, vars(limits)):
        value = getattr(limits, name)
        assert re.search(rf"\| {value:,}\b", page), name
