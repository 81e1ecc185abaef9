"""From a roof's measurements to its state, its materials and its place in the queue."""

import numpy as np

from geodamage.geo.features import Column
from geodamage.repair.roofs import Roofs
from geodamage.repair.rules import DUPLICATE, NOT_FOUND, NOT_OBSERVED, Roles, Settings

Fields = dict[str, Column]


def building_fields(roofs: Roofs, roles: Roles, settings: Settings, rows: np.ndarray) -> Fields:
    """The assessment of the footprints at `rows`."""
    seen_pct = (100 * roofs.seen).round(2)
    observed = (seen_pct >= settings["min_observed_pct"]) & (seen_pct > 0)
    damaged = _total(roofs.damage, roles.harmful, roofs.area)
    # Unseen roof is not known to be whole, so shares are of the part that was seen.
    seen_area = np.maximum(roofs.area * roofs.seen, damaged).clip(1e-9)
    blind = (seen_pct == 0) & (damaged == 0)
    assess = _graded if roles.grades else _by_area
    level, urgency, repairs = assess(roofs, roles, settings, seen_area)
    state = np.array([*roles.levels, NOT_FOUND], object)[level]
    state[~observed], state[roofs.duplicate] = NOT_OBSERVED, DUPLICATE

    fields = {"roof_m2": Column.of(roofs.area.round(3)), "observed_pct": Column.of(seen_pct)}
    for name in roles.classes[::-1]:
        fields[f"{name}_m2"] = Column.of(roofs.damage[name].round(3), blind)
    fields["damage_pct"] = Column.of((100 * damaged / seen_area).round(2), blind)
    fields["state"] = Column.of(state)
    fields |= {name: Column.of(values, blind) for name, values in repairs.items()}
    if "temporary_repair" in fields:
        fields["temporary_repair"] = Column.of(repairs["temporary_repair"], ~observed)
    fields = {name: column[rows] for name, column in fields.items()}
    # Ties go to the larger holes, then to the larger damage.
    keys = (-damaged.round(3), -urgency.round(3), -level)
    place = np.argsort(np.lexsort([*(key[rows] for key in keys), urgency[rows] < 0]))
    fields["priority"] = Column.of((1 + place).astype(np.int32), urgency[rows] < 0)
    fields["damage_nearby"] = Column.of(roofs.nearby[rows])
    fields["pitch_deg"] = Column.of(roofs.pitch[rows].round(1))
    return fields | {"image": Column.of(roofs.images[rows])}


def _total(areas: dict[str, np.ndarray], names: list[str], most: np.ndarray) -> np.ndarray:
    return np.minimum(sum((areas[name] for name in names), np.zeros(len(most))), most)


def _by_area(
    roofs: Roofs, roles: Roles, settings: Settings, seen_area: np.ndarray
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Hazus's states, by the shares of cover and deck that are lost. An urgency of -1 is none."""
    cover, deck = (
        (100 * _total(roofs.damage, names, roofs.area) / seen_area).round(3)
        for names in (roles.harmful, roles.holes)
    )
    uncovered, open_area, tarped = (
        _total(roofs.to_repair, names, roofs.area)
        for names in (roles.harmful, roles.holes, roles.tarps)
    )
    panels = (open_area / settings["panel_m2"]).round(4)
    reached = [
        (cover > settings["minor_cover_pct"]) | (panels > 0),
        (cover > settings["moderate_cover_pct"])
        | ((panels >= settings["moderate_panels"]) & (panels > 0)),
        (cover > settings["severe_cover_pct"]) | (panels > settings["severe_panels"]),
        deck > settings["destroyed_deck_pct"],
    ]
    reached = [tarped > 0] * bool(roles.tarps) + reached
    level = np.max([number * each for number, each in enumerate(reached, 1)], 0)
    with_waste = 1 + settings["waste_pct"] / 100
    in_need = (level >= roles.first_damaged) | (uncovered > 0)
    is_flat = roofs.pitch.round(1) < settings["flat_degrees"]
    repairs = {
        "sheeting_m2": (uncovered * with_waste).round(3),
        "plywood_panels": np.ceil((panels * with_waste).round(3)).astype(np.int32),
        "temporary_repair": in_need & (deck < settings["repairable_deck_pct"]) & ~is_flat,
    }
    return level, np.where(in_need | (tarped > 0), open_area, -1), repairs


def _graded(
    roofs: Roofs, roles: Roles, settings: Settings, seen_area: np.ndarray
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The grade that covers most of the footprint, and of two alike the worse; -1 for none."""
    areas = np.array([roofs.damage[name].round(3) for name in roles.grades])
    level = len(areas) - 1 - areas[::-1].argmax(0)
    level[(areas.sum(0) == 0) | (100 * areas.sum(0) / seen_area < settings["graded_pct"])] = -1
    level += len(roles.levels) - len(roles.grades)
    return level, np.where(level >= roles.first_damaged, 0.0, -1.0), {}
