"""U-Net 3+ (Huang et al. 2020): every decoder level sees every scale."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from geodamage.learn.networks.pyramid import conv_block, enlarged

BRANCH = 64


class FullScaleStep(nn.Module):
    """Joins the encoder's maps down to its own level with the decoder's coarser ones."""

    def __init__(self, level: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.level = level
        self.branches = nn.ModuleList(conv_block(width, BRANCH) for width in widths)
        self.mix = conv_block(BRANCH * len(widths), BRANCH * len(widths))

    def forward(self, maps: list[Tensor]) -> Tensor:
        parts = []
        for level, (branch, features) in enumerate(zip(self.branches, maps, strict=True)):
            factor = 2 ** abs(level - self.level)
            if level < self.level:
                features = functional.max_pool2d(features, factor)
            # Narrowed first: enlarged 16 times, ResNet's last map passes CUDA's limit on size.
            features = branch(features)
            parts.append(enlarged(features, factor) if level > self.level else features)
        return self.mix(torch.cat(parts, 1))


class FullScaleDecoder(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.width, self.stride, last = BRANCH * len(widths), 2, len(widths) - 1
        self.steps = nn.ModuleList(
            FullScaleStep(
                level, [*widths[: level + 1], *[self.width] * (last - level - 1), widths[last]]
            )
            for level in range(last)
        )

    def forward(self, maps: list[Tensor]) -> Tensor:
        maps = list(maps)
        for level in reversed(range(len(maps) - 1)):
            maps[level] = self.steps[level](maps)
        return maps[0]
