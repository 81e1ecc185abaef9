"""One image file as 8-bit RGB and validity, whatever its bands, depth and kind of mask."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from geodamage.errors import InputError, require
from geodamage.geo.box import Box
from geodamage.geo.raster import Raster, is_unwritten, open_raster

# What stands for white in floats and in 8, 10, 12, 14 and 16-bit imagery.
WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
DATE_TAGS = ("ACQUISITIONDATETIME", "ACQUISITION_DATE", "EXIF_DateTimeOriginal", "TIFFTAG_DATETIME")

# DOUBTFUL pixels hold a nodata value that is also a real colour, black or white.
EMPTY, VALID, DOUBTFUL = 0, 1, 2

Decoded = tuple[np.ndarray, np.ndarray]
Masking = Literal["none", "mask", "alpha", "nodata"]


@dataclass(frozen=True, eq=False)
class Source:
    raster: Raster
    bands: tuple[int, ...]
    dtype: str
    masking: Masking
    nodata: float | None
    alpha: int  # its band, or 0
    white: float

    @classmethod
    def open(
        cls, path: str, bands: Sequence[int] | None = None, assume: str | None = None
    ) -> "Source":
        with open_raster(path) as dataset:
            require(dataset.count, f"{path} has no bands. Name one of its subdatasets.")
            colours = _colour_bands(path, dataset, bands)
            raster = Raster.describe(path, dataset, assume)
        with raster.opened() as dataset:
            alpha = _alpha_band(dataset, colours)
            masking = _masking(dataset, colours[0], alpha)
            dtype, white = dataset.dtypes[colours[0] - 1], _white_level(path, dataset, colours)
            return cls(raster, colours, dtype, masking, _nodata(dataset), alpha, white)

    @property
    def date(self) -> str | None:
        text = " ".join(self.raster.tags.get(tag, "") for tag in DATE_TAGS)
        found = re.search(r"([12]\d{3})[:/-](\d\d)[:/-](\d\d)", text)
        return "-".join(found.groups()) if found else None

    def pieces(self, box: Box, colours: bool) -> Iterator[tuple[Box, Decoded]]:
        """Boxes that cover what is stored in `box`, each with its RGB and its pixels' state.

        Without `colours`, the RGB has no channels. The arrays are shared: do not change them.
        """
        if side := self.raster.tile_side:
            cells = (cell & self.raster.grid.box for cell in box.cells(side))
            found = ((cell, _decoded_tile(self, cell, colours)) for cell in cells)
            yield from ((cell, decoded) for cell, decoded in found if decoded)
        elif decoded := self.decode(box, colours):
            yield box, decoded

    def decode(self, box: Box, colours: bool) -> Decoded | None:
        with self.raster.opened() as dataset:
            if self.masking in ("alpha", "nodata") and is_unwritten(dataset, box):
                return None
            state = self._stored_validity(dataset, box).view(np.uint8)
            if not state.any():
                return None
            if not colours and self.masking != "nodata" and "float" not in self.dtype:
                return np.empty((*box.shape, 0), np.uint8), state
            pixels = dataset.read(self.bands, window=box.window)
        if self.masking == "nodata":
            real_colour = self.nodata == 0 or (self.nodata == 255 and self.dtype == "uint8")
            state[(pixels == self.nodata).all(0)] = DOUBTFUL if real_colour else EMPTY
        if "float" in self.dtype:
            state[~np.isfinite(pixels).all(0)] = EMPTY
        return cv2.merge(list(self._to_bytes(pixels)))[..., : 3 * colours], state

    def _stored_validity(self, dataset: DatasetReader, box: Box) -> np.ndarray:
        if self.masking == "mask":
            return dataset.read_masks(self.bands[0], window=box.window) > 0
        if self.masking == "alpha":
            return dataset.read(self.alpha, window=box.window) > 0
        return np.ones(box.shape, bool)

    def _to_bytes(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype == np.uint8:
            return pixels
        scaled = np.nan_to_num(pixels.clip(0, self.white).astype(np.float32)) * (255 / self.white)
        return np.rint(scaled).astype(np.uint8)


# Neighbouring reads overlap, and GDAL's own cache is not shared between threads.
_decoded_tile = lru_cache(maxsize=64)(Source.decode)


def _colour_bands(
    path: str, dataset: DatasetReader, asked: Sequence[int] | None
) -> tuple[int, ...]:
    require("complex" not in dataset.dtypes[0], f"{path} holds complex numbers, not RGB.")
    if asked:
        require(
            len(asked) == 3 and set(asked) <= set(dataset.indexes),
            f"--bands needs three of the {dataset.count} bands of {path}: red, green and blue.",
        )
        return tuple(asked)
    if dataset.count < 3:
        kind = "a grey image" if dataset.dtypes[0] == "uint8" else "a grey or elevation raster"
        if ColorInterp.palette in dataset.colorinterp:
            kind = "a palette raster"
        raise InputError(f"{path} is {kind}, not RGB. Give a colour orthomosaic with 3 bands.")
    described = [(text or "").strip().lower() for text in dataset.descriptions]
    # Descriptions come first: GDAL tags any three 8-bit bands as RGB unless told otherwise.
    for names in (described, [colour.name for colour in dataset.colorinterp]):
        if {"red", "green", "blue"} <= set(names):
            return tuple(names.index(name) + 1 for name in ("red", "green", "blue"))
    return 1, 2, 3


def _alpha_band(dataset: DatasetReader, colours: tuple[int, ...]) -> int:
    """GDAL tags a fourth band as alpha even when it is infrared, so look at its values."""
    for band, colour in zip(dataset.indexes, dataset.colorinterp, strict=True):
        tagged = colour == ColorInterp.alpha
        if band not in colours and (tagged or band == dataset.count == 4):
            spots = [dataset.read(band, window=box.window).ravel() for box in _spots(dataset)]
            shown = np.concatenate([values[values > 0] for values in spots])
            opaque = np.isin(shown, (1, 255, 4095, 65535))
            if 2 * opaque.sum() >= shown.size if tagged else shown.size and opaque.all():
                return band
    return 0


def _spots(dataset: DatasetReader) -> list[Box]:
    whole = Box(0, 0, dataset.width, dataset.height)
    places = (0.1, 0.3, 0.5, 0.7, 0.9)
    corners = [(int(x * whole.width), int(y * whole.height)) for y in places for x in places]
    return [Box.square(left, top, 32) & whole for left, top in corners]


def _masking(dataset: DatasetReader, band: int, alpha: int) -> Masking:
    if dataset.mask_flag_enums[band - 1] == [MaskFlags.per_dataset]:
        return "mask"
    if alpha:
        return "alpha"
    return "none" if _nodata(dataset) is None else "nodata"


def _nodata(dataset: DatasetReader) -> float | None:
    """GDAL also takes a colour, in the tag NODATA_VALUES."""
    colour = dataset.tags().get("NODATA_VALUES", "").split()
    return float(colour[0]) if len(set(colour)) == 1 else dataset.nodata


def _white_level(path: str, dataset: DatasetReader, bands: tuple[int, ...]) -> float:
    """The lowest usual depth that holds the image's values, bar stray pixels."""
    if dataset.dtypes[bands[0] - 1] == "uint8":
        return 255
    bits = dataset.tags(bands[0], "IMAGE_STRUCTURE").get("NBITS")
    if bits and "int" in dataset.dtypes[0]:
        return 2 ** int(bits) - 1
    shape = (min(dataset.height, 1024), min(dataset.width, 1024))
    values = dataset.read(bands, out_shape=shape, masked=True).compressed()
    values = values[np.isfinite(values) & (values > 0)]
    brightest = np.quantile(values, 0.999) if values.size else 255
    # Reflectances overshoot 1 on bright roofs.
    level = 1 if brightest < 2 else next((top for top in WHITE_LEVELS if brightest <= top), None)
    if level is None:
        raise InputError(f"{path} holds values up to {brightest:g}. Rescale it to 8 or 16 bits.")
    return level
