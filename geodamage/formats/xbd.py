"""xBD: pairs of satellite images, with each building's outline and grade in JSON."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine

from geodamage.errors import InputError, require
from geodamage.formats.labelled import Sample
from geodamage.geo.crs import metric_crs, parse_crs, reproject_points
from geodamage.geo.files import RASTER_SUFFIXES, files_in, load_json, side_files
from geodamage.geo.grid import Grid
from geodamage.geo.layer import valid_parts
from geodamage.geo.polygons import Polygons, class_name

LAYOUT = "xBD's images/*_post_disaster.* and labels/*_post_disaster.json"
AFTER, BEFORE = "_post_disaster", "_pre_disaster"
UNGRADED = "un-classified"
RESOLUTION = 0.5
MAX_MISFIT_PIXELS = 1


def samples_in(folder: Path) -> list[Sample]:
    if not (folder / "images").is_dir():
        return []
    images = {path.stem: path for path in files_in(folder / "images", RASTER_SUFFIXES)}
    samples = []
    for name in (stem.removesuffix(AFTER) for stem in images if stem.endswith(AFTER)):
        labels = folder / "labels" / f"{name}{AFTER}.json"
        labels, *_ = *side_files(labels, ".json"), labels
        before = images.get(name + BEFORE)
        samples.append(Sample(name, images[name + AFTER], labels, partial(_read, labels), before))
    return samples


def _read(path: Path, grid: Grid) -> tuple[Grid, Polygons]:
    require(path.is_file(), f"{path} is missing, so its image has no labels.")
    try:
        features = load_json(path)["features"]
        outlines, in_degrees = (_outlines(features[key]) for key in ("xy", "lng_lat"))
        grades = [class_name(f["properties"].get("subtype", UNGRADED)) for f in features["xy"]]
    except (ValueError, KeyError, TypeError, AttributeError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path} is not an xBD label file, or is damaged. ({error!r})") from error
    if len(outlines):
        grid = _fitted(path, grid, outlines, in_degrees)
    polygons, feature = valid_parts(outlines)
    return grid, replace(
        Polygons.plain(polygons, grid.crs), classes=np.array(grades, object)[feature]
    )


def _outlines(features: list[dict[str, Any]]) -> np.ndarray:
    return shapely.from_wkt(np.array([feature["wkt"] for feature in features], object))


def _fitted(path: Path, grid: Grid, in_pixels: np.ndarray, in_degrees: np.ndarray) -> Grid:
    """The labels give each vertex twice, which places the image in its UTM zone."""
    pixels, degrees = shapely.get_coordinates(in_pixels), shapely.get_coordinates(in_degrees)
    misfit = f"The outlines of {path} differ between pixels and degrees, so they give no place."
    require(len(pixels) == len(degrees) > 0 and np.isfinite(pixels).all(), misfit)
    require((abs(degrees) <= (180, 90)).all(), misfit)
    lon, lat = degrees[0].tolist()
    crs = metric_crs(parse_crs("EPSG:4326"), lon, lat)
    metres = reproject_points(degrees, "EPSG:4326", crs)
    design = np.column_stack([pixels, np.ones(len(pixels))])
    terms, _, rank, _ = np.linalg.lstsq(design, metres - metres[0])
    terms[2] += metres[0]
    fitted = replace(grid, crs=crs, transform=Affine(*terms.T.ravel()))
    require(rank == 3 and abs(fitted.to_pixels(metres) - pixels).max() < MAX_MISFIT_PIXELS, misfit)
    return fitted
