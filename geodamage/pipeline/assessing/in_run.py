"""The repair list of `run`: whether there is one, and what becomes of an earlier one."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from geodamage.errors import require
from geodamage.geo.files import PathLike
from geodamage.geo.polygons import GRADES, OUTLINES, maps_buildings
from geodamage.geo.raster import raster_session
from geodamage.pipeline.assess import AssessResult, write_assessed
from geodamage.pipeline.assessing.job import Assessing
from geodamage.pipeline.inputs.survey import SurveyFiles
from geodamage.progress import log
from geodamage.store.assessment import TABLE_SUFFIXES, read_summary


def planned_list(
    buildings: PathLike | None, classes: list[str], choices: dict[str, Any]
) -> Assessing | None:
    """Of the footprints, or else of the buildings that the models find. None if they find none,
    or if they would say nothing of the footprints."""
    damage = [name for name in classes if name not in OUTLINES]
    own = buildings is None and maps_buildings(classes)
    if not own and (buildings is None or not damage):
        require(
            all(choice is None for choice in choices.values()),
            "--where, --dsm, --pitch, --zones, --grid, --population and --set need --buildings, "
            "and a model of damage.",
        )
        if buildings is not None:
            log.info("The models outline buildings and no damage, so there is no repair list.")
        return None
    require(
        len({name in GRADES for name in damage}) <= 1,
        f"Of the classes {', '.join(classes)}, some are grades and some areas of damage. "
        "Run each kind on its own, and check any --class-map.",
    )
    with raster_session():
        return Assessing.open(buildings, **choices)


def write_list(job: Assessing, files: SurveyFiles, package: Path, overwrite: bool) -> AssessResult:
    tables = [package.with_suffix(suffix) for suffix in TABLE_SUFFIXES]
    roles, inputs = dict.fromkeys(("only", "holes", "grades"), ()), [files.source.path]
    return write_assessed(job, files, inputs, roles, package, tables, overwrite, any_settings=True)


def set_aside(package: Path, inputs: Sequence[str]) -> None:
    """An earlier run's list no longer fits the map, but a crew may have written in it."""
    summary = read_summary(package)
    if summary is None or any(map(package.samefile, inputs)):
        return
    folders = (package.with_name(f"outdated-{number}") for number in count(1))
    (folder := next(each for each in folders if not each.exists())).mkdir()
    for file in filter(Path.exists, map(package.with_name, [*summary["tables"], package.name])):
        file.rename(folder / file.name)
    log.warning(f"The earlier repair list no longer fits the map, and is now in {folder}.")
