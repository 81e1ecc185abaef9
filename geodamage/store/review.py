"""A person's decisions on damage polygons, as the report saves them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geodamage.errors import InputError, require
from geodamage.geo.files import PathLike
from geodamage.progress import log
from geodamage.store.provenance import require_format

FORMAT, FORMAT_VERSION = "geodamage-review", 1
ACCEPTED, REJECTED = "accepted", "rejected"


@dataclass(frozen=True)
class Review:
    path: str
    damage: str | None  # the fingerprint of the damage file that was reviewed
    decisions: dict[str, str]
    classes: dict[str, str]  # that each polygon had when it was decided

    @classmethod
    def open(cls, path: PathLike) -> "Review":
        require(Path(path).is_file(), f"{path} does not exist.")
        try:
            content = json.loads(Path(path).read_bytes(), object_pairs_hook=_each_once)
            require_format(path, content.get("format_version", 1), FORMAT_VERSION)
            decisions = {k.strip(): v.strip().lower() for k, v in content["decisions"].items()}
            classes = {**content.get("classes", {})}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is not a file of decisions as the report saves them. ({error!r})"
            ) from error
        for key, decision in decisions.items():
            require(
                decision in (ACCEPTED, REJECTED),
                f"{path} has '{decision}' for {key}, which must be {ACCEPTED} or {REJECTED}.",
            )
        return cls(str(path), content.get("damage"), decisions, classes)

    def of(self, ids: np.ndarray, classes: np.ndarray, fingerprint: str, damage: str) -> np.ndarray:
        """Each polygon's decision, or "". An id stands for one shape, in any file."""
        if strangers := len(set(self.decisions) - set(ids)):
            require(
                self.damage == fingerprint,
                f"{self.path} was made for other polygons: {strangers} of its "
                f"{len(self.decisions)} ids are not in {damage}. Review this file's own report.",
            )
            log.warning(f"{strangers} polygons of {self.path} have since been deleted.")
        decided = np.array([self.decisions.get(key, "") for key in ids], object)
        # "Not a hole" says nothing against a polygon that has since been corrected to decking.
        then = np.array([self.classes.get(key) for key in ids], object)
        void = (decided == REJECTED) & (then != None) & (then != classes)  # noqa: E711
        if void.any():
            log.warning(f"{void.sum()} rejected polygons now have another class, and so count.")
        return np.where(void, "", decided)


def _each_once(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found = dict(pairs)
    if twice := [key for key, value in pairs if found[key] != value]:
        raise ValueError(f"{twice[0]} has two values")
    return found
