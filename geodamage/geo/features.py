"""A layer's features with all their fields, kept exactly as the file has them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import pyogrio
import shapely

from geodamage.errors import InputError
from geodamage.geo.crs import reproject, reproject_or_empty
from geodamage.geo.layer import Layer, valid_parts
from geodamage.geo.layer_list import reading
from geodamage.geo.polygons import class_name

# GDAL counts a time's offset in quarter hours from this; 0 is "unknown".
UTC = 100
# SQL's 'text', which is passed over, and its "name".
QUOTED = re.compile(r"""'[^']*'|"((?:[^"]|"")+)\"""")


@dataclass(frozen=True)
class Column:
    values: np.ndarray
    missing: np.ndarray
    zones: np.ndarray | None = None  # of dates with a time

    @classmethod
    def of(cls, values: Any, missing: np.ndarray | None = None) -> "Column":
        values = np.asarray(values)
        values = values.astype(object) if values.dtype.kind == "U" else values
        is_text = values.dtype == object
        unset = np.array([value is None for value in values], bool) if is_text else values != values
        return cls(values, unset if missing is None else unset | missing)

    def __getitem__(self, rows: np.ndarray) -> "Column":
        zones = None if self.zones is None else self.zones[rows]
        return Column(self.values[rows], self.missing[rows], zones)

    def plain(self) -> list[Any]:
        """As numbers, text, booleans and None."""
        values = self.values
        if values.dtype.kind == "M":
            values = np.datetime_as_string(values, "s" if self.zones is not None else "D")
        elif values.dtype == np.float32:
            values = values.astype(str).astype(float)  # 0.1, and not 0.10000000149
        return np.where(self.missing, None, values.astype(object)).tolist()  # type: ignore[call-overload]


@dataclass(frozen=True)
class Features:
    crs: str
    geometries: np.ndarray
    fields: dict[str, Column]
    ids: np.ndarray
    id_name: str = "fid"

    def __len__(self) -> int:
        return len(self.geometries)

    def __getitem__(self, rows: np.ndarray) -> "Features":
        fields = {name: column[rows] for name, column in self.fields.items()}
        return replace(self, geometries=self.geometries[rows], fields=fields, ids=self.ids[rows])

    def field(self, *names: str) -> str | None:
        """The field with one of these names, in any letter case."""
        own = {class_name(name): name for name in self.fields}
        return next((own[key] for name in names if (key := class_name(name)) in own), None)

    def polygons(self, crs: str) -> np.ndarray:
        """One valid polygon or multipolygon for each feature; empty if it has none."""
        parts, feature = valid_parts(reproject_or_empty(self.geometries, self.crs, crs))
        found = np.full(len(self), shapely.Polygon(), object)
        found[feature] = parts
        starts = np.flatnonzero(np.diff(feature, prepend=-1, append=-1))
        for first, past in np.column_stack([starts[:-1], starts[1:]])[np.diff(starts) > 1]:
            found[feature[first]] = shapely.union_all(parts[first:past])
        return found

    def as_polygons(self) -> "Features":
        """For a format that holds nothing else. Valid polygons stay exactly as they are."""
        kinds = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)
        odd = ~(
            np.isin(shapely.get_type_id(self.geometries), kinds) & shapely.is_valid(self.geometries)
        )
        geometries = self.geometries.copy()
        geometries[odd] = self[odd].polygons(self.crs)
        return replace(self, geometries=geometries)


def read_features(layer: Layer, **filters: Any) -> Features:
    try:
        return _read_features(layer, **filters)
    except ValueError as error:
        raise InputError(
            f"{layer} has a value that cannot be read: {error}. Correct it, or drop its field."
        ) from error


