"""The accuracy table, as CSV, in a GeoPackage or in a file geodatabase."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from geodamage.store import geopackage
from geodamage.store.geodatabase import is_geodatabase, toolbox_name
from geodamage.store.provenance import Provenance
from geodamage.store.staging import staged
from geodamage.store.table import csv_bytes, require_replaceable

TABLE = "accuracy"
TABLE_SUFFIXES = (".csv", ".gpkg", ".gdb")
TEXTS, RATIOS = ("image", "class"), ("precision", "recall", "f1", "iou")
COLUMNS = (*TEXTS, "tp", "fp", "fn", "union", *RATIOS, "found", "missed", "false", "accuracy")
TOOLBOX_COLUMNS = ("Image", "Class", "TP", "FP", "FN", "Union", "Precision", "Recall", "F1", "IoU")

Rows = Sequence[Mapping[str, Any]]


def write_accuracy(path: Path, rows: Rows, provenance: Provenance, overwrite: bool) -> None:
    if path.suffix.lower() == ".csv":
        _write_csv(path, rows, overwrite)
        return
    tables = _toolbox_tables(rows) if is_geodatabase(path) else {TABLE: _columns(rows)}
    if not geopackage.is_current(path, list(tables), provenance, overwrite):
        with geopackage.staged_package(path, provenance) as package:
            for name, columns in tables.items():
                package.add(name, columns)


def _columns(rows: Rows) -> dict[str, np.ndarray]:
    kinds = dict.fromkeys(TEXTS, object) | dict.fromkeys((*RATIOS, "accuracy"), float)
    return {
        name: np.array([row[name] for row in rows], kinds.get(name, np.int64)) for name in COLUMNS
    }


def _toolbox_tables(rows: Rows) -> dict[str, dict[str, np.ndarray]]:
    tables = {}
    for name in dict.fromkeys(row["class"] for row in rows):
        own = [{**row, "class": toolbox_name(name)} for row in rows if row["class"] == name]
        columns = _columns(own)
        tables[f"Accuracy_{toolbox_name(name)}"] = {k: columns[k.lower()] for k in TOOLBOX_COLUMNS}
    return tables


def _write_csv(path: Path, rows: Rows, overwrite: bool) -> None:
    content = csv_bytes(COLUMNS, ([row[name] for name in COLUMNS] for row in rows))
    require_replaceable(path, content, overwrite)
    with staged(path) as draft:
        draft.write_bytes(content)
