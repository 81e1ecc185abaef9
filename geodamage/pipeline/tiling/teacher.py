"""`tile --teacher`: another model's predictions as labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from geodamage.errors import require
from geodamage.geo.blocks import Workers
from geodamage.geo.box import Box
from geodamage.geo.files import Paths, as_list, find_rasters
from geodamage.geo.grid import Grid
from geodamage.geo.layer import list_some
from geodamage.geo.polygons import OUTLINES, Polygons
from geodamage.geo.trace import trace_mask
from geodamage.pipeline.vectorizing.regions import regions_of
from geodamage.store.card import model_path
from geodamage.store.dataset import HARD_NEGATIVE, UNSURE
from geodamage.store.prediction import THRESHOLD, Prediction

# A score is sure once it is this share of the way from its threshold to 0 or to 100.
MARGIN = 0.5


@dataclass(frozen=True)
class Teacher:
    origin: str
    files: dict[str, Prediction]

    @classmethod
    def open(cls, predictions: Paths, images: Collection[str]) -> "Teacher":
        origin = ", ".join(map(str, given := as_list(predictions)))
        require(
            not any(
                model_path(each).suffix == ".safetensors"
                for each in given
                if not Path(each).is_dir()
            ),
            f"--teacher takes predictions, and {origin} is a model. Run geodamage predict first.",
        )
        files: dict[str, Prediction] = {}
        for file in map(Prediction.open, find_rasters(given)):
            require(
                files.setdefault(file.name, file) is file,
                f"{origin} has two predictions for {file.name}. Give predict both models at once.",
            )
        missing = [name for name in images if name not in files]
        require(not missing, f"{origin} has no prediction for {list_some(missing)}.")
        require(
            not any(band.graded for name in images for band in files[name].bands),
            f"{origin} holds grades. Vectorize them, and pass the result as --labels.",
        )
        return cls(origin, {name: files[name] for name in images})

    @property
    def classes(self) -> list[str]:
        """Those that it gives for every image."""
        first, *others = (file.classes for file in self.files.values())
        return [name for name in first if all(name in each for each in others)]

    def stamp_for(self, image: str) -> str:
        return self.files[image].raster.stamp

    def objects(
        self,
        image: str,
        grid: Grid,
        labels: Polygons,
        taught: Sequence[str],
        absent: Sequence[str],
        threads: int,
    ) -> Polygons:
        """In the grid's pixels: what it found of the `taught` classes and where it was unsure,
        and what it nearly took for an `absent` one."""
        file, workers = self.files[image], Workers(threads)
        own, found, seen = file.raster.grid, [], []
        for names, regions in regions_of(file, labels[np.isin(labels.classes, OUTLINES)], workers):
            if not names:
                seen.append(regions.polygons())
            elif names[0] in taught:
                found.append((names[0], regions.polygons()))
        for index, band in enumerate(file.bands):
            threshold = band.threshold or THRESHOLD
            low, high = (threshold + MARGIN * (end - threshold) for end in (0, 100))
            if band.name in taught:
                doubts = trace_mask(own.box, partial(_between, file, index, low, high), workers)
                found.append((UNSURE + band.name, doubts))
            elif band.name in absent:
                alike = trace_mask(own.box, partial(_between, file, index, low, 101), workers)
                least = (band.min_area or 0) / own.resolution**2
                found.append((HARD_NEGATIVE, alike[shapely.area(alike) >= least]))
        polygons = np.concatenate([np.empty(0, object), *(each for _, each in found)])
        names = [name for name, each in found for _ in each]
        placed = grid.polygons_to_pixels(own.polygons_to_world(polygons), own.crs)
        ground = grid.polygons_to_pixels(own.polygons_to_world(np.concatenate(seen)), own.crs)
        unseen = shapely.get_parts(shapely.box(*grid.box) - shapely.union_all(ground))
        require(
            shapely.area(unseen).sum() < grid.box.area * (1 - 1e-9),
            f"{file.raster.path} shows other ground than the image {image}.",
        )
        unseen = unseen[~shapely.is_empty(unseen)]
        everything = Polygons.plain(np.append(placed, np.tile(unseen, len(taught))), grid.crs)
        classes = np.array(names + [UNSURE + name for name in taught for _ in unseen], object)
        return replace(everything, origin=self.origin, classes=classes).touching(grid.box)


def _between(file: Prediction, band: int, low: float, high: float, box: Box) -> np.ndarray:
    if (found := file.read(box)) is None:
        return np.zeros(box.shape, bool)
    return (found[0][band] >= low) & (found[0][band] < high)
