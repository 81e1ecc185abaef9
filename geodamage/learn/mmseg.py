"""The weights of mmsegmentation's Mask2Former, as a model of ours.

They are listed here in the order in which the network uses them, which is how a model file names
its tensors. So nothing here depends on what transformers calls its parameters.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from geodamage.errors import GeodamageError, InputError, require
from geodamage.learn.model import Model, build_model
from geodamage.learn.model_file import blank_model, stored_names, stored_tensors
from geodamage.store.card import Card

Weights = Mapping[str, Tensor]
Named = Iterator[tuple[str, Tensor]]

PIXELS, QUERIES = "decode_head.pixel_decoder", "decode_head.transformer_decoder"
# Indices and counters, which say nothing that the sizes do not.
DERIVED = ("relative_position_index", "num_batches_tracked")
SAMPLES_PER_HEAD = 3 * 4  # levels and points of deformable attention
FEEDFORWARD = ("ffn.layers.0.0", "ffn.layers.1")
MAX_NUMBERS, MAX_LAYERS = 1 << 30, 200
# Tensors of one shape that a library could use in another order, and how it would call them.
EXPECTED_NAMES = {"[q]": r"\b(q_proj|query)\b", "[k]": r"\b(k_proj|key)\b", "query_embed": "embed"}


def read_weights(path: Path, name: object) -> dict[str, Tensor]:
    try:
        content = torch.load(path, "cpu", weights_only=True)
    except Exception as error:
        raise InputError(
            f"The weights of {name} are damaged, or hold code besides tensors. None of it was run."
        ) from error
    for key in ("model", "state_dict"):
        content = content.get(key, content) if isinstance(content, dict) else content
    require(
        isinstance(content, dict) and all(isinstance(each, Tensor) for each in content.values()),
        f"The weights of {name} are not a table of tensors.",
    )
    weights = {str(key).removeprefix("module."): tensor for key, tensor in content.items()}
    weights = {key: tensor for key, tensor in weights.items() if not key.endswith(DERIVED)}
    # A tensor may claim any size at all, by repeating one stored number.
    require(
        all(
            t.layout == torch.strided and t.nbytes <= t.untyped_storage().nbytes()
            for t in weights.values()
        )
        and sum(tensor.numel() for tensor in weights.values()) <= MAX_NUMBERS,
        f"The weights of {name} claim more numbers than they hold, or than {MAX_NUMBERS:,}.",
    )
    for key, tensor in weights.items():
        require(
            tensor.is_floating_point() and tensor.isfinite().all(),
            f"{name} has NaN or whole numbers in {key}.",
        )
    return weights


def convert(weights: Weights, card: Card, bands: Sequence[int], name: object) -> Model:
    """`bands` gives the band of red, green and blue that each of the network's channels took."""
    try:
        layout = _layout(weights)
        ordered = list(_Walk(weights, layout).tensors(bands))
    except KeyError as error:
        raise InputError(f"{name} lacks the tensor {error.args[0]}.") from None
    except (IndexError, RuntimeError, ValueError, ZeroDivisionError) as error:
        raise InputError(
            f"{name} has tensors of shapes that Mask2Former does not. ({error})"
        ) from error
    if extra := sorted(set(weights) - {key.partition("[")[0] for key, _ in ordered}):
        raise InputError(
            f"{name} has {len(extra)} tensors that Mask2Former does not, such as {extra[0]}."
        )
    outputs = len(weights["decode_head.cls_embed.bias"]) - 2
    require(
        outputs == len(card.classes),
        f"{name} lists {len(card.classes)} classes, and its weights give {outputs}.",
    )
    card = replace(card, layout=layout)
    _require_shapes(card, ordered, name)
    model = blank_model(card)
    places, names = stored_tensors(model), stored_names(tensor for _, tensor in ordered)
    paths = {tensor.data_ptr(): path for path, tensor in model.network.state_dict().items()}
    for (key, tensor), stored in zip(ordered, names, strict=True):
        place = places.pop(stored, None)
        expected = next((pattern for part, pattern in EXPECTED_NAMES.items() if part in key), "")
        if place is None or not re.search(expected, paths[place.data_ptr()]):
            raise _unsupported(key)
        place.copy_(tensor)
    if places:
        raise InputError(f"{name} has tensors of shapes that Mask2Former does not.")
    return model


def _unsupported(key: str) -> GeodamageError:
    return GeodamageError(
        f"This release of transformers has no place for {key}. Install transformers==5.27.1."
    )


def _require_shapes(card: Card, ordered: list[tuple[str, Tensor]], name: object) -> None:
    """On a network with no memory behind it, since a small file can describe a vast one."""
    try:
        with torch.device("meta"):
            room = Counter(each.shape for each in build_model(card).state_dict().values())
    except (RuntimeError, ValueError, AssertionError, ZeroDivisionError) as error:
        raise InputError(f"{name} has sizes that no Mask2Former can have. ({error})") from error
    for key, tensor in ordered:
        room[tensor.shape] -= 1
        require(
            room[tensor.shape] >= 0, f"{name} has {key} of the wrong shape, {list(tensor.shape)}."
        )


