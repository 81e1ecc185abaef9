"""The finished blocks of a prediction, kept on disk until the whole file is written.

They let a killed run carry on, and hold the overlaps between blocks outside memory.
"""

import io
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from geodamage.errors import GeodamageError
from geodamage.geo.box import Box
from geodamage.store.geotiff import TILE, Tile
from geodamage.store.prediction import FLOOR, NODATA
from geodamage.store.staging import beside

STEPS_PER_PERCENT = 50
# What a block holds for each later neighbour, by the columns and rows between the two.
SPILLS = {"right": (1, 0), "below": (0, 1), "corner": (1, 1)}


def _zipped(arrays: dict[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array))
    return buffer.getvalue()


EMPTY_PART = _zipped({})


def _percent(sums: np.ndarray) -> np.ndarray:
    percent = np.empty(sums.shape, np.uint8)
    for plane, out in zip(sums, percent, strict=True):
        if plane.size:
            out[:] = cv2.convertScaleAbs(plane, alpha=1 / STEPS_PER_PERCENT)
    percent *= percent >= FLOOR
    return np.minimum(percent, np.uint8(100), out=percent)


def pack_part(sums: np.ndarray, valid: np.ndarray, spill: int) -> bytes:
    """`sums` covers the block and what it spills; earlier blocks reach `spill` pixels into it."""
    height, width = valid.shape
    return _zipped(
        {
            "valid": np.packbits(valid),
            "top": sums[:, : min(spill, height), :width],
            "left": sums[:, spill:height, : min(spill, width)],
            "inner": _percent(sums[:, spill:height, spill:width]),
            "right": sums[:, :height, width:],
            "below": sums[:, height:, :width],
            "corner": sums[:, height:, width:],
        }
    )


def remove_parts(output: Path) -> None:
    shutil.rmtree(beside(output, "blocks"), ignore_errors=True)


@dataclass(frozen=True)
class Parts:
    folder: Path
    block_size: int

    @classmethod
    def open(cls, output: Path, job: str, block_size: int) -> "Parts":
        """The parts of this very job; those of any other are dropped."""
        folder = beside(output, "blocks") / f"{job}-{block_size}"
        if not folder.exists():
            remove_parts(output)
            folder.mkdir(parents=True)
        return cls(folder, block_size)

    def has(self, block: Box) -> bool:
        return zipfile.is_zipfile(self._path(block))

    def save(self, block: Box, part: bytes) -> None:
        (self.folder / "draft").write_bytes(part)
        (self.folder / "draft").replace(self._path(block))

    def remove(self) -> None:
        shutil.rmtree(self.folder.parent, ignore_errors=True)

    def tiles(self, block: Box) -> list[Tile]:
        """The block's final scores. The blocks above it and to its left must be saved too."""
        own = self._load(block, "valid", "top", "left", "inner")
        if not own:
            return []
        valid, top, left, inner = own
        valid = np.unpackbits(valid, count=block.area).view(bool).reshape(block.shape)
        spill = top.shape[1]
        for name, (columns, rows) in SPILLS.items():
            earlier = block.shift(-columns * self.block_size, -rows * self.block_size)
            for sums in self._load(earlier, name) if min(earlier[:2]) >= 0 else []:
                _add(top, sums)
                _add(left, sums[:, spill:])
        scores = np.empty((len(top), *block.shape), np.uint8)
        scores[:, :spill] = _percent(top)
        scores[:, spill:, : left.shape[2]], scores[:, spill:, left.shape[2] :] = (
            _percent(left),
            inner,
        )
        if not valid.all():
            np.copyto(scores, np.uint8(NODATA), where=~valid)
        filled = (part for part in block.split(TILE) if valid[part.within(block)].any())
        return [Tile(part, scores[:, *part.within(block)].copy()) for part in filled]

    def _path(self, block: Box) -> Path:
        return self.folder / f"{block.top}-{block.left}.npz"

    def _load(self, block: Box, *names: str) -> list[np.ndarray]:
        try:
            with np.load(self._path(block)) as part:
                return [part[name] for name in names if name in part]
        except zipfile.BadZipFile as error:
            self._path(block).unlink()
            raise GeodamageError(
                f"{self._path(block)} was damaged. Run the command again."
            ) from error


def _add(target: np.ndarray, sums: np.ndarray) -> None:
    rows, columns = np.minimum(target.shape[1:], sums.shape[1:])
    target[:, :rows, :columns] += sums[:, :rows, :columns]
