"""Prediction files: a band of scores per class, and the rule that turns scores into masks."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geodamage.errors import require, require_within
from geodamage.geo.box import Box
from geodamage.geo.files import without_query
from geodamage.geo.polygons import ON_ROOFS, OUTLINES, class_name
from geodamage.geo.raster import Raster, is_unwritten, open_raster
from geodamage.geo.scene import Scene
from geodamage.limits import MAX_CLASSES
from geodamage.store.geotiff import Tile, write_geotiff
from geodamage.store.provenance import TAG, Provenance, require_format

FORMAT_VERSION = 1
NODATA = 255
FLOOR = 5
THRESHOLD = 50
EDGE_SCORE = 55  # the most that a building scores on its very edge
BUILDING = "building"  # stands for all grades together
SCENE_TAG = "GEODAMAGE_SCENE"


@dataclass(frozen=True)
class Band:
    name: str
    threshold: float | None = None
    group: str | None = None  # classes of one group exclude each other
    graded: bool = False  # its group marks buildings, and each building gets one of its classes
    min_area: float | None = None  # smaller regions are specks
    min_confidence: float | None = None  # and so are those with a lower mean score

    @property
    def tags(self) -> dict[str, str]:
        cutoffs = {"min_area": self.min_area, "min_confidence": self.min_confidence}
        least = {name: f"{value:g}" for name, value in cutoffs.items() if value is not None}
        if self.group:
            return {"group": self.group} | ({"graded": "yes"} if self.graded else {}) | least
        return {"threshold": f"{self.threshold or THRESHOLD:g}"} | least


class Mask(NamedTuple):
    """Where one class is, or one of some grades, with the scores of each."""

    where: np.ndarray
    scores: np.ndarray


def mask_classes(bands: Sequence[Band]) -> list[list[int]]:
    """The bands behind each of `masks`."""
    found: dict[object, list[int]] = {}
    for index, band in enumerate(bands):
        found.setdefault(band.group if band.graded else index, []).append(index)
    return list(found.values())


def masks(bands: Sequence[Band], scores: np.ndarray) -> list[Mask]:
    plain = [index for index, band in enumerate(bands) if not band.graded]
    own = scores if len(plain) == len(bands) else scores[plain]
    each, found = dict(zip(plain, _class_masks([bands[i] for i in plain], own), strict=True)), []
    for members in mask_classes(bands):
        if (band := bands[members[0]]).graded:
            building = scores[members].sum(0, dtype=np.int16) >= (band.threshold or THRESHOLD)
            found.append(Mask(building, scores[members]))
        elif band.group and band.name in OUTLINES:  # which its damage would else cut away
            whole = [
                i for i, other in enumerate(bands)
                if other.group == band.group and other.name in (band.name, *ON_ROOFS)
            ]  # fmt: skip
            total = scores[whole].sum(0, dtype=np.uint8).clip(max=100)
            found.append(Mask(np.any([each[i] for i in whole], 0), total[None]))
        else:
            found.append(Mask(each[members[0]], scores[members[0]][None]))
    return found


def _class_masks(bands: Sequence[Band], scores: np.ndarray) -> list[np.ndarray]:
    """Where each class is, from scores in percent that are 0 on invalid pixels."""
    masks = [
        scores[i] >= np.uint8(np.ceil(band.threshold or THRESHOLD)) for i, band in enumerate(bands)
    ]
    for group in {band.group for band in bands} - {None}:
        members = [i for i, band in enumerate(bands) if band.group == group]
        best = scores[members].max(0)
        beats_background = best >= 100 - scores[members].sum(0, dtype=np.int16)
        unclaimed = np.ones_like(beats_background)
        for i in members:
            leads = (scores[i] == best) & unclaimed
            masks[i] = leads & (masks[i] if bands[i].threshold else beats_background)
            unclaimed &= ~leads
    return masks


def write_prediction(
    path: Path,
    scene: Scene,
    bands: Sequence[Band],
    tiles: Iterable[Tile],
    provenance: Provenance,
    **options: Any,
) -> int:
    about = {
        "format_version": FORMAT_VERSION,
        "sources": [without_query(source) for source in scene.paths],
        "before": [without_query(source) for source in scene.before.paths],
        "shift": scene.shift,
        "white_level": scene.white,
        "date": scene.date,
        "near_buildings": provenance.settings["near_buildings"],
    }
    tags = {TAG: provenance.text, SCENE_TAG: json.dumps(about)}
    named = [(band.name, band.tags) for band in bands]
    options = {"nodata": NODATA, "photometric": "minisblack", "interleave": "band"} | options
    return write_geotiff(path, scene.grid, tiles, tags, named, **options)


def _percent(path: str, tags: Mapping[str, str], name: str) -> float | None:
    text = tags.get(name)
    require(
        text is None or (re.fullmatch(r"\s*\d+(\.\d*)?\s*", text) and 1 <= float(text) <= 100),
        f"{path} has the {name} tag '{text}'. It must be a percentage, such as 50.",
    )
    return None if text is None else float(text)


def _min_area(path: str, text: str | None) -> float | None:
    require(
        text is None or re.fullmatch(r"\s*\d+(\.\d*)?(e[+-]\d\d)?\s*", text),
        f"{path} has the min_area tag '{text}'. It must be square metres, such as 0.5.",
    )
    return None if text is None else float(text)


@dataclass(frozen=True)
class Prediction:
    raster: Raster
    bands: tuple[Band, ...]
    about: dict[str, Any]

    @classmethod
    def open(cls, path: str) -> "Prediction":
        with open_raster(path) as dataset:
            names = [class_name(text) for text in dataset.descriptions]
            require(
                set(dataset.dtypes) == {"uint8"} and all(names) and len(set(names)) == len(names),
                f"{path} is not a prediction, which has one 8-bit band named for each class. "
                "Run geodamage predict first.",
            )
            require_within(MAX_CLASSES, len(names), "classes", path, "Keep fewer bands.")
            tags = [{k.lower(): v for k, v in dataset.tags(i).items()} for i in dataset.indexes]
            raster = Raster.describe(path, dataset)
        about = json.loads(raster.tags.get(SCENE_TAG, "{}"))
        require_format(path, about.get("format_version", 1), FORMAT_VERSION)
        bands = (
            Band(
                name,
                _percent(path, band, "threshold"),
                band.get("group"),
                "graded" in band,
                _min_area(path, band.get("min_area")),
                _percent(path, band, "min_confidence"),
            )
            for name, band in zip(names, tags, strict=True)
        )
        return cls(raster, tuple(bands), about)

    @property
    def name(self) -> str:
        return Path(self.raster.path).stem

    @property
    def classes(self) -> list[str]:
        return [band.name for band in self.bands]

    def with_thresholds(self, thresholds: Mapping[str, float]) -> "Prediction":
        """A least confidence goes with the threshold that it was chosen for."""
        bands = (
            replace(b, threshold=thresholds[key], min_confidence=None)
            if (key := BUILDING if b.graded else b.name) in thresholds
            else b
            for b in self.bands
        )
        return replace(self, bands=tuple(bands))

    def with_min_area(self, area: float | None) -> "Prediction":
        """In place of the model's own for damage. A building's may only be raised."""
        bands = (
            replace(b, min_area=None) if area is not None and b.name not in OUTLINES else b
            for b in self.bands
        )
        return replace(self, bands=tuple(bands))

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray] | None:
        """Scores, 0 where invalid, and validity; None where the file stores nothing."""
        inside = box & self.raster.grid.box
        with self.raster.opened() as dataset:
            if not inside.area or (dataset.nodata == NODATA and is_unwritten(dataset, inside)):
                return None
            scores = np.full((len(self.bands), *box.shape), NODATA, np.uint8)
            dataset.read(window=inside.window, out=scores[:, *inside.within(box)])
        if scores.max() <= 100:
            return scores, np.ones(box.shape, bool)
        known = scores != NODATA
        scores *= known
        require(
            scores.max() <= 100,
            f"{self.raster.path} is not a prediction: it has values above 100. "
            "Run geodamage predict first.",
        )
        return scores, known.all(0)
