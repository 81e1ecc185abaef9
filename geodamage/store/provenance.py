"""What made an output. It decides whether a rerun skips, refreshes or refuses."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from geodamage.errors import InputError, require
from geodamage.geo.files import PathLike, digest, without_query
from geodamage.version import __version__

TAG = "GEODAMAGE"


@dataclass(frozen=True)
class Provenance:
    command: str
    inputs: list[str]  # relative to the output's folder, so that a project can be moved
    settings: dict[str, Any]
    stamp: str  # changes when an input does
    version: str = __version__

    @classmethod
    def of(
        cls,
        command: str,
        output: Path,
        inputs: Iterable[PathLike | None],
        settings: dict[str, Any],
        stamps: Any,
    ) -> "Provenance":
        names = [_relative(path, output.parent) for path in inputs if path is not None]
        return cls(command, names, json.loads(json.dumps(settings)), digest(stamps))

    @classmethod
    def parse(cls, stored: str | dict[str, Any] | None) -> "Provenance | None":
        try:
            fields = json.loads(stored) if isinstance(stored, str) else stored or {}
            return cls(**{name: fields[name] for name in cls.__dataclass_fields__})
        except (ValueError, TypeError, KeyError):
            return None

    @property
    def text(self) -> str:
        return json.dumps(asdict(self))

    @property
    def key(self) -> str:
        return digest(asdict(self))

    def with_aside(self, stamp: str) -> "Provenance":
        """Adds an input whose change refreshes a result, but is not worth a person's edits."""
        return replace(self, stamp=f"{self.stamp}+{stamp}")

    @property
    def without_aside(self) -> "Provenance":
        return replace(self, stamp=self.stamp.partition("+")[0])

    def same_job(self, other: "Provenance") -> bool:
        return not self._differences(other)

    def is_current(self, path: Path, stored: "Provenance | None", overwrite: bool) -> bool:
        """Whether the existing output can stay. Refuses if replacing it could lose something."""
        if overwrite:
            return False
        if stored is None:
            raise exists_error(path, "was edited or not made by this command")
        if differences := self._differences(stored):
            raise exists_error(path, f"was made with other {', '.join(differences)}")
        return self == stored

    def _differences(self, other: "Provenance") -> list[str]:
        if (self.command, self.inputs) != (other.command, other.inputs):
            new = [name for name in self.inputs if name not in other.inputs]
            return [f"inputs, and not {Path(new[0]).name}" if new else "inputs"]
        changed = [
            name for name, value in self.settings.items() if other.settings.get(name) != value
        ]
        return [f"settings ({', '.join(changed)})"] if changed else []


def exists_error(path: Path, reason: str) -> InputError:
    return InputError(f"{path} exists and {reason}. Pass --overwrite, or choose another -o.")


def require_format(path: PathLike, found: int, supported: int) -> None:
    require(
        found <= supported,
        f"{path} has format version {found}, and this release reads up to {supported}. "
        "Upgrade geodamage.",
    )


def _relative(path: PathLike, folder: Path) -> str:
    if "://" in str(path):
        return without_query(str(path))
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # on another Windows drive
        return str(path)
