"""The block function of prediction.

A block runs the windows that start in it, and gives their weighted scores as whole numbers. Its
sums spill into the blocks to the right and below, and adding them there is exact. So no window
runs twice, and the result is the same for any block size, order or worker.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count, groupby, product
from operator import attrgetter, or_
from typing import Any, NamedTuple

import cv2
import numpy as np

from geodamage.errors import GeodamageError
from geodamage.geo.blocks import thread_count
from geodamage.geo.box import Box
from geodamage.geo.lattice import Lattice
from geodamage.geo.mosaic import fill_gaps
from geodamage.geo.raster import raster_session
from geodamage.geo.scene import Scene
from geodamage.geo.shapes import Shapes
from geodamage.learn.devices import find_devices
from geodamage.learn.recipe import MASK2FORMER
from geodamage.learn.runtime import Runtime, runtime_for
from geodamage.store.card import ModelFile
from geodamage.store.parts import EMPTY_PART, STEPS_PER_PERCENT, pack_part

# Scores this low are dropped at once, so that the sums of plain ground are zeros and compress.
NEGLIGIBLE = 0.005
# Cut-down windows come in few shapes, since each new shape costs a runtime some set-up.
CUT_STEP = 128
# The axes to flip, and whether to swap rows and columns after.
VIEWS = list(product([(), (0,), (1,), (0, 1)], [False, True]))

_turns = count()  # several GPUs take blocks in turn


@dataclass(frozen=True)
class Pass:
    """One model, and the windows that it sees."""

    model: ModelFile
    size: int
    padding: int
    cut_windows: bool
    views: int = 1  # flips and turns to average over

    @property
    def fixed_size(self) -> int | None:
        """Converting Mask2Former bakes in the size that it was traced at."""
        card = self.model.card
        return self.size if card.only_window or card.arch == MASK2FORMER else None

    def lattice(self, scene: Scene) -> Lattice:
        return Lattice(scene.grid.box, self.size, self.padding)

    def runtime(self, device: str, precision: str, threads: int | None, turn: int = 0) -> Runtime:
        devices = find_devices(device)
        own = devices[turn % len(devices)]
        return runtime_for(self.model, own, precision, thread_count(threads), self.fixed_size)


@dataclass(frozen=True)
class BlockTask:
    scene: Scene
    block: Box
    wanted: Shapes | None  # the ground to predict, if not all
    passes: tuple[Pass, ...]
    device: str
    precision: str
    threads: int | None

    @property
    def reach(self) -> Box:
        """The block and all that its windows cover."""
        windows = (w for each in self.passes for w in each.lattice(self.scene).windows(self.block))
        return reduce(or_, windows, self.block)

    def for_block(self, block: Box) -> "BlockTask":
        """The same job on another block, with only the polygons that it needs."""
        task = replace(self, block=block)
        wanted = None if self.wanted is None else self.wanted.near(task.reach)
        return replace(task, scene=self.scene.near(task.reach), wanted=wanted)


class Window(NamedTuple):
    whole: Box
    used: Box

    @property
    def shape(self) -> tuple[int, int]:
        return self.used.shape


def class_order(passes: Sequence[Pass]) -> list[str]:
    return list(dict.fromkeys(name for each in passes for name in each.model.card.classes))


def predict_block(task: BlockTask) -> bytes:
    """The block's sums and validity, packed."""
    reach = task.reach
    if task.wanted is not None and not len(task.wanted):
        return EMPTY_PART
    rgb, valid = task.scene.read(reach)
    wanted = valid if task.wanted is None else valid & task.wanted.mask(reach)
    if not wanted.any():
        return EMPTY_PART
    classes, turn = class_order(task.passes), next(_turns)
    claims = Counter(name for each in task.passes for name in each.model.card.classes)
    sums = np.zeros((len(classes), *reach.shape), np.int16)
    for each in task.passes:
        card = each.model.card
        runtime = each.runtime(task.device, task.precision, task.threads, turn)
        fill_gaps(rgb, valid, card.blank_colour)
        lattice = each.lattice(task.scene)
        windows = windows_to_run(each, lattice.windows(task.block), wanted, reach)
        shares = np.array([1 / claims[name] for name in card.classes], np.float32)
        blended = _blend(runtime, each, lattice, windows, rgb[..., : card.channels], reach, shares)
        for name, plane in zip(card.classes, blended, strict=True):
            sums[classes.index(name)] += plane
    spill = max(each.lattice(task.scene).spill(task.block) for each in task.passes)
    return pack_part(sums, wanted[task.block.within(reach)], spill)


