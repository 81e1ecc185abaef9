"""A synthetic town: footprints, and three damage polygons for each, outlined along pixel edges."""

import math
from pathlib import Path

import cv2
import geopandas as gpd
import numpy as np
import rasterio.features
import shapely

from benchmarks.inputs import CRS, GRID
from geodamage.geo.crs import parse_crs
from geodamage.geo.grid import Grid
from geodamage.store.damage import Coverage, DamageWriter
from geodamage.store.geopackage import staged_package
from geodamage.store.provenance import Provenance

SPACING = 288  # pixels, which makes 5,000 houses in 1 km²


def _blobs(rng: np.random.Generator, radius: int) -> np.ndarray:
    y, x = np.mgrid[-2 * radius : 2 * radius, -2 * radius : 2 * radius]
    found = []
    for _ in range(100):
        ragged = cv2.GaussianBlur(rng.normal(0, 3, x.shape), (0, 0), 5)
        mask = np.hypot(x, y) / radius + ragged < rng.uniform(0.5, 1.1)
        outlines = (
            shapely.geometry.shape(s) for s, _ in rasterio.features.shapes(mask * np.uint8(1), mask)
        )
        found.append(
            shapely.affinity.translate(max(outlines, key=shapely.area), -2 * radius, -2 * radius)
        )
    return np.array(found)


def _moved(shapes: np.ndarray, places: np.ndarray) -> np.ndarray:
    points, owner = shapely.get_coordinates(shapes, return_index=True)
    return shapely.set_coordinates(shapes.copy(), points + places[owner])


def write_town(folder: Path, count: int, image: Path | None) -> tuple[Path, Path]:
    """Footprints are in degrees. A hole often lies in the decking, and some damage off the roof."""
    damage, homes = folder / f"damage-{count}.gpkg", folder / f"homes-{count}.gpkg"
    if homes.exists():
        return damage, homes
    rng, columns = np.random.default_rng(0), math.ceil(math.sqrt(count))
    grid = Grid(parse_crs(CRS), GRID, SPACING * columns, SPACING * columns)
    centres = SPACING * np.column_stack(np.divmod(np.arange(count), columns)) + SPACING // 2
    first = centres + rng.integers(-60, 61, (count, 2))
    places = [first, first + rng.integers(-30, 31, (count, 2)), 2 * centres - first + 50]
    with staged_package(damage, Provenance("vectorize", [], {}, "")) as package:
        writer = DamageWriter(package, grid.crs, ["decking", "hole"], 0, {"town": "damage"})
        for kind, (name, radius) in enumerate((("decking", 28), ("hole", 14), ("hole", 10))):
            outlines = grid.polygons_to_world(
                _moved(rng.choice(_blobs(rng, radius), count), places[kind])
            )
            ids = [f"{kind}{number:015x}" for number in range(count)]
            writer.layers["town"].add(
                outlines, ids, "town", name, shapely.area(outlines), rng.uniform(0.5, 1, count)
            )
        ground, sources = (
            np.array([shapely.box(*grid.box)]),
            [str(image.absolute())] if image else [],
        )
        writer.finish([Coverage("town", grid, ["decking", "hole"], ground, sources)])
    plans = [shapely.affinity.rotate(shapely.box(-100, -80, 100, 80), turn) for turn in range(90)]
    fields = {"name": [f"house {n}" for n in range(count)], "residents": rng.integers(0, 8, count)}
    outlines = grid.polygons_to_world(_moved(rng.choice(plans, count), centres))
    gpd.GeoDataFrame(fields, geometry=outlines, crs=CRS).to_crs(4326).to_file(homes)
    return damage, homes
