"""`assess`: damage polygons and footprints into a repair list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geodamage.errors import require
from geodamage.geo.crs import is_pixels, reproject
from geodamage.geo.features import Column, Features, ids_where
from geodamage.geo.files import PathLike, Paths, as_list, stamp
from geodamage.geo.polygons import IGNORE
from geodamage.geo.raster import raster_session
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.footprints import read_footprints, read_near
from geodamage.pipeline.survey import Survey, SurveyFiles
from geodamage.progress import log
from geodamage.repair import zones as zoning
from geodamage.repair.flights import Ground, counted_once, grounds_by_class
from geodamage.repair.roofs import Roofs, Strays, measure_roofs
from geodamage.repair.rules import Roles, Settings, read_settings, require_pitch
from geodamage.repair.slope import Surface
from geodamage.repair.states import building_fields
from geodamage.store import geopackage
from geodamage.store.assessment import (
    BUILDINGS,
    STRAYS,
    TABLE_SUFFIXES,
    ZONES,
    Assessment,
    read_summary,
    with_fields,
    write_assessment,
)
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
    buildings: PathLike,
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
    """
    with raster_session(threads=4):
        job = Assessing.open(buildings, where, dsm, pitch, zones, grid, population, settings)
        files = SurveyFiles.open(damage, images, mosaic, review, classes, class_field, class_map)
        roles = {"only": classes, "holes": hole_classes, "grades": grades}
        inputs = [damage, *as_list(images)]
        return job.write(files, inputs, roles, Path(output), as_list(tables), overwrite)


