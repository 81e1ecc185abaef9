"""All that a report shows: the facts for its template, and the content for its scripts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import shapely

from geodamage.geo.crs import area_scale
from geodamage.geo.overlay import own_areas
from geodamage.geo.polygons import HOLES, IGNORE, OUTLINES, TARPS
from geodamage.repair.flights import Ground, by_precedence, counted_once, grounds_by_class
from geodamage.reporting import content, tiles
from geodamage.reporting.canvas import Canvas
from geodamage.store import review
from geodamage.store.assessment import BUILDINGS, ZONES, Assessment
from geodamage.store.damage import Coverage
from geodamage.store.detections import Detections
from geodamage.store.styles import (
    DENSITY_BREAKS,
    OUTCOMES,
    RAMP,
    Colour,
    class_colours,
    state_colours,
)
from geodamage.version import __version__


class Pyramid(NamedTuple):
    folder: str
    names: list[str]


@dataclass
class PageData:
    title: str
    canvas: Canvas
    coverages: Sequence[Coverage]
    detections: Detections
    fingerprint: str
    missing: Sequence[str]  # images whose files were not found
    assessment: Assessment | None = None
    accuracy: dict[str, Any] | None = None
    mistakes: Sequence[content.Mistake] = ()
    tiles: Pyramid | None = None
    before: Pyramid | None = None

    def __post_init__(self) -> None:
        self.ignored = self.detections.geometries[self.detections.classes == IGNORE]
        self.detections = self.detections[self.detections.classes != IGNORE]
        names = dict.fromkeys(name for each in self.coverages for name in each.classes)
        self.colours, self.crs = _css(class_colours(list(names))), self.canvas.grid.crs
        self.in_pixels = self.canvas.grid.in_pixels
        self.unit = "px" if self.in_pixels else "m²"

    @property
    def tile_folders(self) -> list[str]:
        return [each.folder for each in (self.tiles, self.before) if each]

    @cached_property
    def _counted(self) -> Detections:
        """Where images overlap, only the one that counts adds to the totals."""
        if self.in_pixels:
            return self.detections
        grounds = grounds_by_class(self.coverages, list(self.colours), self.crs)
        return counted_once(self.detections, grounds, self.ignored)

    @cached_property
    def _states(self) -> dict[str, str]:
        return _css(state_colours(self.assessment.summary["states"])) if self.assessment else {}

    def facts(self) -> dict[str, Any]:
        standing, decisions = self._counted.standing, Counter(self.detections.decisions)
        placed = self.canvas.place(standing.geometries, self.crs, standing.images)
        mapped_pixel = abs(self.canvas.grid.transform.determinant)
        sizes = area_scale(self.crs, standing.geometries) * mapped_pixel
        is_outline = np.isin(standing.classes, OUTLINES)
        rank = np.isin(standing.classes, TARPS).astype(int) - np.isin(standing.classes, HOLES)
        for layer in (is_outline, ~is_outline):  # damage lies on an outline, and not in its place
            sizes[layer] *= own_areas(placed[layer], rank[layer])
        classes = [
            {"name": name, "colour": colour, "polygons": rows.sum(), "size": sizes[rows].sum()}
            for name, colour in self.colours.items()
            for rows in [standing.classes == name]
        ]
        seen = None if self.in_pixels else Ground.of(self.coverages, self.crs).pieces
        return {
            "title": self.title,
            "version": __version__,
            "images": by_precedence(self.coverages),
            "dates": sorted({each.date for each in self.coverages if each.date}),
            "missing": self.missing,
            "has_before": self.before is not None,
            "seen_m2": None if seen is None else shapely.area(seen) @ area_scale(self.crs, seen),
            "unit": self.unit,
            "classes": classes,
            "detections": len(self._counted),
            "reviewed": len(self.detections) - decisions[""],
            "rejected": decisions[review.REJECTED],
            "assessment": self.assessment and self.assessment.summary,
            "state_colours": self._states,
            "lists": list(self.assessment.layers) if self.assessment else [],
            "accuracy": self.accuracy,
        }

    def content(self) -> dict[str, Any]:
        canvas, found = self.canvas, self.detections
        counted = set(self._counted.ids)
        counts = np.array([key in counted for key in found.ids], bool)
        ground = [
            canvas.place(np.array([c.outline(self.crs)]), self.crs, c.image) for c in self.coverages
        ]
        data: dict[str, Any] = {
            "width": canvas.grid.width,
            "height": canvas.grid.height,
            "resolution": None if self.in_pixels else canvas.grid.resolution,
            "unit": self.unit,
            "steps": content.STEPS,
            "tiles": {"size": tiles.TILE, "top": tiles.top_level(canvas)},
            "after": self.tiles and self.tiles._asdict(),
            "before": self.before and self.before._asdict(),
            "classes": [
                {"name": name, "colour": colour, "outline": name in OUTLINES}
                for name, colour in self.colours.items()
            ],
            "states": list(self._states.items()),
            "density": list(
                zip(DENSITY_BREAKS[1:], _css(dict(enumerate(RAMP))).values(), strict=True)
            ),
            "coverage": content.outlines(np.concatenate(ground)),
            "images": [each.image for each in self.coverages],
            "damage": content.damage_content(found, counts, canvas, list(self.colours)),
            "review": {
                "format": review.FORMAT,
                "format_version": review.FORMAT_VERSION,
                "damage": self.fingerprint,
            },
        }
        if assessment := self.assessment:
            for name in {BUILDINGS, ZONES} & set(assessment.layers):
                ours = assessment.summary["fields"][name]
                data[name] = content.feature_content(assessment.layers[name], ours, canvas)
        if self.accuracy is not None:
            colours = _css({"false": OUTCOMES["FP"], "missed": OUTCOMES["FN"]})
            data["mistakes"] = content.mistake_content(self.mistakes) | {"colours": colours}
        return data


def _css(colours: Mapping[Any, Colour]) -> dict[Any, str]:
    return {name: f"#{bytes(colour).hex()}" for name, colour in colours.items()}
