"""The accuracy table, as CSV, in a GeoPackage or in a file geodatabase."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from geodamage.store import geopackage
from geodamage.store.provenance import Provenance, exists_error
from geodamage.store.staging import staged
from geodamage.store.table import csv_bytes, require_replaceable

TABLE = "accuracy"
TABLE_SUFFIXES = (".csv", ".gpkg", ".gdb")
TEXTS, RATIOS = ("image", "class"), ("precision", "recall", "f1", "iou")
COLUMNS = (*TEXTS, "tp", "fp", "fn", "union", *RATIOS, "found", "missed", "false")

Rows = Sequence[Mapping[str, Any]]


def write_accuracy(path: Path, rows: Rows, provenance: Provenance, overwrite: bool) -> None:
    if path.suffix.lower() == ".csv":
        _write_csv(path, rows, overwrite)
    elif path.suffix.lower() == ".gdb":
        _write_geodatabase(path, rows, overwrite)
    elif not geopackage.is_current(path, (TABLE,), provenance, overwrite):
        with geopackage.staged_package(path, provenance) as package:
            package.add(TABLE, _columns(rows, np.int64))


def _columns(rows: Rows, counts: type) -> dict[str, np.ndarray]:
    kinds = dict.fromkeys(TEXTS, object) | dict.fromkeys(RATIOS, float)
    return {
        name: np.array([row[name] for row in rows], kinds.get(name, counts)) for name in COLUMNS
    }


def _write_csv(path: Path, rows: Rows, overwrite: bool) -> None:
    content = csv_bytes(COLUMNS, ([row[name] for name in COLUMNS] for row in rows))
    require_replaceable(path, content, overwrite)
    with staged(path) as draft:
        draft.write_bytes(content)


def _write_geodatabase(path: Path, rows: Rows, overwrite: bool) -> None:
    if not overwrite and TABLE in map(str.casefold, geopackage.layer_names(path)):
        raise exists_error(path, f"holds a table named {TABLE}")
    # Older ArcGIS has no 64-bit integers, and a double holds any count exactly.
    counts = np.int32 if all(row["union"] < 2**31 for row in rows) else float
    with staged(path) as draft:
        if path.exists():
            shutil.copytree(path, draft)
        geopackage.write_layer(draft, TABLE, _columns(rows, counts), driver="OpenFileGDB")
