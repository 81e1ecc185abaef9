"""Training crops. Each is a pure function of the seed and its number."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count

import cv2
import numpy as np
import shapely
from torch.utils.data import DataLoader, Dataset

from geodamage.errors import require
from geodamage.geo.box import Box, touching
from geodamage.geo.mosaic import fill_gaps
from geodamage.geo.raster import raster_session
from geodamage.learn.augment import MISFIT, random_images, random_piece, random_view, shift, warp
from geodamage.learn.recipe import Recipe
from geodamage.store.card import Card
from geodamage.store.dataset import NOT, UNKNOWN, LabelledScene

# Damage is rare, so this share of crops is placed on an object, of each class alike.
ON_OBJECT = 0.5
TRIES = 8

Sample = tuple[np.ndarray, np.ndarray]
_worker_session = ExitStack()


def free_tiles(scenes: Sequence[LabelledScene]) -> np.ndarray:
    """Rows of a scene's number and a tile's, for the tiles that are not mostly held out."""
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
        rows.append(np.insert(np.argwhere(free), 0, number, axis=1))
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
    recipe: Recipe

    def __getitem__(self, number: int) -> Sample:
        rng = np.random.default_rng([self.recipe.seed, number])
        if self.recipe.sampling == "tiles":
            epoch, place = divmod(number, len(self.tiles))
            return self._draw(rng, _shuffled(len(self.tiles), self.recipe.seed, epoch)[place])
        pixels, labels = self._somewhere(rng)
        if self._hard and rng.random() < self.recipe.cutmix:
            name = self._hard[rng.integers(len(self._hard))]
            other, other_labels = self._draw(rng, self._row(rng, name), name)
            if (piece := random_piece(rng, other_labels[self.card.classes.index(name)])).area:
                area = piece.within(Box.square(0, 0, self.size))
                pixels[area], labels[:, *area] = other[area], other_labels[:, *area]
        return pixels, labels

    def _somewhere(self, rng: np.random.Generator) -> Sample:
        for _ in range(TRIES):
            name = None
            if len(self._pools) > 1 and rng.random() < ON_OBJECT:
                name = list(self._pools)[rng.integers(1, len(self._pools))]
            pixels, labels = self._draw(rng, row := self._row(rng, name), name)
            enough = 0 if self.scenes[self.tiles[row, 0]].record.reviewed else 0.25
            if (labels != UNKNOWN).any(0).mean() > enough:
                break
        return pixels, labels

    def _row(self, rng: np.random.Generator, name: str | None) -> int:
        rows, limits = self._pools[name]
        return rows[limits.searchsorted(rng.random() * limits[-1])]

    @cached_property
    def _hard(self) -> list[str]:
        """The classes that CutMix pastes: those named, or else the rarer half."""
        shown = [name for name in self.card.classes if name in self._pools]
        if not self.recipe.cutmix or self.recipe.hard_classes:
            return [name for name in shown if name in self.recipe.hard_classes]
        shown.sort(key=lambda name: sum(np.sum(s.pixels.get(name, 0)) for s in self.scenes))
        return shown[: max(1, len(shown) // 2)]

    @cached_property
    def _pools(self) -> dict[str | None, tuple[np.ndarray, np.ndarray]]:
        """Rows of `tiles` with their cumulative weights: all, and then those that show each class.

        A dataset weighs as the root of its size, lest a new disaster's few labels be swamped.
        """
        starts = np.cumsum([0, *(len(scene.tiles) for scene in self.scenes)])
        places = starts[self.tiles[:, 0]] + self.tiles[:, 1]
        dataset = np.unique([str(s.dataset) for s in self.scenes], return_inverse=True)[1][
            self.tiles[:, 0]
        ]
        found: dict[str | None, np.ndarray] = {None: np.arange(len(places))}
        for name in self.card.classes:
            counts = [scene.pixels.get(name, np.zeros(len(scene.tiles))) for scene in self.scenes]
            found[name] = np.flatnonzero(np.concatenate(counts)[places])
        return {
            name: (rows, np.cumsum(np.bincount(dataset[rows])[dataset[rows]] ** -0.5))
            for name, rows in found.items()
            if len(rows)
        }

    def _draw(self, rng: np.random.Generator, row: int, on_class: str | None = None) -> Sample:
        scene, card = self.scenes[self.tiles[row, 0]], self.card
        tile = Box(*scene.tiles[self.tiles[row, 1]].tolist())
        view = random_view(rng, self.recipe.augment, self.size)
        reach = cv2.perspectiveTransform(Box.square(0, 0, self.size).corners[None] - 0.5, view)[0]
        if self.recipe.sampling == "tiles":
            play = (tile.width / 2 - abs(reach).max(0)).clip(0)
            centre = tile.corners.mean(0) + rng.uniform(-play, play)
        else:
            centre = self._centre(rng, scene, tile, on_class)
        centre = np.rint(centre) - 0.5  # a plain view then maps pixel centres to pixel centres
        box = Box.around(reach + centre).grow(2 + MISFIT * card.paired)
        pixels, valid, labels = scene.read(box, card.classes, tile)
        view = shift(centre - box[:2]) @ view
        fill_gaps(pixels, valid, card.blank_colour)
        pixels = random_images(rng, self.recipe.augment, pixels, view, self.size, card.resolution)
        fill_gaps(pixels, warp(valid.view(np.uint8), view, self.size).view(bool), card.blank_colour)
        return pixels, np.stack([warp(plane, view, self.size) for plane in labels])

    def _centre(
        self, rng: np.random.Generator, scene: LabelledScene, tile: Box, on_class: str | None
    ) -> np.ndarray:
        area = np.array(tile & scene.scene.grid.box, float)
        near = touching(scene.shapes.bounds, tile)
        if on_class or not scene.record.reviewed:  # or else any object, as nothing else is known
            near = near[np.isin(scene.object_classes[near], [on_class or "", f"{NOT}{on_class}"])]
        if not len(near):
            return rng.uniform(area[:2], area[2:])
        bounds = scene.shapes.bounds[rng.choice(near)]
        point = rng.uniform(bounds[:2], bounds[2:]) + rng.uniform(-0.4, 0.4, 2) * self.size
        return point.clip(area[:2], area[2:])


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, count]).permutation(count)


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
