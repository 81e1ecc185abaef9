"""Which classes are taken for which, and the xView2 score that follows from it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from statistics import harmonic_mean
from typing import Any

from geodamage.geo.polygons import LEVELS
from geodamage.geo.runs import Runs

BACKGROUND = ""  # no class has this name
LOCATION_SHARE, EPSILON = 0.3, 1e-6


@dataclass
class Confusion:
    """Pixels by reference class and predicted class. One with two classes counts for each."""

    cells: Counter[tuple[str, str]] = field(default_factory=Counter)
    classed: Counter[str] = field(default_factory=Counter)  # by both, or only by one side
    scored: int | None = 0  # None where the ground was too large to count

    def add(self, predicted: Mapping[str, Runs], reference: Mapping[str, Runs]) -> None:
        ours, theirs = (
            {k: v for k, v in side.items() if v.area} for side in (predicted, reference)
        )
        for truth, runs in theirs.items():
            self.cells.update({(truth, name): (runs & own).area for name, own in ours.items()})
        bare_ours, bare_theirs = (
            reduce(and_, (~r for r in s.values())) for s in (predicted, reference)
        )
        self.cells.update({(name, BACKGROUND): (r & bare_ours).area for name, r in theirs.items()})
        self.cells.update({(BACKGROUND, name): (r & bare_theirs).area for name, r in ours.items()})
        both, one = (~bare_ours - bare_theirs).area, (bare_ours - bare_theirs).area
        self.classed.update(both=both, one=one + (bare_theirs - bare_ours).area)

    @classmethod
    def total(cls, parts: Iterable["Confusion"]) -> "Confusion":
        whole = cls()
        for part in parts:
            whole.cells.update(part.cells)
            whole.classed.update(part.classed)
            known = whole.scored is not None and part.scored is not None
            whole.scored = (whole.scored or 0) + (part.scored or 0) if known else None
        return whole

    def matrix(self, classes: Sequence[str]) -> dict[str, Any]:
        """A row for each reference class, and a column for each predicted one."""
        names = [BACKGROUND, *classes]
        pixels: list[list[int | None]] = [[self.cells[r, p] for p in names] for r in names]
        pixels[0][0] = None if self.scored is None else self.scored - self.classed.total()
        return {"classes": ["background", *classes], "pixels": pixels}

    def xview2(self, totals: Sequence[Mapping[str, Any]]) -> dict[str, Any] | None:
        """From each class's row of totals. A level is judged only on the reference's buildings."""
        rows = {row["class"]: row for row in totals}
        if set(rows) != set(LEVELS):
            return None
        wrong = {k: rows[k]["fn"] + rows[k]["fp"] - self.cells[BACKGROUND, k] for k in LEVELS}
        levels = {name: _f1(rows[name]["tp"], wrong[name]) for name in LEVELS}
        building = _f1(self.classed["both"], self.classed["one"])
        damage = harmonic_mean([f1 + EPSILON for f1 in levels.values()])
        score = LOCATION_SHARE * building + (1 - LOCATION_SHARE) * damage
        return {"score": score, "building_f1": building, "damage_f1": damage, "level_f1": levels}


def _f1(right: int, wrong: int) -> float:
    return 2 * right / (2 * right + wrong) if right else 0.0
