"""The model that a training starts from: a new one, or an earlier one fitted to new classes."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
import torch
from torch import Tensor, nn

from geodamage.errors import InputError
from geodamage.geo.polygons import OUTLINES
from geodamage.learn import networks
from geodamage.learn.model import Model, build_model
from geodamage.learn.recipe import MASK2FORMER, Recipe
from geodamage.progress import log
from geodamage.store.card import Card
from geodamage.store.dataset import LabelledScene

DOWNSAMPLES = (1, 2, 4)
# Objects this many pixels across, such as buildings at 0.05 m, are learnt best at a quarter of it.
LARGE_OBJECT = 128
# "Mostly background", which otherwise takes hundreds of steps to learn.
FIRST_LOGIT = -3.0


def choose_downsample(
    scenes: Sequence[LabelledScene], classes: Sequence[str], earlier: Card | None
) -> int:
    """As the earlier model saw the ground; else coarser only if every class is large."""
    if earlier is not None:
        grid = scenes[0].scene.grid
        ratio = earlier.resolution / grid.resolution if earlier.units == grid.units else 1
        return min(DOWNSAMPLES, key=lambda k: abs(math.log(earlier.downsample * ratio / k)))
    if any(scene.record.min_overlap for scene in scenes):  # a crop then ends at its tile
        return 1
    areas = [
        np.concatenate([shapely.area(s.objects[s.object_classes == name]) for s in scenes])
        for name in classes
    ]
    across = min((math.sqrt(np.median(each)) for each in areas if len(each)), default=0)
    # Small scenes and tiles would shrink to less than a crop.
    has_room = any(min(s.record.size, min(s.scene.grid.box.shape) // 2) >= 512 for s in scenes)
    return DOWNSAMPLES[-1] if across >= LARGE_OBJECT and has_room else 1


def new_card(
    recipe: Recipe, resolution: float, units: str, crop: int, earlier: Card | None
) -> Card:
    if earlier is None:
        traits = networks.traits(recipe.arch, recipe.encoder, crop, recipe.pretrained)
    else:
        traits = {key: getattr(earlier, key) for key in ("mean", "std", "input_size", "layout")}
    outlines = not set(OUTLINES).isdisjoint(recipe.classes)
    traits["edges"] = outlines and not (recipe.exclusive or recipe.class_weights)
    return Card(
        recipe.arch, recipe.encoder, recipe.classes, recipe.exclusive, resolution,
        graded=recipe.graded, units=units, window=crop, padding=min(32, crop // 8), **traits,
    )  # fmt: skip


def starting_model(card: Card, pretrained: bool | str, earlier: Model | None) -> Model:
    model = build_model(card, pretrained if earlier is None else False).eval()
    try:
        with torch.no_grad():
            model(torch.zeros(1, card.window, card.window, card.channels, dtype=torch.uint8))
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"{card.arch} on {card.encoder} cannot run on {card.window} px crops ({error}). "
            "Choose another pair, or another --crop."
        ) from error
    if card.arch != MASK2FORMER:
        _head(model)[1].data[card.exclusive :] = FIRST_LOGIT
    if earlier is not None:
        _inherit(model, earlier)
    return model


def _head(model: Model) -> list[nn.Parameter]:
    """The last layer's weight and bias."""
    head: nn.Module = model.network.segmentation_head  # type: ignore[assignment]
    return list(head.parameters())[-2:]


def _inherit(model: Model, earlier: Model) -> None:
    """Take over every weight. A new class starts from those that are gone, as after a rename."""
    old, new = earlier.card, model.card
    own = {id(parameter) for parameter in _head(model)}
    places = model.network.state_dict(keep_vars=True)
    for name, tensor in earlier.network.state_dict().items():
        if id(places[name]) not in own and places[name].shape == tensor.shape:
            places[name].data.copy_(tensor)
    gone = [name for name in old.classes if name not in new.classes]
    if gone:
        log.info(f"The new model will not give {', '.join(gone)}, which the earlier one did.")
    for place, rows in zip(_head(model), _head(earlier), strict=True):
        _inherit_rows(place.data, rows.data, new, old, gone)


def _inherit_rows(place: Tensor, rows: Tensor, new: Card, old: Card, gone: list[str]) -> None:
    background = rows[0] if old.exclusive else torch.zeros_like(rows[0])
    against_background = dict(zip(old.outputs, rows[old.exclusive :] - background, strict=False))
    base = background if new.exclusive else 0
    if new.exclusive:
        place[0] = background
    if new.arch == MASK2FORMER:
        place[-1] = rows[-1]  # no object
    for row, name in enumerate(new.outputs, new.exclusive):
        heirs = gone if name in new.classes else []
        parents = [against_background[each] for each in ([name] if name in old.outputs else heirs)]
        place[row] = base + (torch.stack(parents).mean(0) if parents else place[row])


def at_full_size(card: Card, factor: int) -> Card:
    """The card of a network that was trained on reduced pixels, for the dataset's own."""
    return replace(
        card,
        resolution=round(card.resolution / factor, 12),
        window=card.window * factor,
        padding=card.padding * factor,
        downsample=factor,
    )
