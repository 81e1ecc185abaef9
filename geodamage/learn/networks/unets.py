"""A pyramid, one of the U-Net decoders, and a head."""

from typing import Any

from torch import Tensor, nn

from geodamage.learn.networks.attention_unet import AttentionDecoder
from geodamage.learn.networks.light_unet import LightDecoder
from geodamage.learn.networks.pyramid import Pyramid, enlarged
from geodamage.learn.networks.shortcut_unet import ShortcutDecoder
from geodamage.learn.networks.unet3plus import FullScaleDecoder

DECODERS: dict[str, Any] = {
    "light-unet": LightDecoder,
    "shortcut-unet": ShortcutDecoder,
    "attention-unet": AttentionDecoder,
    "unet3plus": FullScaleDecoder,
}


class UNet(nn.Module):
    def __init__(self, arch: str, encoder: str, outputs: int, **options: Any) -> None:
        super().__init__()
        self.pyramid = Pyramid(encoder, **options)
        self.decoder = DECODERS[arch](self.pyramid.widths)
        self.segmentation_head = nn.Conv2d(self.decoder.width, outputs, 3, padding=1)

    @property
    def encoder(self) -> nn.Module:
        return self.pyramid.encoder

    def forward(self, image: Tensor) -> Tensor:
        logits = self.segmentation_head(self.decoder(self.pyramid(image)))
        return enlarged(logits, self.decoder.stride) if self.decoder.stride > 1 else logits
