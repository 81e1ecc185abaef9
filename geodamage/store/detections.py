"""Damage polygons as later steps take them, from a damage file, edited or not, or elsewhere."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import shapely

from geodamage.errors import require
from geodamage.geo.crs import crs_name, reproject_or_empty
from geodamage.geo.features import read_features
from geodamage.geo.files import digest
from geodamage.geo.layer import ClassRule, Layer
from geodamage.geo.polygons import IGNORE, describe_extent
from geodamage.progress import log
from geodamage.store.geopackage import unedited
from geodamage.store.provenance import TAG, Provenance
from geodamage.store.review import REJECTED, Review


@dataclass(frozen=True)
class Detections:
    geometries: np.ndarray  # a valid polygon or multipolygon each
    classes: np.ndarray
    ids: np.ndarray
    images: np.ndarray  # "" for a polygon that counts wherever it lies, as one drawn by hand does
    confidence: np.ndarray  # NaN if no model gave one
    decisions: np.ndarray

    @classmethod
    def read(cls, layer: Layer, rule: ClassRule, crs: str, own: bool, image: str) -> "Detections":
        """`own` says that it is a damage file's layer, with the fields of one."""
        class_field = layer.class_field(rule)
        wanted = [name for name in (class_field, *["id", "image", "confidence"] * own) if name]
        features = read_features(layer, columns=wanted)

        def column(name: str | None, default: object) -> np.ndarray:
            if name not in features.fields:
                return np.full(len(features), default, object)
            found = features.fields[name]
            return np.where(found.missing, np.array(default, object), found.values)

        is_clean = (
            own and layer.address.endswith(".gpkg") and unedited(Path(layer.path), layer.name)
        )
        geometries = features.geometries if is_clean else features.polygons(layer.crs)
        classes, ids = (
            layer.classes_of(column(class_field, rule.only_class), rule),
            column("id", ""),
        )
        for row in np.flatnonzero(ids == ""):
            shape = shapely.to_wkb(shapely.normalize(geometries[row]), byte_order=1)
            ids[row] = hashlib.sha256(classes[row].encode() + shape).hexdigest()[:16]
        found = cls(
            _placed(layer, geometries, crs), classes, ids, column("image", image),
            column("confidence", np.nan).astype(float), np.full(len(ids), "", object),
        )  # fmt: skip
        if (empty := shapely.is_empty(geometries)).any():
            log.warning(f"{layer}: dropped {empty.sum()} features that are null or not polygons.")
        return found[~shapely.is_empty(found.geometries)]

    @classmethod
    def joined(cls, parts: Sequence["Detections"]) -> "Detections":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray) -> "Detections":
        return Detections(*(getattr(self, field.name)[rows] for field in fields(self)))

    def reviewed(self, review: Review | None, fingerprint: str, path: str) -> "Detections":
        return (
            replace(self, decisions=review.of(self.ids, self.classes, fingerprint, path))
            if review
            else self
        )

    @property
    def standing(self) -> "Detections":
        """Those that count: neither rejected nor marked to be ignored."""
        return self[(self.decisions != REJECTED) & (self.classes != IGNORE)]

    @property
    def digest(self) -> str:
        """Changes when a polygon comes, goes or is reshaped."""
        sizes = np.rint(
            np.append(shapely.area(self.geometries), shapely.bounds(self.geometries)) * 100
        )
        return digest(
            [" ".join(self.ids), " ".join(self.classes), hashlib.sha256(sizes).hexdigest()]
        )


def _placed(layer: Layer, geometries: np.ndarray, crs: str) -> np.ndarray:
    placed = reproject_or_empty(geometries, layer.crs, crs)
    if (lost := shapely.is_empty(placed) & ~shapely.is_empty(geometries)).any():
        extent = describe_extent(shapely.get_coordinates(geometries[lost]))
        cause = f"{lost.sum()} features at {extent} in {crs_name(layer.crs)}, far from the imagery"
        require(not shapely.is_empty(placed).all(), f"{layer} has only {cause}. Check its CRS.")
        log.warning(f"{layer}: dropped {cause}.")
    return placed


def fingerprint(layer: Layer) -> str:
    """Names the run that made a damage file, whatever has been edited since."""
    made = Provenance.parse(layer.tags.get(TAG))
    return digest([made.settings, made.stamp] if made else [layer.name, layer.info["total_bounds"]])
