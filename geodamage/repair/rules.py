"""The settings of an assessment, and the part that each class plays in it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from geodamage import defaults
from geodamage.errors import InputError, require
from geodamage.geo.polygons import GRADES, HOLES, OUTLINES, TARPS, UNDAMAGED, class_name
from geodamage.progress import log

NOT_OBSERVED, DUPLICATE, NOT_FOUND = "not observed", "duplicate", "no building found"
STATES = ("none detected", "minor", "moderate", "severe", "destroyed")
TARPED = "tarped"

Settings = Mapping[str, float]


def read_settings(given: Mapping[str, float | str] | None) -> dict[str, float]:
    settings, chosen = dict(defaults.ASSESSMENT), dict[str, float]()
    for key, text in (given or {}).items():
        name = key.strip().lower().replace("-", "_")
        require(name in settings, f"--set knows no {key}. It takes: {', '.join(settings)}.")
        try:
            settings[name] = value = float(str(text).removesuffix("%" * name.endswith("_pct")))
        except ValueError:
            raise InputError(f"--set {key} takes a number such as 2.5, not '{text}'.") from None
        highest = 100 if name.endswith("_pct") else 10_000
        require(0 <= value <= highest, f"--set {key} must be from 0 to {highest}.")
        require(
            chosen.setdefault(name, value) == value,
            f"--set gives {name} twice, with different values. Keep one.",
        )
    require(settings["panel_m2"] > 0, "--set panel_m2 must be above 0.")
    require(settings["offset_m"] <= 100, "--set offset_m must be at most 100.")
    require(
        not 0 < settings["waste_pct"] < 1,
        f"--set waste_pct is in percent: for a tenth give 10, not {settings['waste_pct']:g}.",
    )
    for names in (
        ("minor_cover_pct", "moderate_cover_pct", "severe_cover_pct"),
        ("moderate_panels", "severe_panels"),
    ):
        values = [settings[name] for name in names]
        require(values == sorted(values), f"--set must leave {' <= '.join(names)}.")
    return {name: float(value) for name, value in settings.items()}


@dataclass(frozen=True)
class Roles:
    classes: list[str]  # where two overlap, the earlier counts
    holes: list[str]
    grades: list[str]  # from the least damaged; empty unless the classes grade whole buildings
    tarps: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        present: Sequence[str],
        only: Sequence[str],
        holes: Sequence[str],
        grades: Sequence[str],
        own_outlines: bool,
    ) -> "Roles":
        if not present:  # an empty layer made elsewhere: no damage, of whatever class
            return cls([], [], [])
        only, holes, grades = ([*dict.fromkeys(map(class_name, x))] for x in (only, holes, grades))
        for option, names in (("--class", only), ("--hole-class", holes), ("--grade", grades)):
            if strangers := [name for name in names if name not in present]:
                raise InputError(
                    f"{option} names {strangers[0]}, but the classes are {', '.join(present)}."
                )
        classes = grades or only or [name for name in present if name not in OUTLINES]
        if own_outlines and not classes:
            return cls([], [], [])
        require(
            classes,
            f"The only class is {', '.join(present)}, which is not damage. "
            "Give these polygons as --buildings.",
        )
        known = [name for name in GRADES if name in classes]
        if grades or (known and len(known) == len(classes)):
            return cls((grades or known)[::-1], [], grades or known)
        require(
            only or not known,
            f"The classes are both grades of whole buildings ({', '.join(known)}) and others. "
            "Choose one kind with --class or --grade.",
        )
        holes = [name for name in classes if name in (holes or HOLES)]
        tarps = [name for name in classes if name in TARPS and name not in holes]
        cover = [name for name in classes if name not in holes + tarps]
        if others := [name for name in cover if name not in (*only, "decking")]:
            log.warning(f"Taken as lost roof cover: {', '.join(others)}. assess --class chooses.")
        return cls(holes + cover + tarps, holes, [], tarps)

    @property
    def levels(self) -> list[str]:
        """The states of a building that was seen, from the least damaged."""
        if self.grades:
            return [STATES[0]] * self._only_damage + self.grades
        return [STATES[0], *[TARPED] * bool(self.tarps), *STATES[1:]]

    @property
    def _only_damage(self) -> bool:
        """A model may give `destroyed` and nothing else, and then finds no intact building."""
        return self.grades[0] in GRADES and self.grades[0] not in UNDAMAGED

    @property
    def first_damaged(self) -> int:
        """The lowest level that counts as damage."""
        return max(1, sum(level in UNDAMAGED for level in self.levels)) + bool(self.tarps)

    @property
    def harmful(self) -> list[str]:
        """The classes that are open damage. What a tarp hides has been served."""
        if self.grades:
            return self.levels[self.first_damaged :]
        return [name for name in self.classes if name not in self.tarps]

    @property
    def states(self) -> list[str]:
        may_miss = bool(self.grades) and not self._only_damage
        return [*self.levels[::-1], *[NOT_FOUND] * may_miss, NOT_OBSERVED]


def require_pitch(pitch: float | None, has_dsm: bool) -> None:
    require(pitch is None or not has_dsm, "Give --dsm or --pitch, not both.")
    require(
        pitch is None or (math.isfinite(pitch) and 0 <= pitch <= 75),
        "--pitch must be from 0 to 75 degrees.",
    )
