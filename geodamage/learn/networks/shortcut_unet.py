"""The light decoder, with linear shortcuts from its coarser levels to the head.

A pretrained encoder already knows what a patch is. The shortcuts let that reach the output in
the first steps, and leave only the outlines to the fine levels.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from geodamage.learn.networks.light_unet import WIDTHS, LightDecoder
from geodamage.learn.networks.pyramid import enlarged

FINE, COARSE = 1, 3  # the levels at a quarter and a sixteenth of the image's size


class ShortcutDecoder(LightDecoder):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(widths)
        self.fine, self.coarse = (nn.Conv2d(WIDTHS[at], self.width, 1) for at in (FINE, COARSE))

    def forward(self, maps: list[Tensor]) -> Tensor:
        levels = self.levels(maps)
        shortcut = self.fine(levels[FINE]) + enlarged(self.coarse(levels[COARSE]), 4)
        return levels[0] + enlarged(shortcut, 2)
