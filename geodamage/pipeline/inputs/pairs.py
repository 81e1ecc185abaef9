"""`--before`: finding each image's earlier imagery, and bringing the two together."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import realpath

import shapely

from geodamage import defaults
from geodamage.errors import InputError, require
from geodamage.geo.crs import PIXELS, to_degrees
from geodamage.geo.files import Paths, as_list, name_key
from geodamage.geo.polygons import describe_extent
from geodamage.geo.scene import Scene
from geodamage.geo.shift import measure_shift
from geodamage.pipeline.inputs.batch import Image, find_images
from geodamage.progress import log

# An earlier image of the same name that covers this share of the ground needs no other.
ENOUGH = 0.95


@dataclass(frozen=True)
class Earlier:
    images: list[Image]
    max_shift: float
    is_one_pair: bool  # then the two need not be named alike

    @classmethod
    def open(
        cls, before: Paths, later: int, max_shift: float = defaults.MAX_SHIFT
    ) -> "Earlier | None":
        """For so many later images."""
        require(0 <= max_shift <= 100, "--max-shift must be from 0 to 100 metres.")
        found = find_images(before) if as_list(before) else []
        return cls(found, float(max_shift), later == len(found) == 1) if found else None

    def of(self, scene: Scene) -> Scene | None:
        """The earlier image named like the scene, or else all that overlap it."""
        named = self._by_name.get(name_key(scene.name))
        if scene.grid.in_pixels:
            only = self.images[0] if self.is_one_pair else named
            return Scene.open(scene.name, only.paths, assume=PIXELS) if only else None
        ground = _outline(scene)
        if named:
            own = Scene.open(scene.name, named.paths)
            if ground.intersection(_outline(own)).area >= ENOUGH * ground.area:
                return own
        over = [self.images[i] for i in sorted(self._outlines.query(ground, "intersects"))]
        paths = [each.paths[0] for each in sorted(over, key=lambda each: each == named)]
        return Scene.open(scene.name, paths) if paths else None

    def paired(self, scene: Scene) -> Scene:
        before = self.of(scene)
        require(
            not scene.grid.in_pixels or (before and before.grid.box == scene.grid.box),
            f"{scene.path} has no georeference, so --before needs an image of its name and size.",
        )
        if before is None:
            own, theirs = map(shapely.get_coordinates, (_outline(scene), self._outlines.geometries))
            raise InputError(
                f"{scene.path} shares no ground with the --before imagery: in degrees, it spans "
                f"{describe_extent(own)} and that {describe_extent(theirs)}."
            )
        require(
            set(map(realpath, before.paths)).isdisjoint(map(realpath, scene.paths)),
            f"{scene.path} is its own --before image. Give imagery from before the disaster.",
        )
        if scene.date and before.date and before.date > scene.date:
            log.warning(f"{before.path} is dated later than {scene.path}. Are they swapped?")
        return replace(scene, earlier=before.mosaics)

    def aligned(self, pair: Scene) -> Scene:
        """Outlines of lost buildings, and footprints, lie on the earlier image. So that stays."""
        if not self.max_shift:
            return pair
        if (shift := measure_shift(pair, self.max_shift)) is None:
            log.info(f"{pair.name}: its two images match nowhere clearly, so neither is moved.")
            return pair
        length = math.hypot(*shift) * pair.grid.resolution
        log.debug(f"{pair.name}: moved by {length:.2f} {pair.grid.units} onto the earlier image.")
        grid = pair.grid.crop(pair.grid.box.shift(*shift.tolist()))
        return replace(pair.moved_by_pixels(shift), grid=grid)

    @cached_property
    def _by_name(self) -> dict[str, Image]:
        return {name_key(image.name): image for image in self.images}

    @cached_property
    def _outlines(self) -> shapely.STRtree:
        return shapely.STRtree([_outline(Scene.open(*image)) for image in self.images])


def _outline(scene: Scene) -> shapely.Polygon:
    return shapely.multipoints(to_degrees(scene.grid.outline(), scene.grid.crs)).convex_hull
