"""What the importers of labelled imagery share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from geodamage.errors import require
from geodamage.geo.grid import Grid
from geodamage.geo.polygons import Polygons, class_name

GRADES = ("no-damage", "minor-damage", "major-damage", "destroyed")
MERGED = dict(zip(GRADES, ("standing", "standing", "destroyed", "destroyed"), strict=True))
BACKGROUND = "background"


@dataclass(frozen=True)
class Sample:
    name: str
    image: Path
    labels: Path
    # From the grid that the image's file gives, to its true grid and the polygons in its pixels.
    read: Callable[[Grid], tuple[Grid, Polygons]]
    before: Path | None = None


def grade_names(
    merge: bool, class_map: Mapping[str, str] | None, others: Mapping[str, str]
) -> dict[str, str]:
    """What each of a dataset's own classes is called. `class_map` may name it merged or not."""
    usual = {**(MERGED if merge else dict(zip(GRADES, GRADES, strict=True))), **others}
    asked = {class_name(old): class_name(new) for old, new in (class_map or {}).items()}
    known = list(dict.fromkeys([*usual, *usual.values()]))
    for name in asked:
        require(name in known, f"--class-map names {name}, but the classes are {', '.join(known)}.")
    return {old: asked.get(old, asked.get(new, new)) for old, new in usual.items()}


def find_splits(
    source: Path, samples_in: Callable[[Path], list[Sample]], layout: str
) -> dict[Path, list[Sample]]:
    """The samples of the folder itself, or else of each folder in it, by relative path."""
    require(source.is_dir(), f"{source} is not a folder. Unpack the download first.")

    def search(folder: Path, depth: int) -> Iterator[tuple[Path, list[Sample]]]:
        if samples := samples_in(folder):
            yield folder.relative_to(source), samples
        elif depth:
            for inner in subfolders(folder):
                yield from search(inner, depth - 1)

    splits = dict(search(source, depth=2))
    require(splits, f"{source} does not hold {layout}.")
    return splits


def subfolders(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(path for path in visible if path.is_dir())
