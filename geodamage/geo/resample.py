"""Resampling of one small cell of a grid.

Within a cell, any change of CRS is an affine map to a hundredth of a pixel. Each cell's map is
worked out from exact coordinates, so no error builds up from one cell to the next.
"""

import math
from functools import cache

import cv2
import numpy as np
from PIL import Image

from geodamage.geo.box import Box
from geodamage.geo.grid import ALIGNMENT_TOLERANCE, Grid
from geodamage.geo.mosaic import Mosaic, Pixels, blank, paint

CELL = 512
MAX_SOURCE_PIXELS = 4 << 20
KERNELS = {
    "cubic": (Image.Resampling.BICUBIC, cv2.INTER_CUBIC),
    "bilinear": (Image.Resampling.BILINEAR, cv2.INTER_LINEAR),
    "nearest": (Image.Resampling.NEAREST, cv2.INTER_NEAREST),
}


def resample_cell(mosaic: Mosaic, grid: Grid, cell: Box, method: str, colours: bool) -> Pixels:
    matrix, error = _fit_affine(grid, mosaic.grid, cell)
    corners = (cell.corners - cell[:2]) @ matrix[:, :2].T + matrix[:, 2]
    needed = Box.around(corners).grow(math.ceil(2 * max(1, *_steps(matrix))) + 3)
    if not (needed & mosaic.grid.box).area:
        return blank(cell, colours)
    if cell.width > 1 and (error > ALIGNMENT_TOLERANCE or needed.area > MAX_SOURCE_PIXELS):
        pixels = blank(cell, colours)
        for part in cell.split(cell.width // 2):
            paint(pixels, cell, resample_cell(mosaic, grid, part, method, colours), part)
        return pixels

    rgb, valid = mosaic.read(needed, colours)
    matrix[:, 2] -= needed[:2]
    if valid.all():
        seen = np.ones(cell.shape, bool)
    elif valid.any():
        seen = _warp(valid.view(np.uint8), matrix, cell, cv2.INTER_NEAREST).view(bool)
        rgb = _spread_into_gaps(rgb, valid) if colours else rgb
    else:
        return blank(cell, colours)
    return (_interpolate(rgb, matrix, cell, method) if colours else blank(cell, False)[0]), seen


def _fit_affine(grid: Grid, source: Grid, cell: Box) -> tuple[np.ndarray, float]:
    """The map from the cell's own pixels to the source's, and its worst error in pixels."""
    points = grid.pixels_in(source, np.vstack([cell.corners, cell.corners.mean(0)]))
    top_left, top_right, bottom_right, bottom_left, centre = points
    across = (top_right - top_left + bottom_right - bottom_left) / (2 * cell.width)
    down = (bottom_left - top_left + bottom_right - top_right) / (2 * cell.height)
    origin = centre - (across * cell.width + down * cell.height) / 2
    # Rounding off noise lets a pure scale or shift stay pure.
    matrix = np.column_stack([across.round(8), down.round(8), origin.round(5)])
    fitted = (cell.corners - cell[:2]) @ matrix[:, :2].T + origin
    return matrix, abs(fitted - points[:4]).max() / max(1, *_steps(matrix))


def _steps(matrix: np.ndarray) -> np.ndarray:
    """Source pixels per output pixel, along the source's x and y."""
    return np.hypot(matrix[:, 0], matrix[:, 1])


def _spread_into_gaps(rgb: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Give invalid pixels the nearest valid colour, so that no collar bleeds into the image."""
    left, top, width, height = cv2.boundingRect(valid.view(np.uint8))
    inner = np.s_[top : top + height, left : left + width]
    if valid[inner].all():  # the plain edge of an image
        below, right = valid.shape[0] - top - height, valid.shape[1] - left - width
        return cv2.copyMakeBorder(rgb[inner], top, below, left, right, cv2.BORDER_REPLICATE)
    gaps = ~valid
    _, nearest = cv2.distanceTransformWithLabels(
        gaps.view(np.uint8), cv2.DIST_C, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    flat = rgb.reshape(-1, 3)
    flat[gaps.ravel()] = flat[np.flatnonzero(valid)[nearest[gaps] - 1]]
    return flat.reshape(rgb.shape)


def _interpolate(rgb: np.ndarray, matrix: np.ndarray, cell: Box, method: str) -> np.ndarray:
    """Both ways give the kernel that GDAL uses, widened when shrinking so that nothing aliases."""
    scaling, turning = KERNELS[method]
    (a, b, left), (d, e, top) = matrix
    if a > 0 and e > 0 and max(abs(b), abs(d)) * cell.width < ALIGNMENT_TOLERANCE:
        source_box = (left, top, left + a * cell.width, top + e * cell.height)
        return np.asarray(Image.fromarray(rgb).resize(cell.shape[::-1], scaling, source_box))
    only_moves_pixels = np.allclose(matrix, matrix.round(), atol=1e-4, rtol=0)
    if method != "nearest" and not (only_moves_pixels and _steps(matrix).max() < 1.01):
        across, down = (_prefilter(round(max(step, 1), 2), method) for step in _steps(matrix))
        rgb = cv2.sepFilter2D(rgb, -1, across, down, borderType=cv2.BORDER_REPLICATE)
    return _warp(rgb, matrix, cell, turning)


@cache
def _prefilter(step: float, method: str) -> np.ndarray:
    """Taps that, followed by OpenCV's own kernel, come closest to GDAL's at this scale."""
    taps = np.arange(-math.ceil(2 * step), math.ceil(2 * step) + 1)
    x = np.linspace(taps[0] - 2, taps[-1] + 2, 20 * len(taps))
    opencv, gdal = abs(x[:, None] - taps), abs(x / step)
    if method == "cubic":
        opencv, gdal = _cubic(opencv, -0.75), _cubic(gdal, -0.5)
    else:
        opencv, gdal = (1 - opencv).clip(0), (1 - gdal).clip(0)
    weights = np.linalg.lstsq(opencv, gdal)[0]
    return (weights / weights.sum()).astype(np.float32)


def _cubic(x: np.ndarray, a: float) -> np.ndarray:
    """Keys's cubic convolution kernel."""
    near, far = ((a + 2) * x - a - 3) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4)
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def _warp(pixels: np.ndarray, matrix: np.ndarray, cell: Box, kernel: int) -> np.ndarray:
    # OpenCV puts whole coordinates at pixel centres, and grids put them at corners.
    centred = matrix.copy()
    centred[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5
    flags = kernel | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, centred, cell.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
