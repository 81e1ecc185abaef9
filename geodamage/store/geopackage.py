"""Layers added to a GeoPackage, leaving whatever else it holds untouched.

A path that ends in .gdb is handed on to the writer of geodatabases.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely

from geodamage.errors import require
from geodamage.geo.layer_list import list_layers
from geodamage.store import geodatabase
from geodamage.store.geodatabase import GeodatabaseWriter, is_geodatabase, legal_name
from geodamage.store.layer_writing import write_layer
from geodamage.store.provenance import TAG, Provenance
from geodamage.store.staging import staged, tidy, write_error

SUFFIXES = (".gpkg", ".gdb")
WRITTEN = "GEODAMAGE_WRITTEN"
REGISTERS = ("extensions", "geometry_columns", "metadata_reference", "ogr_contents", "contents")
BATCH_POINTS = 500_000


def require_suffix(path: Path, *suffixes: str) -> None:
    require(path.suffix.lower() in suffixes, f"{path} must end in {' or '.join(suffixes)}.")


def layer_names(path: Path) -> list[str]:
    return (
        [layer.name for layer in list_layers(str(path))]
        if path.is_file() or any(path.glob("*"))
        else []
    )


def is_current(path: Path, layers: Sequence[str], provenance: Provenance, overwrite: bool) -> bool:
    tidy(path)
    wanted = {(legal_name(name) if is_geodatabase(path) else name).casefold() for name in layers}
    present = [name for name in layer_names(path) if name.casefold() in wanted]
    states = [provenance.is_current(path, unedited(path, name), overwrite) for name in present]
    return len(present) == len(layers) and all(states)


def is_outdated(path: Path, layers: Sequence[str], provenance: Provenance) -> bool:
    """Whether the layers are as geodamage wrote them, but for another job."""
    stored = [unedited(path, name) for name in layer_names(path) if name in layers]
    return all(each is not None and each != provenance for each in stored)


def is_edited_result(path: Path, layer: str, provenance: Provenance) -> bool:
    """Whether this very job made the layer, and someone has changed it since."""
    made = layer in layer_names(path) and Provenance.parse(_tags(path, layer).get(TAG))
    return bool(made and made.without_aside == provenance.without_aside) and not unedited(
        path, layer
    )


def _tags(path: Path, layer: str) -> dict[str, str]:
    return pyogrio.read_info(path, layer=layer)["layer_metadata"] or {}


def unedited(path: Path, layer: str) -> Provenance | None:
    """The layer's provenance, unless someone has changed the layer since."""
    if is_geodatabase(path):
        return geodatabase.unedited(path, layer)
    tags = _tags(path, layer)
    with closing(read_only(path)) as database:
        query = "SELECT last_change FROM gpkg_contents WHERE table_name = ?"
        changed = database.execute(query, [layer]).fetchone()
    return Provenance.parse(tags.get(TAG)) if changed == (tags.get(WRITTEN),) else None


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


