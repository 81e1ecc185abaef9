"""From the options of `tile` and its inputs to a rule, classes and a resolution."""

from collections.abc import Sequence
from pathlib import Path

from geodamage import defaults
from geodamage.errors import require, require_choice
from geodamage.geo.layer import require_few_classes
from geodamage.geo.polygons import IGNORE, Polygons, class_name
from geodamage.geo.scene import Scene
from geodamage.limits import MAX_CLASSES, MAX_WINDOW
from geodamage.pipeline.tiling.choice import TileRule
from geodamage.progress import log
from geodamage.store.dataset import NOT, Dataset
from geodamage.store.provenance import TAG, Provenance
from geodamage.store.staging import MANIFEST

BACKGROUND = 0.2
PAPER_MIN_OVERLAP = 0.5


def dataset_to_extend(
    folder: Path, job: Provenance, append: bool, overwrite: bool
) -> Dataset | None:
    require(not folder.is_file(), f"{folder} is a file, and a dataset is a folder.")
    earlier = Dataset.find(folder)
    if earlier and append:
        return earlier
    stored = Provenance.parse(earlier.provenance) if earlier else None
    require(
        overwrite or not (folder / MANIFEST).exists() or (stored and job.same_job(stored)),
        f"{folder} holds other data. Pass --append to add to it, or --overwrite.",
    )
    return None


def tile_rule(
    recipe: str,
    size: int,
    stride: int,
    min_overlap: float | None,
    background: float | None,
    seed: int,
) -> TileRule:
    require_choice("--recipe", recipe, defaults.RECIPES)
    paper = recipe == "paper"
    min_overlap = PAPER_MIN_OVERLAP * paper if min_overlap is None else min_overlap
    background = BACKGROUND * (not paper) if background is None else background
    require(32 <= size <= MAX_WINDOW, f"--size must be from 32 to {MAX_WINDOW} pixels.")
    require(size / 64 <= stride, "--stride must be at least 1/64 of --size.")
    require(0 <= min_overlap <= 1, "--min-overlap must be from 0 to 1.")
    require(0 <= background <= 1, "--background must be from 0 to 1.")
    require(seed >= 0, "--seed must not be negative.")
    return TileRule(size, stride, float(min_overlap), float(background), paper, seed)


def outlined_classes(layers: Sequence[Polygons]) -> list[str]:
    return sorted({name.removeprefix(NOT) for layer in layers for name in layer.names} - {IGNORE})


def class_names(
    asked: Sequence[str], outlined: list[str], taught: list[str], absent: list[str], labels: str
) -> list[str]:
    """The classes that the images teach."""
    require(not {IGNORE, ""} & set(absent), "--absent takes the name of a class.")
    both = ", ".join(name for name in absent if name in outlined)
    require(not both, f"--absent names {both}, and {labels} has polygons of it.")
    present = outlined + taught
    names = list(dict.fromkeys([*(map(class_name, asked) if asked else present), *absent]))
    listed = ", ".join(present[:MAX_CLASSES]) or "none"
    missing = [name for name in names if name not in present + absent]
    require(
        names,
        f"{labels} holds no polygon to learn from. If the images show none of a class, "
        "name it with --absent.",
    )
    require(
        not missing,
        f"{labels} has no polygon of class {', '.join(missing)}. Its classes: {listed}. "
        "If the images show none, pass it as --absent.",
    )
    require_few_classes(names, labels)
    if left_out := [name for name in outlined if name not in names]:
        log.warning(
            f"{labels} also has {', '.join(left_out[:MAX_CLASSES])}: not asked for, "
            "so background here."
        )
    return names


def resolution_of(
    asked: float | None, extended: Dataset | None, scenes: Sequence[Scene]
) -> tuple[float, str]:
    named = {scene.grid.units: scene.name for scene in scenes}
    named |= {extended.units: str(extended.path)} if extended else {}
    require(
        len(named) == 1,
        f"{named.get('m')} is georeferenced and {named.get('px')} is not, so they share no "
        "resolution. Make a dataset of each kind.",
    )
    if extended:
        require(
            asked in (None, extended.resolution),
            f"{extended.path} is at {extended.resolution:g} {extended.units}, "
            "and --append cannot change that.",
        )
        return extended.resolution, extended.units
    if "px" in named:
        return float(1 if asked is None else asked), "px"
    made = [
        Provenance.parse(source.raster.tags.get(TAG))
        for scene in scenes
        for source in scene.sources
    ]
    prepared = sorted(
        {each.settings["resolution"] for each in made if each and "resolution" in each.settings}
    )
    require(
        asked is not None or len(prepared) < 2,
        f"The images were prepared or imported at {' and '.join(map(str, prepared))} m. "
        "Choose with --resolution.",
    )
    usual = prepared[0] if prepared else defaults.RESOLUTION
    return float(usual if asked is None else asked), "m"
