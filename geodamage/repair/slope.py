"""The slope of roofs, from a surface model."""

from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from rasterio.enums import Resampling

from geodamage.errors import require
from geodamage.geo.box import Box
from geodamage.geo.crs import metres_per_height_unit
from geodamage.geo.raster import Raster, open_raster
from geodamage.geo.shapes import Shapes

# All in metres. A slope over less than STEP is mostly the noise of photogrammetry.
STEP, COARSEST = 0.25, 2.0
RIM, AROUND = 0.3, 2.0  # a hole's rim is not intact; the roof this far around it is its slope
BELOW_EAVES = 1.0
COARSEST_HEIGHT = 0.1
WALL_DEGREES = 65
MIN_PIXELS = 6


@dataclass(frozen=True)
class Surface:
    raster: Raster
    height_scale: float  # metres for each unit stored

    @classmethod
    def open(cls, path: str) -> "Surface":
        with open_raster(path) as dataset:
            require(
                dataset.count < 3 and dataset.dtypes[0] != "uint8",
                f"{path} is a picture, and --dsm needs one band of heights.",
            )
            raster = Raster.describe(path, dataset)
            unit = metres_per_height_unit(raster.grid.crs, dataset.units[0])
            require(
                raster.grid.resolution <= COARSEST,
                f"{path} has {raster.grid.resolution:.3g} m pixels, and a roof's slope needs "
                f"{COARSEST:g} m or finer. Use --pitch.",
            )
            scale = unit * dataset.scales[0]
            require(
                "int" not in dataset.dtypes[0] or abs(scale) <= COARSEST_HEIGHT,
                f"{path} holds whole numbers in steps of {scale:.3g} m, in which a roof reads as "
                "flat. Export it as floats, set its scale, or use --pitch.",
            )
            return cls(raster, scale)

    def stretch(self, roof: shapely.Geometry, damage: np.ndarray) -> tuple[float, np.ndarray]:
        """Sloped area over mapped area, of a roof and of its damage, both in the DSM's pixels.

        NaN if too little intact roof can be seen.
        """
        unknown = np.nan, np.full(len(damage), np.nan)
        grid = self.raster.grid
        factor = max(1, round(STEP / grid.resolution))
        box = Box.around(np.reshape(roof.bounds, (2, 2)) / factor).grow(2)
        box &= Box(0, 0, grid.width // factor, grid.height // factor)
        if min(box.shape) < 3:
            return unknown

        def mask(polygon: shapely.Geometry, grown: float = 0) -> np.ndarray:
            parts = shapely.get_parts(shapely.transform(polygon, lambda points: points / factor))
            inside = Shapes.of(parts).mask(box)
            if not grown:
                return inside
            distance = cv2.distanceTransform((~inside).view(np.uint8), cv2.DIST_L2, 3)
            return distance <= 1 + grown / (factor * grid.resolution)

        heights = self._heights(box, factor)
        intact = mask(roof) & ~mask(shapely.GeometryCollection(list(damage)), RIM)
        across, down = (factor * step for step in grid.pixel_size)
        rise = np.hypot(*np.gradient(np.where(intact, heights, np.nan), down, across))
        if (
            on_roof := _without_ground(heights, intact & (rise < np.tan(np.radians(WALL_DEGREES))))
        ).sum() < MIN_PIXELS:
            return unknown
        # The median takes out ridges and valleys, across which a slope reads as none.
        stretch = np.hypot(1, np.where(on_roof, rise, np.median(rise[on_roof])))
        stretch = cv2.medianBlur(stretch.astype(np.float32), 5)
        whole = float(stretch[on_roof].mean())
        rings = (stretch[on_roof & mask(polygon, AROUND)] for polygon in damage)
        return whole, np.array([np.median(r) if len(r) >= MIN_PIXELS else whole for r in rings])

    def _heights(self, box: Box, factor: int) -> np.ndarray:
        window = Box(*(factor * side for side in box)).window
        with self.raster.opened() as dataset:
            heights = dataset.read(
                1, window=window, out_shape=box.shape, out_dtype="float64", masked=True,
                resampling=Resampling.average,
            )  # fmt: skip
        return self.height_scale * heights.filled(np.nan)


def _without_ground(heights: np.ndarray, gentle: np.ndarray) -> np.ndarray:
    """A footprint that is off takes in some ground: a patch well below the largest one."""
    count, patch = cv2.connectedComponents((gentle & ~np.isnan(heights)).view(np.uint8), None, 4)
    if count < 2:
        return patch > 0
    sizes = np.bincount(patch.ravel())[1:]
    means = np.bincount(patch[patch > 0], heights[patch > 0])[1:] / sizes
    # The highest of the large patches, since ground may be the largest beside a ruined roof.
    main = 1 + np.where(3 * sizes >= sizes.max(), means, -np.inf).argmax()
    return np.append(False, means >= heights[patch == main].min() - BELOW_EAVES)[patch]
