"""Writing columns and geometries to one layer of a vector file."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError
from pyogrio.util import vsi_path

from geodamage.errors import require
from geodamage.store.staging import write_error


def write_layer(
    path: Path,
    layer: str,
    fields: Mapping[str, Any],
    wkb: np.ndarray | None = None,
    crs: str | None = None,
    kind: str = "Polygon",
    **options: Any,
) -> None:
    require(
        vsi_path(str(path)) == str(path),
        f"{path.name} cannot be written with ! or ; in its path. Choose another -o.",
    )
    columns = [np.asarray(values) for values in fields.values()]
    columns = [column.astype(object) if column.dtype.kind == "U" else column for column in columns]
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            pyogrio.raw.write(
                str(path), wkb, columns, list(fields), layer=layer, crs=crs,
                geometry_type=None if wkb is None else kind, **options,
            )  # fmt: skip
    except (DataSourceError, DataLayerError) as error:
        raise write_error(path, error) from error
