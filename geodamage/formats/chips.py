"""Reading a Classified_Tiles folder: its overlapping chips, put back together as scenes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely

from geodamage.errors import InputError, require, require_within
from geodamage.formats.emd import Definition
from geodamage.formats.labelled import BACKGROUND
from geodamage.formats.masks import Classes, read_values, trace_classes
from geodamage.geo.box import Box, touching
from geodamage.geo.crs import PIXELS
from geodamage.geo.files import RASTER_SUFFIXES, files_in
from geodamage.geo.grid import Grid
from geodamage.geo.polygons import Polygons
from geodamage.geo.raster import Raster, open_raster, reading
from geodamage.geo.scene import Scene
from geodamage.limits import MAX_DEFINITION_BYTES, MAX_WINDOW

DEFINITION, STATISTICS = "esri_model_definition.emd", "esri_accumulated_stats.json"
# In pixels. Chips further apart than this are kept as separate scenes.
NEIGHBOURHOOD = 8192
# Chips of one image agree where they overlap, but for what JPEG does to them.
PATCH, SAME_LEVELS = 48, 6


@dataclass(frozen=True)
class Chip:
    image: Path
    labels: Path
    grid: Grid


@dataclass(frozen=True)
class ChipFolder:
    path: Path
    pairs: list[tuple[Path, Path]]
    classes: Classes
    assumed_crs: str

    @classmethod
    def open(cls, path: Path) -> "ChipFolder":
        require(path.is_dir(), f"{path} is not a folder. Unpack the download first.")
        found = [file.parent for depth in ("", "*/") for file in path.glob(depth + DEFINITION)]
        require(
            len(found) == 1 or path in found,
            f"{path} must hold one folder with {DEFINITION}, images/ and labels/.",
        )
        path = found[0]
        with (path / DEFINITION).open("rb") as file:
            definition = Definition.parse(file.read(MAX_DEFINITION_BYTES + 1), path / DEFINITION)
        mode = definition.fields.get("MetaDataMode", "Classified_Tiles")
        require(mode == "Classified_Tiles", f"{path} holds {mode}. Export it as Classified_Tiles.")
        require(
            (path / "images").is_dir() and (path / "labels").is_dir(),
            f"{path} lacks images/ or labels/.",
        )
        images, labels = (
            {file.stem: file for file in files_in(path / kind, RASTER_SUFFIXES)}
            for kind in ("images", "labels")
        )
        require(images, f"{path / 'images'} holds no chip.")
        if alone := sorted(images.keys() ^ labels.keys()):
            raise InputError(
                f"{path} has {len(alone)} chips with no image or no labels, "
                f"such as {alone[0]}. Copy the whole folder again.",
            )
        classes = {0: BACKGROUND} | dict(definition.classes())
        return cls(
            path, [(images[k], labels[k]) for k in images], classes, definition.crs() or PIXELS
        )

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for value, name in sorted(self.classes.items()) if value))

    def chip(self, pair: tuple[Path, Path]) -> Chip:
        with open_raster(str(pair[0])) as dataset:
            require(dataset.width == dataset.height, f"{pair[0]} is not square.")
            require_within(
                MAX_WINDOW, dataset.width, "pixels a side", pair[0], "Use smaller chips."
            )
            return Chip(*pair, Raster.describe(str(pair[0]), dataset, self.assumed_crs).grid)


@dataclass
class Patchwork:
    """Chips from one image, at their boxes on the first one's pixels."""

    chips: list[Chip]
    boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4), int))

    def add(self, chip: Chip, box: Box) -> None:
        self.chips.append(chip)
        self.boxes = np.vstack([self.boxes, box])
        self.extent = Box(*self.boxes.min(0)[:2].tolist(), *self.boxes.max(0)[2:].tolist())

    def place_for(self, chip: Chip) -> Box | None:
        """Two flights over one ground may share a lattice, so their pixels must agree too."""
        first = self.chips[0].grid
        box = chip.grid.box_in(first) if chip.grid.box == first.box else None
        if box is None or not (box & self.extent.grow(NEIGHBOURHOOD)).area:
            return None
        for index in set(
            touching(self.boxes, box)[[0, -1]] if len(touching(self.boxes, box)) else []
        ):
            other = Box(*self.boxes[index].tolist())
            left, top, right, bottom = shared = box & other
            patch = (
                Box.square((left + right - PATCH) // 2, (top + bottom - PATCH) // 2, PATCH) & shared
            )
            if (
                abs(_pixels(chip, box, patch) - _pixels(self.chips[index], other, patch)).mean()
                > SAME_LEVELS
            ):
                return None
        return box

    def scene(self, name: str, assumed_crs: str) -> tuple[Scene, np.ndarray]:
        """The imagery, and each chip's box in it."""
        scene = Scene.open(
            name, [str(self.chips[i].image) for i in self._cover()], assume=assumed_crs
        )
        origin = self.chips[0].grid.box_in(scene.grid)
        assert origin is not None
        return scene, self.boxes + np.tile(origin[:2], 2)

    def _cover(self) -> Iterator[int]:
        """Enough chips to show all of the ground; at a stride of 128, about one in ten."""
        size = self.chips[0].grid.width
        kept = np.zeros(len(self.boxes), bool)
        for index in np.argsort((self.boxes[:, :2] % size > 0).sum(1), kind="stable"):
            box = Box(*self.boxes[index].tolist())
            near = touching(self.boxes, box)
            shown = shapely.union_all(shapely.box(*self.boxes[near[kept[near]]].T))
            if not shown.covers(shapely.box(*box)):
                kept[index] = True
                yield index

    def objects(self, grid: Grid, boxes: np.ndarray, classes: Classes) -> Polygons:
        """An object that one chip cuts is left out of it, so take what any chip shows."""

        def values(block: Box) -> np.ndarray | None:
            if not len(near := touching(boxes, block)):
                return None
            joined = np.zeros(block.shape, np.int32)
            for index in near:
                box, path = Box(*boxes[index].tolist()), self.chips[index].labels
                part = (box & block).shift(-box.left, -box.top)
                with open_raster(str(path), placed=False) as mask, reading(str(path)):
                    require(mask.shape == box.shape, f"{path} is not of its image's size.")
                    place = joined[(box & block).within(block)]
                    np.maximum(place, read_values(mask, part), out=place)
            return joined

        return trace_classes(grid, values, classes, self.chips[0].labels.parent)


def _pixels(chip: Chip, box: Box, patch: Box) -> np.ndarray:
    with open_raster(str(chip.image), placed=False) as dataset, reading(str(chip.image)):
        return dataset.read(1, window=patch.shift(-box.left, -box.top).window).astype(float)


def patchworks(chips: Iterable[Chip]) -> list[Patchwork]:
    found: list[Patchwork] = []
    for chip in chips:
        # Chips are numbered image by image, so the latest patchwork is the likeliest.
        places = (
            (each, each.place_for(chip)) for each in ([] if chip.grid.in_pixels else found[::-1])
        )
        work, box = next(((each, box) for each, box in places if box), (None, chip.grid.box))
        if work is None:
            found.append(work := Patchwork([]))
        work.add(chip, box)
    return found
