"""One training from start to end: the split, the model, the loop, and the measured card."""

import math
import multiprocessing
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.box import Box
from geodamage.geo.reduced import ReducedScene
from geodamage.learn.checkpoint import Checkpoint
from geodamage.learn.cutoffs import tuned_cutoffs, usual_cutoffs
from geodamage.learn.losses import Objective, inverse_shares
from geodamage.learn.model import Model
from geodamage.learn.model_file import load_model
from geodamage.learn.recipe import Recipe
from geodamage.learn.sampling import Crops, free_tiles
from geodamage.learn.schedule import FINE_TUNING_LENGTH, LENGTH, Schedule
from geodamage.learn.split import Cell, choose_cells, hold_out
from geodamage.learn.starting import at_full_size, choose_downsample, new_card, starting_model
from geodamage.learn.team import Team
from geodamage.learn.trainer import Trainer
from geodamage.learn.tuning import tuned_card
from geodamage.learn.validation import Examples, read_examples, score
from geodamage.progress import log
from geodamage.store.card import Card, read_card
from geodamage.store.dataset import LabelledScene


@dataclass(frozen=True)
class Budget:
    """Sizes that suit the device."""

    crop: int
    batch_size: int
    validation_pixels: int
    tuning_pixels: int


SAVING_SECONDS = 4
HELD_BYTES = 2 << 30
CPU, GPU = Budget(256, 4, 8 << 20, 8 << 20), Budget(512, 16, 64 << 20, 64 << 20)


@dataclass(frozen=True)
class Limits:
    epochs: int | None
    steps: int | None
    deadline: float | None  # on the monotonic clock
    patience: int | None
    workers: int | None
    threads: int | None


@dataclass(frozen=True)
class Data:
    scenes: Sequence[LabelledScene]
    val_scenes: Sequence[LabelledScene]
    resolution: float

    def reduced(self, factor: int, for_workers: bool) -> "Data":
        """Decoding takes two thirds of a loader's time, so forked ones share what fits."""
        scenes, val = ([s.reduced(factor) for s in each] for each in (self.scenes, self.val_scenes))
        images = [each.scene for each in scenes if isinstance(each.scene, ReducedScene)]
        fits = sum(image.whole_bytes for image in images) <= HELD_BYTES
        if for_workers and fits and multiprocessing.get_start_method() == "fork":
            list(Workers(thread_count()).map(ReducedScene.hold, images))
        elif factor == 1:
            return self
        return Data(scenes, val, self.resolution * factor)


