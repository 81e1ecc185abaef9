"""Raster files, read from many threads."""

import os
import shlex
import threading
import uuid
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import rasterio
from affine import Affine, loadsw
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from geodamage.errors import InputError, require, require_within
from geodamage.geo.box import Box
from geodamage.geo.crs import PIXELS, fits_crs, is_on_earth, is_pixels, parse_crs, unmistakable
from geodamage.geo.files import IN_GEODATABASE, digest, raster_name, side_files, stamp
from geodamage.geo.grid import Grid
from geodamage.limits import MAX_PIXELS, MAX_SIDE

MAX_IDLE_HANDLES = 96
MAX_STRIP_CACHE = 1 << 30

# Such files are refused with a better message, or are in pixel units.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)

_idle: OrderedDict[tuple, DatasetReader] = OrderedDict()
_idle_lock = threading.Lock()
_strip_locks: defaultdict[str, threading.RLock] = defaultdict(threading.RLock)


@contextmanager
def raster_session(threads: int = 1, strip_bytes: int = 0) -> Iterator[None]:
    """Bound GDAL's cache, which otherwise grows to 5% of memory, and close all files after."""
    cache = (16 + 4 * threads << 20) + min(strip_bytes, MAX_STRIP_CACHE)
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # blocks are already parallel
    try:
        # Without the libjpeg setting, a truncated JPEG reads as grey.
        with rasterio.Env(GDAL_CACHEMAX=cache, GDAL_ERROR_ON_LIBJPEG_WARNING=True):
            yield
    finally:
        cv2.setNumThreads(opencv_threads)
        _close_idle(keep=0)


def _close_idle(keep: int) -> None:
    with _idle_lock:
        while len(_idle) > keep:
            _idle.popitem(last=False)[1].close()


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except RasterioError as error:
        if path.startswith(IN_GEODATABASE):
            command = shlex.join(["gdal_translate", "-of", "COG", path, f"{raster_name(path)}.tif"])
            raise InputError(
                f"{path} cannot be read: rasterio's own GDAL has no driver for geodatabase "
                f"rasters. With GDAL 3.7 or later, as in QGIS, convert it: {command}"
            ) from error
        require(
            Path(path).exists() or path.startswith("/vsi") or ":" in path[2:],
            f"{path} is no longer there.",
        )
        raise InputError(
            f"{path} cannot be read: it is truncated, damaged or not a raster. "
            f"Copy or export it again. ({error.__cause__ or error})"
        ) from error


def require_size(grid: Grid, name: str, remedy: str = "Check its CRS, or split it.") -> Grid:
    require_within(MAX_SIDE, max(grid.width, grid.height), "pixels a side", name, remedy)
    require_within(MAX_PIXELS, grid.width * grid.height, "pixels", name, remedy)
    return grid


def open_raster(path: str, placed: bool = True) -> DatasetReader:
    """Looking up a GeoTIFF's CRS takes two thirds of the time, so pixels alone go without."""
    with reading(path):
        return rasterio.open(path, **{} if placed else {"GEOREF_SOURCES": "NONE"})


@dataclass(frozen=True)
class Raster:
    """What is known of a file. It holds nothing open, so it can go to another process."""

    path: str
    grid: Grid
    stamp: str
    tags: dict[str, str]
    strip_row_bytes: int  # 0 for a tiled file
    tile_side: int  # the unit to decode in, or 0 for a file in strips

    @classmethod
    def describe(cls, path: str, dataset: DatasetReader, assume: str | None = None) -> "Raster":
        local = Path(path).exists()
        in_strips, grid = _in_strips(dataset), require_size(_grid_of(path, dataset, assume), path)
        return cls(
            str(Path(path).absolute()) if local else path,
            grid,
            # Nothing tells whether a remote file has changed, so it always counts as new.
            _stamp(dataset, grid) if local else uuid.uuid4().hex,
            dataset.tags(),
            in_strips * dataset.width * (dataset.count + 1) * _item_size(dataset),
            0 if in_strips else 256 if dataset.block_shapes[0] == (256, 256) else 512,
        )

    @contextmanager
    def opened(self) -> Iterator[DatasetReader]:
        # GDAL caches per handle. Threads share one for strips, lest each decode them all.
        user = 0 if self.strip_row_bytes else threading.get_ident()
        key = (self.path, self.stamp, os.getpid(), user)
        with (
            _strip_locks[self.path] if self.strip_row_bytes else nullcontext(),
            reading(self.path),
        ):
            with _idle_lock:
                dataset = _idle.pop(key, None)
            dataset = open_raster(self.path) if dataset is None else dataset
            yield dataset
            with _idle_lock:
                _idle[key] = dataset
            _close_idle(keep=MAX_IDLE_HANDLES)


