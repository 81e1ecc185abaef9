"""Real files, when GEODAMAGE_DATA names a folder of them."""

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import rasterio.features
from rasterio.vrt import WarpedVRT

import geodamage
from tests.made import cli, cli_json, refusal


@pytest.mark.parametrize(
    "name",
    [
        "rasterio_RGBA.uint16",
        "rasterio_cogeo",
        "riocogeo_image_2000px",
        "riocogeo_image_rgba_nodata",
        "riotiler_cog_rgb",
        "riotiler_cog_rgb_mask",
        "riotiler_cog_rgba",
        "riotiler_extmask",
        "riotiler_pix4d_alpha_nodata",
    ],
)
def test_awkward_rasters_keep_their_valid_area(real_data, name):
    path = real_data / "formats" / f"{name}.tif"
    facts = geodamage.info(path)
    geodamage.prepare(path, "out.tif", resolution=facts["resolution"] * 1.1)
    with rasterio.open(path) as source, rasterio.open("out.tif") as prepared:
        valid = source.read(4) if source.count == 4 else source.dataset_mask()
        assert np.count_nonzero(prepared.read_masks(1)) * 1.1**2 == pytest.approx(
            np.count_nonzero(valid), rel=0.02
        )
        assert prepared.read(masked=True).mean() > 30


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("rasterio_all-nodata", "all nodata"),
        ("rasterio_rotated", "grey"),
        ("riotiler_cog_cmap", "palette"),
    ],
)
def test_unusable_rasters(real_data, name, cause):
    assert cause in refusal(f"prepare {real_data}/formats/{name}.tif -o out.tif --resolution 3")


def test_awkward_vectors_are_read_or_refused_clearly(real_data):
    files = [path for path in (real_data / "formats").iterdir() if path.suffix in (".zip", ".gpkg")]
    readable = 0
    for path in files:
        try:
            readable += any(layer["polygons"] for layer in geodamage.info(path)["layers"])
        except geodamage.InputError as error:
            assert "no polygon layer" in str(error)
    assert readable >= 4


def test_a_real_scene_resamples_like_gdal_and_scores_like_a_count(real_data, model):
    image, labels = real_data / "drone/train/images/banepa_a.tif", real_data / "drone/train/labels"
    cli(f"prepare {image} -o ready")
    with rasterio.open("ready/banepa_a.tif") as ours, rasterio.open(image) as source:
        grid = {
            "crs": ours.crs,
            "transform": ours.transform,
            "width": ours.width,
            "height": ours.height,
        }
        with WarpedVRT(
            source, resampling=rasterio.enums.Resampling.cubic, tolerance=0.001, **grid
        ) as theirs:
            assert abs(ours.read(masked=True).astype(int) - theirs.read()).mean() < 1
    rows = cli_json(
        f"run ready --model {model} --reference {labels} --class-map building=hole -o out"
    )["accuracy"]["rows"]
    with rasterio.open("out/predictions/banepa_a.tif") as dataset:
        scores, outlines = (
            dataset.read(2),
            gpd.read_file(labels / "banepa_a.geojson").to_crs(dataset.crs),
        )
        truth = (
            rasterio.features.rasterize(
                outlines.geometry, scores.shape, transform=dataset.transform
            )
            > 0
        )
    found, truth = (scores >= 50) & (scores != 255), truth & (scores != 255)
    assert [rows[-1][name] for name in ("tp", "fp", "fn")] == [
        (found & truth).sum(),
        (found & ~truth).sum(),
        (~found & truth).sum(),
    ]
