"""A person's decisions on damage polygons, as the report saves them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geodamage.errors import InputError, require
from geodamage.geo.files import PathLike, each_once, load_json
from geodamage.geo.polygons import class_name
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
            content = load_json(path)
            require_format(path, int(content.get("format_version", 1)), FORMAT_VERSION)
            decisions = _by_id(content["decisions"])
            classes = _by_id(content.get("classes", {}))
        except (ValueError, OverflowError, KeyError, TypeError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"{path} is not a file of decisions as the report saves them: {cause}."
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
                f"{len(self.decisions)} ids are not in {damage}. Use the model, --threshold and "
                "--min-area of the report that was reviewed, or review this file's own.",
            )
            log.warning(f"{strangers} polygons of {self.path} have since been deleted.")
        decided = np.array([self.decisions.get(key, "") for key in ids], object)
        # "Not a hole" says nothing against a polygon that has since been corrected to decking.
        then = np.array([self.classes.get(key) for key in ids], object)
        void = (decided == REJECTED) & (then != None) & (then != classes)  # noqa: E711
        if void.any():
            log.warning(f"{void.sum()} rejected polygons now have another class, and so count.")
        return np.where(void, "", decided)


def _by_id(values: dict[str, object]) -> dict[str, str]:
    return each_once((key.strip(), class_name(value)) for key, value in values.items())