def _read_features(layer: Layer, **filters: Any) -> Features:
    def read(**options: Any) -> Any:
        with reading(layer.path):
            return pyogrio.raw.read(layer.address, layer.name, return_fids=True, **options)

    meta, ids, wkb, arrays = read(force_2d=True, datetime_as_string=True, **filters)
    fields = {}
    kinds = np.where(np.array(meta["ogr_types"], str) == "OFTString", "str", meta["dtypes"])
    for name, kind, values in zip(meta["fields"], kinds, arrays, strict=True):
        column = Column.of(values)
        if kind == "int64" and values.dtype.kind == "f" and (abs(values) >= 2**53).any():
            # With nulls among them they came as floats, which drop the last digits.
            quoted = name.replace('"', '""')
            _, found, _, (exact,) = read(columns=[name], where=f'"{quoted}" IS NOT NULL')
            by_id = dict(zip(found.tolist(), exact.tolist(), strict=True))
            column = replace(column, values=np.array([by_id.get(i, 0) for i in ids.tolist()]))
        fields[name] = _as_stored(column, str(kind))
    geometries = layer.parse(wkb)
    return Features(layer.crs, geometries, fields, ids, layer.info["fid_column"] or "fid")


def _as_stored(column: Column, kind: str) -> Column:
    values, missing = column.values, column.missing
    if kind == "datetime64[D]":
        return Column(values.astype(kind), missing)
    if kind.startswith("datetime"):
        times = [None if text is None else datetime.fromisoformat(text) for text in values]
        offsets = [time.utcoffset() if time else None for time in times]
        zones = [0 if each is None else UTC + each.total_seconds() // 900 for each in offsets]
        local = np.array([time and time.replace(tzinfo=None) for time in times], "datetime64[ms]")
        return Column(local, missing, np.array(zones, int))
    if kind.startswith(("int", "bool")):
        return Column(np.where(missing, 0, values).astype(kind), missing)
    if values.dtype == object and kind != "str":
        return Column(np.frompyfunc(_text, 1, 1)(values), missing)
    return column


def _text(value: Any) -> str | None:
    """A GeoPackage has no lists."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, np.ndarray):
        return json.dumps(value.tolist(), ensure_ascii=False)
    return value.hex() if isinstance(value, bytes) else str(value)


def ids_where(layer: Layer, where: str, **filters: Any) -> np.ndarray:
    try:
        _require_quoted_fields(layer, where)
        with reading(layer.path):
            return pyogrio.raw.read(
                layer.address, layer.name, where=where, return_fids=True, **filters
            )[1]
    except (ValueError, InputError) as error:
        raise InputError(
            f"--where {where} does not fit {layer}. Its fields: {', '.join(layer.info['fields'])}. "
            "Write SQL, with text in single quotes: \"use = 'home'\"."
        ) from error


def _require_quoted_fields(layer: Layer, where: str) -> None:
    """In a GeoPackage, a misspelt field in double quotes would pass for text."""
    own = (*layer.info["fields"], layer.info["fid_column"] or "fid", layer.info["geometry_name"])
    for name in QUOTED.findall(where):
        if name and name.replace('""', '"').casefold() not in map(str.casefold, own):
            raise ValueError(name)


def joined(parts: Sequence[Features]) -> Features:
    """Several layers as one. Their own ids, which would collide, become a field."""
    if len(parts) == 1:
        return parts[0]
    tables = [{**part.fields, "source_fid": Column.of(part.ids)} for part in parts]
    fields = {
        name: _joined([table.get(name) for table in tables], [len(part) for part in parts])
        for name in dict.fromkeys(name for table in tables for name in table)
    }
    geometries = np.concatenate([reproject(p.geometries, p.crs, parts[0].crs) for p in parts])
    return Features(parts[0].crs, geometries, fields, 1 + np.arange(len(geometries)))


def _joined(columns: Sequence[Column | None], lengths: Sequence[int]) -> Column:
    """A field that layers type differently becomes text."""
    parts = [c.plain() if c else [None] * count for c, count in zip(columns, lengths, strict=True)]
    values = Column.of(np.array([value for part in parts for value in part], object))
    kinds = {column.values.dtype.kind for column in columns if column}
    if kind := {"b": bool, "i": np.int64, "f": float, "fi": float}.get("".join(sorted(kinds))):
        return replace(values, values=np.where(values.missing, 0, values.values).astype(kind))
    return _as_stored(values, "text")
