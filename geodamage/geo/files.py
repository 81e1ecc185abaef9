"""Paths as users give them, and stamps that change when a file does."""

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zipfile import ZipInfo

from geodamage.errors import InputError, require, require_within
from geodamage.limits import MAX_ARCHIVE_BYTES, MAX_ARCHIVE_MEMBERS

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

IN_GEODATABASE = "OpenFileGDB:"
RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".jp2", ".jpg", ".jpeg", ".png", ".img", ".webp")


def as_list(paths: Paths) -> list[str]:
    return [
        os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]


def without_query(path: str) -> str:
    """A signed address carries a secret after its `?`."""
    return path.partition("?")[0] if "://" in path else path


def name_key(name: str) -> str:
    """Some file systems tell neither case nor the two spellings of an accent apart."""
    return unicodedata.normalize("NFC", name).casefold()


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def stamp(*paths: PathLike) -> str:
    """Changes with the name, size or time of any file; a folder stands for its files."""
    found = [Path(path) for path in paths]
    files = [
        file for path in found for file in (sorted(path.iterdir()) if path.is_dir() else [path])
    ]
    return digest([(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()])


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Hidden files are left out: they are unfinished outputs or a file manager's notes."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible if path.suffix.lower() in suffixes)


def side_files(path: PathLike, *suffixes: str) -> list[Path]:
    """The files that differ from this one by such an ending, in small or capital letters."""
    spellings = ([Path(path).with_suffix(s) for s in (x.lower(), x.upper())] for x in suffixes)
    return [file for each in spellings if (file := next(filter(Path.is_file, each), None))]


def load_json(path: PathLike) -> Any:
    """A key with two values is a ValueError, where `json` would keep the last."""
    return json.loads(Path(path).read_bytes(), object_pairs_hook=each_once)


def each_once(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"{key} has two values")
        found[key] = value
    return found


def require_unpackable(members: list[ZipInfo], name: object) -> None:
    remedy, size = "If you trust it, unpack it first.", sum(each.file_size for each in members)
    require_within(MAX_ARCHIVE_MEMBERS, len(members), "members", name, remedy)
    require_within(MAX_ARCHIVE_BYTES, size, "bytes when unpacked", name, remedy)


def raster_name(path: str) -> str:
    """An image's name in every later step."""
    return (
        path.rpartition(":")[2]
        if path.startswith(IN_GEODATABASE)
        else Path(without_query(path)).stem
    )


def _geodatabase_rasters(path: str, wanted: str | None) -> list[str]:
    from geodamage.geo.layer_list import geodatabase_rasters  # slow to import

    require(Path(path).is_dir(), f"{path} does not exist.")
    names = geodatabase_rasters(path)
    chosen = [name for name in names if not wanted or name.casefold() == wanted.casefold()]
    require(
        chosen,
        f"{path} has no raster {wanted or 'in it'}. Its rasters: {', '.join(names) or 'none'}.",
    )
    return [f'{IN_GEODATABASE}"{path}":{name}' for name in chosen]


def find_rasters(paths: Paths) -> list[str]:
    """Files, the rasters in folders, and paths that only GDAL understands; each once."""
    found: list[str] = []
    for path in as_list(paths):
        if named := re.fullmatch(r"(?!OpenFileGDB:)(.*\.gdb)(?:[/\\:]([^/\\]*))?", path, re.I):
            found += _geodatabase_rasters(*named.groups())
        elif Path(path).is_dir():
            inside = files_in(Path(path), RASTER_SUFFIXES)
            require(inside, f"{path} holds no image ({', '.join(RASTER_SUFFIXES)}).")
            found += map(str, inside)
        elif Path(path).exists() or path.startswith("/vsi") or ":" in path[2:]:
            found.append(path)
        else:
            raise InputError(f"{path} does not exist.")
    require(found, "No image was given.")
    return list({os.path.realpath(path): path for path in found}.values())
