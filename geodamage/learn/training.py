"""One training from start to end: the split, the model, the loop, and the measured card."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from geodamage.errors import InputError
from geodamage.geo.blocks import thread_count
from geodamage.geo.box import Box
from geodamage.learn.checkpoint import Checkpoint
from geodamage.learn.model_file import load_model
from geodamage.learn.networks import Model, build_model, encoder_traits
from geodamage.learn.sampling import Crops, free_tiles
from geodamage.learn.schedule import Schedule
from geodamage.learn.split import Cell, choose_cells, hold_out
from geodamage.learn.team import Team
from geodamage.learn.trainer import State, Trainer, merit_of
from geodamage.learn.tuning import PADDING, tuned_card
from geodamage.learn.validation import Examples, read_examples, score
from geodamage.progress import log
from geodamage.store.card import Card
from geodamage.store.dataset import LabelledScene


@dataclass(frozen=True)
class Budget:
    """Sizes that suit the device."""

    crop: int
    batch_size: int
    validation_pixels: int
    tuning_pixels: int


SAVING_SECONDS = 4
CPU, GPU = Budget(256, 4, 8 << 20, 8 << 20), Budget(512, 16, 64 << 20, 64 << 20)


@dataclass(frozen=True)
class Recipe:
    """What decides the model, given the data."""

    arch: str
    encoder: str
    classes: list[str]
    exclusive: bool
    pretrained: bool | str
    crop: int | None
    batch_size: int | None
    lr: float
    val_share: float
    seed: int


@dataclass(frozen=True)
class Limits:
    epochs: int | None
    deadline: float | None  # on the monotonic clock
    patience: int | None
    workers: int | None
    threads: int | None


def run_training(
    scenes: Sequence[LabelledScene],
    val_scenes: Sequence[LabelledScene],
    resolution: float,
    recipe: Recipe,
    limits: Limits,
    team: Team,
    checkpoint: Checkpoint,
    resume_from: Path | None,
) -> tuple[Model, State]:
    """`resume_from` is the checkpoint's path, or that of a finished model to train further."""
    budget = CPU if team.device.type == "cpu" else GPU
    crop = recipe.crop or min(budget.crop, max(64, *(s.record.size // 32 * 32 for s in scenes)))
    batch_size = recipe.batch_size or budget.batch_size
    card = Card(
        recipe.arch, recipe.encoder, recipe.classes, recipe.exclusive, resolution,
        window=crop, padding=min(PADDING, crop // 8), **encoder_traits(recipe.encoder, crop),
    )  # fmt: skip
    scenes, cells = _split(scenes, val_scenes, recipe, crop, budget)
    crops = Crops(scenes, free_tiles(scenes), card, crop, recipe.seed)
    examples = read_examples(cells, card, crop)

    torch.manual_seed(recipe.seed)
    torch.backends.cudnn.benchmark = True
    if limits.threads:
        torch.set_num_threads(limits.threads)
    trainer = Trainer(
        _new_model(card, recipe.pretrained), team, batch_size, recipe.lr, bool(recipe.pretrained)
    )
    if resume_from == checkpoint.path:
        checkpoint.restore(trainer)
    elif resume_from:
        _continue_model(trainer, load_model(resume_from))

    epoch_steps = math.ceil(len(crops.tiles) / (batch_size * team.size))
    seconds, examples, tuning_pixels = _share_time(trainer, examples, limits.deadline, budget)
    schedule = Schedule(epoch_steps, limits.epochs, seconds, limits.patience)
    log.info(
        f"Training {card.arch} on {card.encoder} for {', '.join(card.classes)} on {team.device}: "
        f"{len(crops.tiles)} tiles, and {len(cells)} squares of ground held out."
    )
    workers = loader_count(team) if limits.workers is None else limits.workers
    trainer.fit(
        crops, examples, schedule, workers, lambda: checkpoint.save(trainer) if team.leads else None
    )

    model, state = trainer.model, trainer.state
    record = {
        "device": team.device.type, "processes": team.size, "crop": crop, "batch_size": batch_size,
        "tiles": len(crops.tiles), "validation_cells": len(cells), "steps": state.step,
        "seconds": round(state.seconds, 1), "stopped_by": state.stopped_by,
        "best_epoch": state.best_epoch, "history": state.history,
    }  # fmt: skip
    model.card = replace(card, training=record)
    if team.leads:
        torch.backends.cudnn.benchmark = False
        model.card = tuned_card(model, crops, cells, tuning_pixels)
    return model, state


def loader_count(team: Team) -> int:
    """On a CPU, every core is better spent on the network."""
    return 0 if team.device.type == "cpu" else max(0, min(12, thread_count() // team.size - 1))


def _split(
    scenes: Sequence[LabelledScene],
    val_scenes: Sequence[LabelledScene],
    recipe: Recipe,
    crop: int,
    budget: Budget,
) -> tuple[list[LabelledScene], list[Cell]]:
    share = 1.0 if val_scenes else recipe.val_share
    cells = choose_cells(
        val_scenes or scenes, recipe.classes, crop, share, budget.validation_pixels, recipe.seed
    )
    given = [Cell(scene, Box(*tile)) for scene in val_scenes for tile in scene.tiles.tolist()]
    return hold_out(scenes, given or cells), cells


def _new_model(card: Card, pretrained: bool | str) -> Model:
    model = build_model(card, pretrained).eval()
    try:
        with torch.no_grad():
            model(torch.zeros(1, card.window, card.window, 3, dtype=torch.uint8))
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"{card.arch} on {card.encoder} cannot run on {card.window} px crops ({error}). "
            "Choose another pair, or another --crop."
        ) from error
    # Start from "mostly background", which otherwise takes hundreds of steps to learn.
    *_, bias = model.network.get_submodule("segmentation_head").parameters()
    with torch.no_grad():
        bias[card.exclusive :] = -3.0
    return model


def _continue_model(trainer: Trainer, earlier: Model) -> None:
    record = earlier.card.training
    trainer.model.load_state_dict(earlier.state_dict())
    best = record["history"][record["best_epoch"] - 1]
    trainer.state = State(
        step=record["steps"],
        seconds=record["seconds"],
        history=record["history"],
        best_epoch=record["best_epoch"],
        best_merit=merit_of(best),
        best_weights=earlier.state_dict(),
    )
    log.info(f"Training on from epoch {len(record['history'])}.")


def _share_time(
    trainer: Trainer, examples: Examples, deadline: float | None, budget: Budget
) -> tuple[float | None, Examples, int]:
    """Seconds for the loop, examples to validate on and pixels for tuning, to meet the deadline."""
    tuning_pixels = min(budget.tuning_pixels, 4 * examples[0][..., 0].numel())
    if deadline is None:
        return None, examples, tuning_pixels
    sample = examples[0][:2], examples[1][:2]
    score(trainer.model, sample, 2)  # the first run is slow
    began = time.monotonic()
    score(trainer.model, sample, 2)
    per_pixel = (time.monotonic() - began) / sample[0][..., 0].numel()
    left = deadline - time.monotonic()
    thinning = math.ceil(per_pixel * examples[0][..., 0].numel() / max(0.05 * left, 0.5))
    examples = examples[0][::thinning], examples[1][::thinning]
    # Tuning makes several passes, some in slow fp32; the last validation and saving follow too.
    tuning_pixels = min(tuning_pixels, int(0.06 * left / (4 * per_pixel)))
    closing = SAVING_SECONDS + per_pixel * (
        4 * max(tuning_pixels, 1 << 20) + examples[0][..., 0].numel()
    )
    return max(left - closing, 1e-3), examples, tuning_pixels
