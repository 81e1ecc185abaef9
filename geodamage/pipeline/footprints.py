"""Reading the buildings to assess."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from geodamage.errors import require
from geodamage.geo.features import Features, ids_where, joined, read_features
from geodamage.geo.grid import Grid
from geodamage.geo.layer import Layer
from geodamage.geo.polygons import Polygons, class_name, extents_message, search_bounds
from geodamage.geo.vectors import VectorSource, require_crs
from geodamage.progress import log
from geodamage.repair.rules import OUTLINES
from geodamage.store.assessment import summary_of
from geodamage.store.damage import Coverage, is_damage_file

# Of a layer with more features, such as a country's, only those around the imagery are listed.
LISTED_WHOLE, AROUND_METRES = 1_000_000, 1000
# Features further than this from all imagery are in the wrong place or the wrong CRS.
ASTRAY_METRES = 20_000


@dataclass(frozen=True)
class Footprints:
    features: Features
    selected: np.ndarray  # by --where. The others still take their own damage.


def read_footprints(
    source: VectorSource, coverages: Sequence[Coverage], where: str | None
) -> Footprints:
    parts, selected = [], []
    for layer in dict.fromkeys(source.layer_for(each.image) for each in coverages):
        features = read_near(layer, coverages)
        if "confidence" in features.fields and is_damage_file(layer.path):
            features = _outlines_only(features)
        parts.append(features)
        selected.append(np.isin(features.ids, ids_where(layer, where) if where else features.ids))
    found = Footprints(joined(parts), np.concatenate(selected))
    require(len(found.features), f"{source.path} holds no footprint.")
    require(found.selected.any(), f"--where {where} selects none of the buildings.")
    return found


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
        require(False, extents_message(polygons, coverages[0].image, coverages[0].grid))
    earlier = (summary_of(layer) or {}).get("fields", {}).get(layer.name, [])
    return replace(features, fields={k: v for k, v in features.fields.items() if k not in earlier})


def _surroundings(coverages: Sequence[Coverage], metres: float, crs: str) -> np.ndarray:
    def grown(grid: Grid) -> Grid:
        return grid.crop(grid.box.grow(round(metres / grid.resolution)))

    return shapely.box(*np.array([search_bounds(grown(c.grid), crs) for c in coverages]).T)


def _outlines_only(features: Features) -> Features:
    """One run may have mapped both the buildings and the damage on them."""
    is_outline = np.isin(
        [class_name(v) for v in features.fields[features.field("class") or ""].values], OUTLINES
    )
    return features[is_outline] if is_outline.any() else features
