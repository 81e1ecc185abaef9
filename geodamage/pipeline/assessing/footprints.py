"""Reading the buildings to assess."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from geodamage.errors import InputError, require
from geodamage.geo.features import Features, ids_where, joined, read_features
from geodamage.geo.grid import Grid
from geodamage.geo.layer import Layer
from geodamage.geo.polygons import (
    IGNORE,
    OUTLINES,
    Polygons,
    class_name,
    extents_message,
    search_bounds,
)
from geodamage.geo.vectors import VectorSource, require_crs
from geodamage.pipeline.inputs.survey import Survey
from geodamage.progress import log
from geodamage.repair.rules import Roles
from geodamage.store.assessment import BUILDINGS, summary_of
from geodamage.store.damage import Coverage, is_damage_file
from geodamage.store.review import REJECTED

# Of a layer with more features, such as a country's, only those around the imagery are listed.
LISTED_WHOLE, AROUND_METRES = 1_000_000, 1000
# Features further than this from all imagery are in the wrong place or the wrong CRS.
ASTRAY_METRES = 20_000
MAP_FIELDS = ("image", "class", "area_m2")
RENAMED = {"confidence": "outline_confidence"}  # beside a state, it would seem to be of that


@dataclass(frozen=True)
class Footprints:
    features: Features
    outlines: np.ndarray  # in the survey's CRS
    selected: np.ndarray  # by --where. The others still take their own damage.


def read_footprints(
    source: VectorSource, survey: Survey, roles: Roles, where: str | None, own: bool
) -> Footprints:
    """`own` says that the source is the map itself, which may have found no building."""
    parts, selected = [], []
    is_mapped = (
        not source.in_folder and source.layers[0].name != BUILDINGS and is_damage_file(source.path)
    )
    for layer in dict.fromkeys(source.layer_for(each.image) for each in survey.coverages):
        features = read_near(layer, survey.coverages)
        parts.append(
            features := _mapped_buildings(features, survey, roles) if is_mapped else features
        )
        selected.append(np.isin(features.ids, ids_where(layer, where) if where else features.ids))
    features, chosen = joined(parts), np.concatenate(selected)
    require(len(features) or own, f"{source.path} holds no footprint.")
    require(chosen.any() or not len(features), f"--where {where} selects none of the buildings.")
    if own and not roles.grades:  # the list gives the image and the area, and the class is one
        kept = {
            RENAMED.get(name, name): column
            for name, column in features.fields.items()
            if name.lower() not in MAP_FIELDS
        }
        features = replace(features, fields=kept)
    outlines = features.polygons(survey.crs)
    if is_mapped:
        outlines = _with_gaps_closed(outlines, survey.detections.standing.geometries)
    return Footprints(features, outlines, chosen)


def read_near(layer: Layer, coverages: Sequence[Coverage]) -> Features:
    """The layer's features, less any fields that an earlier assessment gave them."""
    require_crs(layer, coverages[0].image, coverages[0].grid)
    filters = {}
    if layer.info["features"] > LISTED_WHOLE:
        log.warning(f"{layer} is large, so only what lies around the imagery is listed.")
        filters["mask"] = shapely.union_all(_surroundings(coverages, AROUND_METRES, layer.crs))
    features = read_features(layer, **filters)
    placed = features.geometries[~np.isnan(shapely.bounds(features.geometries)[:, 0])]
    if (
        len(placed)
        and not shapely.STRtree(placed)
        .query(_surroundings(coverages, ASTRAY_METRES, layer.crs))
        .size
    ):
        polygons = replace(Polygons.plain(placed, layer.crs), origin=str(layer))
        raise InputError(extents_message(polygons, coverages[0].image, coverages[0].grid))
    earlier = (summary_of(layer) or {}).get("fields", {}).get(layer.name, [])
    return replace(features, fields={k: v for k, v in features.fields.items() if k not in earlier})


def _surroundings(coverages: Sequence[Coverage], metres: float, crs: str) -> np.ndarray:
    def grown(grid: Grid) -> Grid:
        return grid.crop(grid.box.grow(round(metres / grid.resolution)))

    return shapely.box(*np.array([search_bounds(grown(c.grid), crs) for c in coverages]).T)


def _mapped_buildings(features: Features, survey: Survey, roles: Roles) -> Features:
    """Of a damage file: its outlines, or else whatever is not the damage being assessed."""
    classes = [class_name(value) for value in features.fields[features.field("class") or ""].values]
    is_building = np.isin(classes, OUTLINES)
    if not is_building.any():
        is_building = ~np.isin(classes, [IGNORE, *([] if roles.grades else roles.classes)])
    rejected = set(survey.detections.ids[survey.detections.decisions == REJECTED])
    return features[
        is_building & np.array([k not in rejected for k in features.fields["id"].values], bool)
    ]


def _with_gaps_closed(outlines: np.ndarray, damage: np.ndarray) -> np.ndarray:
    """A model may see no building where the roof is gone. A gap with no damage is a courtyard."""
    outlines, spots = outlines.copy(), shapely.STRtree(shapely.point_on_surface(damage))
    for row in np.flatnonzero(shapely.get_num_interior_rings(outlines)):
        shell, *rings = shapely.get_rings(outlines[row])
        yards = [ring for ring in rings if not spots.query(shapely.Polygon(ring), "contains").size]
        outlines[row] = shapely.Polygon(shell, yards)
    return outlines
