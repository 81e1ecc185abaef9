"""Networks, and the one interface that the rest sees: RGB bytes in, class scores out."""

import logging
import os
import warnings
from typing import Any

# Must be set before the hub's client is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import segmentation_models_pytorch as smp
import timm
import torch
from torch import Tensor, nn

from geodamage.errors import GeodamageError, InputError, require, require_choice
from geodamage.store.card import Card

ARCHITECTURES = tuple(smp.MODEL_ARCHITECTURES_MAPPING)
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}

# timm warns that the classifier's weights go unused, as they should.
logging.getLogger("timm").setLevel(logging.ERROR)


class Model(nn.Module):
    """Takes batch x rows x columns x RGB; gives batch x classes x rows x columns, from 0 to 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, card: Card, network: nn.Module) -> None:
        super().__init__()
        self.card, self.network = card, network
        for name, values in (("mean", card.mean), ("std", card.std)):
            self.register_buffer(
                name, 255 * torch.tensor(values).view(1, 3, 1, 1), persistent=False
            )

    def logits(self, pixels: Tensor) -> Tensor:
        """An exclusive model has background as an extra first channel."""
        return self.network((pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std).float()

    def scores(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)[:, 1:] if self.card.exclusive else logits.sigmoid()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.scores(self.logits(pixels))


def encoder_traits(encoder: str, crop: int) -> dict[str, Any]:
    """The card's fields that follow from the encoder."""
    require(
        timm.is_model(encoder),
        f"'{encoder}' is not a timm encoder. Try resnet18, resnet34 or convnext_tiny; "
        "timm.list_models() gives all.",
    )
    try:
        config = timm.get_pretrained_cfg(encoder)
    except RuntimeError as error:
        raise InputError(f"--encoder {encoder}: {error}") from error
    traits: dict[str, Any] = {k: list(getattr(config, k, value)) for k, value in IMAGENET.items()}
    return traits | {"input_size": crop if getattr(config, "fixed_input_size", False) else None}


def build_model(card: Card, pretrained: bool | str = False) -> Model:
    """`pretrained` is whether to fetch the encoder's weights, or the file that holds them."""
    require_choice("--arch", card.arch, ARCHITECTURES)
    # timm would fetch and run whatever a name such as hf-hub:x/y points to.
    require(timm.is_model(card.encoder), f"The encoder {card.encoder} is unknown. Upgrade timm.")
    options: dict[str, Any] = {"img_size": card.input_size} if card.input_size else {}
    if isinstance(pretrained, str):
        options["pretrained_cfg_overlay"] = {"file": pretrained}
    outputs, weights = len(card.classes) + card.exclusive, "imagenet" if pretrained else None
    try:
        network = _create(card, weights, outputs, options)
    except Exception as error:
        if not pretrained:
            raise InputError(
                f"{card.arch} cannot be built on {card.encoder} ({error}). Choose another pair."
            ) from error
        build_model(card)  # blames the pair if it fails without weights too
        raise GeodamageError(
            f"The pretrained weights of {card.encoder} could not be loaded "
            f"({type(error).__name__}). "
            "Connect once so that they are cached, give their file with --encoder-weights, "
            "or pass --no-pretrained."
        ) from error
    return Model(card, network)


def _create(card: Card, weights: str | None, outputs: int, options: dict[str, Any]) -> nn.Module:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return smp.create_model(
            card.arch, f"tu-{card.encoder}", weights, classes=outputs, **options
        )
