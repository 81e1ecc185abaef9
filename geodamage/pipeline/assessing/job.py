"""One assessment: its inputs besides the damage, and the layers that come of them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from geodamage.errors import require
from geodamage.geo.crs import holds, is_pixels, reproject, to_degrees
from geodamage.geo.features import Column, Features, ids_where
from geodamage.geo.files import PathLike
from geodamage.geo.polygons import IGNORE, class_name
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.assessing.footprints import read_footprints, read_near
from geodamage.pipeline.inputs.survey import Survey
from geodamage.progress import log
from geodamage.repair import zones as zoning
from geodamage.repair.flights import Ground, counted_once, grounds_by_class
from geodamage.repair.roofs import Roofs, Strays, measure_roofs
from geodamage.repair.rules import Roles, Settings, read_settings, require_pitch
from geodamage.repair.slope import Surface
from geodamage.repair.states import building_fields
from geodamage.store.assessment import (
    BUILDINGS,
    STRAYS,
    ZONES,
    Assessment,
    with_fields,
)


@dataclass(frozen=True)
class Assessing:
    """The inputs and choices besides the damage, checked before any long work begins."""

    buildings: VectorSource
    own: bool  # the buildings are those of the map itself
    where: str | None
    slope: Surface | float | None
    zones: VectorSource | None
    grid: float | None
    population: str | None
    settings: Settings

    @classmethod
    def open(
        cls,
        buildings: PathLike | None,
        where: str | None,
        dsm: PathLike | None,
        pitch: float | None,
        zones: PathLike | None,
        grid: float | None,
        population: str | None,
        settings: Mapping[str, float | str] | None,
    ) -> "Assessing":
        """With no `buildings`, `of_map` gives them once there is a map."""
        require_pitch(pitch, dsm is not None)
        require(zones is None or grid is None, "Give --zones or --grid, not both.")
        require(grid is None or 1 <= grid <= 1e6, "--grid is a cell's side, from 1 metre up.")
        require(dsm is None or Path(dsm).exists() or ":" in str(dsm), f"{dsm} does not exist.")
        footprints = VectorSource("", [], False, None)
        if buildings is not None:
            footprints = VectorSource.open(buildings, prefer=BUILDINGS)
        areas = None if zones is None else VectorSource.open(zones, prefer=ZONES)
        require(
            areas is None or len(areas.layers) == 1,
            f"{zones} has several layers. Pick the zones as FILE:LAYER.",
        )
        layers = footprints.layers + (areas.layers if areas else [])
        for layer in layers:
            require(layer.has_crs or not layer.info["features"], f"{layer} has no CRS. Assign one.")
        names = dict.fromkeys(name for layer in layers for name in layer.info["fields"])
        require(
            population is None or class_name(population) in map(class_name, names),
            f"No field is named {population}. The fields: {', '.join(names) or 'none'}.",
        )
        for layer in footprints.layers if where else ():
            ids_where(layer, str(where), max_features=1)
        slope = Surface.open(str(dsm)) if dsm else None if pitch is None else float(pitch)
        rules = read_settings(settings)
        return cls(footprints, buildings is None, where, slope, areas, grid, population, rules)

    def of_map(self, damage: VectorSource) -> "Assessing":
        return replace(self, buildings=replace(damage, rule=None)) if self.own else self

    def assessed(self, survey: Survey, roles: Roles) -> Assessment:
        crs, found = survey.crs, survey.detections
        require(not is_pixels(crs), "The imagery had no georeference, so its areas are unknown.")
        footprints = read_footprints(self.buildings, survey, roles, self.where, self.own)
        outlines, rows = footprints.outlines, np.flatnonzero(footprints.selected)
        by_class = grounds_by_class(survey.coverages, roles.classes, crs)
        ignored = found.geometries[found.classes == IGNORE]
        grounds = [ground.less(ignored) for _, ground in by_class]
        damage = counted_once(found.standing, by_class, ignored)
        roofs, strays = measure_roofs(
            outlines, footprints.selected, damage, grounds, crs, roles, self.settings, self.slope
        )
        self._check(roofs, outlines)
        if survey.classes and not roles.classes:  # nothing looked for damage
            roofs = replace(roofs, seen=np.zeros_like(roofs.seen))

        fields, chosen = (
            building_fields(roofs, roles, self.settings, rows),
            footprints.features[rows],
        )
        people = zoning.population_of(chosen, self.population, self.buildings.path)
        states, totals = zoning.grand_totals(fields, roles, people)
        added = {BUILDINGS: (chosen, fields), STRAYS: _stray_layer(strays, crs, chosen.crs)}
        if self.zones or self.grid:
            added[ZONES] = self._zones(survey, roles, grounds, outlines[rows], fields, people)
            for name in (name for name in added[ZONES][1] if name.startswith("people_")):
                totals.setdefault(name, round(float(np.nansum(added[ZONES][1][name].values)), 1))
        summary = {
            "states": states,
            "totals": totals,
            "unassigned": len(strays.area),
            "roles": asdict(roles),
            "population": self.population,
            "reviewed": int((found.decisions != "").sum()),
            "settings": self.settings,
            "where": self.where,
            "slope": "dsm" if isinstance(self.slope, Surface) else self.slope,
            "damage": survey.digest,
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
        if living is not None:
            sums |= zoning.shared_people(sums, living, areas, outlines)
        return zones, zoning.zone_fields(sums, areas, grounds, survey.crs, roles)

    def _check(self, roofs: Roofs, outlines: np.ndarray) -> None:
        path = self.buildings.path
        require(
            roofs.seen.any() or self.own,
            f"No footprint of {path} lies on ground that was seen. Check that it is this site's.",
        )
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
    if not holds(to_crs, to_degrees(shapely.bounds(found.geometries).reshape(-1, 4)[:, :2], crs)):
        to_crs = crs
    fields = {
        "id": found.ids, "image": found.images, "class": found.classes,
        "area_m2": strays.area.round(4), "confidence": found.confidence,
        "near_building": strays.near_building,
    }  # fmt: skip
    layer = Features(
        to_crs, reproject(found.geometries, crs, to_crs), {}, 1 + np.arange(len(found))
    )
    return layer, {name: Column.of(values) for name, values in fields.items()}
