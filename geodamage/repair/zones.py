"""Totals of buildings, damage, materials and people, by zone or for all."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from geodamage.errors import InputError, require
from geodamage.geo.crs import area_scale
from geodamage.geo.features import Column, Features
from geodamage.geo.overlay import shared_areas
from geodamage.geo.runs import cells_touched
from geodamage.limits import MAX_CELLS
from geodamage.progress import log
from geodamage.repair.flights import Ground
from geodamage.repair.rules import DUPLICATE, NOT_FOUND, NOT_OBSERVED, Roles

POPULATION = ("population", "pop", "people", "residents", "occupants", "inhabitants")
FOOTPRINT_REACH = 250  # metres beyond the outermost, within which a layer is taken as complete

Fields = dict[str, Column]


def population_of(features: Features, asked: str | None, origin: object) -> np.ndarray | None:
    """People in each feature, NaN where it does not say; None if no field gives them."""
    if (name := features.field(*([asked] if asked else POPULATION))) is None:
        return None
    try:
        people = np.array([_count(v, name, origin) for v in features.fields[name].plain()], float)
    except InputError as error:
        if asked:
            raise
        log.warning(f"No people are counted. {error}")
        return None
    if unknown := np.isnan(people).sum():
        log.warning(f"{origin}: {unknown} features have no {name}, and add no people.")
    return None if unknown == len(people) else people


def _count(value: Any, name: str, origin: object) -> float:
    text = "" if value is None else str(value).strip()
    # As text, 1.200 is twelve hundred in half of the world.
    ambiguous = isinstance(value, str) and re.fullmatch(r"\d{1,3}\.\d{3}", text)
    try:
        if not ambiguous and not (people := float(text or "nan")) < 0:
            return people
    except ValueError:
        pass
    raise InputError(
        f"The field {name} of {origin} holds '{text}', which is not plainly a number of people. "
        "Make it a number or null, or name another field with --population."
    )


def grid_cells(grounds: Sequence[Ground], side: float, crs: str) -> Features:
    """The squares, on multiples of their side, that hold any ground that was seen."""
    pieces = np.concatenate([ground.pieces for ground in grounds])
    low, high = np.hsplit(shapely.bounds(pieces) / side, 2)
    require(
        np.prod(np.ceil(high) - np.floor(low), 1).sum() <= MAX_CELLS,
        f"--grid {side:g} would make over {MAX_CELLS:,} cells. Give a larger side, in metres.",
    )
    _, column, row = cells_touched(np.floor(low), np.ceil(high))
    row, column = np.unique([-row, column], axis=1) * [[-1], [1]]
    cells = shapely.box(column * side, row * side, (column + 1) * side, (row + 1) * side)
    seen = np.unique(shared_areas(cells, pieces).first)
    names = [
        f"E{x * side:.10g} N{y * side:.10g}" for x, y in zip(column[seen], row[seen], strict=True)
    ]
    return Features(crs, cells[seen], {"cell": Column.of(names)}, 1 + np.arange(len(seen)))


def zone_of(points: np.ndarray, zones: np.ndarray) -> np.ndarray:
    """The zone of each point, or -1. Where zones overlap or meet, the first."""
    found = np.full(len(points), len(zones))
    zone, point = shapely.STRtree(points).query(zones, "intersects")
    np.minimum.at(found, point, zone)
    return np.where(found == len(zones), -1, found)


def totals(
    buildings: Fields, roles: Roles, people: np.ndarray | None, zone: np.ndarray, count: int
) -> Fields:
    state = buildings["state"].values
    counted = (zone >= 0) & (state != DUPLICATE)

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(zone[counted], np.nan_to_num(values[counted].astype(float)), count)

    is_damaged = np.isin(state, roles.levels[roles.first_damaged :])
    is_unknown = np.isin(state, [NOT_OBSERVED, NOT_FOUND])
    groups = {"buildings": counted} | {field_name(each): state == each for each in roles.states}
    sums = {name: summed(rows).astype(np.int32) for name, rows in groups.items()}
    sums["damaged"] = summed(is_damaged).astype(np.int32)
    for name in (*(f"{each}_m2" for each in roles.classes[::-1]), "sheeting_m2"):
        if name in buildings:
            sums[name] = summed(buildings[name].values).round(3)
    for name in ("plywood_panels", "temporary_repair"):
        if name in buildings:
            known = buildings[name].values * ~buildings[name].missing
            sums[name] = summed(known).astype(np.int32)
    if people is not None:
        sums["people_affected"] = summed(people * is_damaged).round(1)
        sums["people_not_observed"] = summed(people * is_unknown).round(1)
    return {name: Column.of(values) for name, values in sums.items()}


def grand_totals(
    buildings: Fields, roles: Roles, people: np.ndarray | None
) -> tuple[dict[str, int], dict[str, float]]:
    """The count of each state, and the other totals."""
    everywhere = np.zeros(len(buildings["state"].values), int)
    sums = {k: c.plain()[0] for k, c in totals(buildings, roles, people, everywhere, 1).items()}
    return {state: sums.pop(field_name(state)) for state in roles.states}, sums


def field_name(state: str) -> str:
    """A user's own grade may be called what a total is."""
    return re.sub(r"\W+", "_", f"state {state}" if state in ("damaged", "buildings") else state)


