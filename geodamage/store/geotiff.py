"""Tiled, sparse GeoTIFFs, written block by block."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import rasterio

from geodamage.errors import InputError, require
from geodamage.geo.box import Box
from geodamage.geo.grid import Grid
from geodamage.geo.raster import open_raster
from geodamage.geo.scene import Scene
from geodamage.store.provenance import TAG, Provenance
from geodamage.store.staging import free_space, staged, tidy

TILE = 512
IMAGE_BYTES_PER_PIXEL = 1.5
# DEFLATE opens in every GIS. Level 1 is several times as fast as the default, and 10% larger.
CREATION = {
    "compress": "deflate",
    "zlevel": 1,
    "tiled": True,
    "sparse_ok": True,
    "bigtiff": "if_safer",
}

# On imagery, ZSTD band by band writes 7 times and reads 3 times as fast, and is 8% larger.
IMAGERY = {"compress": "zstd", "zstd_level": 1, "predictor": 2, "interleave": "band"}


class Tile(NamedTuple):
    box: Box
    bands: np.ndarray
    mask: np.ndarray | None = None


def image_tiles(box: Box, rgb: np.ndarray, valid: np.ndarray) -> list[Tile]:
    """The tiles of a block of imagery that hold any."""
    tiles = []
    for part in box.split(TILE):
        if (seen := valid[part.within(box)]).any():
            bands = np.empty((3, *part.shape), np.uint8)
            cv2.split(rgb[part.within(box)], list(bands))
            tiles.append(Tile(part, bands, seen.view(np.uint8) * np.uint8(255)))
    return tiles


def scene_tiles(scene: Scene) -> Iterator[Tile]:
    for block in scene.blocks():
        yield from image_tiles(block, *scene.read(block))


def save_image(
    path: Path,
    scene: Scene,
    grid: Grid,
    tiles: Iterable[Tile],
    provenance: Provenance,
    options: Mapping[str, str],
    remedy: str = "Free some, or pass --co COMPRESS=JPEG.",
) -> None:
    """Write a scene's tiles as an output of their own."""
    require_space(path, scene, IMAGE_BYTES_PER_PIXEL, remedy)
    with staged(path) as draft:
        tags = scene_tags(scene) | {TAG: provenance.text}
        if not write_image(draft, grid, tiles, tags, **options):
            raise scene.no_pixels_error()
        remove_side_files(path)


def write_image(
    path: Path, grid: Grid, tiles: Iterable[Tile], tags: Mapping[str, str], **options: Any
) -> int:
    options = {"photometric": "rgb"} | ({} if "compress" in options else IMAGERY) | options
    return write_geotiff(path, grid, tiles, tags, [(None, {})] * 3, **options)


def write_geotiff(
    path: Path,
    grid: Grid,
    tiles: Iterable[Tile],
    tags: Mapping[str, str],
    bands: Sequence[tuple[str | None, Mapping[str, str]]],
    **options: Any,
) -> int:
    """Write 8-bit bands with their names and tags. Returns the number of tiles."""
    profile = {
        "width": grid.width,
        "height": grid.height,
        "crs": grid.crs,
        "transform": grid.transform,
    }
    options = CREATION | {"blockxsize": TILE, "blockysize": TILE} | options
    stored, masked, count = array("i"), array("i"), 0
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(
            path, "w", "GTiff", count=len(bands), dtype="uint8", **profile, **options
        ) as out,
    ):
        out.update_tags(**tags)
        for index, (name, band_tags) in enumerate(bands, 1):
            out.set_band_description(index, name or "")
            out.update_tags(index, **band_tags)
        for count, tile in enumerate(tiles, 1):  # noqa: B007
            out.write(tile.bands, window=tile.box.window)
            stored.extend(_witnesses(tile.box, tile.bands, out.nodata or 0))
            if tile.mask is not None:
                out.write_mask(tile.mask, window=tile.box.window)
                masked.extend(_witnesses(tile.box, tile.mask[None], 0))
    if Path(f"{path}.aux.xml").exists():
        raise InputError("GeoTIFF cannot hold this image's CRS. Run prepare with --dst-crs.")
    _verify(path, 1, stored)
    _verify(path, 2, masked)
    return count


def _witnesses(box: Box, bands: np.ndarray, unstored: float) -> Iterator[int]:
    """Band, row and column of a pixel in each band that obliges GDAL to store its tile."""
    for band, plane in enumerate(bands, 1):
        first = 0 if plane[0, 0] != unstored else int((plane != int(unstored)).argmax())
        row, column = divmod(first, box.width)
        if plane[row, column] != unstored:
            yield from (band, box.top + row, box.left + column)


def _verify(path: Path, directory: int, pixels: Sequence[int]) -> None:
    """A write that fails while rasterio closes the file raises nothing, so look for the tiles."""
    if not pixels:
        return
    size = path.stat().st_size
    with rasterio.open(f"GTIFF_DIR:{directory}:{path}") as dataset:
        height, width = dataset.block_shapes[0]
        for band, row, column in zip(pixels[::3], pixels[1::3], pixels[2::3], strict=True):
            block = f"{column // width}_{row // height}"
            start, length = (
                dataset.get_tag_item(f"BLOCK_{k}_{block}", "TIFF", band) for k in ("OFFSET", "SIZE")
            )
            if not start or int(start) + int(length) > size:
                raise OSError("part of the file is missing")


def is_current(path: Path, provenance: Provenance, overwrite: bool) -> bool:
    if not path.exists():
        return False
    tidy(path)
    try:
        with open_raster(str(path)) as dataset:
            stored = Provenance.parse(dataset.tags().get(TAG))
    except InputError:
        stored = None
    return provenance.is_current(path, stored, overwrite)


def creation_options(given: Mapping[str, str] | None) -> dict[str, str]:
    return {name.lower(): value for name, value in (given or {}).items()}


def scene_tags(scene: Scene) -> dict[str, str]:
    return {"WHITE_LEVEL": f"{scene.white:g}"} | (
        {"ACQUISITION_DATE": scene.date} if scene.date else {}
    )


def remove_side_files(path: Path) -> None:
    """GDAL would apply an earlier file's overviews, mask and statistics to the new one."""
    for suffix in (".aux.xml", ".ovr", ".msk"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def valid_share(scene: Scene, samples: int = 256) -> float:
    """An estimate, from pixels spread evenly over the scene."""
    steps = np.arange(samples)
    columns = (steps + 0.5) / samples * scene.grid.width
    rows = (steps * 0.6180339887 + 0.5) % 1 * scene.grid.height
    return float(
        np.mean([scene.valid(Box.square(x, y, 1)) for x, y in zip(columns, rows, strict=True)])
    )


def require_space(path: Path, scene: Scene, bytes_per_pixel: float, remedy: str) -> None:
    free, needed = free_space(path), scene.grid.box.area * bytes_per_pixel
    if needed > free:
        needed *= valid_share(scene)
    require(
        needed <= free,
        f"{path} needs about {needed / 1e9:.3g} GB, "
        f"and its disk has {free / 1e9:.3g} GB free. {remedy}",
    )
