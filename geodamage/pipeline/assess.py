"""`assess`: damage polygons and footprints into a repair list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from geodamage.errors import require
from geodamage.geo.files import PathLike, Paths, as_list, stamp
from geodamage.geo.layer import ClassRule
from geodamage.geo.polygons import maps_buildings
from geodamage.geo.raster import raster_session
from geodamage.pipeline.assessing.job import Assessing
from geodamage.pipeline.inputs.survey import SurveyFiles
from geodamage.progress import log
from geodamage.repair.rules import Roles
from geodamage.repair.slope import Surface
from geodamage.store import geopackage
from geodamage.store.assessment import (
    BUILDINGS,
    STRAYS,
    TABLE_SUFFIXES,
    ZONES,
    read_summary,
    write_assessment,
)
from geodamage.store.geodatabase import is_geodatabase
from geodamage.store.provenance import Provenance
from geodamage.store.staging import refuse_inputs


@dataclass(frozen=True)
class AssessResult:
    output: str
    status: str
    states: dict[str, int]
    totals: dict[str, float]
    unassigned: int  # damage polygons on no building
    tables: list[str]


def assess(
    damage: PathLike,
    output: PathLike,
    *,
    buildings: PathLike | None = None,
    images: Paths = (),
    mosaic: str | None = None,
    review: PathLike | None = None,
    where: str | None = None,
    dsm: PathLike | None = None,
    pitch: float | None = None,
    zones: PathLike | None = None,
    grid: float | None = None,
    population: str | None = None,
    settings: Mapping[str, float | str] | None = None,
    classes: Sequence[str] = (),
    class_field: str | None = None,
    class_map: Mapping[str, str] | None = None,
    hole_classes: Sequence[str] = (),
    grades: Sequence[str] = (),
    tables: Paths = (),
    overwrite: bool = False,
) -> AssessResult:
    """Give each building its damage, a state, materials and a priority.

    `output` is a .gpkg, .gdb, .csv or .xlsx path; `tables` are more of the last two kinds.
    With no `buildings`, those in the damage file are listed.
    """
    with raster_session(threads=4):
        job = Assessing.open(buildings, where, dsm, pitch, zones, grid, population, settings)
        files = SurveyFiles.open(damage, images, mosaic, review, classes, class_field, class_map)
        roles = {"only": classes, "holes": hole_classes, "grades": grades}
        inputs = [damage, *as_list(images)]
        return write_assessed(job, files, inputs, roles, Path(output), as_list(tables), overwrite)


def write_assessed(
    job: Assessing,
    files: SurveyFiles,
    inputs: Sequence[PathLike],
    roles: Mapping[str, Sequence[str]],
    output: Path,
    more_tables: Sequence[PathLike],
    overwrite: bool,
    any_settings: bool = False,
) -> AssessResult:
    """With `any_settings`, an unedited earlier result is replaced whatever made it, and a
    table that someone has written in is left as it is."""
    geopackage.require_suffix(output, *geopackage.SUFFIXES, *TABLE_SUFFIXES)
    job = job.of_map(files.source)
    package = output if output.suffix.lower() in geopackage.SUFFIXES else None
    tables = [*([] if package else [output]), *map(Path, more_tables)]
    for table in tables:
        geopackage.require_suffix(table, *TABLE_SUFFIXES)
    own = job.buildings.files + (job.zones.files if job.zones else [])
    refuse_inputs([output, *tables], own + files.files)
    made = _provenance(job, output, files, inputs, roles, own)
    layers = [BUILDINGS, STRAYS, *[ZONES] * bool(job.zones or job.grid)]
    if package:
        replaces = overwrite or (any_settings and geopackage.is_outdated(package, layers, made))
        summary = read_summary(package) or {}
        is_current = geopackage.is_current(package, layers, made, replaces)
        if is_current and all(t.exists() and t.name in summary["current_tables"] for t in tables):
            return _result(output, "unchanged", summary, tables)
        if summary.get("reviewed") and files.review is None:
            log.warning(f"{package} had a review applied. With no --review, it no longer has.")
    survey = files.read()
    require(
        not job.own or (files.own and maps_buildings(survey.classes)),
        f"{files.source.path} outlines no buildings of its own. Pass footprints with --buildings.",
    )
    assessment = job.assessed(survey, Roles.of(survey.classes, **roles, own_outlines=job.own))
    if is_geodatabase(output):
        polygons = {name: each.as_polygons() for name, each in assessment.layers.items()}
        assessment = replace(assessment, layers=polygons)
    write_assessment(assessment, package, tables, made, overwrite, spare_edited=any_settings)
    return _result(output, "written", assessment.summary, tables)


def _provenance(
    job: Assessing,
    output: Path,
    files: SurveyFiles,
    inputs: Sequence[PathLike],
    roles: Mapping[str, Sequence[str]],
    own: Sequence[str],
) -> Provenance:
    dsm = job.slope.raster if isinstance(job.slope, Surface) else None
    rule = files.source.rule or ClassRule()
    choices = {
        "where": job.where, "pitch": None if dsm else job.slope, "grid": job.grid,
        "population": job.population, "set": job.settings, "classes": roles,
        "class_field": rule.field, "class_map": rule.renames,
    }  # fmt: skip
    # A review counts as a change to the damage, so that adding one refreshes the result.
    named = [*inputs, *(each.path for each in (job.buildings, job.zones, dsm) if each)]
    layers = [layer.name for layer in job.buildings.layers]
    stamps = [files.stamp, stamp(*own), layers, dsm and dsm.stamp]
    return Provenance.of("assess", output, named, choices, stamps)


def _result(
    output: Path, status: str, summary: Mapping[str, Any], tables: Sequence[Path]
) -> AssessResult:
    figures = {name: summary[name] for name in ("states", "totals", "unassigned")}
    return AssessResult(str(output), status, **figures, tables=[str(table) for table in tables])
