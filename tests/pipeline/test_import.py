"""xBD, RescueNet and masks, laid out as their publishers do."""

import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.features
import shapely
from affine import Affine
from PIL import Image

from geodamage.geo.box import Box
from geodamage.learn.split import Cell, hold_out
from geodamage.store.dataset import Dataset
from tests import made
from tests.made import BOXES, TINY, X, Y, cli, cli_json, painted, read, refusal

HALF_METRE = Affine(0.5, 0, X, 0, -0.5, Y)
GRADES = ["no-damage", "minor-damage", "major-damage", "destroyed", "un-classified"]


def save(path, pixels, palette=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    picture = Image.fromarray(pixels.transpose(1, 2, 0) if pixels.ndim == 3 else pixels)
    if palette:
        picture.putpalette(palette)
    picture.save(path)


def mask_of(*values, shape=(320, 320)):
    mask = np.zeros(shape, np.uint8)
    for (left, top, right, bottom), value in zip(BOXES, values, strict=False):
        mask[top:bottom, left:right] = value
    return mask


def xbd_pair(folder, name, grades):
    to_degrees = pyproj.Transformer.from_crs(made.UTM, 4326, always_xy=True).transform
    outlines = {
        "xy": [shapely.box(*box) for box in BOXES],
        "lng_lat": [
            shapely.Polygon(
                [to_degrees(*HALF_METRE @ at) for at in shapely.box(*box).exterior.coords]
            )
            for box in BOXES
        ],
    }
    features = {
        key: [
            {"properties": {"subtype": g}, "wkt": p.wkt} for p, g in zip(each, grades, strict=False)
        ]
        for key, each in outlines.items()
    }
    save(
        f"{folder}/images/{name}_post_disaster.png",
        painted(320, 320, red=BOXES[:2], blue=BOXES[2:4]),
    )
    save(f"{folder}/images/{name}_pre_disaster.png", made.texture(320, 320))
    Path(folder, "labels").mkdir(exist_ok=True)
    Path(folder, "labels", f"{name}_post_disaster.json").write_text(
        json.dumps({"features": features})
    )


def test_xbd_is_placed_on_the_ground_and_goes_through_the_pipeline():
    xbd_pair("xbd", "storm_001", GRADES)
    xbd_pair("xbd", "storm_002", [])
    result = cli_json("import xbd xbd -o out --merge")
    assert result["objects"] == {"destroyed": 2, "ignore": 1, "standing": 2}
    with rasterio.open("out/images/storm_001.tif") as image:
        assert image.crs == made.UTM and image.transform.almost_equals(HALF_METRE, 1e-4)
    assert np.array_equal(read("out/before/storm_001.tif"), made.texture(320, 320))
    assert cli_json("info out/unplaced/images/storm_002.tif")["area_m2"] is None
    assert cli_json("tile out/images --labels out/labels -o set")["resolution"] == 0.5
    made.pixel_model("m.safetensors", classes=["standing", "destroyed"], resolution=0.5)
    run = cli_json("run out/images --model m.safetensors --reference out/labels --min-f1 1 -o map")
    assert run["damage"]["area_m2"] == pytest.approx({"standing": 392, "destroyed": 392})
    assert {i["status"] for i in cli_json("import xbd xbd -o out --merge")["images"]} == {
        "unchanged"
    }


def test_xbd_splits_grades_and_bad_files():
    xbd_pair("xbd/train", "a_1", GRADES)
    xbd_pair("xbd/test", "a_2", GRADES)
    Path("xbd/test/labels/a_2_post_disaster.json").write_text("{")
    line = "import xbd xbd -o out --class-map un-classified=no-damage"
    result = cli_json(line, code=1)
    assert "not an xBD label file" in result["images"][0]["error"]
    assert list(gpd.read_file("out/train/labels/a_1.gpkg")["class"]) == [*GRADES[:4], "no-damage"]
    assert not Path("out/manifest.json").exists()
    assert "minor-damage" in refusal("import xbd xbd -o out --class-map minor=x")
    assert "post_disaster" in refusal("import xbd out -o other")
    assert "holds the files to import" in refusal("import xbd xbd/train -o xbd/train")


@pytest.mark.parametrize(("release", "first"), [(2021, 3), (2023, 2)])
def test_rescuenet_in_either_release(release, first):
    save("net/val/val-org-img/17.jpg", made.texture(320, 320))
    save("net/val/val-label-img/17_lab.png", mask_of(*range(first, first + 4), 1, 10))
    assert "--release" in refusal("import rescuenet net -o out")
    cli(f"import rescuenet net -o out --release {release}")
    labels = gpd.read_file("out/val/labels/17.gpkg")
    assert list(labels["class"]) == GRADES[:4]
    assert labels.bounds.to_numpy().tolist() == [[a, -d, c, -b] for a, b, c, d in BOXES[:4]]
    merged = cli_json(f"import rescuenet net/val -o two --release {release} --merge")
    assert merged["objects"] == {"destroyed": 2, "standing": 2}


def test_pixel_units_never_claim_square_metres(model):
    for name in "ab":
        save(f"in/images/{name}.png", painted(320, 320, red=BOXES))
        save(f"in/masks/{name}_mask.png", mask_of(*[255] * 25))
    cli("import masks in --class-map 255=roof -o out")
    tiled = cli_json("tile out/images --labels out/labels -o set --size 64 --stride 32")
    assert (tiled["resolution"], tiled["units"]) == (1, "px")
    assert gpd.read_file("set/tiles.gpkg")["roof_m2"].isna().all()
    cli(f"train set -o m.safetensors {TINY} --epochs 2 --lr 0.01")
    result = cli("run in/images --model m.safetensors --reference out/labels --min-f1 0.9 -o map")
    assert "m2" not in result.output and cli_json("info map/damage.gpkg")["area_m2"] == {
        "roof": None
    }
    damage = gpd.read_file("map/damage.gpkg", layer="damage")
    assert damage["area_m2"].isna().all() and (damage["area_px"] == damage.area).all()
    assert cli_json("predict in/images --model m.safetensors -o x --dry-run")["area_m2"] is None
    cli("preview map/damage.gpkg -o map.png")

    made.squares()
    placed = cli_json("run a.tif --model m.safetensors -o placed")["damage"]
    assert placed["area_m2"]["roof"] > 13 * 1.4**2 * 0.8
    assert "pixel for pixel" in cli(f"predict out/images --model {model} -o y").stderr
    assert "no CRS" in refusal(f"predict in/images/a.png --model {model} -o z")
    assert "pixel units" in refusal(
        "evaluate map/damage.gpkg --reference labels.gpkg --class-map decking=roof"
    )
    assert "pixel units" in refusal("vectorize y placed/predictions -o mixed.gpkg")


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("grey", "1=decking --class-map 2=hole"),
        ("grey as RGB", "1=decking --class-map 2=hole"),
        ("RGB", "'#FFD700=Decking' --class-map 255,0,0=hole"),
        ("palette", "1=decking --class-map 2=hole"),
        ("palette", "'#ffd700=decking' --class-map '#ff0000=hole'"),
    ],
)
def test_masks_in_every_form_give_their_exact_pixels(form, options):
    mask = np.random.default_rng(0).integers(0, 3, (12, 2100), np.uint8)
    colours = np.array([(0, 0, 0), (255, 215, 0), (255, 0, 0)], np.uint8)
    stored = {"grey as RGB": np.stack([mask] * 3), "RGB": colours[mask].transpose(2, 0, 1)}
    made.write_image("flat/Roof 1.tif", made.texture(*mask.shape))
    save("flat/roof 1_mask.png", stored.get(form, mask), colours.tobytes() * (form == "palette"))
    cli(f"import masks flat --masks flat -o out --class-map {options}")
    labels = gpd.read_file("out/labels/Roof 1.gpkg")
    shapes = zip(labels.geometry, labels["class"].map({"decking": 1, "hole": 2}), strict=True)
    assert labels.crs == made.UTM
    assert np.array_equal(
        rasterio.features.rasterize(shapes, mask.shape, transform=made.ORIGIN), mask
    )


