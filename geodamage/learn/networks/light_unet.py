"""A U-Net with a narrow decoder that adds its skips and stops at half resolution."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from geodamage.learn.networks.pyramid import conv_block, enlarged

WIDTHS = (16, 48, 96, 160, 192, 192)


class LightDecoder(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        own = WIDTHS[: len(widths)]
        self.skips = nn.ModuleList(conv_block(a, b, 1) for a, b in zip(widths, own, strict=True))
        self.mixes = nn.ModuleList(conv_block(width, width) for width in own)
        self.narrowings = nn.ModuleList(nn.Conv2d(a, b, 1) for b, a in pairwise(own))
        self.width, self.stride = own[0], 2

    def forward(self, maps: list[Tensor]) -> Tensor:
        return self.levels(maps)[0]

    def levels(self, maps: list[Tensor]) -> list[Tensor]:
        """From the finest."""
        found = [self.mixes[-1](self.skips[-1](maps[-1]))]
        for level in reversed(range(len(maps) - 1)):
            coarse = enlarged(self.narrowings[level](found[0]), 2)
            found.insert(0, self.mixes[level](self.skips[level](maps[level]) + coarse))
        return found
