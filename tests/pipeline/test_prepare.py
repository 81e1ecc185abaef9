import os
from pathlib import Path

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.warp import Resampling, reproject

from geodamage.geo.box import Box
from geodamage.geo.scene import Scene
from tests.made import (
    ORIGIN,
    UTM,
    X,
    Y,
    cli,
    cli_json,
    ground,
    plain,
    read,
    read_valid,
    refusal,
    texture,
    write_image,
    write_polygons,
)

PIXELS = texture(96, 128)
VALID = np.ones((96, 128), bool)
VALID[:, :20] = False
ALPHA = VALID[None].astype(np.uint8) * 255
INFRARED = texture(96, 128, seed=5)[:1] * (np.arange(128) % 9 > 0).astype(np.uint8)
NO_CODE = "+proj=tmerc +lat_0=15 +lon_0=-61.3 +k=1 +x_0=1234 +y_0=0 +ellps=WGS84 +units=m"


def prepared(source, options=""):
    cli(f"prepare '{source}' -o out.tif --overwrite {options}")
    return read("out.tif"), read_valid("out.tif")


def write_ten_metre_square(path, crs, lon, lat, size, turn=None, **options):
    """A white square that is 10 m a side on the ellipsoid, in any CRS."""
    local = f"+proj=aeqd +lon_0={lon} +lat_0={lat} +ellps=WGS84"
    to_local = pyproj.Transformer.from_crs(crs, local, always_xy=True)
    centre = to_local.transform(0, 0, direction="INVERSE")
    transform = (
        Affine.translation(*centre)
        @ (turn or Affine.identity())
        @ Affine.scale(size, -size)
        @ Affine.translation(-250, -250)
    )
    east, north = to_local.transform(
        *(transform @ np.meshgrid(np.arange(500) + 0.5, np.arange(500) + 0.5))
    )
    inside = (abs(east) < 5) & (abs(north) < 5)
    return write_image(
        path,
        np.where(inside, 250, 10).astype(np.uint8)[None].repeat(3, 0),
        transform,
        crs,
        **options,
    )


@pytest.mark.parametrize(
    ("crs", "lon", "lat", "size", "turn", "expected_crs"),
    [
        ("EPSG:4326", 15, 60, 8e-7, None, "EPSG:32633"),
        ("EPSG:3857", 15, 60, 0.08, None, "EPSG:32633"),
        ("EPSG:3857", 33, -0.3, 0.04, None, "EPSG:32736"),
        ("EPSG:2236", -81, 27, 0.125, None, "EPSG:32617"),
        (NO_CODE, -61.3, 15.4, 0.04, None, NO_CODE),
        (UTM, -63, 15.4, 0.04, Affine.rotation(30), UTM),
        (UTM, -63, 15.4, 0.05, Affine.scale(1, -1), UTM),
    ],
    ids=["degrees", "mercator", "mercator-at-equator", "feet", "no-code", "rotated", "south-up"],
)
def test_ten_metres_are_200_pixels_and_100_square_metres(
    crs, lon, lat, size, turn, expected_crs, model
):
    source = write_ten_metre_square("in.tif", crs, lon, lat, size, turn)
    white = prepared(source)[0][0] > 130
    assert white.sum(1).max() == pytest.approx(200, abs=2)
    assert white.sum() == pytest.approx(40_000, rel=0.01)
    with rasterio.open("out.tif") as dataset:
        assert dataset.crs == rasterio.CRS.from_user_input(expected_crs)
        assert dataset.transform[:6:4] == (0.05, -0.05) and dataset.transform.b == 0
    result = cli_json(f"run in.tif --model {model} -o run")
    assert result["damage"]["area_m2"]["hole"] == pytest.approx(100, rel=0.015)


def test_world_file_and_prj():
    write_image("in.png", PIXELS, driver="PNG", worldfile="YES")
    Path("in.png.aux.xml").unlink()
    assert "no CRS" in refusal("prepare in.png -o out.tif")
    Path("in.prj").write_text(pyproj.CRS(UTM).to_wkt("WKT1_ESRI"))
    assert np.array_equal(prepared("in.png")[0], PIXELS)


