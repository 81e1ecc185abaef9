"""Inputs of any size, made by repeating one square of a real image and its labels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import geopandas as gpd
import numpy as np
import rasterio
import rasterio.features
import shapely
from affine import Affine

import geodamage

SIDE = 2048
OBJECTS = 96  # in each square, which makes 10,000 in 1 km²
CRS = "EPSG:32620"
GRID = Affine(0.05, 0, 670_000, 0, -0.05, 1_700_000)
LOSSLESS = {"compress": "deflate", "zlevel": 1, "predictor": 2}
JPEG = {"compress": "jpeg", "photometric": "ycbcr"}
# The pixels stay as they are; only the place that a file claims for them differs.
FINER = {"crs": CRS, "transform": GRID @ Affine.scale(0.8)}
DEGREES = {"crs": "EPSG:4326", "transform": Affine(3.7e-7, 0, -61.4, 0, -3.6e-7, 15.4)}

Repeats = tuple[int, int]  # across and down


def megapixels(repeats: Repeats) -> float:
    return repeats[0] * repeats[1] * SIDE**2 / 1e6


@dataclass
class Inputs:
    source_image: Path
    source_labels: Path
    folder: Path

    @cached_property
    def pixels(self) -> np.ndarray:
        with rasterio.open(self.source_image) as dataset:
            found = dataset.read((1, 2, 3), window=((0, SIDE), (0, SIDE)))
        return np.pad(found, [(0, 0), *((0, SIDE - n) for n in found.shape[1:])], "symmetric")

    @cached_property
    def objects(self) -> np.ndarray:
        """Outlines in the square's pixels."""
        with rasterio.open(self.source_image) as dataset:
            outlines = gpd.read_file(self.source_labels).to_crs(dataset.crs).explode()
            outlines = outlines.affine_transform((~dataset.transform).to_shapely())
        inside = outlines[outlines.is_valid & outlines.within(shapely.box(0, 0, SIDE, SIDE))]
        return inside.sample(min(OBJECTS, len(inside)), random_state=0).to_numpy()

    @cached_property
    def scores(self) -> np.ndarray:
        """Like a network's: soft, ragged, and a little off the outlines."""
        mask = rasterio.features.rasterize(shapely.buffer(self.objects, -3), (SIDE, SIDE)) > 0
        noise = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 20, mask.shape), (0, 0), 3)
        logits = 16 * cv2.GaussianBlur(mask.astype(float), (0, 0), 4) - 9 + noise
        percent = np.rint(100 / (1 + np.exp(-logits))).astype(np.uint8)
        return (percent * (percent >= 5))[None]

    def image(self, repeats: Repeats, jpeg: bool = False) -> Path:
        return self._raster(
            "jpeg" if jpeg else "rgb", repeats, lambda: self.pixels, **JPEG if jpeg else LOSSLESS
        )

    def raw(self, repeats: Repeats, in_degrees: bool = False) -> Path:
        """RGBA at 0.04 m."""
        name, place = ("degrees", DEGREES) if in_degrees else ("finer", FINER)
        rgba = lambda: np.vstack([self.pixels, np.full((1, SIDE, SIDE), 255, np.uint8)])  # noqa: E731
        return self._raster(name, repeats, rgba, alpha="yes", **place, **LOSSLESS)

    def prediction(self, repeats: Repeats, noisy: bool = False, as_mask: bool = False) -> Path:
        def square() -> np.ndarray:
            # One pixel in 85, at random, makes a million regions in 20 squares.
            speckle = 90 * (np.random.default_rng(0).random((1, SIDE, SIDE)) < 0.0125)
            scores = (speckle if noisy else self.scores).astype(np.uint8)
            return (scores >= 50).astype(np.uint8) if as_mask else scores

        name = ("noisy-" if noisy else "") + ("mask" if as_mask else "scores")
        return self._raster(name, repeats, square, compress="deflate", zlevel=1, nodata=255)

    def labels(self, repeats: Repeats) -> Path:
        path = self._path("labels", repeats, ".gpkg")
        if not path.exists():
            square = gpd.GeoSeries(self.objects)
            places = [GRID @ Affine.translation(x * SIDE, y * SIDE) for x, y in np.ndindex(repeats)]
            polygons = np.concatenate([square.affine_transform(t.to_shapely()) for t in places])
            gpd.GeoDataFrame(
                {"class": ["roof"] * len(polygons)}, geometry=polygons, crs=CRS
            ).to_file(path)
        return path

    def model(self, name: str, **options: Any) -> Path:
        path, dataset = self.folder / f"{name}.safetensors", self.folder / "square"
        if not path.exists():
            geodamage.tile(self.image((1, 1)), dataset, labels=self.labels((1, 1)))
            geodamage.train(dataset, path, overwrite=True, **options)
        return path

    def _path(self, name: str, repeats: Repeats, suffix: str) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder / f"{name}-{repeats[0]}x{repeats[1]}{suffix}"

    def _raster(
        self, name: str, repeats: Repeats, square: Callable[[], np.ndarray], **options: Any
    ) -> Path:
        path = self._path(name, repeats, ".tif")
        if not path.exists():
            pixels, draft = square(), path.with_suffix(".draft")
            profile = {
                "width": repeats[0] * SIDE,
                "height": repeats[1] * SIDE,
                "count": len(pixels),
                "dtype": "uint8",
            }
            profile |= {
                "crs": CRS,
                "transform": GRID,
                "tiled": True,
                "blockxsize": 512,
                "blockysize": 512,
            }
            with rasterio.open(
                draft, "w", "GTiff", bigtiff="if_safer", num_threads="all_cpus", **profile | options
            ) as out:
                if len(pixels) == 1:
                    out.descriptions = ["roof"]
                for y, x in np.ndindex(repeats[::-1]):
                    out.write(
                        pixels, window=((y * SIDE, (y + 1) * SIDE), (x * SIDE, (x + 1) * SIDE))
                    )
            draft.replace(path)
        return path
