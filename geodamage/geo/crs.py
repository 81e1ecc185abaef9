"""Coordinate systems, held as WKT text, and how their units relate to ground metres."""

import math
import re
from functools import lru_cache

import numpy as np
import pyproj
import shapely

from geodamage.errors import InputError, require

# UTM and national grids stay within this; Web Mercator is 0.67% off even at the equator.
TRUE_SCALE_TOLERANCE = 0.005
ZONE_AREA_TOLERANCE = 0.0021  # that of UTM, within a zone
UTM_SCALE = 0.9996
# Imagery with no georeference: x runs right and y up, from its top left corner.
PIXELS_NAME = "Image pixels"
PIXELS = f'LOCAL_CS["{PIXELS_NAME}",UNIT["pixel",1],AXIS["X",EAST],AXIS["Y",NORTH]]'


def parse_crs(text: str) -> str:
    try:
        return unmistakable(pyproj.CRS.from_user_input(text).to_wkt())
    except pyproj.exceptions.CRSError:
        raise InputError(f"'{text}' is not a CRS. Give one such as EPSG:32620.") from None


@lru_cache(maxsize=64)
def unmistakable(wkt: str) -> str:
    """In vector files, GDAL takes a UTM zone in feet for the zone in metres unless it has an id."""
    system = _load(wkt)
    if not system.is_projected or system.axis_info[0].unit_conversion_factor == 1:
        return wkt
    parts = system.to_json_dict()
    values = [each["value"] for each in parts.get("conversion", {}).get("parameters", [])]
    if "id" in parts or UTM_SCALE not in values:
        return wkt
    return pyproj.CRS(parts | {"id": {"authority": "geodamage", "code": 100_000}}).to_wkt()


@lru_cache(maxsize=64)
def _load(crs: str) -> pyproj.CRS:
    return pyproj.CRS(crs)


def crs_name(crs: str) -> str:
    code = _load(crs).to_epsg(min_confidence=100)
    return f"EPSG:{code}" if code else _load(crs).name


def is_on_earth(crs: str) -> bool:
    return _load(crs).geodetic_crs is not None


def is_pixels(crs: str) -> bool:
    return f'["{PIXELS_NAME}"' in crs


def if_pixels(crs: str) -> str | None:
    """What to assume of imagery with no CRS, if it belongs with something in this one."""
    return PIXELS if is_pixels(crs) else None


@lru_cache(maxsize=256)
def same_crs(first: str, second: str) -> bool:
    if is_pixels(first) or is_pixels(second):
        return is_pixels(first) and is_pixels(second)
    return first == second or _load(first).equals(_load(second), ignore_axis_order=True)


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    require(
        not (is_pixels(source) or is_pixels(target)),
        "One input is in pixel units, with no georeference, and another is in "
        f"{crs_name(target if is_pixels(source) else source)}. They cannot be used together.",
    )
    return pyproj.Transformer.from_crs(_load(source), _load(target), always_xy=True)


def reproject_points(points: np.ndarray, source: str, target: str) -> np.ndarray:
    if same_crs(source, target):
        return points
    x, y = points.T.tolist() if len(points) == 1 else points.T
    return np.column_stack(_transformer(source, target).transform(x, y))


def reproject(geometries: np.ndarray, source: str, target: str) -> np.ndarray:
    if same_crs(source, target):
        return geometries
    return shapely.transform(geometries, lambda points: reproject_points(points, source, target))


def reproject_or_empty(geometries: np.ndarray, source: str, target: str) -> np.ndarray:
    """A geometry that has no place in the target, such as metres taken for degrees, is empty."""
    if same_crs(source, target):
        return geometries
    points, owner = shapely.get_coordinates(geometries, return_index=True)
    moved = reproject_points(points, source, target)
    lost = np.unique(owner[~np.isfinite(moved).all(1)])
    kept = geometries.copy()
    kept[lost] = shapely.Polygon()
    return shapely.set_coordinates(kept, moved[~np.isin(owner, lost)])


def fits_crs(points: np.ndarray, crs: str) -> bool:
    return is_pixels(crs) or bool((abs(to_degrees(points, crs)) <= (360, 90)).all())


def to_degrees(points: np.ndarray, crs: str) -> np.ndarray:
    """Longitude and latitude on WGS 84."""
    return reproject_points(points, crs, "EPSG:4326")


@lru_cache(maxsize=256)
def metres_per_unit(crs: str, x: float, y: float) -> tuple[float, float]:
    """Ground metres per CRS unit along x and y at a site. A pixel counts as a metre."""
    if is_pixels(crs):
        return 1.0, 1.0
    system = _load(crs)
    step = 1e-4 if system.is_geographic else 10.0
    lon, lat = to_degrees(np.array([[x, y], [x + step, y], [x, y + step]]), crs).T
    *_, lengths = pyproj.Geod(ellps="WGS84").inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])
    nominal = system.axis_info[0].unit_conversion_factor
    if not system.is_geographic and all(abs(lengths / step / nominal - 1) < TRUE_SCALE_TOLERANCE):
        return nominal, nominal
    return float(lengths[0] / step), float(lengths[1] / step)


def metric_crs(crs: str, x: float, y: float) -> str:
    """The CRS itself if its units are true metres at the site, else the local UTM zone."""
    if metres_per_unit(crs, x, y) == (1.0, 1.0):
        return crs
    lon, lat = to_degrees(np.array([[x, y]]), crs)[0]
    zone = math.floor((lon + 180) / 6) % 60 + 1
    return parse_crs(f"EPSG:{(32600 if lat >= 0 else 32700) + zone}")


def holds(crs: str, degrees: np.ndarray) -> bool:
    """A UTM zone has no coordinates for places a quarter of the world away."""
    back = to_degrees(reproject_points(degrees, "EPSG:4326", crs), crs)
    return bool(np.allclose(back, degrees, rtol=0, atol=1e-7))


def equal_area_crs(lon: float, lat: float) -> str:
    """For the whole globe, and undistorted at the given place."""
    return parse_crs(f"+proj=laea +lon_0={lon:.3f} +lat_0={lat:.3f} +datum=WGS84 +units=m")


def area_scale(crs: str, geometries: np.ndarray) -> np.ndarray:
    """Ground area over mapped area at each geometry: 1, except well outside the CRS's own zone."""
    scale, corners = np.ones(len(geometries)), shapely.bounds(geometries).reshape(-1, 4)[:, :2]
    if (placed := np.isfinite(corners[:, 0])).any() and not is_pixels(crs):
        cells, cell = np.unique(corners[placed] // 1000 @ (1, 1j), return_inverse=True)
        sites = 1000 * np.column_stack([cells.real, cells.imag])
        mapped = np.atleast_1d(
            pyproj.Proj(_load(crs)).get_factors(*to_degrees(sites, crs).T).areal_scale
        )
        scale[placed] = np.where(abs(mapped - 1) < ZONE_AREA_TOLERANCE, 1, 1 / mapped)[cell]
    return scale


def metres_per_height_unit(crs: str, band_unit: str | None) -> float:
    """By the band's unit, else the vertical CRS's, else that of the map."""
    if named := re.search(r"f(ee|oo)?t|^m", (band_unit or "").lower()):
        return 1.0 if named[0] == "m" else 0.3048
    axes = _load(crs).axis_info
    return 1.0 if len(axes) < 3 and _load(crs).is_geographic else axes[-1].unit_conversion_factor