def external_mask(path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_image(path, PIXELS, mask=VALID)
    assert Path(f"{path}.msk").exists()


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_image(path, np.vstack([PIXELS, ALPHA]), colours="red green blue alpha"),
        lambda path: write_image(
            path, np.vstack([PIXELS, ALPHA]), colours="red green blue alpha", nodata=0
        ),
        lambda path: write_image(
            path, np.vstack([PIXELS, INFRARED, ALPHA]), colours="red green blue undefined alpha"
        ),
        lambda path: write_image(
            path, np.vstack([PIXELS, ALPHA]) * np.uint16(257), colours="red green blue alpha"
        ),
        lambda path: write_image(path, PIXELS, mask=VALID),
        external_mask,
        lambda path: write_image(path, PIXELS * VALID, nodata=0),
        lambda path: write_image(path, np.where(VALID, PIXELS, 255).astype(np.uint8), nodata=255),
        lambda path: write_image(path, np.where(VALID, PIXELS / 255, np.nan).astype(np.float32)),
        lambda path: write_image(
            path, np.where(VALID, PIXELS.astype(np.float32), -9999), nodata=-9999
        ),
    ],
    ids=[
        "rgba",
        "rgba-nodata",
        "five-bands",
        "rgba16",
        "mask",
        "msk",
        "nodata",
        "white",
        "nan",
        "negative",
    ],
)
def test_every_kind_of_mask(write):
    write("in.tif")
    pixels, valid = prepared("in.tif")
    assert np.array_equal(valid, VALID)
    assert np.array_equal(pixels, PIXELS * VALID)


@pytest.mark.parametrize(
    ("pixels", "options", "white"),
    [
        (np.vstack([PIXELS, INFRARED]), {"colours": "red green blue undefined"}, 255),
        (np.vstack([PIXELS, INFRARED]), {"colours": "red green blue alpha"}, 255),
        (PIXELS[::-1], {"colours": "blue green red"}, 255),
        (PIXELS * np.uint16(257), {}, 65535),
        (np.rint(PIXELS * (4095 / 255)).astype(np.uint16), {}, 4095),
        (PIXELS.astype(np.uint16), {}, 255),
        (PIXELS / 255, {}, 1),
    ],
    ids=["infrared", "infrared-tagged-alpha", "bgr", "16-bit", "12-bit", "8-in-16", "float"],
)
def test_every_kind_of_band(pixels, options, white):
    found, valid = prepared(write_image("in.tif", pixels, **options))
    assert valid.all() and np.array_equal(found, PIXELS)
    with rasterio.open("out.tif") as dataset:
        assert float(dataset.tags()["WHITE_LEVEL"]) == white


def test_jpeg_ycbcr_and_chosen_bands():
    write_image("in.tif", PIXELS, compress="jpeg", photometric="ycbcr", tiled=True)
    assert np.array_equal(prepared("in.tif")[0], read("in.tif"))
    assert np.array_equal(prepared("in.tif", "--bands 3 2 1")[0], read("in.tif")[::-1])


def test_one_scale_for_the_whole_image_and_the_whole_mosaic():
    dark, bright = np.full((3, 40, 2100), 200, np.uint16), np.full((3, 40, 2100), 4000, np.uint16)
    whole = prepared(write_image("in.tif", np.dstack([dark, bright])))[0]
    assert (whole[0, 0, 0], whole[0, 0, -1]) == (12, 249)
    write_image("tiles/a.tif", dark)
    write_image("tiles/b.tif", bright, ORIGIN @ Affine.translation(2100, 0))
    assert np.array_equal(prepared("tiles", "--mosaic m")[0], whole)


@pytest.mark.parametrize("nodata", [None, 0])
def test_black_inside_the_image_is_valid(nodata):
    pixels, expected = texture(700, 1200), np.ones((700, 1200), bool)
    pixels[:, 490:540, 1000:1060] = 0  # across the edges of blocks
    pixels[1, 100:400, :300] = 0
    if nodata is not None:
        expected[:40] = expected[200:650, 400:700] = False  # a collar, and a gap too big for a hole
    assert np.array_equal(
        prepared(write_image("in.tif", pixels * expected, nodata=nodata))[1], expected
    )