def is_unwritten(dataset: DatasetReader, box: Box) -> bool:
    """Whether a sparse GeoTIFF stores nothing in the box."""
    height, width = dataset.block_shapes[0]
    if dataset.driver != "GTiff" or height != width:
        return False
    return not any(
        dataset.get_tag_item(f"BLOCK_OFFSET_{cell.left // width}_{cell.top // width}", "TIFF", band)
        for cell in box.cells(width)
        for band in dataset.indexes
    )


def _in_strips(dataset: DatasetReader) -> bool:
    if dataset.driver == "VRT" and dataset.files[1:]:
        with suppress(InputError), open_raster(dataset.files[-1]) as source:
            return _in_strips(source)
    return dataset.block_shapes[0][1] >= dataset.width > 2048


def _stamp(dataset: DatasetReader, grid: Grid) -> str:
    """A GIS writes statistics and overviews beside a file just to show it, so leave those out."""
    files = [file for file in dataset.files if not file.lower().endswith((".aux.xml", ".ovr"))]
    read_as = [grid, dataset.nodata, dataset.colorinterp, dataset.descriptions]
    return digest([stamp(*files), repr(read_as)])


def _item_size(dataset: DatasetReader) -> int:
    return {"uint8": 1, "uint16": 2, "int16": 2}.get(dataset.dtypes[0], 4)


def _crs_of(path: str, dataset: DatasetReader) -> str | None:
    """GDAL reads an image's world file, but not the .prj that users keep beside it."""
    if dataset.crs:
        return unmistakable(dataset.crs.to_wkt(version="WKT2_2019"))
    for file in side_files(path, ".prj"):
        try:
            return parse_crs(file.read_text("utf-8-sig", "replace"))
        except InputError:
            raise InputError(
                f"{file} holds no CRS. It takes WKT or a code such as EPSG:32620, in UTF-8."
            ) from None
    return None


def _transform_of(path: str, dataset: DatasetReader) -> Affine:
    """GDAL passes over a world file that it cannot parse, and reads 670,000.5 as 670."""
    suffix = Path(path).suffix
    for file in side_files(path, f".{suffix[1:2]}{suffix[-1:]}w", f".{suffix[1:]}w", ".wld"):
        if dataset.transform.is_identity:
            return _world_file(file)
        if file.name in (Path(each).name for each in dataset.files):
            _world_file(file)  # only to check it: an .aux.xml may outrank it
    return dataset.transform


def _world_file(file: Path) -> Affine:
    text = file.read_text("utf-8-sig", "replace")
    numbers = (text if "." in text else text.replace(",", ".")).split()[:6]
    try:
        return loadsw(" ".join(numbers))
    except ValueError as error:
        raise InputError(
            f"{file} is not a world file: six plain numbers, one a line, in UTF-8. ({error})"
        ) from error


def _grid_of(path: str, dataset: DatasetReader, assume: str | None) -> Grid:
    crs = _crs_of(path, dataset)
    if crs and is_pixels(crs):
        return Grid(PIXELS, dataset.transform, dataset.width, dataset.height)
    crs = crs if crs and is_on_earth(crs) else assume
    transform = dataset.transform if crs in (None, PIXELS) else _transform_of(path, dataset)
    if assume and (crs == PIXELS or transform.is_identity):
        return Grid(PIXELS, Affine.scale(1, -1), dataset.width, dataset.height)
    if crs is None:
        raise InputError(
            f"{path} has no CRS, so its place and scale are unknown. "
            "Assign one, for example with: rio edit-info --crs EPSG:32620 FILE"
        )
    if transform.is_identity or transform.is_degenerate:
        raise InputError(f"{path} has no geotransform. Export it as an orthomosaic, or warp it.")
    grid = Grid(crs, transform, dataset.width, dataset.height)
    require(
        fits_crs(grid.to_world(grid.box.corners), crs),
        f"{path} has coordinates that do not fit its CRS. Assign the right CRS.",
    )
    return grid
