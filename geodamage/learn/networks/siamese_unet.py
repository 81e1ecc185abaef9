"""A U-Net for pairs: one encoder sees both images, and the decoder sees their maps side by side."""

from typing import Any

import torch
from torch import Tensor, nn

from geodamage.learn.networks.light_unet import LightDecoder
from geodamage.learn.networks.pyramid import Pyramid, enlarged


class SiameseUNet(nn.Module):
    def __init__(self, encoder: str, outputs: int, **options: Any) -> None:
        super().__init__()
        self.pyramid = Pyramid(encoder, **options)
        self.decoder = LightDecoder([2 * width for width in self.pyramid.widths])
        self.segmentation_head = nn.Conv2d(self.decoder.width, outputs, 3, padding=1)

    @property
    def encoder(self) -> nn.Module:
        return self.pyramid.encoder

    def forward(self, pair: Tensor) -> Tensor:
        maps = self.pyramid(torch.cat(pair.chunk(2, 1)))
        joined = [torch.cat(each.chunk(2), 1) for each in maps]
        return enlarged(self.segmentation_head(self.decoder(joined)), self.decoder.stride)
