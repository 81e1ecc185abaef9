"""`predict --dry-run`: the area, disk space and time of a job, from a sample of its blocks."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from geodamage import defaults
from geodamage.geo.blocks import Workers
from geodamage.geo.grid import known
from geodamage.learn.blending import BlockTask, Pass, class_order, windows_to_run
from geodamage.learn.devices import find_devices
from geodamage.pipeline.inputs.batch import Outcome, require_success
from geodamage.pipeline.predicting.passes import plan_passes
from geodamage.store.staging import free_space

# Scores compress to less than this unless most of the ground is damaged.
BYTES_PER_SCORE = 0.1
SAMPLED_BLOCKS = 48
TIMED_SECONDS = 0.5


@dataclass(frozen=True)
class Estimate:
    area_m2: float | None
    megapixels: float
    disk_bytes: int
    free_bytes: int
    seconds: float
    runtime: str
    images: list[Outcome]


@dataclass
class Estimator:
    area_m2: float = 0
    pixels: float = 0
    disk_bytes: float = 0
    seconds: float = 0
    runtime: str = ""
    _seconds_per_pixel: dict[str, float] = field(default_factory=dict)

    def add(self, job: BlockTask) -> Outcome:
        blocks = list(job.scene.grid.box.split(job.block.width))
        sample = [
            blocks[i] for i in np.random.default_rng(0).permutation(len(blocks))[:SAMPLED_BLOCKS]
        ]
        scale = job.scene.grid.box.area / sum(block.area for block in sample)
        for task in map(job.for_block, sample):
            wanted = task.scene.valid(task.reach)
            if task.wanted is not None:
                wanted &= task.wanted.mask(task.reach)
            pixels = scale * np.count_nonzero(wanted[task.block.within(task.reach)])
            self.pixels += pixels
            self.area_m2 += pixels * job.scene.grid.pixel_area
            self.disk_bytes += pixels * BYTES_PER_SCORE * len(class_order(job.passes))
            for each in job.passes:
                windows = windows_to_run(
                    each, each.lattice(job.scene).windows(task.block), wanted, task.reach
                )
                seen = each.views * sum(window.used.area for window in windows)
                self.seconds += scale * seen * self._rate(job, each)
        return Outcome(job.scene.name, "planned")

    def total(self, outcomes: list[Outcome], output: Path) -> Estimate:
        estimate = Estimate(
            known(self.area_m2, 2),
            round(float(self.pixels) / 1e6, 3),
            round(self.disk_bytes),
            free_space(output),
            round(self.seconds, 1),
            self.runtime,
            outcomes,
        )
        require_success(outcomes, estimate)
        return estimate

    def _rate(self, job: BlockTask, each: Pass) -> float:
        """Seconds per pixel of the network, timed here on this machine."""
        if each.model.sha256 not in self._seconds_per_pixel:
            rate, self.runtime = _network_rate(each, job.device, job.precision, job.threads)
            self._seconds_per_pixel[each.model.sha256] = 1 / rate
        return self._seconds_per_pixel[each.model.sha256]


def megapixels_a_second(model: Path, device: str, threads: int | None) -> float:
    """Of imagery, with the model's own windows and their overlap, and without reading."""
    (each,) = plan_passes(model, defaults.RECIPE, None, None, tta=False)
    rate, _ = _network_rate(each, device, defaults.PRECISION, threads)
    return rate * (1 - 2 * each.padding / each.size) ** 2 / 1e6


def _network_rate(
    each: Pass, device: str, precision: str, threads: int | None
) -> tuple[float, str]:
    """Pixels a second, and the runtime that reached it."""
    runtime = each.runtime(device, precision, threads)
    shape = (runtime.batch_size(each.size**2), each.size, each.size, each.model.card.channels)
    batch = runtime.put(np.zeros(shape, np.uint8))

    def run(_: int) -> None:
        runtime.get(runtime.scores(batch))

    workers = Workers(runtime.streams)
    list(workers.map(run, range(runtime.streams)))  # the first run is slow
    began, runs = time.perf_counter(), 0
    while not runs or time.perf_counter() - began < TIMED_SECONDS:
        runs += len(list(workers.map(run, range(2 * runtime.streams))))
    done = runs * shape[0] * each.size**2 * len(find_devices(device))
    return done / (time.perf_counter() - began), runtime.description
