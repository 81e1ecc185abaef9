"""The training loop."""

import copy
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from geodamage.errors import GeodamageError
from geodamage.geo.memory import release_memory, reusing_memory
from geodamage.learn.losses import Objective
from geodamage.learn.model import Model
from geodamage.learn.optimising import Average, encoder_of, new_optimiser
from geodamage.learn.precision import autocast, half_type
from geodamage.learn.recipe import Recipe
from geodamage.learn.sampling import Crops, batches
from geodamage.learn.schedule import Schedule, rate_factor
from geodamage.learn.team import Team
from geodamage.learn.torch_runtime import is_out_of_memory
from geodamage.learn.validation import Examples, score
from geodamage.progress import log, progress_bar

MAX_GRADIENT = 1.0


@dataclass
class State:
    """All that a stopped training needs to carry on, besides the weights and the optimiser."""

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_merit: float = -math.inf
    gain_epoch: int = 0  # the last to beat all before it by the recipe's `min_gain`
    gain_merit: float = -math.inf
    gain_progress: float = 0.0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    stopped_by: str = ""


class Trainer:
    def __init__(self, objective: Objective, team: Team, batch_size: int, recipe: Recipe) -> None:
        self.objective = objective.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.model, self.team, self.recipe = objective.model, team, recipe
        self.batch_size, self.state, self.pieces = batch_size, State(), 1
        self.dtype = half_type(team.device)
        self.optimiser = new_optimiser(self.model, recipe)
        self.shared_objective = team.wrap(objective)
        self.scaler = torch.amp.GradScaler(enabled=self.dtype == torch.float16)
        self.average = Average(self.model.network) if recipe.average else None

    @property
    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "optimiser": self.optimiser, "scaler": self.scaler}
        return parts | ({"average": self.average} if self.average else {})

    def checkpoint(self) -> dict[str, Any]:
        saved = {name: part.state_dict() for name, part in self._parts.items()}
        return saved | {"state": vars(self.state)}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        for name, part in self._parts.items():
            if checkpoint[name]:  # a scaler that is off has no state
                part.load_state_dict(checkpoint[name])
        self.state = State(**checkpoint["state"])

    def continue_from(self, finished: Model, examples: Examples) -> None:
        """Its kept weights are scored again, since the examples may be more or fewer now."""
        record = finished.card.training
        self.model.load_state_dict(finished.state_dict())
        if self.average:
            self.average.mean.load_state_dict(finished.network.state_dict())
        best = record["best_epoch"]
        found = score(self.objective, examples, self.batch_size)
        merit = self._merit(
            {"step": record["steps"], "val_loss": found.loss, "val_f1": found.mean_f1}
        )
        self.state = State(
            record["steps"], record["seconds"], record["history"], best, merit, best, merit,
            best_weights=finished.state_dict(),
        )  # fmt: skip
        log.info(f"Training on from epoch {len(record['history'])}.")

    def fit(
        self,
        crops: Crops,
        examples: Examples,
        schedule: Schedule,
        workers: int,
        after_epoch: Callable[[], None],
    ) -> None:
        """Train until the schedule ends, and leave the best weights in the model."""
        state, team = self.state, self.team
        stream = batches(
            crops,
            self.batch_size,
            state.step,
            team.rank,
            team.size,
            workers,
            team.device.type == "cuda",
        )
        began = time.monotonic() - state.seconds
        progress = team.agree(schedule.progress(state.step, state.seconds))
        if progress >= 1:
            log.warning(
                "The earlier training has used up --epochs or --max-minutes: none is added."
            )
        state.stopped_by = "" if progress < 1 else "schedule"
        with progress_bar("train", 100, unit="%") as bar, reusing_memory():
            while not state.stopped_by:
                losses: list[Tensor] = []
                torch.manual_seed(self.recipe.seed + state.step * team.size + team.rank)
                self.objective.train()
                encoder_of(self.model).train(not self.recipe.freeze_encoder)
                while len(losses) < schedule.steps_between_validations and progress < 1:
                    pixels, labels = next(stream)
                    factor = rate_factor(progress) if self.recipe.schedule == "decay" else 1.0
                    losses.append(self.step(pixels, labels, factor))
                    progress = team.agree(schedule.progress(state.step, time.monotonic() - began))
                    rate = state.step * self.batch_size * team.size / (time.monotonic() - began)
                    bar.set_postfix_str(f"{rate:.1f} crops/s", refresh=False)
                    bar.update(100 * progress - bar.n)
                with self.average.in_place() if self.average else nullcontext():
                    loss = torch.stack(losses).mean().item()
                    self._close_epoch(loss, examples, schedule, progress, began)
                after_epoch()
        self.model.load_state_dict(state.best_weights)
        # Five times the model's size, which what follows can use.
        state.best_weights, self.average = {}, None
        self.optimiser.zero_grad()
        self.optimiser.state.clear()
        release_memory()

    def step(self, pixels: Tensor, labels: Tensor, factor: float) -> Tensor:
        pixels, labels = (
            each.to(self.team.device, non_blocking=each.is_pinned()) for each in (pixels, labels)
        )
        for group in self.optimiser.param_groups:
            group["lr"] = factor * group["peak"]
        while (loss := self._gradients(pixels, labels)) is None:
            # BatchNorm needs two samples, and a team must take its steps together.
            if len(pixels) // (2 * self.pieces) < 2 or self.team.size > 1:
                raise GeodamageError(
                    f"Out of memory on {self.team.device}. Lower --crop or --batch-size."
                )
            self.pieces *= 2
            log.warning(
                f"Out of memory on {self.team.device}: each batch now runs in {self.pieces} parts."
            )
        if self.recipe.schedule == "decay":  # its peak rate is too high for a stray gradient
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.state.step += 1
        if self.average:
            self.average.update(self.state.step)
        return loss

    def _gradients(self, pixels: Tensor, labels: Tensor) -> Tensor | None:
        self.optimiser.zero_grad()
        losses = []
        try:
            for piece in zip(
                pixels.tensor_split(self.pieces), labels.tensor_split(self.pieces), strict=True
            ):
                with autocast(self.team.device, self.dtype):
                    loss = self.shared_objective(*piece)[0] / self.pieces
                self.scaler.scale(loss).backward()
                losses.append(loss.detach())
        except RuntimeError as error:
            if is_out_of_memory(error):
                return None
            raise
        return torch.stack(losses).sum()

    def _close_epoch(
        self, loss: float, examples: Examples, schedule: Schedule, progress: float, began: float
    ) -> None:
        state = self.state
        found = score(self.objective, examples, max(1, self.batch_size // self.pieces))
        if not math.isfinite(loss + found.loss):
            raise GeodamageError("Training gave a NaN loss, so no model was saved. Lower --lr.")
        state.seconds, epoch = time.monotonic() - began, len(state.history) + 1
        state.history.append(
            {"epoch": epoch, "step": state.step, "seconds": round(state.seconds, 1)}
            | {"train_loss": loss, "val_loss": found.loss, "val_f1": found.mean_f1}
            | {f"val_f1_{name}": f1 for name, f1 in found.f1.items()}
        )
        shown = "none" if found.mean_f1 is None else f"{found.mean_f1:.3f}"
        log.info(
            f"epoch {epoch} ({progress:.0%}): loss {loss:.3f}, "
            f"validation loss {found.loss:.3f}, F1 {shown}"
        )
        merit = self.team.agree(self._merit(state.history[-1]))
        if merit > state.best_merit:
            state.best_epoch, state.best_merit = epoch, merit
            state.best_weights.clear()
            state.best_weights = copy.deepcopy(self.model.state_dict())
        if merit > state.gain_merit + self.recipe.min_gain:
            state.gain_epoch, state.gain_merit, state.gain_progress = epoch, merit, progress
        if progress >= 1:
            state.stopped_by = "epochs" if state.step >= schedule.steps else "time"
        elif schedule.has_stalled(epoch - state.gain_epoch, progress - state.gain_progress):
            state.stopped_by = "patience"

    def _merit(self, epoch: dict[str, Any]) -> float:
        """Beside F1 the loss breaks ties, and decides alone when validation holds no object."""
        if self.recipe.monitor == "last":
            return epoch["step"]
        if self.recipe.monitor == "loss":
            return -epoch["val_loss"]
        return (epoch["val_f1"] or 0) - 1e-4 * epoch["val_loss"]
