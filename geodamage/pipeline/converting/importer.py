"""Writing labelled samples as a folder of images and a folder of label layers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geodamage.errors import require
from geodamage.formats.labelled import BACKGROUND, Sample
from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.crs import PIXELS
from geodamage.geo.files import stamp
from geodamage.geo.grid import Grid
from geodamage.geo.layer import ClassRule
from geodamage.geo.polygons import Polygons
from geodamage.geo.raster import raster_session
from geodamage.geo.scene import Scene
from geodamage.pipeline.inputs.batch import (
    Image,
    Outcome,
    claim_folder,
    each_image,
    find_images,
    require_success,
    write_manifest,
)
from geodamage.progress import log, progress_bar
from geodamage.store import geopackage, geotiff
from geodamage.store.provenance import Provenance
from geodamage.store.staging import MANIFEST

UNPLACED = "unplaced"


@dataclass(frozen=True)
class ImportResult:
    output: str
    images: list[Outcome]
    objects: dict[str, int]


@dataclass(frozen=True)
class Importer:
    command: str
    output: Path
    renames: Mapping[str, str]
    settings: dict[str, Any]  # with the creation options as `co`
    overwrite: bool
    placed: bool = False  # the samples have a place, and any that lack one are set apart
    counts: list[Counter[str]] = field(default_factory=list)

    def run(self, splits: Mapping[Path, Sequence[Sample]], threads: int | None) -> ImportResult:
        samples = [sample for each in splits.values() for sample in each]
        self._claim(samples)
        with raster_session(), progress_bar(self.command, len(samples), unit="image") as bar:
            for members in splits.values():
                find_images([sample.image for sample in members])  # refuses two of one name
            named = {
                (split / s.name).as_posix(): (split, s) for split in splits for s in splits[split]
            }

            def work(image: Image) -> Outcome:
                bar.update()
                return self._import(image.name, *named[image.name])

            images = [Image(name, []) for name in named]
            outcomes = each_image(images, work, Workers(thread_count(threads)))
        objects = sum(self.counts, Counter[str]())
        if apart := [o for o in outcomes if o.output and Path(o.output).parts[-3] == UNPLACED]:
            log.warning(
                f"{len(apart)} images have no building to place them by. "
                f"They are in {UNPLACED}/, in pixel units."
            )
        result = ImportResult(str(self.output), outcomes, dict(sorted(objects.items())))
        require_success(outcomes, result)
        write_manifest(self.output, self.command, outcomes)
        return result

    def _claim(self, samples: Sequence[Sample]) -> None:
        read = {path.parent.resolve() for each in samples for path in (each.image, each.labels)}
        require(
            not any(folder.is_relative_to(self.output.resolve()) for folder in read),
            f"{self.output} holds the files to import. Choose another -o.",
        )
        claim_folder(self.output, self.command, self.overwrite)
        (self.output / MANIFEST).unlink(missing_ok=True)

    def _import(self, name: str, split: Path, sample: Sample) -> Outcome:
        scene = Scene.open(sample.name, [str(sample.image)], assume=PIXELS)
        grid, labels = sample.read(scene.grid)
        rename = np.frompyfunc(ClassRule(renames=self.renames).rename, 1, 1)
        labels = replace(labels, classes=rename(labels.classes))
        labels = labels[labels.classes != BACKGROUND]
        folder = self.output / split / (UNPLACED if self.placed and grid.in_pixels else "")
        inputs = [sample.image, sample.labels, *filter(None, [sample.before])]
        image = folder / "images" / f"{sample.name}.tif"
        settings = self.settings | {"class_map": self.renames}
        if grid.in_pixels:
            settings.pop("resolution", None)
        else:  # which tile then works at
            settings.setdefault("resolution", float(f"{grid.resolution:.2g}"))
        # The scene's stamp also follows a world file, a .prj and a mask beside the image.
        made = Provenance.of(self.command, image, inputs, settings, [stamp(*inputs), scene.stamp])
        written = [
            self._write_labels(folder / "labels" / f"{sample.name}.gpkg", grid, labels, made),
            self._write_image(image, scene, grid, made),
        ]
        if sample.before:
            before = Scene.open(sample.name, [str(sample.before)], assume=PIXELS)
            require(before.grid.box == grid.box, f"{sample.before} is not of its pair's size.")
            written.append(self._write_image(folder / "before" / image.name, before, grid, made))
        self.counts.append(Counter(labels.classes))
        return Outcome(name, "written" if any(written) else "unchanged", str(image))

    def _write_labels(self, path: Path, grid: Grid, labels: Polygons, made: Provenance) -> bool:
        if geopackage.is_current(path, ("labels",), made, self.overwrite):
            return False
        wkb = shapely.to_wkb(grid.polygons_to_world(labels.geometries))
        with geopackage.staged_package(path, made) as package:
            package.add("labels", {"class": labels.classes}, wkb, grid.crs)
        return True

    def _write_image(self, path: Path, scene: Scene, grid: Grid, made: Provenance) -> bool:
        if geotiff.is_current(path, made, self.overwrite):
            return False
        geotiff.save_image(path, scene, grid, geotiff.scene_tiles(scene), made, self.settings["co"])
        return True