@dataclass(frozen=True)
class Assessing:
    """The inputs and choices besides the damage, checked before any long work begins."""

    buildings: VectorSource
    where: str | None
    slope: Surface | float | None
    zones: VectorSource | None
    grid: float | None
    population: str | None
    settings: Settings

    @classmethod
    def open(
        cls,
        buildings: PathLike,
        where: str | None,
        dsm: PathLike | None,
        pitch: float | None,
        zones: PathLike | None,
        grid: float | None,
        population: str | None,
        settings: Mapping[str, float | str] | None,
    ) -> "Assessing":
        require_pitch(pitch, dsm is not None)
        require(zones is None or grid is None, "Give --zones or --grid, not both.")
        require(grid is None or 1 <= grid <= 1e6, "--grid is a cell's side, from 1 metre up.")
        require(dsm is None or Path(dsm).exists() or ":" in str(dsm), f"{dsm} does not exist.")
        footprints = VectorSource.open(buildings, prefer=BUILDINGS)
        areas = None if zones is None else VectorSource.open(zones, prefer=ZONES)
        require(
            areas is None or len(areas.layers) == 1,
            f"{zones} has several layers. Pick the zones as FILE:LAYER.",
        )
        layers = footprints.layers + (areas.layers if areas else [])
        names = dict.fromkeys(name for layer in layers for name in layer.info["fields"])
        require(
            population is None or population.casefold() in map(str.casefold, names),
            f"No field is named {population}. The fields: {', '.join(names) or 'none'}.",
        )
        for layer in footprints.layers if where else ():
            ids_where(layer, str(where), max_features=1)
        slope = Surface.open(str(dsm)) if dsm else None if pitch is None else float(pitch)
        return cls(footprints, where, slope, areas, grid, population, read_settings(settings))

    def write(
        self,
        files: SurveyFiles,
        inputs: Sequence[PathLike],
        roles: Mapping[str, Sequence[str]],
        output: Path,
        more_tables: Sequence[PathLike],
        overwrite: bool,
        any_settings: bool = False,
    ) -> AssessResult:
        """With `any_settings`, an unedited earlier result is replaced whatever made it."""
        geopackage.require_suffix(output, *geopackage.SUFFIXES, *TABLE_SUFFIXES)
        package = output if output.suffix.lower() in geopackage.SUFFIXES else None
        tables = [*([] if package else [output]), *map(Path, more_tables)]
        for table in tables:
            geopackage.require_suffix(table, *TABLE_SUFFIXES)
        own = self.buildings.files + (self.zones.files if self.zones else [])
        refuse_inputs([output, *tables], own + files.files)
        made = self._provenance(output, files, inputs, roles, own)
        layers = [BUILDINGS, STRAYS, *[ZONES] * bool(self.zones or self.grid)]
        if package:
            replaces = overwrite or (any_settings and geopackage.is_outdated(package, layers, made))
            summary = (
                read_summary(package)
                if geopackage.is_current(package, layers, made, replaces)
                else None
            )
            if summary and all(each.exists() and each.name in summary["tables"] for each in tables):
                return _result(output, "unchanged", summary, tables)
        survey = files.read()
        assessment = self._assessed(survey, Roles.of(survey.classes, **roles))
        write_assessment(assessment, package, tables, made, overwrite)
        return _result(output, "written", assessment.summary, tables)

    def _provenance(
        self,
        output: Path,
        files: SurveyFiles,
        inputs: Sequence[PathLike],
        roles: Mapping[str, Sequence[str]],
        own: Sequence[str],
    ) -> Provenance:
        dsm = self.slope.raster if isinstance(self.slope, Surface) else None
        rule = files.source.rule
        choices = {"where": self.where, "pitch": None if dsm else self.slope, "grid": self.grid}
        choices |= {"population": self.population, "set": self.settings, "classes": roles}
        choices |= {"class_field": rule and rule.field, "class_map": rule and rule.renames}
        # A review counts as a change to the damage, so that adding one refreshes the result.
        named = [*inputs, self.buildings.path, self.zones and self.zones.path, dsm and dsm.path]
        layers = [layer.name for layer in self.buildings.layers]
        stamps = [files.stamp, stamp(*own), layers, dsm and dsm.stamp]
        return Provenance.of("assess", output, named, choices, stamps)

    def _assessed(self, survey: Survey, roles: Roles) -> Assessment:
        crs, found = survey.crs, survey.detections
        require(not is_pixels(crs), "The imagery had no georeference, so its areas are unknown.")
        footprints = read_footprints(self.buildings, survey.coverages, self.where)
        outlines, rows = footprints.features.polygons(crs), np.flatnonzero(footprints.selected)
        by_class = grounds_by_class(survey.coverages, roles.classes, crs)
        grounds = [ground.less(found.geometries[found.classes == IGNORE]) for _, ground in by_class]
        damage = counted_once(found.standing, by_class)
        roofs, strays = measure_roofs(
            outlines, damage, grounds, crs, roles, self.settings, self.slope
        )
        self._warn(roofs, outlines)

        fields, chosen = (
            building_fields(roofs, roles, self.settings, rows),
            footprints.features[rows],
        )
        people = zoning.population_of(chosen, self.population, self.buildings.path)
        sums = zoning.totals(fields, roles, people, np.zeros(len(rows), int), 1)
        totals = {name: column.plain()[0] for name, column in sums.items()}
        added = {BUILDINGS: (chosen, fields), STRAYS: _stray_layer(strays, crs, chosen.crs)}
        if self.zones or self.grid:
            added[ZONES] = self._zones(survey, roles, grounds, outlines[rows], fields, people)
            for name in (name for name in added[ZONES][1] if name.startswith("people_")):
                totals.setdefault(name, round(float(np.nansum(added[ZONES][1][name].values)), 1))
        summary = {
            "states": {state: totals.pop(zoning.field_name(state)) for state in roles.states},
            "totals": totals,
            "unassigned": len(strays.area),
            "classes": roles.classes,
            "settings": self.settings,
            "where": self.where,
            "slope": "dsm" if isinstance(self.slope, Surface) else self.slope,
            "damage": found.standing.digest,
            "fields": {name: list(ours) for name, (_, ours) in added.items()},
        }
        return Assessment({name: with_fields(*each) for name, each in added.items()}, summary)

    def _zones(
        self,
        survey: Survey,
        roles: Roles,
        grounds: Sequence[Ground],
        outlines: np.ndarray,
        fields: dict[str, Column],
        people: np.ndarray | None,
    ) -> tuple[Features, dict[str, Column]]:
        if self.zones:
            zones = read_near(self.zones.layers[0], survey.coverages)
        else:
            zones = zoning.grid_cells(grounds, self.grid or 0, survey.crs)
        areas = zones.polygons(survey.crs)
        zone = zoning.zone_of(shapely.point_on_surface(outlines), areas)
        if self.zones and (outside := (zone < 0).sum()):
            log.warning(f"{outside} buildings are in none of the zones of {self.zones.path}.")
        sums = zoning.totals(fields, roles, people, zone, len(zones))
        living = None
        if self.zones and people is None:
            living = zoning.population_of(zones, self.population, self.zones.path)
        return zones, zoning.zone_fields(sums, areas, grounds, survey.crs, roles, living)

    def _warn(self, roofs: Roofs, outlines: np.ndarray) -> None:
        path = self.buildings.path
        if count := shapely.is_empty(outlines).sum():
            log.warning(f"{path}: {count} features have no polygon, and so are not observed.")
        if count := roofs.duplicate.sum():
            log.warning(f"{path}: {count} footprints lie mostly under others, and are duplicates.")
        unknown = np.isnan(roofs.pitch[roofs.seen > 0])
        if isinstance(self.slope, Surface) and unknown.any():
            require(
                not unknown.all(),
                f"{self.slope.raster.path} shows no intact roof of {path}. "
                "Check that they overlap, or use --pitch.",
            )
            log.warning(f"The DSM gives no slope for {unknown.sum()} roofs: their areas are flat.")


def _stray_layer(strays: Strays, crs: str, to_crs: str) -> tuple[Features, dict[str, Column]]:
    found = strays.detections
    fields = {
        "id": found.ids, "image": found.images, "class": found.classes,
        "area_m2": strays.area.round(4), "confidence": found.confidence,
        "near_building": strays.near_building,
    }  # fmt: skip
    layer = Features(
        to_crs, reproject(found.geometries, crs, to_crs), {}, 1 + np.arange(len(found))
    )
    return layer, {name: Column.of(values) for name, values in fields.items()}


def _result(
    output: Path, status: str, summary: Mapping[str, Any], tables: Sequence[Path]
) -> AssessResult:
    figures = {name: summary[name] for name in ("states", "totals", "unassigned")}
    return AssessResult(str(output), status, **figures, tables=[str(table) for table in tables])
