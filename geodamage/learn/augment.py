"""Random changes of geometry and colour, on bytes, cheap enough never to starve a GPU."""

import cv2
import numpy as np

MAX_ZOOM = 1.4


def random_view(rng: np.random.Generator, centre: np.ndarray, size: int) -> np.ndarray:
    """An affine map from a crop's pixel centres to the scene's: flipped, turned and zoomed."""
    angle, zoom = int(rng.integers(4)) * np.pi / 2, 1.0
    # Half the views keep their pixels sharp, as prediction sees them.
    if rng.random() < 0.5:
        angle, zoom = rng.uniform(0, 2 * np.pi), MAX_ZOOM ** rng.uniform(-1, 1)
    cos, sin = np.cos(angle), np.sin(angle)
    linear = (zoom * np.array([[cos, -sin], [sin, cos]]) * (rng.choice([-1, 1]), 1)).round(9)
    return np.column_stack([linear, np.rint(centre - linear.sum(1) * (size - 1) / 2)])


def warp(pixels: np.ndarray, view: np.ndarray, size: int, smooth: bool = False) -> np.ndarray:
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST)
    return cv2.warpAffine(pixels, view, (size, size), None, flags, cv2.BORDER_REPLICATE)


def random_colours(rng: np.random.Generator, rgb: np.ndarray) -> np.ndarray:
    """Another day's light, and another camera."""
    saturation = np.exp(rng.normal(0, 0.2))
    rgb = cv2.transform(rgb, saturation * np.eye(3) + (1 - saturation) / 3)
    levels = np.linspace(0, 1, 256)[:, None] ** np.exp(rng.normal(0, 0.15))
    levels = (levels - 0.45) * np.exp(rng.normal(0, 0.15)) + 0.45
    levels = levels * np.exp(rng.normal(0, 0.12) + rng.normal(0, 0.04, 3))
    rgb = cv2.LUT(rgb, np.rint(255 * levels).clip(0, 255).astype(np.uint8)[None])
    return cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.4, 1.4)) if rng.random() < 0.2 else rgb
