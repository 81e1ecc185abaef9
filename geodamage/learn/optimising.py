"""The optimiser, and the running average of the weights that it passes through."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from geodamage.learn.model import Model
from geodamage.learn.recipe import Recipe

# The average reaches back over about this share of the steps so far.
HORIZON = 0.1
AVERAGE_EVERY = 4
FIRST_LAYERS = 0.01  # of the weights


def encoder_of(model: Model) -> nn.Module:
    return model.network.encoder  # type: ignore[return-value]


def _fixed(model: Model, recipe: Recipe) -> list[nn.Parameter]:
    """The pretrained weights that training leaves as they are."""
    encoder = encoder_of(model)
    if recipe.freeze_encoder:
        return list(encoder.parameters())
    if recipe.pretrained and (first_half := getattr(encoder, "first_half", None)):
        return first_half()  # a transformer's general knowledge, which few labels would only erase
    if not recipe.pretrained or model.mean.device.type != "cpu":
        return []
    # In ConvNeXt these are 2% of the weights, and on a CPU their gradients are 40% of a step.
    layers = (layer for layer in encoder.modules() if isinstance(layer, nn.Conv2d))
    depthwise = (layer for layer in layers if layer.groups > 1 and layer.kernel_size[0] > 3)
    weights = list(encoder.parameters())
    sizes = np.cumsum([each.numel() for each in weights])
    first = weights[: np.searchsorted(sizes, FIRST_LAYERS * sizes[-1])]
    return first + [each for layer in depthwise for each in layer.parameters()]


def new_optimiser(model: Model, recipe: Recipe) -> torch.optim.Optimizer:
    for fixed in _fixed(model, recipe):
        fixed.requires_grad = False
    in_encoder = {id(parameter) for parameter in encoder_of(model).parameters()}
    encoder_lr = recipe.encoder_lr if recipe.pretrained and recipe.encoder_lr else recipe.lr
    decay = recipe.weight_decay if recipe.optimizer == "adamw" else 0.0
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in model.network.parameters():
        # Fixed weights are listed too, so that a checkpoint fits on a device that trains them.
        peak = encoder_lr if id(parameter) in in_encoder else recipe.lr
        groups.setdefault((peak, decay * (parameter.ndim > 1)), []).append(parameter)
    listed: list[dict[str, Any]] = [
        {"params": members, "peak": peak, "weight_decay": decay}
        for (peak, decay), members in groups.items()
    ]
    return torch.optim.AdamW(listed, recipe.lr, fused=model.mean.device.type != "mps")


class Average(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.mean = copy.deepcopy(network).requires_grad_(False)
        self.pairs = [
            [each for each in side.state_dict().values() if each.is_floating_point()]
            for side in (self.mean, network)
        ]

    def update(self, step: int) -> None:
        if step % AVERAGE_EVERY == 0 or step * HORIZON <= AVERAGE_EVERY:
            share = min(1.0, AVERAGE_EVERY / max(HORIZON * step, 1e-9))
            torch._foreach_lerp_(self.pairs[0], self.pairs[1], share)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """The network holds the average meanwhile."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for mean, own in zip(*self.pairs, strict=True):
            kept = own.clone()
            own.copy_(mean)
            mean.copy_(kept)
