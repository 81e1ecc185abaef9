"""Attention U-Net (Oktay et al. 2018): the decoder gates each skip before it joins it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from geodamage.learn.networks.pyramid import conv_block, enlarged

WIDTHS = (32, 64, 128, 256, 256)


class GatedStep(nn.Module):
    def __init__(self, coarse: int, skip: int, outputs: int) -> None:
        super().__init__()
        self.from_coarse = nn.Conv2d(coarse, outputs // 2, 1)
        self.from_skip = nn.Conv2d(skip, outputs // 2, 2, stride=2, bias=False)
        self.gate = nn.Sequential(nn.ReLU(), nn.Conv2d(outputs // 2, 1, 1), nn.Sigmoid())
        self.mix = nn.Sequential(conv_block(coarse + skip, outputs), conv_block(outputs, outputs))

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        attention = self.gate(self.from_coarse(coarse) + self.from_skip(skip))
        return self.mix(torch.cat([enlarged(coarse, 2), skip * enlarged(attention, 2)], 1))


class AttentionDecoder(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        own = [*WIDTHS[: len(widths) - 1], widths[-1]]
        self.steps = nn.ModuleList(
            GatedStep(own[level + 1], widths[level], own[level]) for level in range(len(own) - 1)
        )
        self.last = conv_block(own[0], 16)
        self.width, self.stride = 16, 1

    def forward(self, maps: list[Tensor]) -> Tensor:
        features = maps[-1]
        for level in reversed(range(len(maps) - 1)):
            features = self.steps[level](features, maps[level])
        return self.last(enlarged(features, 2))