class PackageWriter:
    def __init__(self, path: Path, provenance: Provenance) -> None:
        self.path = path
        self.time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self.tags = {TAG: provenance.text, WRITTEN: self.time}
        self.layers: list[str] = []

    def add(self, layer: str, *content: Any, **options: Any) -> None:
        """Replace the layer on the first call, and extend it on later ones."""
        if layer in self.layers:
            write_layer(self.path, layer, *content, append=True, **options)
            return
        # Version 1.2 opens without a warning in older QGIS and ArcGIS.
        options |= {"layer_metadata": self.tags, "dataset_options": {"VERSION": "1.2"}}
        write_layer(self.path, layer, *content, driver="GPKG", **options)
        self.layers.append(layer)

    def remove(self, layer: str) -> None:
        """Drop a layer of an earlier result, unless someone has edited it."""
        if layer in layer_names(self.path) and unedited(self.path, layer):
            with closing(sqlite3.connect(self.path)) as database, database:
                for table in (layer, f"rtree_{layer}_geom"):
                    database.execute(f'DROP TABLE IF EXISTS "{table}"')
                for table in REGISTERS:
                    database.execute(f"DELETE FROM gpkg_{table} WHERE table_name = ?", [layer])

    def add_style(self, layer: str, qml: str) -> None:
        """Embed a QGIS style, as the default unless the user has saved one."""
        has_styles = "layer_styles" in layer_names(self.path)
        theirs = 0
        if has_styles:
            with closing(sqlite3.connect(self.path)) as database, database:
                rows = "FROM layer_styles WHERE f_table_name = ? AND"
                database.execute(f"DELETE {rows} styleName = 'geodamage'", [layer])
                (theirs,) = database.execute(
                    f"SELECT count(*) {rows} useAsDefault", [layer]
                ).fetchone()
        row = {
            "f_table_catalog": "", "f_table_schema": "", "f_table_name": layer,
            "f_geometry_column": "geom", "styleName": "geodamage", "styleQML": qml, "styleSLD": "",
            "useAsDefault": not theirs, "description": "", "owner": "", "ui": "",
            "update_time": np.datetime64(self.time[:-1]),
        }  # fmt: skip
        fields = {name: [value] for name, value in row.items()}
        options: dict[str, Any] = {} if has_styles else {"layer_options": {"FID": "id"}}
        write_layer(self.path, "layer_styles", fields, append=has_styles, **options)


Writer = PackageWriter | GeodatabaseWriter


class BatchedLayer:
    """Takes polygons as they come, and writes them in batches of bounded size."""

    def __init__(self, package: Writer, name: str, fields: Mapping[str, Any], crs: str) -> None:
        self.package, self.name, self.fields, self.crs = package, name, fields, crs
        self._clear()

    def add(self, polygons: np.ndarray, *values: Any) -> None:
        """A value for each field: one for all of the polygons, or an array."""
        kinds = self.fields.values()
        columns = [
            np.broadcast_to(np.asarray(v, k), len(polygons))
            for v, k in zip(values, kinds, strict=True)
        ]
        self.batch.append([*columns, shapely.to_wkb(polygons)])
        self.size += shapely.get_num_coordinates(polygons).sum() + 16 * len(polygons)
        if self.size > BATCH_POINTS:
            self.flush()

    def flush(self) -> None:
        *columns, wkb = map(np.concatenate, zip(*self.batch, strict=True))
        self._clear()
        self.package.add(self.name, dict(zip(self.fields, columns, strict=True)), wkb, self.crs)

    def _clear(self) -> None:
        self.batch = [[np.empty(0, kind) for kind in (*self.fields.values(), object)]]
        self.size = 0


def staged_package(path: Path, provenance: Provenance) -> AbstractContextManager[Writer]:
    stage = geodatabase.staged_geodatabase if is_geodatabase(path) else _staged_geopackage
    return stage(path, provenance)


@contextmanager
def _staged_geopackage(path: Path, provenance: Provenance) -> Iterator[PackageWriter]:
    _require_closed(path)
    with staged(path) as draft:
        if layer_names(path):
            with closing(read_only(path)) as old, closing(sqlite3.connect(draft)) as new:
                old.backup(new)
                new.execute("PRAGMA journal_mode = DELETE")
        writer = PackageWriter(draft, provenance)
        yield writer
        # GDAL moves this time on at any edit, which is how a rerun notices one.
        with closing(sqlite3.connect(draft)) as database, database:
            for layer in writer.layers:
                query = "UPDATE gpkg_contents SET last_change = ? WHERE table_name = ?"
                if not database.execute(query, [writer.time, layer]).rowcount:
                    raise write_error(path, f"layer {layer} is missing")
        _require_closed(path)


def _require_closed(path: Path) -> None:
    """An editor's log, applied to a replaced file, would corrupt it."""
    log = Path(f"{path}-wal")
    if log.exists() and path.exists():
        # The last to close a database folds the log in and removes it.
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA schema_version")
    require(not log.exists(), f"{path} is open in another program. Close it there first.")