def test_masks_that_do_not_fit_are_refused():
    line = "import masks in -o out --class-map 1=hole"
    save("in/images/a.png", made.texture(320, 320))
    assert "images/ and masks/" in refusal(line)
    save("in/masks/b.png", mask_of(1))
    assert "no mask named like" in refusal(line)
    save("in/masks/a.png", mask_of(1, shape=(100, 320)))
    assert "320 x 100" in refusal(line)
    save("in/masks/a.png", mask_of(1, 7, 255))
    assert "holds 7, 255" in refusal(line)
    assert "not 'hole'" in refusal("import masks in -o out --class-map hole=1")
    named = f"{line} --class-map 7=background --class-map 255=ignore"
    assert cli_json(named)["objects"] == {"hole": 1, "ignore": 1}


def test_real_xbd_lies_where_its_labels_say(real_data):
    source = real_data / "xbd/val"
    for kind, pattern in (("images", "*"), ("labels", "*post*")):
        Path("xbd", kind).mkdir(parents=True)
        for file in (source / kind).glob(f"santa-rosa-wildfire_000000{pattern}"):
            Path("xbd", kind, file.name).symlink_to(file)
    for image in cli_json("import xbd xbd -o out")["images"]:
        given = json.loads(Path(f"xbd/labels/{image['image']}_post_disaster.json").read_text())
        theirs = shapely.from_wkt([feature["wkt"] for feature in given["features"]["lng_lat"]])
        ours = gpd.read_file(f"out/labels/{image['image']}.gpkg").to_crs(4326)
        assert abs(ours.total_bounds - shapely.total_bounds(theirs)).max() < 1e-7


def test_one_picture_in_two_datasets_is_held_out_of_both():
    for name in "ab":
        save(f"in/images/{name}.png", made.texture(320, 320, seed=name == "a"))
        save(f"in/masks/{name}.png", mask_of(*[1, 2] * 12))
    cli("import masks in --class-map 1=decking --class-map 2=hole -o out")
    for name in ("decking", "hole"):
        cli(f"tile out/images --labels out/labels --class {name} --size 64 -o {name} --stride 32")
    scenes = Dataset.open("decking").load() + Dataset.open("hole").load()
    box = Box(0, 0, 64, 64)
    seen = [scene.read(box, [])[1].any() for scene in hold_out(scenes, [Cell(scenes[0], box)])]
    assert seen == [False, True, False, True]


def test_georeferenced_masks_are_tiled_at_their_own_resolution():
    made.write_image("in/images/a.tif", made.texture(320, 320), HALF_METRE @ Affine.scale(0.6))
    save("in/masks/a.png", mask_of(1))
    cli("import masks in --class-map 1=roof -o out")
    assert cli_json("tile out/images --labels out/labels -o set")["resolution"] == 0.3
