"""Outputs that appear whole or not at all."""

import ctypes
import errno
import json
import os
import shutil
import sqlite3
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from rasterio.errors import RasterioError

from geodamage.errors import GeodamageError, InputError, require
from geodamage.geo.files import PathLike

MANIFEST = "manifest.json"
NEARLY_FULL = 1 << 20
AT_FDCWD, RENAME_EXCHANGE = -100, 2


def beside(path: Path, purpose: str) -> Path:
    """A hidden working path next to an output."""
    return path.with_name(f".{path.name}.{purpose}")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if all goes well."""
    path = path.resolve() if path.is_symlink() else path
    folder = beside(path, "partial")
    try:
        (folder / "new").mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "lock", timeout=0)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is writing {path}. Wait for it to end.") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise write_error(path, error) from error
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Choose another -o."
        ) from error
    try:
        shutil.rmtree(folder / "new")  # left by a killed run
        (folder / "new").mkdir()
        _settle_replaced(path)
        yield folder / "new" / path.name
        _commit(folder / "new" / path.name, path)
    except (OSError, RasterioError, sqlite3.OperationalError) as error:
        raise write_error(path, error) from error
    except RuntimeError as error:
        if isinstance(error.__context__, OSError):  # torch fails anew as it closes the file
            raise write_error(path, error.__context__) from error
        raise
    finally:
        _settle_replaced(path)
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


def tidy(path: Path) -> None:
    """Clear what a run left that was killed after its output was whole."""
    path = path.resolve() if path.is_symlink() else path
    if (folder := beside(path, "partial")).exists():
        with suppress(OSError), FileLock(folder / "lock", timeout=0):  # a Timeout is an OSError
            _settle_replaced(path)
            shutil.rmtree(folder)


def discard(folders: Iterable[Path], within: Path) -> None:
    """Remove folders, so that no kill leaves a part of one to be taken for the whole."""
    shutil.rmtree(trash := within / ".trash.partial", ignore_errors=True)
    for folder in list(folders):
        folder.replace(trash)
        shutil.rmtree(trash)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A working folder on the output's disk, since the system's own may be small."""
    folder = beside(path, "scratch")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        raise write_error(path, error) from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_error(path: Path, cause: object) -> GeodamageError:
    if free_space(path) < NEARLY_FULL:
        cause = "the disk is full"  # a library may blame whatever it was doing
    elif isinstance(cause, OSError):
        cause = cause.strerror or cause.__cause__ or cause  # rasterio's own text names no cause
    cause = textwrap.shorten(str(cause), 160).rstrip(".")  # GDAL's may quote pages of SQL
    return GeodamageError(f"Writing {path.name} failed: {cause}. Check the free disk space.")


def _commit(new: Path, path: Path) -> None:
    for file in filter(Path.is_file, [new, *new.rglob("*")]):
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())
    if new.is_dir() and path.is_dir():  # no plain rename replaces a folder
        if _exchange(new, path):
            return
        path.replace(beside(path, "replaced"))
    new.replace(path)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, where the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    return rename(AT_FDCWD, bytes(first), AT_FDCWD, bytes(second), RENAME_EXCHANGE) == 0


def _settle_replaced(path: Path) -> None:
    """Drop a folder that was set aside, or put it back if its successor never came."""
    if (old := beside(path, "replaced")).exists():
        if path.exists():
            discard([old], beside(path, "partial"))
        else:
            old.replace(path)


def write_json(path: Path, value: Any) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or holds anything but a JSON object."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[PathLike]) -> None:
    def identity(path: Path) -> tuple[int, int]:
        return path.stat().st_dev, path.stat().st_ino

    read = {identity(path) for path in map(Path, inputs) if path.exists()}
    for output in filter(Path.exists, outputs):
        require(identity(output) not in read, f"{output} is also an input. Choose another -o.")


def free_space(path: Path) -> int:
    return shutil.disk_usage(next(p for p in path.absolute().parents if p.exists())).free
