"""Mask2Former (Cheng et al. 2022) on Swin, through transformers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import scipy  # noqa: F401  (transformers would ask for it only halfway through building)
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from geodamage.errors import require
from geodamage.learn.networks import weights_error

Layout = Mapping[str, Any]

PUBLISHED = "facebook/mask2former-{}-cityscapes-semantic"
SWINS: dict[str, Layout] = {
    "swin-tiny": {"width": 96, "depths": [2, 2, 6, 2], "heads": [3, 6, 12, 24], "window": 7},
    "swin-small": {"width": 96, "depths": [2, 2, 18, 2], "heads": [3, 6, 12, 24], "window": 7},
    "swin-base": {"width": 128, "depths": [2, 2, 18, 2], "heads": [4, 8, 16, 32], "window": 12},
    "swin-large": {"width": 192, "depths": [2, 2, 18, 2], "heads": [6, 12, 24, 48], "window": 12},
}
HEAD: Layout = {
    "features": 256, "mask_features": 256, "hidden": 256, "attention_heads": 8, "queries": 100,
    "encoder_layers": 6, "encoder_feedforward": 1024, "decoder_stages": 10,
    "decoder_feedforward": 2048, "norm": "group",
}  # fmt: skip
# A card's own names for the sizes, and what transformers calls them.
SWIN_NAMES = {
    "width": "embed_dim",
    "depths": "depths",
    "heads": "num_heads",
    "window": "window_size",
}
HEAD_NAMES = {
    "features": "feature_size", "mask_features": "mask_feature_size", "hidden": "hidden_dim",
    "attention_heads": "num_attention_heads", "queries": "num_queries",
    "encoder_layers": "encoder_layers", "encoder_feedforward": "encoder_feedforward_dim",
    "decoder_stages": "decoder_layers", "decoder_feedforward": "dim_feedforward",
}  # fmt: skip
STAGES = ["stage1", "stage2", "stage3", "stage4"]
SURELY_ABSENT = -20.0


class Mask2Former(nn.Module):
    def __init__(self, body: Any) -> None:
        super().__init__()
        self.body = body
        for part in (each for each in body.modules() if hasattr(each, "loss_type")):
            part.loss_type = "ForCausalLM"  # unused; tracing reads it, and it warns if unset

    @property
    def encoder(self) -> nn.Module:
        return self.body.model.pixel_level_module.encoder

    @property
    def segmentation_head(self) -> nn.Module:
        return self.body.class_predictor

    def forward(self, image: Tensor) -> Tensor:
        return _logits(self.body(image), image.shape[2:])

    def set_loss(
        self, image: Tensor, masks: Tensor, known: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The loss for a mask per output; and the logits, except in training."""
        found = self.body(image, output_auxiliary_logits=True)
        # transformers knows no unlabelled pixels, so make the network right about them.
        hidden = functional.max_pool2d((~known).float(), 4) > 0
        masks = masks & ~functional.interpolate(hidden.byte(), scale_factor=4.0).bool()
        last = {name: found[name] for name in ("masks_queries_logits", "class_queries_logits")}
        stages = [
            {
                "masks_queries_logits": each["masks_queries_logits"]
                .float()
                .masked_fill(hidden, SURELY_ABSENT),
                "class_queries_logits": each["class_queries_logits"].float(),
            }
            for each in (last, *found.auxiliary_logits)
        ]
        classes = [planes.flatten(1).any(1).nonzero()[:, 0] for planes in masks]
        if weights is not None:
            # A query stands for a whole class, so only the damage classes are out of balance.
            self.body.criterion.empty_weight[1:-1] = weights[1:] / weights[1:].mean()
        if not any(map(len, classes)):
            loss = 0 * torch.stack([each.sum() for each in stages[0].values()]).sum()
        else:
            with torch.autocast(image.device.type, enabled=False):
                losses = self.body.get_loss_dict(
                    **stages[0],
                    mask_labels=[m[c].float() for m, c in zip(masks, classes, strict=True)],
                    class_labels=classes,
                    auxiliary_predictions=stages[1:],
                )
            loss = self.body.get_loss(losses)
        return loss, None if self.training else _logits(found, image.shape[2:])


