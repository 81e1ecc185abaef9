"""Training crops. Each is a pure function of the seed and its number."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count

import numpy as np
import shapely
from torch.utils.data import DataLoader, Dataset

from geodamage.errors import require
from geodamage.geo.box import Box, touching
from geodamage.geo.mosaic import fill_gaps
from geodamage.geo.raster import raster_session
from geodamage.learn.augment import random_colours, random_view, warp
from geodamage.store.card import Card
from geodamage.store.dataset import UNKNOWN, LabelledScene

# Damage is rare, so this share of crops is placed on an object.
ON_OBJECT = 0.5
TRIES = 8

Sample = tuple[np.ndarray, np.ndarray]
_worker_session = ExitStack()


def free_tiles(scenes: Sequence[LabelledScene]) -> np.ndarray:
    """Rows of a scene's number and a box, for the tiles that are not mostly held out."""
    rows = []
    for number, scene in enumerate(scenes):
        free = np.ones(len(scene.tiles), bool)
        if scene.held_out is not None:
            held = shapely.STRtree(shapely.box(*scene.held_out.bounds.T))
            for start in range(0, len(free), 10_000):
                outlines = shapely.box(*scene.tiles[start : start + 10_000].T)
                for index in start + np.unique(held.query(outlines)[0]):
                    inside = Box(*scene.tiles[index].tolist()) & scene.scene.grid.box
                    free[index] = scene.held_out.runs(inside).area < 0.8 * inside.area
        rows.append(np.insert(scene.tiles[free], 0, number, axis=1))
    found = np.vstack(rows)
    require(
        len(found),
        "The validation ground covers all of the training ground, and the two may share no pixel. "
        "Give --val other ground, or leave it out to have some held out.",
    )
    return found


@dataclass(frozen=True)
class Crops(Dataset[Sample]):
    scenes: Sequence[LabelledScene]
    tiles: np.ndarray  # as from `free_tiles`
    card: Card
    size: int
    seed: int

    def __getitem__(self, number: int) -> Sample:
        rng = np.random.default_rng([self.seed, number])
        for _ in range(TRIES):
            rgb, labels = self._draw(rng)
            if (labels != UNKNOWN).any(0).mean() > 0.25:
                break
        return rgb, labels

    def _draw(self, rng: np.random.Generator) -> Sample:
        number, *corners = self.tiles[rng.integers(len(self.tiles))].tolist()
        scene, tile = self.scenes[number], Box(*corners)
        view = random_view(rng, self._centre(rng, scene, tile), self.size)
        box = Box.around(Box.square(0, 0, self.size).corners @ view[:, :2].T + view[:, 2]).grow(2)
        rgb, valid, labels = scene.read(box, self.card.classes, tile)
        view[:, 2] -= box[:2]
        fill_gaps(rgb, valid, self.card.blank_colour)
        rgb = random_colours(rng, warp(rgb, view, self.size, smooth=True))
        fill_gaps(
            rgb, warp(valid.view(np.uint8), view, self.size).view(bool), self.card.blank_colour
        )
        return rgb, np.stack([warp(plane, view, self.size) for plane in labels])

    def _centre(self, rng: np.random.Generator, scene: LabelledScene, tile: Box) -> np.ndarray:
        area = np.array(tile & scene.scene.grid.box, float)
        near = touching(scene.shapes.bounds, tile)
        present = sorted(set(scene.object_classes[near]) & set(self.card.classes))
        if not present or rng.random() >= ON_OBJECT:
            return rng.uniform(area[:2], area[2:])
        bounds = scene.shapes.bounds[
            rng.choice(near[scene.object_classes[near] == rng.choice(present)])
        ]
        point = rng.uniform(bounds[:2], bounds[2:]) + rng.uniform(-0.4, 0.4, 2) * self.size
        return point.clip(area[:2], area[2:])


def batches(
    crops: Crops, size: int, first_step: int, rank: int, ranks: int, workers: int, pin: bool
) -> Iterator:
    """Endless full batches; each of several training processes gets its own."""
    starts = ((step * ranks + rank) * size for step in count(first_step))
    loader = DataLoader(
        crops,
        batch_sampler=(list(range(start, start + size)) for start in starts),
        num_workers=workers,
        pin_memory=pin,
        worker_init_fn=_start_worker,
        prefetch_factor=4 if workers else None,
    )
    return iter(loader)


def _start_worker(_: int) -> None:
    _worker_session.enter_context(raster_session(threads=4))
