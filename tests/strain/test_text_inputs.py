"""Options and text files as people type and save them."""

import json
import shlex
from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio

from geodamage.store.card import read_card
from tests.arcgis.esri import model_files, zipped
from tests.made import UTM, X, Y, cli, cli_json, plain, refusal, write_image, write_polygons
from tests.pipeline.test_import import xbd_pair
from tests.village import HOUSE, box, flight, houses, layer

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

ASSESS = "assess damage.gpkg --buildings houses.gpkg -o list.csv"
EVALUATE = "evaluate damage.gpkg --reference truth.gpkg"
VECTORIZE = "vectorize scores -o again.gpkg"
MASKS = "import masks in --masks masks -o data"
WKT = pyproj.CRS(UTM).to_wkt("WKT1_ESRI")
WORLD = f"0.05\n0.0\n0.0\n-0.05\n{X + 0.025}\n{Y - 0.025}\n"


@pytest.fixture
def village():
    """Holes of 4 m2 at a score of 90 and of 1 m2 at 55, in the first of two houses."""
    flight(hole=[(12, 12, 14, 14), (16, 16, 17, 17, 55)])
    houses(HOUSE, (30, 10, 40, 20), use=["home", "shop"], pop=[3, 4])
    write_polygons("truth.gpkg", [box(12, 12, 14, 14)], "Trou béant")


@pytest.fixture
def picture():
    write_image("in/a.png", plain(20, 20), None, None, driver="PNG")
    write_image("masks/a.tif", np.ones((1, 20, 20), "uint8"))
    Path("in/a.prj").write_text(WKT)
    Path("in/a.pgw").write_text(WORLD)


@pytest.mark.parametrize(
    "given",
    ["' Hole = 60 '", "hole=0.6", "hole=60%", "'hole=60 %'", "hole=60 --threshold HOLE=60.0"],
)
def test_spellings_of_a_threshold(given, village):
    assert cli_json(f"{VECTORIZE} --threshold {given}")["area_m2"]["hole"] == 4


@pytest.mark.parametrize(
    "given",
    [
        "' TROU  BÉANT = Hole '",
        "'trou\N{NO-BREAK SPACE}be\N{COMBINING ACUTE ACCENT}ant=hole'",
        "'trou béant=hole' --class-map 'Trou béant=HOLE'",
    ],
)
def test_spellings_of_a_class_map(given, village):
    assert cli_json(f"{EVALUATE} --class-map {given}")["rows"][-1]["tp"] == 400


def test_spellings_of_settings_and_fields(village):
    totals = cli_json(f"{ASSESS} --set ' Waste-Pct = 20 % ' --population ' POP '")["totals"]
    assert (totals["sheeting_m2"], totals["people_affected"]) == (6, 3)


def test_a_group_keeps_every_pattern_whatever_the_spaces(village):
    flight("b", (60, 0, 90, 30), hole=[(62, 2, 63, 3)])
    groups = "--group 'both=a' --group ' both = B'"
    rows = cli_json(f"{EVALUATE} --class-map 'trou béant=hole' {groups}")["rows"]
    assert [row["image"] for row in rows[-2:]] == ["both", "All"]
    assert rows[-2]["fp"] == rows[-1]["fp"] == 200


def test_unclear_options_are_refused(village, picture):
    for line, cause in {
        f"{VECTORIZE} --threshold hole=0,6": "'0,6'",
        f"{VECTORIZE} --threshold hole=nan": "'nan'",
        f"{VECTORIZE} --threshold hole=1%": "from 5 to 100",
        f"{VECTORIZE} --threshold hole=60 --threshold Hole=70": "Hole twice",
        f"{VECTORIZE} --threshold hole=60,decking=70": "Repeat --threshold",
        f"{EVALUATE} --class-map a=hole --class-map ' A=decking'": "A twice",
        f"{EVALUATE} --class-map 'a=hole; b=decking'": "Repeat --class-map",
        f"{EVALUATE} --group =a": "NAME=VALUE",
        f"{ASSESS} --set offset_m=1,5": "'1,5'",
        f"{ASSESS} --set offset_m=1 --set offset_m=2": "offset_m twice",
        f"{ASSESS} --set offset_m=1 --set offset-m=2": "offset_m twice",
        f"{MASKS} --class-map '#ff0000=hole' --class-map '255, 0, 0=decking'": "#ff0000 twice",
        "prepare in/a.png -o a.tif --co compress=lzw --co COMPRESS=jpeg": "COMPRESS twice",
    }.items():
        assert cause in refusal(line), line


@pytest.mark.parametrize("name", ["h.gpkg", "h.shp"])
def test_where_in_any_format(name, village):
    houses(HOUSE, (30, 10, 40, 20), path=name, use=["home", 'a "shop"'])
    line = f"assess damage.gpkg --buildings {name} -o list.csv --overwrite --where"
    for where in (" USE='home' ", '"Use" <> \'a "shop"\''):
        assert cli_json(f"{line} {shlex.quote(where)}")["totals"]["buildings"] == 1
    for where in ("\"usee\" <> 'home'", 'use = "home"', "use = home", "fid > 0,5"):
        assert "Its fields: use" in refusal(f"{line} {shlex.quote(where)}")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_decisions_edited_by_hand(encoding, village):
    (small,) = (row["id"] for row in layer("damage", "damage.gpkg") if row["area_m2"] == 1)
    content = {
        "format_version": "1",
        "decisions": {f" {small} ": " Rejected"},
        "classes": {small: "Hole "},
    }
    Path("review.json").write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    assert cli_json(f"{ASSESS} --review review.json")["totals"]["hole_m2"] == 4


