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
from geodamage.geo.polygons import ON_ROOFS
from geodamage.geo.raster import raster_session
from geodamage.learn.augment import (
    MISFIT,
    random_corner,
    random_look,
    random_piece,
    random_view,
    shift,
    viewed,
    warp,
)
from geodamage.learn.pasting import Sample, paste
from geodamage.learn.recipe import Recipe
from geodamage.store.card import Card
from geodamage.store.dataset import HARD_NEGATIVE, NOT, PRESENT, UNKNOWN, LabelledScene

# Damage is rare, so this share of crops is placed on an object, of each class alike.
ON_OBJECT = 0.5
TRIES = 8
MOST_PASTED = 2  # patches in a crop
# Under strong augmentation: the shares of crops that are cut as if by an image's edge, and whose
# gaps are filled from others. Blank ground would else tell a small image's crops from the rest.
CUT, FILLED, FULL = 0.15, 0.7, 0.85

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
        if self.recipe.augment == "strong":
            self._patch(rng, pixels, labels)
        if self._hard and rng.random() < self.recipe.cutmix:
            name = self._hard[rng.integers(len(self._hard))]
            other, other_labels = self._draw(rng, self._row(rng, name), name)
            if (piece := random_piece(rng, other_labels[self.card.classes.index(name)])).area:
                area = piece.within(Box.square(0, 0, self.size))
                pixels[area], labels[:, *area] = other[area], other_labels[:, *area]
        return pixels, labels

    def _patch(self, rng: np.random.Generator, pixels: np.ndarray, labels: np.ndarray) -> None:
        if rng.random() < CUT:
            fill_gaps(pixels, left := random_corner(rng, self.size), self.card.blank_colour)
            labels[:, ~left] = UNKNOWN
        for _ in range(2 * (rng.random() < FILLED)):
            gaps = (labels == UNKNOWN).all(0) & (pixels[..., :3] == self.card.blank_colour).all(2)
            if gaps.mean() < 1 - FULL:
                break
            other, other_labels = self._somewhere(rng)
            np.copyto(pixels, other, where=gaps[..., None])
            np.copyto(labels, other_labels, where=gaps)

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
        """Rows of `tiles` with their cumulative weights: all, and then those that show each class
        or a hard negative.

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
        mined = np.concatenate([_tiles_on(scene, HARD_NEGATIVE) for scene in self.scenes])
        found[HARD_NEGATIVE] = np.flatnonzero(mined[places])
        return {
            name: (rows, np.cumsum(np.bincount(dataset[rows])[dataset[rows]] ** -0.5))
            for name, rows in found.items()
            if len(rows)
        }

    def _draw(self, rng: np.random.Generator, row: int, on_class: str | None = None) -> Sample:
        pixels, valid, labels = self._view(rng, row, on_class)
        if self._pasted and not (labels[self._pasted] == PRESENT).any():
            self._damage(rng, (pixels, labels))
        pixels = random_look(rng, self.recipe.augment, pixels, self.card.resolution)
        fill_gaps(pixels, valid, self.card.blank_colour)
        return pixels, labels

    @cached_property
    def _pasted(self) -> list[int]:
        """The planes of the damage that can be moved from roof to roof."""
        if not self.recipe.paste:
            return []
        return [
            i
            for i, name in enumerate(self.card.classes)
            if name in ON_ROOFS and name in self._pools
        ]

    def _damage(self, rng: np.random.Generator, crop: Sample) -> None:
        roof = self.card.outline or 0
        if rng.random() < (self.recipe.paste or 0) and (crop[1][roof] == PRESENT).any():
            for _patch in range(rng.integers(1, MOST_PASTED + 1)):
                name = self.card.classes[rng.choice(self._pasted)]
                pixels, _, labels = self._view(rng, self._row(rng, name), name)
                paste(rng, crop, (pixels, labels), roof, self._pasted)

    def _view(
        self, rng: np.random.Generator, row: int, on_class: str | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pixels in their own light, validity and labels."""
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
        pixels, valid, labels = scene.read(box, card.outputs, tile)
        view = shift(centre - box[:2]) @ view
        fill_gaps(pixels, valid, card.blank_colour)
        return (
            viewed(rng, self.recipe.augment, pixels, view, self.size),
            warp(valid.view(np.uint8), view, self.size).view(bool),
            np.stack([warp(plane, view, self.size) for plane in labels]),
        )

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


def _tiles_on(scene: LabelledScene, name: str) -> np.ndarray:
    found = np.zeros(len(scene.tiles), bool)
    if len(objects := scene.objects[scene.object_classes == name]):
        found[shapely.STRtree(shapely.box(*scene.tiles.T)).query(objects)[1]] = True
    return found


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
