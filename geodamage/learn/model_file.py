"""A model as one safetensors file. Loading it runs no code.

Libraries rename parameters between releases, so the file uses none of their names. A tensor is
stored under its shape and its rank, in order of first use, among the tensors of that shape.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.overrides import TorchFunctionMode

from geodamage.errors import GeodamageError, require
from geodamage.geo.files import PathLike
from geodamage.geo.memory import release_memory
from geodamage.learn.model import Model, build_model
from geodamage.learn.recipe import MASK2FORMER
from geodamage.store.card import FORMAT_VERSION, Card, model_path, read_card
from geodamage.store.staging import staged

SMP = "segmentation-models-pytorch"
PROBE_SIDE, PROBE_POINTS = 128, 32
# Of the logits' size. Rounding differs between machines by far less.
PROBE_TOLERANCE = 0.02
# A compact tensor is whole numbers, and beside it the size of a step in each of its rows.
COMPACT_FROM, STEPS = 10_000, ".steps"


class _Uses(TorchFunctionMode):
    """Notes the order in which the given tensors first take part in arithmetic."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self.unused, self.used = {id(tensor) for tensor in tensors}, list[Tensor]()

    def __torch_function__(
        self, function: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        if isinstance(result, Tensor | tuple | list) and not isinstance(result, torch.Size):
            for each in (*args, *(kwargs or {}).values()):
                for tensor in each if isinstance(each, list | tuple) else [each]:
                    if id(tensor) in self.unused:
                        self.unused.remove(id(tensor))
                        self.used.append(tensor)
        return result


class _NoRandomStart(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__name__", "").endswith(("normal_", "uniform_")):
            return (args[0] if args else kwargs["tensor"]).detach().zero_()
        return function(*args, **kwargs or {})


def blank_model(card: Card) -> Model:
    """For weights to be copied into. Drawing random ones first would take most of the time."""
    with _NoRandomStart():
        return build_model(card).eval()


def stored_tensors(model: Model) -> dict[str, Tensor]:
    stored = model.network.state_dict(keep_vars=True).values()
    with _Uses([tensor for tensor in stored if tensor.is_floating_point()]) as uses:
        probe(model)
    return dict(zip(stored_names(uses.used), (each.detach() for each in uses.used), strict=True))


def stored_names(in_order_of_use: Iterable[Tensor]) -> Iterator[str]:
    ranks = Counter[str]()
    for tensor in in_order_of_use:
        shape = "x".join(map(str, tensor.shape))
        yield f"{shape}.{ranks[shape]}"
        ranks[shape] += 1


def probe(model: Model) -> list[float]:
    """A few logits for a fixed pattern. They show whether a network is built as it once was."""
    side = model.card.input_size or PROBE_SIDE
    y, x, band = np.mgrid[:side, :side, : model.card.channels]
    pattern = np.sin((x * (band + 1) + y * y / 40) / 9) + (x // 24 + y // 20) % 2 - 0.5
    with torch.no_grad():
        image = torch.from_numpy(pattern).float().permute(2, 0, 1)[None]
        logits = model.eval().network(image.to(model.mean.device))
    return logits.flatten()[:: math.ceil(logits.numel() / PROBE_POINTS) | 1].tolist()


def save_model(model: Model, path: Path, compact: bool = False) -> None:
    """With `compact`, the model's large tensors are rounded to 8 bits, and stored so."""
    weights = {}
    for name, tensor in stored_tensors(model.cpu()).items():
        weights[name] = tensor.contiguous()
        if compact and tensor.ndim > 1 and tensor.numel() >= COMPACT_FROM:
            rows = tensor.flatten(0, -2) if tensor.ndim == 3 else tensor.flatten(1)
            steps = rows.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
            weights[name] = (rows / steps).round().char().reshape(tensor.shape).contiguous()
            weights[name + STEPS] = steps
            tensor.copy_(_widened(weights[name], steps))
    libraries = ["transformers"] if model.card.arch == MASK2FORMER else ["timm", SMP]
    card = replace(
        model.card,
        format_version=max(FORMAT_VERSION, model.card.format_version),
        probe=probe(model),
        libraries={name: version(name) for name in libraries},
    )
    release_memory()
    with staged(path) as draft:
        draft.write_bytes(save(weights, card.header))


def _widened(levels: Tensor, steps: Tensor) -> Tensor:
    return (levels.reshape(len(steps), -1) * steps).view(levels.shape)


def load_model(path: PathLike) -> Model:
    card, weights = read_card(path), load_file(model_path(path))
    for name in [name for name in weights if name + STEPS in weights]:
        weights[name] = _widened(weights[name], weights.pop(name + STEPS))
    # In 8 bits a NaN would turn into an ordinary number, and so into a blank map.
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise GeodamageError(f"{path} has weights that are NaN or infinite. Train it again.")
    model = blank_model(card)
    places = stored_tensors(model)
    made_with = ", ".join(f"{name}=={number}" for name, number in card.libraries.items())
    misfit = (
        f"{path} has weights that do not fit its architecture as it is built here. It is damaged, "
        f"or needs the libraries that it was made with: {made_with or 'unknown'}."
    )
    shapes = [{name: each.shape for name, each in side.items()} for side in (places, weights)]
    require(shapes[0] == shapes[1], misfit)
    for name, place in places.items():
        place.copy_(weights.pop(name))
    if card.probe:
        tolerance = PROBE_TOLERANCE * max(1.0, *map(abs, card.probe))
        require(np.allclose(probe(model), card.probe, 0, tolerance, equal_nan=True), misfit)
    return model