def run_training(
    data: Data,
    recipe: Recipe,
    limits: Limits,
    team: Team,
    checkpoint: Checkpoint,
    init: Path | None,
    resume_from: Path | None,
) -> Model:
    """`resume_from` is the checkpoint's path, or that of a finished model to train further."""
    # The sizes decide which ground is held out, so a training keeps those that it began with.
    sized_for, finished = team.device.type, None
    if resume_from == checkpoint.path:
        sized_for = checkpoint.read()["sized_for"]
    elif resume_from:
        sized_for = (finished := read_card(resume_from)).training["sized_for"]
    budget = CPU if sized_for == "cpu" else GPU
    if recipe.graded:  # the same pixels then show four times as many buildings of a rare grade
        budget = replace(budget, crop=budget.crop // 2, batch_size=4 * budget.batch_size)
    if limits.threads:
        torch.set_num_threads(limits.threads)
    earlier = None if init is None else load_model(init)
    origin = None if earlier is None else earlier.card
    factor = recipe.downsample or choose_downsample(data.scenes, recipe.classes, origin)
    workers = loader_count(team) if limits.workers is None else limits.workers
    data = data.reduced(factor, for_workers=workers > 0)
    crop = _crop(data, recipe, budget, origin)
    card = new_card(recipe, data.resolution, data.scenes[0].scene.grid.units, crop, origin)
    if finished:  # its weights must fit
        card = replace(card, edges=finished.edges, layout=finished.layout)
    scenes, cells = _split(data, recipe, crop, budget)
    crops = Crops(scenes, free_tiles(scenes), card, crop, recipe)
    examples = read_examples(cells, card, crop)

    torch.manual_seed(recipe.seed)
    torch.backends.cudnn.benchmark = True
    weights = inverse_shares(scenes, recipe.classes) if recipe.class_weights else None
    objective = Objective(starting_model(card, recipe.pretrained, earlier), recipe.loss, weights)
    del earlier
    trainer = Trainer(objective, team, recipe.batch_size or budget.batch_size, recipe)

    epoch_steps = math.ceil(len(crops.tiles) / (trainer.batch_size * team.size * factor**2))
    seconds, examples, tuning_pixels = _share_time(objective, examples, limits.deadline, budget)
    length = LENGTH if origin is None else FINE_TUNING_LENGTH
    validation_steps = len(examples[0]) // (trainer.batch_size * team.size)
    schedule = Schedule(
        epoch_steps, limits.epochs, limits.steps, seconds, limits.patience, length, validation_steps
    )
    if resume_from == checkpoint.path:
        checkpoint.restore(trainer)
    elif resume_from:
        trainer.continue_from(load_model(resume_from), examples)
    log.info(
        f"Training {card.arch} on {card.encoder} for {', '.join(card.classes)} on {team.device}: "
        f"{len(crops.tiles)} tiles seen at {card.resolution:g} {card.units}, "
        f"and {len(cells)} squares of ground held out."
    )
    trainer.fit(
        crops,
        examples,
        schedule,
        workers,
        lambda: checkpoint.save(trainer, sized_for) if team.leads else None,
    )

    model, state = objective.model, trainer.state
    inherited = origin.training.get("sources", []) if origin else []
    record = {
        "device": team.device.type, "sized_for": sized_for, "processes": team.size, "crop": crop,
        "batch_size": trainer.batch_size, "class_weights": weights, "tiles": len(crops.tiles),
        "validation_cells": len(cells), "steps": state.step, "seconds": round(state.seconds, 1),
        "stopped_by": state.stopped_by, "best_epoch": state.best_epoch, "history": state.history,
        "sources": sorted({*inherited, *(scene.identity for scene in scenes)}),
    }  # fmt: skip
    model.card = replace(card, training=record)
    if team.leads:
        torch.backends.cudnn.benchmark = False
        if recipe.monitor != "loss" and not card.graded:  # the published recipes have none
            model.card = usual_cutoffs(model.card, scenes, origin)
            if recipe.monitor == "f1" and not card.exclusive:  # validation is trusted
                percents = score(objective, examples, 2).percents
                model.card = tuned_cutoffs(model.card, percents, examples)
        model.card = tuned_card(objective, crops, cells, tuning_pixels, factor)
    model.card = at_full_size(model.card, factor)
    return model


def loader_count(team: Team) -> int:
    """On a CPU, every core is better spent on the network."""
    return 0 if team.device.type == "cpu" else max(0, min(12, thread_count() // team.size - 1))


def _crop(data: Data, recipe: Recipe, budget: Budget, earlier: Card | None) -> int:
    fixed = earlier and earlier.input_size
    tile = max(scene.record.size // 32 * 32 for scene in data.scenes)
    return recipe.crop or fixed or min(budget.crop, max(64, tile))


def _split(
    data: Data, recipe: Recipe, crop: int, budget: Budget
) -> tuple[list[LabelledScene], list[Cell]]:
    scenes, val = data.scenes, data.val_scenes
    share = 1.0 if val else recipe.val_share
    cells = choose_cells(
        val or scenes, recipe.classes, crop, share, budget.validation_pixels, recipe.seed
    )
    given = [Cell(scene, Box(*tile)) for scene in val for tile in scene.tiles.tolist()]
    return hold_out(scenes, given or cells), cells


def _share_time(
    objective: Objective, examples: Examples, deadline: float | None, budget: Budget
) -> tuple[float | None, Examples, int]:
    """Seconds for the loop, examples to validate on and pixels for tuning, to meet the deadline."""
    tuning_pixels = min(budget.tuning_pixels, 4 * examples[0][..., 0].numel())
    if deadline is None:
        return None, examples, tuning_pixels
    sample = examples[0][:2], examples[1][:2]
    score(objective, sample, 2)  # the first run is slow
    began = time.monotonic()
    score(objective, sample, 2)
    per_pixel = (time.monotonic() - began) / sample[0][..., 0].numel()
    left = deadline - time.monotonic()
    thinning = math.ceil(per_pixel * examples[0][..., 0].numel() / max(0.05 * left, 0.5))
    examples = examples[0][::thinning], examples[1][::thinning]
    # Tuning makes several passes, some in slow fp32; the last validation and saving follow too.
    tuning_pixels = min(tuning_pixels, int(0.06 * left / (4 * per_pixel)))
    closing = SAVING_SECONDS + per_pixel * (
        4 * max(tuning_pixels, 1 << 20) + 2 * examples[0][..., 0].numel()
    )
    if closing > left / 2:
        log.warning("--max-minutes leaves little time to train in, and may be overrun.")
    return max(left - closing, left / 2, 1e-3), examples, tuning_pixels
