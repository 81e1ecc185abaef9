"""What the imagery saw of each roof, and the damage on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.crs import area_scale
from geodamage.geo.overlay import SLIVER, Shared, own_areas, shared_areas, without_overlaps
from geodamage.repair.allocation import HALF, allocate, near_pairs
from geodamage.repair.flights import Ground
from geodamage.repair.rules import Roles, Settings
from geodamage.repair.slope import Surface
from geodamage.store.detections import Detections


@dataclass(frozen=True)
class Roofs:
    """An entry for each footprint. Areas are in square metres along the slope."""

    duplicate: np.ndarray
    area: np.ndarray
    seen: np.ndarray  # a share
    images: np.ndarray
    pitch: np.ndarray
    damage: dict[str, np.ndarray]
    to_repair: dict[str, np.ndarray]  # the damage less its specks
    nearby: np.ndarray


@dataclass(frozen=True)
class Strays:
    """The damage on no building."""

    detections: Detections
    area: np.ndarray
    near_building: np.ndarray


def measure_roofs(
    footprints: np.ndarray,
    selected: np.ndarray,
    found: Detections,
    grounds: Sequence[Ground],
    crs: str,
    roles: Roles,
    settings: Settings,
    slope: Surface | float | None,
) -> tuple[Roofs, Strays]:
    outlines, duplicate = _each_ground_once(footprints, selected)
    count, rank = len(outlines), np.zeros(len(found), int)
    for place, name in enumerate(roles.classes):
        rank[found.classes == name] = place
    scale = area_scale(crs, found.geometries)
    own_area = own_areas(found.geometries, rank) * scale
    given = allocate(found.geometries, outlines, settings["offset_m"])
    touched, given = given.where(given.area == 0), given.where(given.area > 0)
    polygon, roof, share = given

    stretch, damage_stretch = _stretches(slope, outlines, found.geometries, given, crs)
    area = shapely.area(outlines) * area_scale(crs, outlines) * np.nan_to_num(stretch, nan=1)
    sloped = own_area[polygon] * share * np.nan_to_num(damage_stretch, nan=1)
    is_speck = (shapely.area(found.geometries) * scale).round(6) < settings["speck_m2"]
    alarming = ~is_speck & np.isin(found.classes, roles.harmful)
    damage, to_repair = (
        {
            name: np.bincount(roof, sloped * (rank[polygon] == place) * keep, count)
            for place, name in enumerate(roles.classes)
        }
        for keep in (True, ~is_speck[polygon])
    )

    left = own_area * (1 - np.bincount(polygon, share, len(found)))
    stray = np.flatnonzero((left > SLIVER) & np.isin(found.classes, roles.harmful + roles.tarps))
    near = near_pairs(found.geometries[stray], outlines, settings["offset_m"])
    nearby = np.zeros(count, bool)
    nearby[near[1, alarming[stray[near[0]]]]] = True
    nearby[touched.second[alarming[touched.first]]] = True
    seen, images = _seen(outlines, grounds)
    pitch = np.degrees(np.arccos(1 / stretch.clip(1)))
    return (
        Roofs(duplicate, area, seen, images, pitch, damage, to_repair, nearby),
        Strays(found[stray], left[stray], np.isin(np.arange(len(stray)), near[0])),
    )


def _each_ground_once(
    footprints: np.ndarray, selected: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Shared ground goes to a listed footprint, then the larger. Losing most makes a duplicate."""
    areas = shapely.area(footprints)
    rank = np.argsort(np.lexsort((-areas.round(3), ~selected)))
    outlines = without_overlaps(footprints, rank)
    duplicate = shapely.area(outlines) < HALF * areas
    if duplicate.any():
        outlines = np.where(duplicate, shapely.Polygon(), footprints)
        outlines = without_overlaps(outlines, rank)
    return outlines, duplicate


def _seen(outlines: np.ndarray, grounds: Sequence[Ground]) -> tuple[np.ndarray, np.ndarray]:
    """The share searched for every class, and the images that counted, largest share first."""
    areas, shares = shapely.area(outlines).clip(SLIVER), []
    by_image: list[dict[str, float]] = [{} for _ in outlines]
    for ground in grounds:
        roof, piece, area = shared_areas(outlines, ground.pieces)
        shares.append(np.bincount(roof, area, len(outlines)) / areas)
        for index, name, part in zip(
            roof.tolist(), ground.images[piece], area.tolist(), strict=True
        ):
            by_image[index][name] = by_image[index].get(name, 0) + part
    names = [", ".join(sorted(each, key=lambda name: -each[name])) or None for each in by_image]
    return np.min(shares, 0).clip(0, 1), np.array(names, object)


def _stretches(
    slope: Surface | float | None, outlines: np.ndarray, damage: np.ndarray, given: Shared, crs: str
) -> tuple[np.ndarray, np.ndarray]:
    """Sloped over mapped area, for each roof and each pair in `given`; NaN where unknown."""
    alike = 1 / np.cos(np.radians(slope)) if isinstance(slope, float) else np.nan
    of_roofs, of_pairs = np.full(len(outlines), alike), np.full(len(given.first), alike)
    if not isinstance(slope, Surface):
        return of_roofs, of_pairs
    grid, order = slope.raster.grid, np.argsort(given.second, kind="stable")
    starts = np.searchsorted(given.second[order], np.arange(len(outlines) + 1))
    roofs, damage = (grid.polygons_to_pixels(each, crs) for each in (outlines, damage))
    inside = np.flatnonzero(shapely.intersects(roofs, shapely.box(*grid.box)))
    # Down narrow columns, so that each of the file's tiles is decoded about once.
    left, top = shapely.bounds(roofs[inside]).reshape(-1, 4).T[:2]
    inside = inside[np.lexsort((top, left // 1024))]

    def measure(batch: np.ndarray) -> None:
        for roof in batch:
            pairs = order[starts[roof] : starts[roof + 1]]
            of_roofs[roof], of_pairs[pairs] = slope.stretch(roofs[roof], damage[given.first[pairs]])

    list(Workers(thread_count()).map(measure, np.array_split(inside, len(inside) // 256 + 1)))
    return of_roofs, of_pairs