@pytest.mark.parametrize("turn", [0, 20])
def test_collar_leaves_no_dark_fringe(turn):
    mask = np.tri(300, 300, dtype=bool)
    transform = ORIGIN @ Affine.rotation(turn) @ Affine.scale(0.7)
    pixels, valid = prepared(
        write_image("in.tif", plain(300, 300, (200, 200, 200)) * mask, transform, mask=mask)
    )
    assert (pixels[:, valid] == 200).all()
    assert valid.sum() == pytest.approx(mask.sum() * 0.49, rel=0.01)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        (UTM, Affine(0.04, 0, X + 0.013, 0, -0.04, Y + 0.029)),
        (UTM, Affine(0.15, 0, X + 0.013, 0, -0.15, Y + 0.029)),
        ("EPSG:4326", Affine(3.7e-7, 0, -61.4, 0, -3.6e-7, 15.3)),
        ("EPSG:3857", Affine(0.075, 0, -6.83e6, 0, -0.075, 1.72e6)),
    ],
)
def test_agrees_with_gdal_cubic_without_drift(crs, transform):
    source = texture(150, 3000, grain=8)
    pixels, valid = prepared(write_image("in.tif", source, transform, crs))
    expected = np.zeros_like(pixels)
    with rasterio.open("out.tif") as dataset:
        reproject(
            source,
            expected,
            transform,
            src_crs=crs,
            dst_transform=dataset.transform,
            dst_crs=dataset.crs,
            resampling=Resampling.cubic,
            tolerance=0,
        )
    error = abs(pixels.astype(int) - expected).mean(0)
    for part in np.array_split(np.arange(valid.shape[1]), 6):
        assert error[:, part][valid[:, part]].mean() < 1


@pytest.mark.parametrize("turn", [0, 3])
def test_fine_stripes_do_not_alias(turn):
    stripes = plain(600, 600, (0, 0, 0))
    stripes[..., ::2] = 200
    pixels, _ = prepared(
        write_image("in.tif", stripes, ORIGIN @ Affine.rotation(turn) @ Affine.scale(0.4))
    )
    assert abs(pixels[:, 40:-40, 40:-40].astype(int) - 100).max() <= 4


def test_a_pixel_does_not_depend_on_the_box_it_is_read_in():
    path = write_image(
        "in.tif", texture(900, 900), Affine(3.7e-7, 0, -61.4, 0, -3.6e-7, 15.3), "EPSG:4326"
    )
    scene, rng = Scene.open("in", [path]).at(0.05), np.random.default_rng(0)
    frame = scene.grid.box.grow(400)
    whole = scene.read(frame)
    for _ in range(10):
        box = Box.square(*rng.integers(-100, 700, 2), int(rng.integers(1, 300)))
        for part, expected in zip(scene.read(box), whole, strict=True):
            assert np.array_equal(part, expected[box.within(frame)])
        assert np.array_equal(scene.valid(box), whole[1][box.within(frame)])


def test_boundary_off_the_grid_crops_by_cell_centre():
    transform = Affine.translation(0.013, 0.027) @ ORIGIN
    write_polygons("area.gpkg", [ground(10.3, 20.7, 50.6, 60.2, transform)], to_crs="EPSG:4326")
    pixels, valid = prepared(write_image("in.tif", PIXELS, transform), "--boundary area.gpkg")
    assert np.array_equal(pixels[:, valid], PIXELS[:, 21:60, 10:51].reshape(3, -1))
    with rasterio.open("out.tif") as dataset:
        assert dataset.transform.almost_equals(transform @ Affine.translation(10, 20), 1e-7)


def test_dst_crs_in_feet_keeps_ground_metres():
    prepared(write_ten_metre_square("in.tif", "EPSG:32617", -81, 27, 0.04), "--dst-crs EPSG:2236")
    with rasterio.open("out.tif") as dataset:
        assert dataset.res[0] == pytest.approx(0.05 * 3937 / 1200)