@pytest.mark.parametrize("again", ["a", " a"])
def test_two_decisions_on_one_polygon_are_refused(again, village):
    Path("review.json").write_text(f'{{"decisions": {{"a": "accepted", "{again}": "rejected"}}}}')
    assert "a has two values" in refusal(f"{ASSESS} --review review.json")


@pytest.mark.parametrize("kind", ["feature", "Feature ", None])
def test_a_geojson_feature_is_never_skipped_in_silence(kind):
    content = json.loads(Path(write_polygons("a.geojson", [box(*HOUSE)] * 2, "hole")).read_text())
    content["features"][1]["type"] = kind
    Path("a.geojson").write_text(json.dumps(content))
    assert "Feature 2 of a.geojson" in refusal("info a.geojson")


def replace_side_file(name, content):
    Path("in", name.lower()).unlink()
    Path("in", name).write_bytes(content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.PRJ", WKT.encode()),
        ("a.prj", f"{WKT} \r\n\r\n".encode("utf-8-sig")),
        ("a.prj", WKT.replace("Zone", "Zoné").encode("latin-1")),
        ("a.prj", b"epsg:32620\n"),
        ("a.PGW", WORLD.encode()),
        ("a.pgw", WORLD.replace("\n", " \r\n").encode("utf-8-sig")),
        ("a.pgw", WORLD.replace(".", ",").encode()),
    ],
    ids=["capitals", "bom", "latin-1", "code", "world-capitals", "world-bom", "decimal-commas"],
)
def test_side_files_saved_by_hand(name, content, picture):
    replace_side_file(name, content)
    cli("prepare in/a.png -o a.tif")
    with rasterio.open("a.tif") as image:
        assert pyproj.CRS(image.crs).equals(UTM)
        assert image.bounds == pytest.approx((X, Y - 1, X + 1, Y), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.prj", b""),
        ("a.prj", WKT.encode("utf-16")),
        ("a.pgw", WORLD.replace("670000", "670,000").encode()),
        ("a.pgw", WORLD.encode()[5:]),
        ("a.pgw", WORLD.encode("utf-16")),
    ],
    ids=["empty", "utf-16", "thousands", "five-lines", "world-utf-16"],
)
def test_an_unreadable_side_file_is_named(name, content, picture):
    replace_side_file(name, content)
    assert name in refusal("prepare in/a.png -o a.tif")


def test_a_corrected_world_file_is_imported_again(picture):
    cli(f"{MASKS} --class-map 1=hole")
    Path("in/a.pgw").write_text(WORLD.replace("670000", "670100"))
    cli(f"{MASKS} --class-map 1=hole")
    with rasterio.open("data/images/a.tif") as image:
        assert image.bounds.left == pytest.approx(X + 100)


def test_two_masks_for_one_image_are_refused(picture):
    write_image("masks/A.tiff", np.zeros((1, 20, 20), "uint8"))
    assert "both named like" in refusal(f"{MASKS} --class-map 1=hole")


def edited_xbd(change, suffix=".json"):
    xbd_pair("xbd", "a", ["destroyed"])
    file = Path("xbd/labels/a_post_disaster.json")
    text = change(file.read_text())
    file.unlink()
    file.with_suffix(suffix).write_text(text, "utf-8-sig")
    return "import xbd xbd -o data"


def test_xbd_labels_saved_by_hand():
    line = edited_xbd(lambda text: text.replace("destroyed", " Destroyed "), ".JSON")
    assert cli_json(line)["objects"] == {"destroyed": 1}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('{"subtype": "destroyed"}', "null", "not an xBD label file"),
        ('"destroyed"', '"destroyed", "subtype": "no-damage"', "subtype has two values"),
        ("38 38", "nan 38", "give no place"),
        ('"wkt": ', '"wkt": null, "was": ', "give no place"),
    ],
)
def test_spoilt_xbd_labels_are_refused(old, new, cause):
    assert cause in refusal(edited_xbd(lambda text: text.replace(old, new)))


def test_a_model_definition_edited_by_hand():
    fields = {"ModelName": " mmsegmentation ", "ImageHeight": 128.0, "ImageWidth": "128"}
    zipped(model_files("m", ExtractBands=[0.0, 1.0, "2"], **fields), "m.dlpk")
    cli("import arcgis-model m.dlpk -o m.safetensors")
    assert read_card("m.safetensors").window == 128


@pytest.mark.parametrize("value", [1.5, float("inf")])
def test_a_class_value_that_is_not_whole_is_refused(value):
    zipped(model_files("m", Classes=[{"Value": value, "Name": "Hole"}]), "m.dlpk")
    assert "no usable Classes" in refusal("import arcgis-model m.dlpk -o m.safetensors")