def _layout(weights: Weights) -> dict[str, Any]:
    def count(prefix: str) -> int:
        numbers = (re.match(rf"{prefix}\.(\d+)\.", key) for key in weights)
        return 1 + min(MAX_LAYERS, max((int(found[1]) for found in numbers if found), default=0))

    def size(key: str) -> int:
        return len(weights[f"{key}.weight"])

    tables = [
        weights[f"backbone.stages.{s}.blocks.0.attn.w_msa.relative_position_bias_table"]
        for s in range(4)
    ]
    encoder = f"{PIXELS}.encoder.layers"
    return {
        "width": size("backbone.patch_embed.projection"),
        "depths": [count(f"backbone.stages.{stage}.blocks") for stage in range(4)],
        "heads": [table.shape[1] for table in tables],
        "window": (math.isqrt(len(tables[0])) + 1) // 2,
        "features": size(f"{PIXELS}.input_convs.0.conv"),
        "mask_features": size(f"{PIXELS}.mask_feature"),
        "hidden": size(f"{QUERIES}.post_norm"),
        "attention_heads": size(f"{encoder}.0.self_attn.attention_weights") // SAMPLES_PER_HEAD,
        "queries": size("decode_head.query_feat"),
        "encoder_layers": count(encoder),
        "encoder_feedforward": size(f"{encoder}.0.ffn.layers.0.0"),
        "decoder_stages": count(f"{QUERIES}.layers") + 1,
        "decoder_feedforward": size(f"{QUERIES}.layers.0.ffn.layers.0.0"),
        "norm": "group" if f"{PIXELS}.input_convs.0.gn.weight" in weights else "batch",
    }


class _Walk:
    def __init__(self, weights: Weights, layout: Mapping[str, Any]) -> None:
        self.weights, self.layout = weights, layout

    def tensors(self, bands: Sequence[int]) -> Named:
        key = "backbone.patch_embed.projection.weight"
        yield key, self.weights[key][:, torch.tensor(bands).argsort()]
        yield from self._plain("backbone.patch_embed.projection.bias")
        yield from self._layers("backbone.patch_embed", "norm")
        yield from self._swin()
        yield from self._pixel_decoder()
        yield from self._query_decoder()

    def _plain(self, *keys: str) -> Named:
        return ((key, self.weights[key]) for key in keys)

    def _layers(self, prefix: str, *names: str) -> Named:
        for name in names:
            yield from self._plain(f"{prefix}.{name}.weight", f"{prefix}.{name}.bias")

    def _split(self, prefix: str) -> Named:
        """Query, key and value, which mmsegmentation stores as one."""
        for index, part in enumerate("qkv"):
            for kind in ("weight", "bias"):
                yield f"{prefix}{kind}[{part}]", self.weights[prefix + kind].chunk(3)[index]

    def _swin(self) -> Named:
        for stage, depth in enumerate(self.layout["depths"]):
            for block in (f"backbone.stages.{stage}.blocks.{b}" for b in range(depth)):
                yield from self._layers(block, "norm1")
                yield from self._split(f"{block}.attn.w_msa.qkv.")
                yield from self._plain(f"{block}.attn.w_msa.relative_position_bias_table")
                yield from self._layers(block, "attn.w_msa.proj", "norm2", *FEEDFORWARD)
            for part in ("norm.weight", "norm.bias", "reduction.weight") if stage < 3 else ():
                # Channel by channel in reading order there; corner by corner, downwards, here.
                key = f"backbone.stages.{stage}.downsample.{part}"
                corners = self.weights[key].unflatten(-1, (-1, 4))[..., [0, 2, 1, 3]]
                yield key, corners.transpose(-1, -2).flatten(-2)
        yield from self._layers("backbone", "norm0", "norm1", "norm2", "norm3")

    def _conv(self, prefix: str, bias: bool) -> Named:
        yield from self._plain(f"{prefix}.conv.weight", *[f"{prefix}.conv.bias"] * bias)
        if self.layout["norm"] == "batch":
            yield from self._plain(f"{prefix}.bn.running_mean", f"{prefix}.bn.running_var")
        yield from self._layers(prefix, "bn" if self.layout["norm"] == "batch" else "gn")

    def _pixel_decoder(self) -> Named:
        for level in range(3):
            yield from self._conv(f"{PIXELS}.input_convs.{level}", bias=True)
        yield from self._plain(f"{PIXELS}.level_encoding.weight")
        parts = ("value_proj", "sampling_offsets", "attention_weights", "output_proj")
        for layer in range(self.layout["encoder_layers"]):
            names = (*(f"self_attn.{part}" for part in parts), "norms.0", *FEEDFORWARD, "norms.1")
            yield from self._layers(f"{PIXELS}.encoder.layers.{layer}", *names)
        for name in ("lateral_convs.0", "output_convs.0"):
            yield from self._conv(f"{PIXELS}.{name}", bias=False)
        yield from self._layers(PIXELS, "mask_feature")

    def _query_decoder(self) -> Named:
        embeddings = ("level_embed", "query_embed", "query_feat")
        yield from self._plain(*(f"decode_head.{name}.weight" for name in embeddings))
        yield from self._layers(QUERIES, "post_norm")
        yield from self._layers("decode_head.mask_embed", "0", "2", "4")
        for layer in (f"{QUERIES}.layers.{n}" for n in range(self.layout["decoder_stages"] - 1)):
            yield from self._plain(
                *(f"{layer}.cross_attn.attn.in_proj_{k}" for k in ("weight", "bias"))
            )
            yield from self._layers(layer, "cross_attn.attn.out_proj", "norms.0")
            yield from self._split(f"{layer}.self_attn.attn.in_proj_")
            yield from self._layers(
                layer, "self_attn.attn.out_proj", "norms.1", *FEEDFORWARD, "norms.2"
            )
        yield from self._layers("decode_head", "cls_embed")
