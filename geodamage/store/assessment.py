"""An assessment's files: a GeoPackage of buildings, zones and stray damage, and their tables."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geodamage.errors import InputError
from geodamage.geo.crs import to_degrees
from geodamage.geo.features import Column, Features, read_features
from geodamage.geo.files import PathLike
from geodamage.geo.layer import Layer, polygon_layers
from geodamage.progress import log
from geodamage.store import geopackage
from geodamage.store.provenance import Provenance, require_format
from geodamage.store.staging import staged
from geodamage.store.styles import categorised_style, class_colours, density_style, state_colours
from geodamage.store.table import Sheet, csv_bytes, require_replaceable, xlsx_bytes

FORMAT_VERSION = 1
BUILDINGS, ZONES, STRAYS = "buildings", "zones", "unassigned_damage"
SUMMARY = "GEODAMAGE_ASSESSMENT"
TABLE_SUFFIXES = (".csv", ".xlsx")


@dataclass(frozen=True)
class Assessment:
    layers: dict[str, Features]
    summary: dict[str, Any]  # totals, states, settings, and the names of the fields that we add

    @classmethod
    def open(cls, path: PathLike) -> "Assessment":
        if (summary := read_summary(path)) is None:
            raise InputError(
                f"{path} is not an assessment. Make one from footprints with geodamage assess."
            )
        found = {layer.name: layer for layer in polygon_layers(str(path))}
        names = [name for name in summary["fields"] if name in found]
        return cls({name: read_features(found[name]) for name in names}, summary)


def summary_of(layer: Layer) -> dict[str, Any] | None:
    if (text := layer.tags.get(SUMMARY)) is None:
        return None
    summary = json.loads(text)
    require_format(layer.path, summary["format_version"], FORMAT_VERSION)
    return summary


def read_summary(path: PathLike) -> dict[str, Any] | None:
    layers = polygon_layers(str(path)) if geopackage.layer_names(Path(path)) else []
    return next((summary_of(layer) for layer in layers if layer.name == BUILDINGS), None)


def with_fields(features: Features, ours: Mapping[str, Column]) -> Features:
    """The user's fields, then ours. One of theirs that has a name of ours keeps its values."""
    reserved = {"geom", *(name.casefold() for name in ours)}
    taken, fields = reserved | {name.casefold() for name in features.fields}, {}
    for name, column in features.fields.items():
        if name.casefold() in reserved:
            fields[new := _unused(f"source_{name}", taken)] = column
            log.info(f"The field {name} is kept as {new}.")
        else:
            fields[name] = column
        reserved.add(name.casefold())
    return replace(features, fields=fields | dict(ours))


def _unused(name: str, taken: set[str]) -> str:
    while name.casefold() in taken:
        name += "_"
    taken.add(name.casefold())
    return name


def write_assessment(
    assessment: Assessment,
    package: Path | None,
    tables: Sequence[Path],
    provenance: Provenance,
    overwrite: bool,
    spare_edited: bool,
) -> None:
    layers = assessment.layers if tables else {}
    sheets = {name: _sheet(each, by_priority=name == BUILDINGS) for name, each in layers.items()}
    files = {path: data for table in tables for path, data in _contents(table, sheets).items()}
    earlier = (read_summary(package) or {}) if package else {}

    def is_ours(path: Path) -> bool:
        """A table that a crew has written in is not."""
        return path.exists() and earlier.get("tables", {}).get(path.name) == _sha(path.read_bytes())

    for path in [path for path in files if path.exists() and not (overwrite or is_ours(path))]:
        if not spare_edited:
            require_replaceable(path, files[path], overwrite)
        elif path.read_bytes() != files[path]:
            log.warning(
                f"{path} has been edited, so it is not updated. Rename it to get a new one."
            )
            del files[path]
    sums = earlier.get("tables", {}) | {path.name: _sha(data) for path, data in files.items()}
    about = {"tables": sums, "current_tables": [path.name for path in files]}
    summary = assessment.summary | about | {"format_version": FORMAT_VERSION}
    stale = [name for name in earlier.get("fields", []) if name not in assessment.layers]
    # All are written before any is replaced. The package goes last, as a rerun goes by it.
    with ExitStack() as drafts:
        if package:
            writer = drafts.enter_context(geopackage.staged_package(package, provenance))
            _write_package(writer, replace(assessment, summary=summary), stale)
        for path, content in files.items():
            drafts.enter_context(staged(path)).write_bytes(content)
        for path in (table.with_suffix(f".{ZONES}.csv") for table in tables):
            if ZONES not in layers and is_ours(path):
                path.unlink()


def _sha(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _sheet(features: Features, by_priority: bool) -> Sheet:
    """With a point inside each outline for crews to find it by, and the most urgent first."""
    points = shapely.point_on_surface(features.polygons(features.crs))
    degrees, placed = np.full((len(features), 2), np.nan), ~shapely.is_empty(points)
    degrees[placed] = to_degrees(shapely.get_coordinates(points), features.crs).round(7)
    place = {"longitude": Column.of(degrees[:, 0]), "latitude": Column.of(degrees[:, 1])}
    features = with_fields(features, place)
    if by_priority:
        rank = features.fields["priority"]
        features = features[np.lexsort((rank.values, rank.missing))]
    id_name = _unused(features.id_name, {name.casefold() for name in features.fields})
    return {id_name: features.ids.tolist()} | {k: c.plain() for k, c in features.fields.items()}


def _contents(table: Path, sheets: Mapping[str, Sheet]) -> dict[Path, bytes]:
    if table.suffix.lower() == ".xlsx":
        return {table: xlsx_bytes(sheets)}
    return {
        table if name == BUILDINGS else table.with_suffix(f".{name}.csv"): csv_bytes(
            sheet, zip(*sheet.values(), strict=True)
        )
        for name, sheet in sheets.items()
    }


def _write_package(
    package: geopackage.Writer, assessment: Assessment, stale: Sequence[str]
) -> None:
    summary = assessment.summary
    styles = {
        BUILDINGS: categorised_style("state", state_colours(summary["states"]), opacity=170),
        STRAYS: categorised_style("class", class_colours(summary["roles"]["classes"])),
        ZONES: density_style("damaged_pct"),
    }
    package.tags[SUMMARY] = json.dumps(summary)
    for name in stale:
        package.remove(name)
    for name, features in assessment.layers.items():
        _add(package, name, features)
        package.add_style(name, styles[name])


def _add(package: geopackage.Writer, name: str, features: Features) -> None:
    taken = {field.casefold() for field in features.fields}
    id_name = _unused(features.id_name, taken)
    fields = {id_name: Column.of(features.ids)} | features.fields
    kinds = set(shapely.get_type_id(features.geometries).tolist()) - {-1}
    kind = "Polygon" if kinds <= {3} else "MultiPolygon" if kinds <= {3, 6} else "Unknown"
    package.add(
        name, {key: column.values for key, column in fields.items()},
        shapely.to_wkb(features.geometries), features.crs, kind,
        field_mask=[column.missing for column in fields.values()],
        gdal_tz_offsets={key: c.zones for key, c in fields.items() if c.zones is not None},
        promote_to_multi=kind == "MultiPolygon", layer_options={"FID": id_name},
    )  # fmt: skip
