"""The layers in a vector file, and the address that GDAL opens each by."""

import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError, GeometryError
from pyogrio.util import vsi_path

from geodamage.errors import InputError, require
from geodamage.geo.files import require_unpackable, stamp

GEODATABASE_TAGS, RASTER = "geodamage_tags", "fras_ras_"
# A larger file was not typed by hand, and is not worth parsing twice.
HAND_WRITTEN_BYTES = 1 << 20


class Listed(NamedTuple):
    name: str
    kind: str | None  # of geometry; None for a table
    address: str


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        # What pyogrio warns of, such as dropping M values, is what we want.
        with warnings.catch_warnings(action="ignore"):
            yield
    except (DataSourceError, DataLayerError, UnicodeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be opened as vector data. ({error})") from error


def list_layers(path: str) -> list[Listed]:
    with reading(path):
        layers = [layer for address in _addresses(path) for layer in _layers_at(address)]
    _require_whole_geojson(Path(path))
    return layers


def _require_whole_geojson(file: Path) -> None:
    """GDAL skips, with no warning, a feature whose type is missing or is not exactly Feature."""
    is_geojson = file.suffix.lower() in (".geojson", ".json") and file.is_file()
    if not is_geojson or file.stat().st_size > HAND_WRITTEN_BYTES:
        return
    with suppress(ValueError, KeyError, TypeError, AttributeError):  # GDAL has judged the rest
        content = json.loads(file.read_bytes())
        features = content["features"] if content["type"] == "FeatureCollection" else []
        for number, feature in enumerate(features, 1):
            require(
                feature.get("type") == "Feature",
                f"Feature {number} of {file} has the type {json.dumps(feature.get('type'))}, "
                'which in GeoJSON must be "Feature".',
            )


def geodatabase_tables(address: str) -> dict[str, tuple[int, str]]:
    """Each table's number and name, by lower-case name. Hidden ones are listed too."""
    return _catalogue(address, stamp(address))[0]


def geodatabase_tags(address: str) -> dict[str, dict[str, str]]:
    """A geodatabase keeps no layer metadata, so ours is in a table, by lower-case layer name."""
    return _catalogue(address, stamp(address))[1]


@lru_cache(maxsize=4)
def _catalogue(address: str, state: str) -> tuple[dict, dict]:
    with reading(address):
        _, numbers, _, (names,) = pyogrio.raw.read(
            address, "GDB_SystemCatalog", columns=["Name"], return_fids=True, LIST_ALL_TABLES="YES"
        )
        tables = {name.casefold(): (n, name) for n, name in zip(numbers, names, strict=True)}
        layers, tags = (
            pyogrio.raw.read(address, GEODATABASE_TAGS)[3]
            if GEODATABASE_TAGS in tables
            else ([], [])
        )
    return tables, dict(zip(layers, map(json.loads, tags), strict=True))


def geodatabase_rasters(path: str) -> list[str]:
    """Each has a table of its own, which is listed even where GDAL cannot read its pixels."""
    tables = geodatabase_tables(path).items()
    return [name[len(RASTER) :] for key, (_, name) in tables if key.startswith(RASTER)]


def _addresses(path: str) -> list[str]:
    """GDAL looks only at the top of a zip, and people zip whole folders."""
    if not path.lower().endswith((".zip", ".kmz", ".shz")) or not zipfile.is_zipfile(path):
        return [path]
    with zipfile.ZipFile(path) as archive:
        require_unpackable(archive.infolist(), path)
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    if not path.lower().endswith(".zip"):
        return [path]
    found = (re.match(r".*?\.(gdb(?=/)|(shp|gpkg|geojson|kml)$)", name, re.I) for name in names)
    return sorted({f"/vsizip/{{{path}}}/{match[0]}" for match in found if match}) or [path]


def _layers_at(address: str) -> list[Listed]:
    require(
        vsi_path(address).endswith(address),
        f"{address} has ! or ; in its path, which the vector library takes for a separator. "
        "Rename it.",
    )
    try:
        return [Listed(name, kind, address) for name, kind in pyogrio.list_layers(address)]
    except GeometryError:
        # pyogrio cannot open a file that has a layer of mixed geometry with Z, except via a VRT.
        names, kinds = [Path(address).stem], ["Unknown"]
        if address.lower().endswith(".gpkg"):
            query = (
                "SELECT table_name, geometry_type_name FROM gpkg_contents "
                "LEFT JOIN gpkg_geometry_columns USING (table_name)"
            )
            names, kinds = pyogrio.raw.read(address, sql=query)[3]
        return [
            Listed(name, kind, _untyped(address, name))
            for name, kind in zip(names, kinds, strict=True)
        ]


def _untyped(address: str, name: str) -> str:
    root = Element("OGRVRTDataSource")
    layer = SubElement(root, "OGRVRTLayer", name=name)
    SubElement(layer, "SrcDataSource").text = address
    SubElement(layer, "GeometryType").text = "wkbUnknown"
    return tostring(root, encoding="unicode")
