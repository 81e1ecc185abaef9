"""The one interface that the rest sees of any network: RGB bytes in, class scores out."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from geodamage.learn import networks
from geodamage.learn.networks.pyramid import enlarged
from geodamage.store.card import Card
from geodamage.store.prediction import EDGE_SCORE


class Model(nn.Module):
    """Takes batch x rows x columns x RGB; gives batch x classes x rows x columns, from 0 to 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, card: Card, network: nn.Module) -> None:
        super().__init__()
        self.card, self.network = card, network
        for name, values in (("mean", card.mean), ("std", card.std)):
            levels = 255 * torch.tensor(values).repeat(card.channels // 3)
            self.register_buffer(name, levels.view(1, -1, 1, 1), persistent=False)

    def image(self, pixels: Tensor) -> Tensor:
        """What the network itself takes."""
        image = pixels.permute(0, 3, 1, 2).float()
        if self.card.downsample > 1:
            image = functional.avg_pool2d(image, self.card.downsample)
        return (image - self.mean) / self.std

    def logits(self, pixels: Tensor) -> Tensor:
        """An exclusive model has background as an extra first channel."""
        logits = self.network(self.image(pixels)).float()
        return enlarged(logits, self.card.downsample) if self.card.downsample > 1 else logits

    def scores(self, logits: Tensor) -> Tensor:
        """Of each output."""
        return logits.softmax(1)[:, 1:] if self.card.exclusive else logits.sigmoid()

    def class_scores(self, logits: Tensor) -> Tensor:
        """A building's edge holds its score down, so that touching ones can be told apart."""
        scores = self.scores(logits)
        if not self.card.edges:
            return scores
        *planes, edge = scores.split(1, 1)
        at = self.card.outline or 0
        planes[at] = planes[at].minimum(1 - (1 - EDGE_SCORE / 100) * edge)
        return torch.cat(planes, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.class_scores(self.logits(pixels))


def build_model(card: Card, pretrained: bool | str = False) -> Model:
    """`pretrained` is whether to fetch published weights, or where to find them."""
    return Model(card, networks.create(card, pretrained))
