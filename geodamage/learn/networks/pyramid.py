"""Any timm encoder as a pyramid of feature maps, from the finest to the coarsest."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

# A plain vision transformer has one scale. Its input is resized so that a patch spans this.
PATCH = 16


def conv_block(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def enlarged(features: Tensor, factor: float) -> Tensor:
    return functional.interpolate(features, scale_factor=float(factor), mode="bilinear")


def is_plain_transformer(name: str) -> bool:
    return timm.models.is_model_in_modules(name, ["vision_transformer", "deit", "eva"])


class _Encoder(nn.Module):
    body: Any
    widths: list[int]
    strides: list[int]


class _Stages(_Encoder):
    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        self.body = timm.create_model(name, features_only=True, **options)
        self.widths, self.strides = (
            self.body.feature_info.channels(),
            self.body.feature_info.reduction(),
        )
        self.channels_last = getattr(self.body, "output_fmt", None) == "NHWC"

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = self.body(image)
        return [each.permute(0, 3, 1, 2) for each in maps] if self.channels_last else maps


class _Tokens(_Encoder):
    """The tokens of a few blocks from the middle on, as one map. It attends within squares."""

    def __init__(self, name: str, img_size: int, taps: int = 2, **options: Any) -> None:
        super().__init__()
        empty: Any = timm.create_model(name, depth=0)
        self.side, self.resized = img_size, img_size // PATCH * empty.patch_embed.patch_size[0]
        self.body = timm.create_model(name, num_classes=0, img_size=self.resized, **options)
        depth = len(self.body.blocks)
        self.taken = sorted({*np.linspace(depth // 2 - 1, depth - 1, taps, dtype=int).tolist()})
        self.widths, self.strides = [len(self.taken) * self.body.embed_dim], [PATCH]

    def train(self, mode: bool = True) -> Self:
        # On a CPU, plain products make a step a sixth shorter than torch's fused attention does.
        fused = not mode or next(self.parameters()).device.type != "cpu"
        for block in self.body.blocks:
            block.attn.fused_attn = fused
        return super().train(mode)

    def first_half(self) -> list[nn.Parameter]:
        late = {id(each) for each in self.body.blocks[self.taken[0] + 1 :].parameters()}
        return [each for each in self.parameters() if id(each) not in late]

    def forward(self, image: Tensor) -> list[Tensor]:
        side, tokens, (_, _, height, width) = self.side, self.side // PATCH, image.shape
        rows, columns = (height + side - 1) // side, (width + side - 1) // side
        image = functional.pad(image, (0, columns * side - width, 0, rows * side - height))
        squares = image.reshape(-1, 3, rows, side, columns, side).permute(0, 2, 4, 1, 3, 5)
        squares = functional.interpolate(
            squares.reshape(-1, 3, side, side), self.resized, mode="bilinear"
        )
        maps = self.body.forward_intermediates(
            squares, self.taken, norm=True, intermediates_only=True
        )
        joined = torch.cat(maps, 1).reshape(-1, rows, columns, self.widths[0], tokens, tokens)
        joined = joined.permute(0, 3, 1, 4, 2, 5).flatten(4, 5).flatten(2, 3)
        return [joined[:, :, : height // PATCH, : width // PATCH]]


class Pyramid(nn.Module):
    """Each map is half the size of the one before. The first is half the size of the image."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        kind = _Tokens if is_plain_transformer(name) else _Stages
        self.encoder: _Encoder = kind(name, **options)
        strides = self.encoder.strides
        # A few convolutions supply the fine scales that the encoder skips.
        fine = [8 * stride for stride in (2, 4, 8) if stride < strides[0]]
        self.details = nn.ModuleList(
            conv_block(inputs, outputs, stride=2) for inputs, outputs in pairwise([3, *fine])
        )
        self.widths: list[int] = fine + self.encoder.widths
        if strides != [2 ** (1 + level) for level in range(len(fine), len(self.widths))]:
            raise ValueError(f"its feature maps have the strides {strides}")

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = [image]
        for detail in self.details:
            maps.append(detail(maps[-1]))
        return maps[1:] + self.encoder(image)