def predict_block_remotely(task: BlockTask) -> bytes:
    """A cluster's worker has its own GDAL to set up."""
    with raster_session(2, task.scene.strip_bytes(2 * task.reach.height)):
        return predict_block(task)


def windows_to_run(each: Pass, windows: list[Box], wanted: np.ndarray, reach: Box) -> list[Window]:
    """Drop empty windows, and cut the others down to the wanted ground and its surroundings."""
    found = []
    for whole in windows:
        left, top, width, height = cv2.boundingRect(wanted[whole.within(reach)].view(np.uint8))
        if width and each.cut_windows:
            needed = Box(left, top, left + width, top + height).grow(each.padding)
            used = reduce(or_, needed.cells(CUT_STEP)).shift(whole.left, whole.top) & whole
            found.append(Window(whole, used))
        elif width:
            found.append(Window(whole, whole))
    return found


def _blend(
    runtime: Runtime,
    each: Pass,
    lattice: Lattice,
    windows: list[Window],
    rgb: np.ndarray,
    reach: Box,
    shares: np.ndarray,
) -> np.ndarray:
    xp, pixels, model = runtime.xp, runtime.put(rgb), each.model
    sums = xp.zeros((len(shares), *reach.shape), dtype=xp.int16, device=pixels.device)
    scale = runtime.put(100 * STEPS_PER_PERCENT * shares)[:, None, None]
    # A copy in either direction waits for a GPU, so the loop makes none.
    all_weights = runtime.put(np.array([lattice.weights(window.whole) for window in windows]))
    weights = dict(zip(windows, all_weights, strict=True))
    check: Any = 0
    for batch in _batches(runtime, windows):
        try:
            scores = _mean_scores(
                runtime, [pixels[w.used.within(reach)] for w in batch], each.views
            )
        except RuntimeError as error:
            raise GeodamageError(f"The network of {model.path} failed: {error}") from error
        check = check + scores.sum()
        for window, score in zip(batch, scores, strict=True):
            (down, across), (rows, columns) = weights[window], window.used.within(window.whole)
            score = score * (score >= NEGLIGIBLE)
            weighted = score * (scale * down[rows, None]) * across[columns]
            sums[:, *window.used.within(reach)] += xp.asarray(weighted.round(), dtype=xp.int16)
    if not np.isfinite(float(check)):
        raise GeodamageError(
            f"The network of {model.path} gave NaN. Try --precision fp32, or train it again."
        )
    return runtime.get(sums)


def _mean_scores(runtime: Runtime, windows: list[Any], views: int) -> Any:
    xp = runtime.xp
    total = runtime.scores(xp.stack(windows))
    for flips, swapped in VIEWS[1:views]:
        flipped = [xp.flip(window, flips) for window in windows]
        scores = runtime.scores(xp.stack([w.swapaxes(0, 1) if swapped else w for w in flipped]))
        scores = scores.swapaxes(2, 3) if swapped else scores
        total = total + xp.flip(scores, tuple(2 + axis for axis in flips))
    return total / views if views > 1 else total


def _batches(runtime: Runtime, windows: list[Window]) -> list[list[Window]]:
    batches = []
    for _, group in groupby(sorted(windows, key=attrgetter("shape")), attrgetter("shape")):
        alike = list(group)
        size = runtime.batch_size(alike[0].used.area)
        batches += [alike[start : start + size] for start in range(0, len(alike), size)]
    return batches
