"""One layer of a polygon file, read as clean polygons with their classes."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely

from geodamage.errors import InputError, require, require_within
from geodamage.geo.crs import is_on_earth, is_pixels, parse_crs
from geodamage.geo.layer_list import geodatabase_tags, list_layers, reading
from geodamage.geo.polygons import IGNORE, Polygons, class_name
from geodamage.geo.runs import expand
from geodamage.limits import MAX_CLASSES, MAX_FEATURE_VERTICES, MAX_LAYER_VERTICES
from geodamage.progress import log

CLASS_FIELDS = ("class", "classname", "class_name")
PARTS_PER_FEATURE = 1 << 24
VERTEX_BYTES = 16


@dataclass(frozen=True)
class ClassRule:
    """How features get their class."""

    field: str | None = None
    renames: Mapping[str, str] | None = None
    only_class: str | None = None  # for a layer with no class field
    prefers_usual_field: bool = False  # `field` was named for another file

    @classmethod
    def of(
        cls, field: str | None, renames: Mapping[str, str] | None, classes: Sequence[str]
    ) -> "ClassRule":
        require(not isinstance(classes, str), "classes takes a list of names.")
        return cls(field, renames, class_name(classes[0]) if len(classes) == 1 else None)

    def rename(self, value: object) -> str:
        renames = {class_name(old): class_name(new) for old, new in (self.renames or {}).items()}
        return renames.get(class_name(value), class_name(value))


@dataclass(frozen=True)
class Layer:
    path: str
    name: str
    address: str
    _unclassed_as: set[str] = field(default_factory=set, compare=False)  # already checked

    def __str__(self) -> str:
        return self.path if self.name == Path(self.path).stem else f"{self.path}:{self.name}"

    @cached_property
    def info(self) -> dict[str, Any]:
        with reading(self.path):
            return pyogrio.read_info(self.address, layer=self.name)

    @cached_property
    def crs(self) -> str:
        return parse_crs(self.info["crs"] or "EPSG:4326")  # `require_crs` refuses a missing one

    @property
    def tags(self) -> dict[str, str]:
        if self.info["driver"] == "OpenFileGDB":
            return geodatabase_tags(self.address).get(self.name.casefold(), {})
        return self.info["layer_metadata"] or {}

    @property
    def is_coverage(self) -> bool:
        return self.name == "coverage" and "transform" in self.info["fields"]

    @property
    def has_crs(self) -> bool:
        return bool(self.info["crs"]) and (is_on_earth(self.crs) or is_pixels(self.crs))

    def read(self, rule: ClassRule | None = None, **filters: Any) -> Polygons:
        class_field = None if rule is None else self.class_field(rule)
        with reading(self.path):
            _, fids, wkb, values = pyogrio.raw.read(
                self.address,
                layer=self.name,
                columns=[class_field] if class_field else [],
                force_2d=True,
                return_fids=True,
                **filters,
            )
        geometries, feature = self._clean(self.parse(wkb))
        if class_field and rule:
            classes = self.classes_of(values[0], rule)[feature]
        else:
            classes = np.full(len(feature), rule and rule.only_class, object)
        part = np.arange(len(feature)) - np.searchsorted(feature, feature)
        return Polygons(
            str(self), self.crs, geometries, classes, fids[feature] * PARTS_PER_FEATURE + part
        )

    def parse(self, wkb: np.ndarray) -> np.ndarray:
        """Counted first by their bytes, since geometries take several times the memory."""
        counts = [len(each) // VERTEX_BYTES for each in wkb if each is not None]
        largest, holder = max(counts, default=0), f"A feature of {self}"
        require_within(MAX_FEATURE_VERTICES, largest, "vertices", holder, "Simplify or split it.")
        require_within(MAX_LAYER_VERTICES, sum(counts), "vertices", self, "Clip or split it.")
        return shapely.from_wkb(wkb, on_invalid="fix")

    def class_names(self, rule: ClassRule) -> list[str]:
        """Without reading any geometry."""
        if (name := self.class_field(rule)) is None:
            return [rule.only_class] if rule.only_class else []
        with reading(self.path):
            read = pyogrio.raw.read(self.address, self.name, columns=[name], read_geometry=False)
        return sorted(set(self.classes_of(read[3][0], rule)))

    def class_field(self, rule: ClassRule) -> str | None:
        fields = {name.strip().casefold(): name for name in self.info["fields"]}
        wanted = [*CLASS_FIELDS] if rule.prefers_usual_field or not rule.field else []
        wanted += [rule.field.strip().casefold()] if rule.field else []
        if found := next((fields[name] for name in wanted if name in fields), None):
            alike = [name for name in self.info["fields"] if class_name(name) == class_name(found)]
            require(len(alike) == 1, f"{self} has the fields {' and '.join(alike)}. Keep one.")
            return found
        if rule.only_class and not rule.field:
            if rule.only_class not in self._unclassed_as:
                self._require_unclassed(rule)
                self._unclassed_as.add(rule.only_class)
        elif self.info["features"]:
            raise InputError(
                f"{self} has no field named {rule.field or 'class or ClassName'}. Its fields: "
                f"{', '.join(fields.values()) or 'none'}. Name one with --class-field, "
                "or give all polygons one class with --class."
            )
        return None

    def _require_unclassed(self, rule: ClassRule) -> None:
        """All polygons are about to get one class, which is wrong if a field says otherwise."""
        with reading(self.path):
            meta, _, _, columns = pyogrio.raw.read(self.address, self.name, read_geometry=False)
        for name, values in zip(meta["fields"], columns, strict=True):
            held = {rule.rename(value) for value in values if isinstance(value, str)}
            require(
                rule.only_class not in held or len(held) == 1,
                f"The field {name} of {self} holds {list_some(sorted(held))}. "
                f"Pass --class-field {name}.",
            )
        log.warning(
            f"{self} has no class field, so all its polygons are taken as {rule.only_class}."
        )

    def classes_of(self, values: np.ndarray, rule: ClassRule) -> np.ndarray:
        require(
            values.dtype != object or not any(isinstance(value, np.ndarray) for value in values),
            f"The class field of {self} holds lists. Give each polygon one class.",
        )
        texts = [None if value != value else value for value in values.tolist()]  # NaN is null
        names = {text: rule.rename(text) for text in set(texts)}
        classes = np.array([names[text] for text in texts], object)
        if (blank := classes == "").any():
            log.warning(
                f"{self}: {blank.sum()} polygons have no class and are treated as {IGNORE}."
            )
            classes[blank] = IGNORE
        return classes

    def _clean(self, geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        polygons, feature = valid_parts(geometries)
        if dropped := len(geometries) - len(np.unique(feature)):
            log.warning(f"{self}: dropped {dropped} features that are null, empty or not polygons.")
        return polygons, feature


def valid_parts(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Single valid polygons, and the geometry that each came from."""
    # Split first: mending a multipolygon whole would cancel its parts where they overlap.
    polygons, feature = single_polygons(geometries)
    if (broken := ~shapely.is_valid(polygons)).any():
        log.debug(f"Mended {broken.sum()} invalid polygons.")
        polygons[broken] = shapely.make_valid(polygons[broken], method="structure")
        polygons, which = single_polygons(polygons)
        feature = feature[which]
    return polygons, feature


def single_polygons(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    feature = np.arange(len(geometries))
    while (many := shapely.get_type_id(geometries) > shapely.GeometryType.POLYGON).any():
        counts = np.where(many, shapely.get_num_geometries(geometries), 1)
        part, which = expand(np.zeros_like(counts), counts)
        geometries, feature = shapely.get_geometry(geometries[which], part), feature[which]
    keep = shapely.get_type_id(geometries) == shapely.GeometryType.POLYGON
    keep &= ~shapely.is_empty(geometries)
    return geometries[keep], feature[keep]


def polygon_layers(path: str) -> list[Layer]:
    return [
        Layer(path, name, address)
        for name, kind, address in list_layers(path)
        if kind and not re.search("point|linestring", kind, re.I)
    ]


def require_few_classes(names: Collection[str], holder: object) -> None:
    remedy = "Check --class-field, or merge some with --class-map."
    require_within(MAX_CLASSES, len(names), "classes", holder, remedy)


def list_some(names: Sequence[str], limit: int = 20) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if names[limit:] else "")