def truncated(path, **options):
    write_image(path, texture(600, 600), **options)
    os.truncate(path, Path(path).stat().st_size // 2)


def palette(path):
    with rasterio.open(write_image(path, PIXELS[:1]), "r+") as dataset:
        dataset.write_colormap(1, {0: (1, 2, 3, 255)})


@pytest.mark.parametrize("command", ["prepare", "predict", "tile"])
@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: write_image(path, PIXELS, crs=None), "no CRS"),
        (lambda path: write_image(path, PIXELS, crs="EPSG:4326"), "do not fit its CRS"),
        (lambda path: write_image(path, PIXELS[:1]), "grey"),
        (palette, "palette"),
        (lambda path: write_image(path, PIXELS[:1].astype(np.float32)), "elevation"),
        (lambda path: write_image(path, PIXELS * 0, nodata=0), "all nodata"),
        (lambda path: truncated(path, tiled=True, compress="deflate"), "truncated"),
        (lambda path: truncated(path, driver="JPEG"), "truncated"),
        (lambda path: Path(path).write_text("hello"), "not a raster"),
        (lambda path: write_image(path, PIXELS, ORIGIN @ Affine.scale(600)), "limit of 16 times"),
    ],
    ids=[
        "no-crs",
        "wrong-crs",
        "grey",
        "palette",
        "elevation",
        "empty",
        "cut",
        "cut-jpeg",
        "text",
        "coarse",
    ],
)
def test_refusals_name_the_file_and_the_cause(write, cause, command, model):
    write("bad.tif")
    write_polygons("labels.gpkg", [ground(5, 5, 590, 590)], "hole")
    extra = {"predict": f"--model {model}", "tile": "--labels labels.gpkg"}.get(command, "")
    message = refusal(f"{command} bad.tif -o out {extra}")
    assert "bad.tif" in message and cause in message
    assert not [path for path in Path("out").rglob("*") if path.is_file()]


def test_output_too_large_for_the_disk(monkeypatch):
    monkeypatch.setattr("geodamage.store.geotiff.free_space", lambda path: 1000)
    message = refusal(f"prepare {write_image('in.tif', PIXELS)} -o out.tif")
    assert "GB free" in message and "--resolution" in message


def test_huge_sparse_image_stays_sparse_and_becomes_bigtiff(model):
    profile = {"width": 40_000, "height": 40_000, "count": 3, "dtype": "uint8", "nodata": 0}
    with rasterio.open(
        "in.tif",
        "w",
        crs=UTM,
        transform=ORIGIN,
        tiled=True,
        sparse_ok=True,
        compress="deflate",
        **profile,
    ) as dataset:
        dataset.write(plain(100, 100, (230, 60, 60)), window=((39_900, 40_000), (39_900, 40_000)))
    cli("prepare in.tif -o out.tif")
    assert Path("out.tif").stat().st_size < 400_000
    assert Path("out.tif").read_bytes()[:4] == b"II+\0"
    assert cli_json(f"run in.tif --model {model} -o run")["damage"]["area_m2"] == {
        "decking": 25,
        "hole": 0,
    }


def test_strips_read_like_tiles():
    pixels = texture(600, 5000)
    assert np.array_equal(
        prepared(write_image("in.tif", pixels, compress="lzw"), "--threads 4")[0], pixels
    )


def test_collars_that_are_declared_oddly_or_not_at_all():
    write_image("in.tif", PIXELS * VALID)
    assert "--nodata 0" in cli_json("info in.tif")["problems"][0]
    with rasterio.open("in.tif", "r+") as dataset:
        dataset.update_tags(NODATA_VALUES="0 0 0")
    assert np.array_equal(prepared("in.tif")[1], VALID)
    write_image("in.tif", np.vstack([PIXELS, ALPHA]), colours="red green blue undefined")
    assert np.array_equal(prepared("in.tif")[1], VALID)


def test_a_vrt_over_strips():
    pixels = texture(40, 2500)
    rasterio.shutil.copy(write_image("a.tif", pixels), "in.vrt", driver="VRT")
    assert Scene.open("in", ["in.vrt"]).strip_bytes(1) == 4 * 2500
    assert np.array_equal(prepared("in.vrt")[0], pixels)
