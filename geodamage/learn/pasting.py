"""Real damage blended onto intact roofs, so that it is not tied to the look of one town."""

import cv2
import numpy as np
from numpy.random import Generator

from geodamage.store.dataset import ABSENT, PRESENT

# So many pieces are of whole roof, lest the blend itself be learnt as the sign of damage.
DECOYS = 0.25
RIM = np.ones((5, 5), np.uint8)  # an outline may overshoot its roof

Sample = tuple[np.ndarray, np.ndarray]


def paste(rng: Generator, into: Sample, source: Sample, roof: int, damage: list[int]) -> None:
    """Move one patch of the source's damage onto a roof. `roof` and `damage` number the planes."""
    (pixels, labels), (own_pixels, own_labels) = into, source
    roofs = cv2.erode((labels[roof] == PRESENT).view(np.uint8), RIM).view(bool)
    damaged = (own_labels[damage] == PRESENT).any(0)
    if not (roofs.any() and damaged.any()):
        return
    start = _any_pixel(rng, damaged)
    patch = cv2.connectedComponents(damaged.view(np.uint8))[1]
    piece = patch == patch[start]
    if rng.random() < DECOYS:
        whole = (own_labels[roof] == PRESENT) & (own_labels[damage] == ABSENT).all(0)
        if not whole.any():
            return
        first, start = start, _any_pixel(rng, whole)
        piece = _moved(piece, first, start) & whole
    end = _any_pixel(rng, roofs)
    piece = _moved(piece, start, end) & roofs
    share = cv2.GaussianBlur(piece.astype(np.float32), (3, 3), 0)
    pixels[:] = cv2.blendLinear(_moved(own_pixels, start, end), pixels, share, 1 - share)
    for plane in damage:
        np.copyto(labels[plane], _moved(own_labels[plane], start, end), where=piece)


def _any_pixel(rng: Generator, mask: np.ndarray) -> tuple[int, int]:
    return divmod(int(rng.choice(np.flatnonzero(mask))), mask.shape[1])


def _moved(image: np.ndarray, start: tuple[int, int], end: tuple[int, int]) -> np.ndarray:
    step = np.array([[1, 0, end[1] - start[1]], [0, 1, end[0] - start[0]]], float)
    moved = cv2.warpAffine(image.view(np.uint8), step, image.shape[1::-1], None, cv2.INTER_NEAREST)
    return moved.view(image.dtype)
