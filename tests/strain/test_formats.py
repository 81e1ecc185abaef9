"""Other programs' awkward files, through every command that takes them."""

import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine

from tests.made import (
    cli,
    cli_json,
    ground,
    painted,
    pixel_model,
    read_valid,
    refusal,
    write_image,
    write_polygons,
    write_scores,
)

GEODATABASE = "fiona_testopenfilegdb.gdb.zip"


def counts(line):
    row = cli_json(f"evaluate {line}")["rows"][-1]
    return row["tp"], row["fp"], row["fn"]


def square_in_the_middle(path):
    """Labels of 8 x 8 px and a footprint around them. Returns the ground area of a pixel."""
    with rasterio.open(path) as image:
        x, y, crs = image.width // 2, image.height // 2, image.crs or "EPSG:32620"
        hole, house = (ground(x - n, y - n, x + n, y + n, image.transform) for n in (4, 8))
    write_polygons("labels.gpkg", [hole], "hole", crs)
    write_polygons("houses.gpkg", [house], None, crs)
    in_degrees = gpd.GeoSeries([hole], crs=crs).to_crs(4326)[0]
    return abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(in_degrees)[0]) / 64


@pytest.mark.parametrize(
    "name",
    [
        "rasterio_RGBA.uint16",
        "riotiler_extmask",
        "riotiler_pix4d_alpha_nodata",
    ],
)
def test_a_raster_gives_true_areas_in_every_command(real_data, name):
    path = real_data / "formats" / f"{name}.tif"
    pixel = square_in_the_middle(path)
    with rasterio.open(path) as image:
        valid = (image.read(4) if image.count == 4 else image.dataset_mask()) > 0
    area, step = pytest.approx(valid.sum() * pixel, rel=0.01), round(1.3 * pixel**0.5, 3)

    assert cli_json(f"info {path}")["area_m2"] == area
    tiled = cli_json(
        f"tile {path} --labels labels.gpkg -o set --size 64 --resolution {step} --stride 64"
    )
    assert tiled["objects"] == {"hole": 1}
    model = pixel_model("m.safetensors", resolution=step)
    cli(f"predict {path} --model {model} -o p.tif --precision fp32")
    assert read_valid("p.tif").sum() * step**2 == area
    given = f"labels.gpkg --image {path}"
    assert counts(f"{given} --reference labels.gpkg") == (64, 0, 0)
    totals = cli_json(f"assess {given} --buildings houses.gpkg -o list.csv")["totals"]
    assert totals["hole_m2"] == pytest.approx(64 * pixel, rel=0.005)
    cli(f"report {given} -o report")

    Path("source").mkdir()
    for file in path.parent.glob(f"{path.name}*"):
        shutil.copy(file, "source")
    write_image(f"masks/{path.name}", valid[None].astype(np.uint8))
    cli("import masks source --masks masks --class-map 1=roof -o imported")
    assert (read_valid(f"imported/images/{path.name}") == valid).all()
    assert "not a prediction" in refusal(f"vectorize {path} -o damage.gpkg")
    assert "heights" in refusal(f"assess {given} --buildings houses.gpkg --dsm {path} -o b.csv")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("rasterio_all-nodata", "all nodata"),
        ("rasterio_rotated", "grey"),
        ("riotiler_cog_cmap", "palette"),
    ],
)
def test_an_unusable_raster_is_refused_by_every_command(real_data, name, cause):
    path = real_data / "formats" / f"{name}.tif"
    square_in_the_middle(path)
    assert cause in " ".join(cli_json(f"info {path}")["problems"])
    for line in (
        f"tile {path} --labels labels.gpkg -o set --resolution 3",
        f"preview labels.gpkg --image {path} -o a.png",
        f"report labels.gpkg --image {path} -o report",
        f"assess labels.gpkg --image {path} --buildings houses.gpkg -o list.csv",
    ):
        assert cause in refusal(line)


def flight_at(longitude, latitude):
    """32 m square, with a hole of 400 px and 100 m2 in a house of 400 m2."""
    place = gpd.GeoSeries([shapely.Point(longitude, latitude)], crs=4326)
    crs = place.estimate_utm_crs()
    x, y = place.to_crs(crs).get_coordinates().round().iloc[0]
    transform, pixels = Affine(0.5, 0, x, 0, -0.5, y), painted(64, 64, blue=[(10, 10, 30, 30)])
    write_image("a.tif", pixels, transform, crs)
    write_polygons("houses.gpkg", [ground(0, 0, 40, 40, transform)], "hole", crs)
    write_scores("scores/a.tif", None, transform, crs, hole=90 * (pixels[2] > 200))
    cli("vectorize scores -o damage.gpkg")


@pytest.mark.parametrize(
    ("name", "place", "polygons"),
    [
        ("fiona_coutwildrnp.zip", (-111.679, 41.870), 67),
        (f"{GEODATABASE}:polygon25D", (0.5, 0.5), 5),
        (f"{GEODATABASE}:multipolygonzm", (0.5, 0.5), 1),
        ("gpkgjs_gdal_sample.gpkg:geomcollection3d", (0.5, 5), 5),
        ("pyogrio_curvepolygon.gpkg", (-125.5, 53.4), 1),
    ],
)
def test_a_layer_that_covers_the_image_does_so_in_every_role(real_data, name, place, polygons):
    layer = real_data / "formats" / name
    flight_at(*place)
    assert [each["polygons"] for each in cli_json(f"info {layer}")["layers"]] == [polygons]
    cli(f"prepare a.tif --boundary {layer} --resolution 0.5 -o clipped.tif")
    assert read_valid("clipped.tif").sum() == 4096
    assert counts(f"damage.gpkg --reference {layer} --class hole") == (400, 0, 3696)
    assert counts(f"{layer} --image a.tif --reference houses.gpkg --class hole") == (1600, 2496, 0)
    cli(f"report {layer} --image a.tif --class hole -o report")
    assert cli_json(f"assess damage.gpkg --buildings {layer} -o b.gdb")["totals"]["hole_m2"] > 99
    cli(f"assess damage.gpkg --buildings houses.gpkg --zones {layer} -o zoned.gpkg")
    zones = gpd.read_file("zoned.gpkg", layer="zones")
    assert (zones["buildings"].sum(), zones["observed_km2"].max()) == (1, 0.001024)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (GEODATABASE, "polygon, multipolygon"),
        (f"{GEODATABASE}:several_polygons", "no CRS"),
        ("pyogrio_test_gpkg_nulls.gpkg", "no polygon layer"),
    ],
)
def test_an_unusable_layer_is_refused_in_every_role(real_data, name, cause):
    layer = real_data / "formats" / name
    flight_at(0.5, 0.5)
    for line in (
        f"prepare a.tif --resolution 0.5 --boundary {layer} -o clipped.tif",
        f"tile a.tif --resolution 0.5 --labels {layer} --class hole -o set",
        f"evaluate damage.gpkg --reference {layer} --class hole",
        f"assess {layer} --image a.tif --class hole --buildings houses.gpkg -o list.csv",
        f"report {layer} --image a.tif --class hole -o report",
        f"preview {layer} --image a.tif -o a.png",
    ):
        assert cause in refusal(line)
