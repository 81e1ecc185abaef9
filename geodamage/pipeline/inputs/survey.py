"""What `assess` and `report` start from: damage polygons, and the ground that was seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from geodamage.errors import InputError, require
from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.crs import equal_area_crs, holds, if_pixels, metric_crs, reproject_points
from geodamage.geo.files import PathLike, Paths, digest, stamp
from geodamage.geo.layer import ClassRule, list_some, require_few_classes
from geodamage.geo.polygons import IGNORE, Polygons, extents_message
from geodamage.geo.scene import Scene
from geodamage.geo.trace import trace_mask
from geodamage.geo.vectors import VectorSource, require_crs
from geodamage.pipeline.inputs.batch import find_images
from geodamage.progress import log
from geodamage.store.damage import Coverage, is_damage_file, read_coverage
from geodamage.store.detections import Detections, fingerprint
from geodamage.store.review import REJECTED, Review


@dataclass(frozen=True)
class Survey:
    crs: str  # in true metres near the first image, or in pixel units
    coverages: list[Coverage]
    detections: Detections
    fingerprint: str

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.coverages for name in each.classes))

    @property
    def digest(self) -> str:
        """Changes with the polygons that count, and with the ground that was seen."""
        seen = [(c.image, c.date, c.classes, round(c.area_m2)) for c in self.coverages]
        kept = self.detections[self.detections.decisions != REJECTED]
        return digest([kept.digest, seen])


@dataclass(frozen=True)
class SurveyFiles:
    """Opened, but not yet read, so that a rerun can first see whether anything has changed."""

    source: VectorSource
    scenes: list[Scene]
    review: Review | None
    own: bool

    @classmethod
    def open(
        cls,
        damage: PathLike,
        images: Paths,
        mosaic: str | None,
        review: PathLike | None,
        classes: Sequence[str] = (),
        class_field: str | None = None,
        class_map: Mapping[str, str] | None = None,
    ) -> "SurveyFiles":
        require(
            not str(damage).lower().endswith((".tif", ".tiff")),
            f"{damage} is a raster. Run geodamage vectorize on it first.",
        )
        rule = replace(ClassRule.of(class_field, class_map, classes), prefers_usual_field=True)
        source = VectorSource.open(damage, rule)
        own = not source.in_folder and is_damage_file(source.path)
        require(
            own or images,
            f"{source.path} has no coverage layer to say what ground was seen. "
            "Pass the imagery with --image.",
        )
        assume = if_pixels(source.layers[0].crs)
        found = find_images(images, mosaic) if images else []
        scenes = [Scene.open(*image, assume=assume) for image in found]
        return cls(source, scenes, None if review is None else Review.open(review), own)

    @property
    def files(self) -> list[str]:
        return self.source.files + ([self.review.path] if self.review else [])

    @property
    def stamp(self) -> str:
        return digest([stamp(*self.files), [scene.stamp for scene in self.scenes]])

    def read(self) -> Survey:
        source, rule = self.source, self.source.rule or ClassRule()
        coverages = read_coverage(source.path) if self.own else [*map(_seen, self.scenes)]
        require(coverages, f"The coverage layer of {source.path} is empty. Vectorize again.")
        grid = coverages[0].grid
        layers = {source.layer_for(each.image): each for each in coverages}
        for layer, each in layers.items():
            require_crs(layer, each.image, each.grid)
        crs = next(iter(layers)).crs if self.own else grid.crs
        crs = metric_crs(crs, *reproject_points(np.array([grid.centre]), grid.crs, crs)[0])
        if not grid.in_pixels and not holds(crs, np.array([each.grid.site for each in coverages])):
            crs = equal_area_crs(*grid.site)
        parts = []
        for layer, each in layers.items():
            image = each.image * (not source.is_shared)
            parts.append(Detections.read(layer, rule, crs, self.own, image))
            placed = replace(Polygons.plain(parts[-1].geometries, crs), origin=str(layer))
            images = coverages if source.is_shared else [each]
            if len(placed) and not self.own and not any(len(placed.on(c.grid)) for c in images):
                raise InputError(extents_message(placed, each.image, each.grid))
        found, mark = Detections.joined(parts), digest([*map(fingerprint, layers)])
        names = {each.image for each in coverages}
        found = replace(
            found, images=np.array([n if n in names else "" for n in found.images], object)
        )
        coverages = self._with_classes(coverages, sorted(set(found.classes) - {IGNORE}), rule)
        return Survey(crs, coverages, found.reviewed(self.review, mark, source.path), mark)

    def _with_classes(
        self, coverages: list[Coverage], present: list[str], rule: ClassRule
    ) -> list[Coverage]:
        """A class that no model gave was drawn by someone who could see all of the imagery."""
        require_few_classes(present, self.source.path)
        predicted = [list(dict.fromkeys(map(rule.rename, each.classes))) for each in coverages]
        drawn = [name for name in present if not any(name in each for each in predicted)]
        if drawn and self.own:
            log.warning(f"{self.source.path} has {list_some(drawn)}, which no model predicted.")
        return [
            replace(c, classes=own + drawn) for c, own in zip(coverages, predicted, strict=True)
        ]


def _seen(scene: Scene) -> Coverage:
    ground = trace_mask(scene.grid.box, scene.valid, Workers(thread_count()))
    if not len(ground):
        raise scene.no_pixels_error()
    return Coverage(scene.name, scene.grid, [], ground, scene.paths, scene.date)