def _unknown(sums: Fields) -> np.ndarray:
    names = (field_name(state) for state in (NOT_OBSERVED, NOT_FOUND))
    return np.sum([sums[name].values for name in names if name in sums], 0)


def shared_people(
    sums: Fields, people: np.ndarray, zones: np.ndarray, footprints: np.ndarray
) -> Fields:
    """Each zone's people, spread evenly over its buildings.

    Footprints may cover only a corner of a zone, and those few houses do not hold all its people.
    """
    reach = shapely.Polygon()
    if len(footprints):
        margins = FOOTPRINT_REACH * np.array([-1, -1, 1, 1])
        reach = shapely.box(*shapely.total_bounds(footprints) + margins)
    share = shapely.area(shapely.intersection(zones, reach)) / shapely.area(zones).clip(1e-9)
    count = sums["buildings"].values
    if partial := ((share < 0.5) & (count > 0)).sum():
        log.warning(f"The footprints span under half of {partial} zones: people there go by area.")
    each = people * np.where(share < 0.5, share, 1) / count.clip(1)
    return {
        "people_affected": Column.of((each * sums["damaged"].values).round(1)),
        "people_not_observed": Column.of((people - each * (count - _unknown(sums))).round(1)),
    }


def _seen_area(ground: Ground, zones: np.ndarray, crs: str) -> np.ndarray:
    """At the scale of the ground that was seen: a zone may reach far beyond the CRS's own."""
    piece, zone, area = shared_areas(ground.pieces, zones)
    return np.bincount(zone, area * area_scale(crs, ground.pieces)[piece], len(zones))


def zone_fields(
    sums: Fields, outlines: np.ndarray, grounds: Sequence[Ground], crs: str, roles: Roles
) -> Fields:
    """The totals with their densities."""
    km2 = np.min([_seen_area(ground, outlines, crs) for ground in grounds], 0) / 1e6
    damaged = sums["damaged"].values
    ratios = {
        "damaged_pct": (100 * damaged, sums["buildings"].values - _unknown(sums)),
        "damaged_per_km2": (damaged, km2),
        "damage_m2_per_km2": (sum(sums[f"{name}_m2"].values for name in roles.harmful), km2),
    }
    return (
        sums
        | {"observed_km2": Column.of(km2.round(6))}
        | {
            name: Column.of((part / np.where(whole > 0, whole, np.nan)).round(2))
            for name, (part, whole) in ratios.items()
        }
    )
