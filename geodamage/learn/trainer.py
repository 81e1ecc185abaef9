"""The training loop."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from geodamage.errors import GeodamageError
from geodamage.geo.memory import release_memory, reusing_memory
from geodamage.learn.losses import segmentation_loss
from geodamage.learn.networks import Model
from geodamage.learn.precision import autocast, half_type
from geodamage.learn.sampling import Crops, batches
from geodamage.learn.schedule import Schedule, rate_factor
from geodamage.learn.team import Team
from geodamage.learn.torch_runtime import is_out_of_memory
from geodamage.learn.validation import Examples, score
from geodamage.progress import log, progress_bar

# A pretrained encoder needs gentler steps than the new decoder.
ENCODER_RATE = 0.3


@dataclass
class State:
    """All that a stopped training needs to carry on, besides the weights and the optimiser."""

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_merit: float = -math.inf
    best_progress: float = 0.0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    stopped_by: str = ""


class _Loss(nn.Module):
    """DistributedDataParallel syncs only what passes through a forward."""

    def __init__(self, model: Model, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.model, self.dtype = model, dtype

    def forward(self, pixels: Tensor, labels: Tensor) -> Tensor:
        with autocast(pixels.device, self.dtype):
            logits = self.model.logits(pixels)
        return segmentation_loss(self.model, logits, labels)


class Trainer:
    def __init__(
        self, model: Model, team: Team, batch_size: int, rate: float, pretrained: bool
    ) -> None:
        self.model = model.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.team, self.batch_size, self.rate = team, batch_size, rate
        self.state, self.pieces = State(), 1
        dtype = half_type(team.device)
        self.loss = team.wrap(_Loss(model, dtype))
        self.scaler = torch.amp.GradScaler(enabled=dtype == torch.float16)
        groups = _parameter_groups(model, ENCODER_RATE if pretrained else 1.0)
        self.optimiser = torch.optim.AdamW(groups, rate, fused=team.device.type != "mps")

    def checkpoint(self) -> dict[str, Any]:
        parts = {"model": self.model, "optimiser": self.optimiser, "scaler": self.scaler}
        return {name: part.state_dict() for name, part in parts.items()} | {
            "state": vars(self.state)
        }

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.model.load_state_dict(checkpoint["model"])
        self.optimiser.load_state_dict(checkpoint["optimiser"])
        if checkpoint["scaler"]:
            self.scaler.load_state_dict(checkpoint["scaler"])
        self.state = State(**checkpoint["state"])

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
                torch.manual_seed(crops.seed + state.step * team.size + team.rank)
                self.model.train()
                while len(losses) < schedule.epoch_steps and progress < 1:
                    pixels, labels = next(stream)
                    losses.append(self.step(pixels, labels, rate_factor(progress)))
                    progress = team.agree(schedule.progress(state.step, time.monotonic() - began))
                    rate = state.step * self.batch_size * team.size / (time.monotonic() - began)
                    bar.set_postfix_str(f"{rate:.1f} crops/s", refresh=False)
                    bar.update(100 * progress - bar.n)
                self._close_epoch(
                    torch.stack(losses).mean().item(), examples, schedule, progress, began
                )
                after_epoch()
        self.model.load_state_dict(state.best_weights)
        # Four times the model's size, which what follows can use.
        state.best_weights = {}
        self.optimiser.zero_grad()
        self.optimiser.state.clear()
        release_memory()

    def step(self, pixels: Tensor, labels: Tensor, factor: float) -> Tensor:
        pixels, labels = (
            each.to(self.team.device, non_blocking=each.is_pinned()) for each in (pixels, labels)
        )
        for group in self.optimiser.param_groups:
            group["lr"] = self.rate * factor * group["share"]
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
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.state.step += 1
        return loss

    def _gradients(self, pixels: Tensor, labels: Tensor) -> Tensor | None:
        self.optimiser.zero_grad()
        losses = []
        try:
            for piece in zip(
                pixels.tensor_split(self.pieces), labels.tensor_split(self.pieces), strict=True
            ):
                loss = self.loss(*piece) / self.pieces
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
        found = score(self.model, examples, max(1, self.batch_size // self.pieces))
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
        merit = self.team.agree(merit_of(state.history[-1]))
        if merit > state.best_merit:
            state.best_epoch, state.best_merit, state.best_progress = epoch, merit, progress
            state.best_weights.clear()
            state.best_weights = copy.deepcopy(self.model.state_dict())
        if progress >= 1:
            state.stopped_by = "epochs" if state.step >= schedule.steps else "time"
        elif schedule.has_stalled(epoch - state.best_epoch, progress - state.best_progress):
            state.stopped_by = "patience"


def merit_of(epoch: dict[str, Any]) -> float:
    """The loss breaks ties, and decides alone when validation holds no object."""
    return (epoch["val_f1"] or 0) - 1e-3 * epoch["val_loss"]


def _parameter_groups(model: Model, encoder_share: float) -> list[dict[str, Any]]:
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in model.network.named_parameters():
        share = encoder_share if name.startswith("encoder.") else 1.0
        groups.setdefault((share, 0.05 if parameter.ndim > 1 else 0.0), []).append(parameter)
    return [
        {"params": p, "share": share, "weight_decay": decay} for (share, decay), p in groups.items()
    ]
