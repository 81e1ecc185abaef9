"""Random changes of geometry and colour, on bytes, cheap enough never to starve a GPU.

A view is a 3 x 3 map from a crop's pixel centres to offsets from a point of the scene.
"""

import cv2
import numpy as np
from numpy.random import Generator

from geodamage.geo.box import Box
from geodamage.store.dataset import PRESENT

MAX_ZOOM = 1.4
TURNED = {"full": 0.5, "strong": 0.75}  # the share of crops at any angle and zoom
# Roofs lean differently in the two images of a pair, by up to so many pixels.
MISFIT = 3
# The coarsest imagery that a model for drone imagery is likely to meet, in metres.
COARSEST = 0.15
LEVELS = np.linspace(0, 1, 256)[:, None]


def random_view(rng: Generator, kind: str, size: int) -> np.ndarray:
    angle, zoom, mirror, tilt = 0.0, 1.0, 1, np.zeros(2)
    if kind != "none":
        angle, mirror = int(rng.integers(4)) * np.pi / 2, rng.choice([-1, 1])
    if kind == "paper":
        angle += np.radians(rng.uniform(-90, 90))
        zoom, tilt = 1 / rng.uniform(1, 3), rng.uniform(-0.2, 0.2, 2) / (size / 2)
    elif kind in TURNED and rng.random() < TURNED[kind]:
        # The others stay sharp, as prediction sees them.
        angle, zoom = rng.uniform(0, 2 * np.pi), MAX_ZOOM ** rng.uniform(-1, 1)
    cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    about_centre = np.array([[mirror * cos, -sin, 0], [mirror * sin, cos, 0], [*tilt, 1]]).round(9)
    return about_centre @ shift(np.full(2, -(size - 1) / 2))


def shift(offset: np.ndarray) -> np.ndarray:
    return np.array([[1, 0, offset[0]], [0, 1, offset[1]], [0, 0, 1]], float)


def warp(pixels: np.ndarray, view: np.ndarray, size: int, smooth: bool = False) -> np.ndarray:
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST)
    if view[2, :2].any():
        return cv2.warpPerspective(pixels, view, (size, size), None, flags, cv2.BORDER_REPLICATE)
    return cv2.warpAffine(pixels, view[:2], (size, size), None, flags, cv2.BORDER_REPLICATE)


def viewed(
    rng: Generator, kind: str, pixels: np.ndarray, view: np.ndarray, size: int
) -> np.ndarray:
    """The view of one image, or of a pair that may not quite fit."""
    if pixels.shape[2] == 3:
        return warp(pixels, view, size, smooth=True)
    misfit = rng.integers(-MISFIT, MISFIT + 1, 2) * (kind in TURNED and rng.random() < 0.5)
    views = zip(_each_image(pixels), (shift(misfit) @ view, view), strict=True)
    return cv2.merge([warp(rgb, own, size, smooth=True) for rgb, own in views])


def _each_image(pair: np.ndarray) -> list[np.ndarray]:
    bands = cv2.split(pair)
    return [cv2.merge(bands[:3]), cv2.merge(bands[3:])]


def random_piece(rng: Generator, plane: np.ndarray) -> Box:
    """CutMix's rectangle, around a pixel of the class. Empty if the crop shows none."""
    if not len(present := np.argwhere(plane == PRESENT)):
        return Box(0, 0, 0, 0)
    centre, reach = rng.choice(present)[::-1], rng.uniform(0.15, 0.4, 2) * len(plane)
    return Box.around(np.array([centre - reach, centre + reach])) & Box.square(0, 0, len(plane))


def random_corner(rng: Generator, size: int) -> np.ndarray:
    """What is left of a crop at the edge or the corner of an image."""
    points = np.indices((size, size), np.float32).T - np.float32(size / 2)
    turn = rng.uniform(0, 2 * np.pi) + np.array([0, np.pi / 2])
    axes = np.array([np.cos(turn), np.sin(turn)], np.float32)
    return np.all(points @ axes < rng.uniform(0, 0.6, 2) * size, axis=2)


def random_look(rng: Generator, kind: str, rgb: np.ndarray, resolution: float) -> np.ndarray:
    if rgb.shape[2] > 3:  # each of a pair has a light of its own
        return cv2.merge([random_look(rng, kind, each, resolution) for each in _each_image(rgb)])
    if kind == "paper":
        return _paper_light(rng, rgb)
    if kind not in TURNED:
        return rgb
    rgb = _light(rng, rgb)
    return _sensor(rng, _bad_day(rng, rgb) if kind == "strong" else rgb, resolution)


def _bad_day(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Dusk, glare or haze, and at times a flight up to three times as high."""
    if rng.random() < 0.5:
        levels = LEVELS ** np.exp(rng.normal(0, 0.25)) * np.exp(rng.normal(-0.1, 0.25))
        haze = rng.uniform(0, 0.4) * (rng.random() < 0.35)
        tinted = levels * np.exp(rng.normal(0, 0.04, 3))
        rgb = _mapped(rgb, (1 - haze) * tinted + haze * rng.uniform(0.6, 0.9))
    return _softened(rgb, rng.uniform(1.2, 3)) if rng.random() < 0.2 else rgb


def _softened(rgb: np.ndarray, factor: float) -> np.ndarray:
    small = cv2.resize(rgb, None, None, 1 / factor, 1 / factor, cv2.INTER_AREA)
    return cv2.resize(small, rgb.shape[:2], interpolation=cv2.INTER_CUBIC)


def _paper_light(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Brightness and contrast both act on the logit of a level."""
    levels, brightness = LEVELS.clip(1e-4, 1 - 1e-4), rng.uniform(0.25, 0.75)
    odds = (levels / (1 - levels) * brightness / (1 - brightness)) ** 2 ** rng.uniform(-1, 1)
    return _mapped(rgb, np.tile(odds / (1 + odds), 3))


def _light(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Another day's sun and haze, and another camera's colours."""
    saturation = np.exp(rng.normal(0, 0.2))
    rgb = cv2.transform(rgb, saturation * np.eye(3) + (1 - saturation) / 3)
    levels = LEVELS ** np.exp(rng.normal(0, 0.15))
    levels = (levels - 0.45) * np.exp(rng.normal(0, 0.15)) + 0.45
    return _mapped(rgb, levels * np.exp(rng.normal(0, 0.12) + rng.normal(0, 0.04, 3)))


def _mapped(rgb: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return cv2.LUT(rgb, np.rint(255 * levels).clip(0, 255).astype(np.uint8)[None])


def _sensor(rng: Generator, rgb: np.ndarray, resolution: float) -> np.ndarray:
    """All imagery is brought to the model's resolution: coarser is then softer, finer crisper."""
    if (draw := rng.random()) < 0.2:
        rgb = _softened(rgb, rng.uniform(1.2, min(3, max(1.5, COARSEST / resolution))))
    elif draw < 0.35:
        amount = rng.uniform(0.3, 1.2)
        rgb = cv2.addWeighted(rgb, 1 + amount, cv2.blur(rgb, (3, 3)), -amount, 0)
    if rng.random() < 0.1:
        reach = int(rng.integers(3, 12))
        rgb = cv2.add(rgb, rng.integers(-reach, reach + 1, rgb.shape, np.int8), dtype=cv2.CV_8U)
    if rng.random() < 0.1:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 90))]
        rgb = np.asarray(cv2.imdecode(cv2.imencode(".jpg", rgb, quality)[1], cv2.IMREAD_COLOR))
    return rgb
