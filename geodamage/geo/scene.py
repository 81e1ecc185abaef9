"""An image seen on a grid: RGB and validity for any box. A pair is two images on one grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_

import cv2
import numpy as np
from affine import Affine

from geodamage import defaults
from geodamage.errors import InputError, OutsideBoundaryError, require
from geodamage.geo.box import Box, touching
from geodamage.geo.crs import reproject_points
from geodamage.geo.files import digest
from geodamage.geo.grid import Grid
from geodamage.geo.mosaic import Mosaic, Pixels, assemble, blank, fill_gaps, paint
from geodamage.geo.polygons import Polygons, extents_message
from geodamage.geo.raster import require_size
from geodamage.geo.resample import CELL, resample_cell
from geodamage.geo.shapes import Shapes
from geodamage.geo.source import Source
from geodamage.limits import MAX_UPSAMPLING


@dataclass(frozen=True)
class Scene:
    name: str
    grid: Grid
    mosaics: tuple[Mosaic, ...]
    resampling: str = defaults.RESAMPLING
    boundary: Shapes | None = None
    earlier: tuple[Mosaic, ...] | None = None  # of a pair, the imagery from before
    shift: tuple[float, float] = (0, 0)  # how far the image was moved, in the grid's CRS

    @classmethod
    def open(
        cls,
        name: str,
        paths: Sequence[str],
        bands: Sequence[int] | None = None,
        resampling: str = defaults.RESAMPLING,
        assume: str | None = None,
    ) -> "Scene":
        """The files as one image, on the pixels of the first.

        A file with no CRS is refused, unless one is given to `assume`; it may be pixel units.
        """
        sources = [Source.open(path, bands, assume) for path in paths]
        require(
            len(paths) == 1 or not any(source.raster.grid.in_pixels for source in sources),
            f"The images of {name} have no georeference, so they cannot make a mosaic.",
        )
        mosaics = assemble(sources)
        lattice = mosaics[0].grid
        return cls(
            name,
            require_size(lattice.crop(reduce(or_, (_extent(m, lattice) for m in mosaics))), name),
            mosaics,
            resampling,
        )

    def at(self, resolution: float, crs: str | None = None, remedy: str = "") -> "Scene":
        """The scene north-up, with square pixels of so many ground metres."""
        require(0 < resolution < np.inf, "--resolution must be above 0 metres.")
        if self.earlier:
            self.before.at(resolution, crs, remedy)
        coarsest = self.coarsest
        require(
            coarsest <= MAX_UPSAMPLING * resolution,
            f"{self.path} has {coarsest:.3g} {self.grid.units} pixels, "
            f"past the limit of {MAX_UPSAMPLING} times the "
            f"{resolution:g} {self.grid.units} asked for. "
            f"{remedy or f'Pass --resolution {coarsest:.3g}.'}",
        )
        grid = self.grid.resampled(resolution, crs)
        name = f"{self.name} at {resolution:g} {grid.units}"
        require_size(grid, name, "Check its CRS, split it, or use a coarser --resolution.")
        return replace(self, grid=grid)

    def clipped(self, boundary: Polygons | None) -> "Scene":
        """The scene cut down to a boundary, on the same pixels."""
        if boundary is None:
            return self
        box = Shapes.of(boundary.on(self.grid).geometries).box & self.grid.box
        if not box.area:
            raise OutsideBoundaryError(extents_message(boundary, self.name, self.grid))
        grid = self.grid.crop(box)
        return replace(self, grid=grid, boundary=Shapes.of(boundary.on(grid).geometries))

    def near(self, box: Box) -> "Scene":
        """A lighter scene that reads the same within the box."""
        around, mosaics = box.grow(CELL), []
        for mosaic in (self.mosaics[index] for index in touching(self._extents, around)):
            mosaics.append(
                mosaic.near(Box.around(self.grid.pixels_in(mosaic.grid, around.grow(8).corners)))
            )
        boundary = None if self.boundary is None else self.boundary.near(box)
        earlier = self.earlier and self.before.near(box).mosaics
        return replace(self, mosaics=tuple(mosaics), boundary=boundary, earlier=earlier)

    def moved(self, shift: Sequence[float], crs: str) -> "Scene":
        """The image, but not the earlier one or the grid, moved by a step in a CRS."""
        centre = self.grid.to_world(self.grid.box.corners.mean(0)[None], crs)
        ends, mosaics = np.vstack([centre, centre + shift]), []
        for mosaic in self.mosaics:
            start, end = reproject_points(ends, crs, mosaic.grid.crs)
            transform = Affine.translation(*(end - start)) @ mosaic.grid.transform
            mosaics.append(replace(mosaic, grid=replace(mosaic.grid, transform=transform)))
        return replace(self, mosaics=tuple(mosaics), shift=(float(shift[0]), float(shift[1])))

    def moved_by_pixels(self, pixels: np.ndarray) -> "Scene":
        start, end = self.grid.to_world(np.array([(0, 0), pixels], float))
        return self.moved(end - start, self.grid.crs)

    @cached_property
    def before(self) -> "Scene":
        return replace(self, mosaics=self.earlier or (), earlier=None, shift=(0, 0))

    @cached_property
    def after(self) -> "Scene":
        return replace(self, earlier=None)

    @property
    def coarsest(self) -> float:
        """The largest pixel size among the image's own files."""
        return max(mosaic.grid.resolution for mosaic in self.mosaics)

    @property
    def channels(self) -> int:
        return 3 if self.earlier is None else 6

    @property
    def extent(self) -> Box:
        """Where the files lie on the grid."""
        return Box(*self._extents[:, :2].min(0).tolist(), *self._extents[:, 2:].max(0).tolist())

    @property
    def sources(self) -> list[Source]:
        return [source for mosaic in self.mosaics for source in mosaic.sources]

    @property
    def paths(self) -> list[str]:
        return [source.raster.path for source in self.sources]

    @property
    def path(self) -> str:
        return self.paths[0] if len(self.paths) == 1 else f"The mosaic {self.name}"

    @property
    def stamp(self) -> str:
        return digest([source.raster.stamp for source in self.sources + self.before.sources])

    @property
    def date(self) -> str | None:
        return max((source.date for source in self.sources if source.date), default=None)

    @property
    def white(self) -> float:
        return max(source.white for source in self.sources)

    def strip_bytes(self, rows: int) -> int:
        """The cache that lets files in strips be decoded once while reading so many rows."""
        rows_of = [rows * self.grid.resolution / mosaic.grid.resolution for mosaic in self.mosaics]
        needs = (
            round(source.raster.strip_row_bytes * count)
            for mosaic, count in zip(self.mosaics, rows_of, strict=True)
            for source in mosaic.sources
        )
        return max(needs, default=0) + (self.before.strip_bytes(rows) if self.earlier else 0)

    def blocks(self) -> Iterator[Box]:
        """Boxes in an order that decodes the files once: down narrow columns, unless in strips."""
        whole = self.grid.box
        width = whole.width if self.strip_bytes(1) else 4096
        for left in range(0, whole.width, width):
            for top in range(0, whole.height, CELL):
                yield from (Box(left, top, left + width, top + CELL) & whole).split(4096)

    def require_pixels(self) -> "Scene":
        if not any(self.valid(block).any() for block in self.blocks()):
            raise self.no_pixels_error()
        return self

    def no_pixels_error(self, near_buildings: bool = False) -> InputError:
        if near_buildings or self.boundary is not None:
            where = "near the buildings" if near_buildings else "inside the boundary"
            return OutsideBoundaryError(f"{self.path} has no valid pixel {where}.")
        if self.earlier is not None:
            return InputError(f"{self.path} and {self.before.path} share no valid pixel.")
        return InputError(f"{self.path} has no valid pixel: it is all nodata or masked.")

    def read(self, box: Box, colours: bool = True) -> Pixels:
        """Rows x columns x RGB, black where invalid, and validity. The box may pass the edge.

        A pixel's value does not depend on the box that it is read in. A pair gives the RGB
        from after and then that from before, and is valid where both are.
        """
        if self.earlier is not None:
            return self._read_pair(box, colours)
        pixels = blank(box, colours)
        inside = box & self.grid.box
        allowed = None if self.boundary is None else self.boundary.runs(box)
        if not inside.area or (allowed is not None and not allowed.area):
            return pixels
        for index in touching(self._extents, inside):
            self._paint_mosaic(pixels, box, index, colours)
        if allowed is not None and allowed.area < box.area:
            outside = ~allowed.mask()
            pixels[0][outside], pixels[1][outside] = 0, False
        return pixels

    def valid(self, box: Box) -> np.ndarray:
        return self.read(box, colours=False)[1]

    def _read_pair(self, box: Box, colours: bool) -> Pixels:
        before, seen = self.before.read(box, colours)
        after, valid = self.after.read(box, colours) if seen.any() else (before, seen)
        if not colours:
            return after, valid & seen
        fill_gaps(pixels := cv2.merge([after, before]), valid := valid & seen, (0, 0, 0))
        return pixels, valid

    def _paint_mosaic(self, pixels: Pixels, box: Box, index: int, colours: bool) -> None:
        mosaic, place = self.mosaics[index], self._places[index]
        inside = box & self.grid.box
        canvas = pixels[0][inside.within(box)], pixels[1][inside.within(box)]
        wanted = inside & Box(*self._extents[index].tolist())
        if place is None:
            for cell in wanted.cells(CELL):
                patch = resample_cell(mosaic, self.grid, cell, self.resampling, colours)
                paint(canvas, inside, patch, cell)
        else:
            for part in wanted.split(2 * CELL):
                paint(
                    canvas, inside, mosaic.read(part.shift(-place.left, -place.top), colours), part
                )

    @cached_property
    def _extents(self) -> np.ndarray:
        return np.array([_extent(mosaic, self.grid) for mosaic in self.mosaics]).reshape(-1, 4)

    @cached_property
    def _places(self) -> list[Box | None]:
        return [mosaic.grid.box_in(self.grid) for mosaic in self.mosaics]


def _extent(mosaic: Mosaic, grid: Grid) -> Box:
    return mosaic.grid.box_in(grid) or Box.around(grid.to_pixels(mosaic.grid.outline(grid.crs)))
