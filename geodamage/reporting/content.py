"""What the page's scripts are given: outlines in the canvas's pixels, and their facts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from geodamage.geo.crs import area_scale, to_degrees
from geodamage.geo.features import Column, Features
from geodamage.geo.overlay import in_threads
from geodamage.reporting.canvas import Canvas
from geodamage.store.detections import Detections

# Outlines are stored in steps of a quarter pixel, and may be off by under a pixel.
STEPS, TOLERANCE = 4, 0.75
SAFE_INTEGER = 2**53


@dataclass(frozen=True)
class Mistake:
    kind: str  # "false" or "missed"
    image: str
    name: str  # its class
    size: float  # of the wrong part, in the canvas's units squared
    outline: shapely.Geometry  # in the canvas's pixels


def outlines(geometries: np.ndarray) -> dict[str, list[int]]:
    """Flat lists, which a browser parses fastest: each point is a step from the one before."""
    parts, feature = shapely.get_parts(in_threads(_simpler, geometries), return_index=True)
    rings, part = shapely.get_rings(parts, return_index=True)
    points = np.rint(STEPS * shapely.get_coordinates(rings)).astype(np.int64)
    return {
        "rings": np.bincount(feature[part], minlength=len(geometries)).tolist(),
        "points": shapely.get_num_coordinates(rings).tolist(),
        "steps": np.diff(points, axis=0, prepend=0).ravel().tolist(),
    }


def _simpler(geometries: np.ndarray) -> np.ndarray:
    simple = shapely.simplify(geometries, TOLERANCE, preserve_topology=False)
    return np.where(shapely.is_empty(simple), geometries, simple)


def damage_content(
    found: Detections, counts: np.ndarray, canvas: Canvas, classes: Sequence[str]
) -> dict[str, Any]:
    """`counts` is whether a polygon's image is the one that counts where it lies."""
    crs, images = canvas.grid.crs, list(dict.fromkeys(found.images))
    class_number, image_number = ({k: i for i, k in enumerate(each)} for each in (classes, images))
    return {
        "shapes": outlines(canvas.place(found.geometries, crs, found.images)),
        "id": found.ids.tolist(),
        "kind": [class_number[name] for name in found.classes],
        "images": images,
        "image": [image_number[name] for name in found.images],
        "size": (shapely.area(found.geometries) * area_scale(crs, found.geometries))
        .round(4)
        .tolist(),
        "confidence": Column.of(found.confidence.round(3)).plain(),
        "superseded": np.flatnonzero(~counts).tolist(),
        "decisions": {k: v for k, v in zip(found.ids, found.decisions, strict=True) if v},
    }


def feature_content(features: Features, ours: Sequence[str], canvas: Canvas) -> dict[str, Any]:
    polygons = features.polygons(canvas.grid.crs)
    points, place = shapely.point_on_surface(polygons), np.full((len(features), 2), np.nan)
    place[~shapely.is_empty(points)] = to_degrees(shapely.get_coordinates(points), canvas.grid.crs)
    return {
        "shapes": outlines(canvas.place(polygons, canvas.grid.crs)),
        "id": _for_script(Column.of(features.ids)),
        "longitude": Column.of(place[:, 0].round(6)).plain(),
        "latitude": Column.of(place[:, 1].round(6)).plain(),
        # Pairs and not a mapping, in which a field named __proto__ would be special.
        "own": [[k, _for_script(c)] for k, c in features.fields.items() if k not in ours],
        "ours": [[k, _for_script(c)] for k, c in features.fields.items() if k in ours],
    }


def _for_script(column: Column) -> list[Any]:
    """JavaScript would round a long id, and JSON has no infinity."""
    values = column.plain()
    if column.values.dtype.kind in "if" and (abs(column.values) >= SAFE_INTEGER).any():
        return [None if value is None else str(value) for value in values]
    return values


def mistake_content(mistakes: Sequence[Mistake]) -> dict[str, Any]:
    return {
        "shapes": outlines(np.array([each.outline for each in mistakes], object)),
        "facts": [[each.kind, each.image, each.name, round(each.size, 4)] for each in mistakes],
    }
