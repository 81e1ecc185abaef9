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
from geodamage.progress import log
from geodamage.repair.flights import Ground
from geodamage.repair.rules import DUPLICATE, NOT_FOUND, NOT_OBSERVED, Roles

POPULATION = ("population", "pop", "people", "residents", "occupants", "inhabitants")
MAX_CELLS = 1_000_000

Fields = dict[str, Column]


def population_of(features: Features, asked: str | None, origin: object) -> np.ndarray | None:
    """People in each feature, NaN where it does not say; None if no field gives them."""
    if (name := features.field(*([asked] if asked else POPULATION))) is None:
        return None
    people = np.array(
        [_count(value, name, origin) for value in features.fields[name].plain()], float
    )
    if unknown := np.isnan(people).sum():
        log.warning(f"{origin}: {unknown} features have no {name}, and add no people.")
    return people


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


def field_name(state: str) -> str:
    return re.sub(r"\W+", "_", state)


def zone_fields(
    sums: Fields,
    outlines: np.ndarray,
    grounds: Sequence[Ground],
    crs: str,
    roles: Roles,
    people: np.ndarray | None,
) -> Fields:
    """The totals with their densities. `people` is each zone's own population."""
    seen = [shared_areas(ground.pieces, outlines) for ground in grounds]
    area = np.min([np.bincount(s.second, s.area, len(outlines)) for s in seen], 0)
    km2, value = area * area_scale(crs, outlines) / 1e6, {k: c.values for k, c in sums.items()}
    unknown = value[field_name(NOT_OBSERVED)] + value.get(field_name(NOT_FOUND), 0)
    harmful = roles.grades[roles.first_damaged :] if roles.grades else roles.classes
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = {
            "damaged_pct": 100 * value["damaged"] / (value["buildings"] - unknown),
            "damaged_per_km2": value["damaged"] / km2,
            "damage_m2_per_km2": sum(value[f"{name}_m2"] for name in harmful) / km2,
        }
        if people is not None:  # shared evenly among the zone's buildings
            ratios["people_affected"] = people * value["damaged"] / value["buildings"]
            ratios["people_not_observed"] = people * unknown / value["buildings"]
    ratios = {
        name: np.where(np.isinf(each), np.nan, each).round(2) for name, each in ratios.items()
    }
    return sums | {k: Column.of(v) for k, v in ({"observed_km2": km2.round(6)} | ratios).items()}
