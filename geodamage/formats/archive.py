"""Zip files from strangers. Nothing is unpacked under a name that the archive gives."""

import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from geodamage.errors import InputError, require
from geodamage.geo.files import require_unpackable
from geodamage.limits import MAX_MODEL_RATIO

SMALL_BYTES = 64 << 20  # harmless, however well it packs


@contextmanager
def open_archive(path: Path, name: object) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            _require_safe(archive.infolist(), name)
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(
            f"{name} is not a zip file, or is damaged ({error}). Download it again."
        ) from error


def _require_safe(members: list[zipfile.ZipInfo], name: object) -> None:
    require_unpackable(members, name)
    size, packed = (
        sum(getattr(each, key) for each in members) for key in ("file_size", "compress_size")
    )
    require(
        size <= max(SMALL_BYTES, MAX_MODEL_RATIO * packed),
        f"{name} is unsafe: it unpacks to over {MAX_MODEL_RATIO} times its size.",
    )
    require(
        len({each.filename for each in members}) == len(members),
        f"{name} is unsafe: it holds two files of one name.",
    )
    for each in members:
        require(
            stays_inside(each.filename) and not stat.S_ISLNK(each.external_attr >> 16),
            f"{name} is unsafe: its entry {each.filename!r} points outside it.",
        )
        require(not each.flag_bits & 1, f"{name} is encrypted. Unpack it first.")
        # Only these two stop at the stated size as they unpack.
        require(
            each.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED),
            f"{name} is packed by an unusual method. Unpack it first.",
        )


def stays_inside(name: str) -> bool:
    path = PureWindowsPath(name)  # which reads both kinds of slash
    return not path.anchor and ".." not in path.parts


def names_in(archive: zipfile.ZipFile, suffix: str) -> list[str]:
    return [
        name
        for name in archive.namelist()
        if name.lower().endswith(suffix) and not PureWindowsPath(name).name.startswith("._")
    ]


def copy_out(archive: zipfile.ZipFile, name: str, path: Path) -> Path:
    with archive.open(name) as packed, path.open("wb") as plain:
        shutil.copyfileobj(packed, plain, 1 << 20)
    return path
