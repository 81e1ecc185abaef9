"""Every architecture, built from a card.

A network maps a normalised image to logits of the same size. It has the parts `encoder` and
`segmentation_head`; the head's last layer has a row of weights for each output.
"""

import logging
import os
import warnings
from importlib import import_module
from types import ModuleType
from typing import Any

# Must be set before the hub's client is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import segmentation_models_pytorch as smp
import timm
from torch import nn

from geodamage.errors import GeodamageError, InputError, require, require_choice
from geodamage.learn.networks.pyramid import is_plain_transformer
from geodamage.learn.networks.siamese_unet import SiameseUNet
from geodamage.learn.networks.unets import DECODERS, UNet
from geodamage.learn.recipe import MASK2FORMER
from geodamage.store.card import IMAGENET, SIAMESE, Card

ARCHITECTURES = (*DECODERS, SIAMESE, MASK2FORMER, *smp.MODEL_ARCHITECTURES_MAPPING)

# timm warns that the classifier's weights go unused, as they should.
logging.getLogger("timm").setLevel(logging.ERROR)


def traits(arch: str, encoder: str, crop: int, pretrained: bool | str) -> dict[str, Any]:
    """The card's fields that follow from the network."""
    require_choice("--arch", arch, ARCHITECTURES)
    if arch == MASK2FORMER:
        return IMAGENET | {"layout": _mask2former().layout_of(encoder, pretrained)}
    require(
        timm.is_model(encoder),
        f"'{encoder}' is not a timm encoder. Try resnet18, resnet34 or convnext_tiny; "
        "timm.list_models() gives all.",
    )
    try:
        config = timm.get_pretrained_cfg(encoder)
    except RuntimeError as error:
        raise InputError(f"--encoder {encoder}: {error}") from error
    found: dict[str, Any] = {k: list(getattr(config, k, value)) for k, value in IMAGENET.items()}
    if arch in (*DECODERS, SIAMESE) and is_plain_transformer(encoder):
        return found | {"layout": {"side": crop, "taps": 3}}
    return found | {"input_size": crop if getattr(config, "fixed_input_size", False) else None}


def create(card: Card, pretrained: bool | str) -> nn.Module:
    require_choice("--arch", card.arch, ARCHITECTURES)
    outputs = len(card.outputs) + card.exclusive
    if card.arch == MASK2FORMER:
        return _mask2former().create(card.layout, outputs, card.encoder, pretrained)
    # timm would fetch and run whatever a name such as hf-hub:x/y points to.
    require(timm.is_model(card.encoder), f"The encoder {card.encoder} is unknown. Upgrade timm.")
    try:
        return _on_timm(card, outputs, pretrained)
    except Exception as error:
        if not pretrained:
            raise InputError(
                f"{card.arch} cannot be built on {card.encoder} ({error}). Choose another pair."
            ) from error
        create(card, False)  # blames the pair if it fails without weights too
        raise weights_error(card.encoder, error) from error


def weights_error(name: str, cause: Exception) -> GeodamageError:
    return GeodamageError(
        f"The pretrained weights of {name} could not be loaded ({type(cause).__name__}). "
        "Connect once so that they are cached, give their place with --encoder-weights, "
        "or pass --no-pretrained."
    )


def _on_timm(card: Card, outputs: int, pretrained: bool | str) -> nn.Module:
    side = card.input_size or card.layout.get("side")
    options: dict[str, Any] = {"img_size": side} if side else {}
    if "taps" in card.layout:
        options["taps"] = card.layout["taps"]
    if isinstance(pretrained, str):
        options["pretrained_cfg_overlay"] = {"file": pretrained}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if card.arch == SIAMESE:
            return SiameseUNet(card.encoder, outputs, pretrained=bool(pretrained), **options)
        if card.arch in DECODERS:
            return UNet(card.arch, card.encoder, outputs, pretrained=bool(pretrained), **options)
        weights = "imagenet" if pretrained else None
        return smp.create_model(
            card.arch, f"tu-{card.encoder}", weights, classes=outputs, **options
        )


def _mask2former() -> ModuleType:
    try:
        return import_module("geodamage.learn.networks.mask2former")
    except ModuleNotFoundError as error:
        raise InputError(
            f"Mask2Former needs {error.name}. Run: pip install 'geodamage[mask2former]'"
        ) from None
