"""A synthetic street before and after a disaster, in which a roof's colour tells its grade."""

import numpy as np
import torch
from affine import Affine

from tests.made import X, Y, card, ground, texture, write_image, write_polygons

LEVELS = ["no-damage", "minor-damage", "major-damage", "destroyed"]
HALF_METRE = Affine(0.5, 0, X, 0, -0.5, Y)
WHITE = (250, 250, 250)
ROOFS = dict(zip(LEVELS, [WHITE, (250, 0, 0), (0, 250, 0), (0, 0, 250)], strict=True))


def houses(side=320, seed=0):
    """Boxes of 16 px, with their grades."""
    rng = np.random.default_rng(seed)
    corners = np.mgrid[24 : side - 40 : 32, 24 : side - 40 : 32].reshape(2, -1).T
    corners += rng.integers(-5, 6, corners.shape)
    grades = rng.choice(LEVELS, len(corners), p=[0.4, 0.2, 0.2, 0.2])
    return [((x, y, x + 16, y + 16), k) for (x, y), k in zip(corners.tolist(), grades, strict=True)]


def street(found, side=320, seed=0):
    """The pixels after and before."""
    after, before = (texture(side, side, seed, grain=5) // 3 + 20 * k for k in (1, 2))
    for (left, top, right, bottom), grade in found:
        after[:, top:bottom, left:right] = np.reshape(ROOFS[grade], (3, 1, 1))
        before[:, top:bottom, left:right] = 250
    return after, before


def write_pair(name, folder=".", side=320, seed=0, east=0):
    """`images/`, `before/` and `labels/`, each with a file of this name."""
    found, place = houses(side, seed), Affine.translation(east, 0) @ HALF_METRE
    for kind, pixels in zip(("images", "before"), street(found, side, seed), strict=True):
        write_image(f"{folder}/{kind}/{name}.tif", pixels, place)
    outlines = [ground(*box, place) for box, _ in found]
    write_polygons(f"{folder}/labels/{name}.gpkg", outlines, [grade for _, grade in found])
    return found


class RoofRule(torch.nn.Conv2d):
    """A building is what was white before. Its grade is the nearest roof colour after."""

    def __init__(self):
        super().__init__(6, 5, 1)
        colours = (torch.tensor(list(ROOFS.values())) / 255 - 0.3) / 0.25
        self.weight.data.zero_()
        self.weight.data[1:, :3, 0, 0] = colours
        self.weight.data[0, 3:] = -30
        self.bias.data[1:] = -(colours**2).sum(1) / 2
        self.bias.data[0] = 90 * (185 / 255 - 0.3) / 0.25


def grading_model(path):
    from geodamage.learn.model import build_model
    from geodamage.learn.model_file import save_model

    fields = {"arch": "siamese-unet", "classes": LEVELS, "exclusive": True, "graded": True}
    save_model(build_model(card(training={"rule": "roofs"}, resolution=0.5, **fields)), path)
    return str(path)