class _BatchNorm(nn.BatchNorm2d):
    """Gives fp32, as GroupNorm does on a GPU: the places that attention samples take its type."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.float())


def _logits(found: Any, size: torch.Size) -> Tensor:
    """Each query's mask, weighted by its class, and summed. A softmax scales the sums to 1."""
    shares = found.class_queries_logits.float().softmax(-1)[..., :-1]
    masks = functional.interpolate(found.masks_queries_logits, size, mode="bilinear").sigmoid()
    sums = shares.to(masks.dtype).transpose(1, 2) @ masks.flatten(2)
    return sums.float().clamp(min=1e-12).log().reshape(masks.shape[0], -1, size[0], size[1])


def layout_of(encoder: str, pretrained: bool | str) -> Layout:
    """`encoder` is one of SWINS, or the hub name or folder of a Mask2Former or a Swin."""
    if encoder in SWINS and not isinstance(pretrained, str):
        return {**SWINS[encoder], **HEAD}
    config = _published_config(_source(encoder, pretrained))
    whole = config.model_type == "mask2former"
    swin = config.backbone_config if whole else config
    head = {ours: getattr(config, theirs) for ours, theirs in HEAD_NAMES.items()} if whole else {}
    return {ours: getattr(swin, theirs) for ours, theirs in SWIN_NAMES.items()} | {**HEAD, **head}


def create(layout: Layout, outputs: int, encoder: str, pretrained: bool | str) -> Mask2Former:
    sizes: dict[str, Any] = {theirs: layout[ours] for ours, theirs in SWIN_NAMES.items()}
    sizes["out_features"] = STAGES
    swin = transformers.SwinConfig(
        **sizes, drop_path_rate=0.3 if sum(layout["depths"]) > 12 else 0.1
    )
    sizes = {theirs: layout[ours] for ours, theirs in HEAD_NAMES.items()} | {"num_labels": outputs}
    config = transformers.Mask2FormerConfig(backbone_config=swin, **sizes)
    with _quietly():
        network = Mask2Former(transformers.Mask2FormerForUniversalSegmentation(config))
        if pretrained:
            _load_published(network, _source(encoder, pretrained))
    # Some releases run a classifier's last norm and drop its result. It is no part of the model.
    getattr(network.encoder, "swin", network.encoder).layernorm = nn.Identity()
    if layout["norm"] == "batch":
        for block in list(network.body.model.pixel_level_module.decoder.modules()):
            if isinstance(block, nn.Sequential) and isinstance(block[1], nn.GroupNorm):
                block[1] = _BatchNorm(block[1].num_channels)
    return network


def _source(encoder: str, pretrained: bool | str) -> str:
    if isinstance(pretrained, str):
        return pretrained
    return PUBLISHED.format(encoder) if encoder in SWINS else encoder


def _published_config(source: str) -> Any:
    require(
        "/" in source or Path(source).is_dir(),
        f"Mask2Former takes the encoder {', '.join(SWINS)}, a hub name or a folder, "
        f"not '{source}'.",
    )
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise weights_error(source, error) from error
    swin = getattr(config, "backbone_config", None) or config
    require(
        config.model_type in ("mask2former", "swin") and swin.model_type == "swin",
        f"{source} is a {config.model_type}, and neither a Swin nor a Mask2Former on one.",
    )
    return config


def _load_published(network: Mask2Former, source: str) -> None:
    whole = _published_config(source).model_type == "mask2former"
    kind: Any = transformers.Mask2FormerModel if whole else transformers.SwinBackbone
    try:
        options = {} if whole else {"out_features": STAGES}
        published, report = kind.from_pretrained(source, output_loading_info=True, **options)
    except (OSError, ValueError, RuntimeError) as error:
        raise weights_error(source, error) from error
    # A classifier has no norms on its stages, and a backbone none at its end.
    optional = ("hidden_states_norms", "swin.layernorm", "relative_position_index")
    missing = [key for key in report["missing_keys"] if not any(part in key for part in optional)]
    require(not missing, f"{source} lacks {len(missing)} tensors, such as {missing[:1]}.")
    (network.body.model if whole else network.encoder).load_state_dict(published.state_dict())


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers reports each weight that a classifier has and a backbone lacks."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
