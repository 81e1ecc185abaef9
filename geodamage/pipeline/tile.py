"""`tile`: imagery and labels into a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from geodamage import defaults
from geodamage.errors import InputError, OutsideBoundaryError, require
from geodamage.geo.files import PathLike, Paths, as_list
from geodamage.geo.layer import ClassRule, require_few_classes
from geodamage.geo.polygons import Polygons, class_name, extents_message
from geodamage.geo.raster import raster_session
from geodamage.geo.scene import Scene
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.inputs.areas import clip, open_areas, stamps
from geodamage.pipeline.inputs.batch import (
    Image,
    Outcome,
    each_image,
    find_images,
    require_success,
    share_cores,
)
from geodamage.pipeline.inputs.pairs import Earlier
from geodamage.pipeline.inputs.survey import SurveyFiles
from geodamage.pipeline.tiling.choice import TileRule
from geodamage.pipeline.tiling.options import (
    class_names,
    dataset_to_extend,
    outlined_classes,
    resolution_of,
    tile_rule,
)
from geodamage.pipeline.tiling.reviewed import ReviewedLabels
from geodamage.pipeline.tiling.scene import SceneLabels, write_scene
from geodamage.pipeline.tiling.teacher import Teacher
from geodamage.progress import log
from geodamage.store.damage import is_damage_file
from geodamage.store.dataset import NOT, RECORD, Dataset, SceneRecord
from geodamage.store.provenance import Provenance
from geodamage.store.staging import MANIFEST, read_json, refuse_inputs


@dataclass(frozen=True)
class TileResult:
    output: str
    tiles: int
    background_tiles: int
    classes: list[str]
    objects: dict[str, int]
    resolution: float
    units: str
    images: list[Outcome]


def tile(
    images: Paths,
    output: PathLike,
    *,
    labels: PathLike | None = None,
    absent: Sequence[str] = (),
    teacher: Paths = (),
    before: Paths = (),
    max_shift: float = defaults.MAX_SHIFT,
    review: PathLike | None = None,
    classes: Sequence[str] = (),
    class_field: str | None = None,
    class_map: Mapping[str, str] | None = None,
    boundary: PathLike | None = None,
    resolution: float | None = None,
    size: int = defaults.TILE_SIZE,
    stride: int = defaults.TILE_STRIDE,
    min_overlap: float | None = None,
    background: float | None = None,
    recipe: str = defaults.RECIPE,
    mosaic: str | None = None,
    append: bool = False,
    seed: int = 0,
    threads: int | None = None,
    overwrite: bool = False,
) -> TileResult:
    """Make or extend a dataset. `boundary` is the ground that was fully labelled.

    The images show none of the `absent` classes. A `teacher` is a model's predictions, which
    label its classes that are neither absent nor in `labels`.

    With `review`, `labels` is the damage file that was reviewed, and only decided polygons teach.
    """
    require(not isinstance(absent, str), "absent takes a list of names.")
    absent, teacher = list(dict.fromkeys(map(class_name, absent))), as_list(teacher)
    require(labels or absent or teacher, "Give --labels, --absent or --teacher to learn from.")
    # Plain ground is what such images are given for.
    share = 1.0 if background is None and absent else background
    rule = tile_rule(recipe, size, stride, min_overlap, share, seed)
    reviewed = None
    if review is not None:
        require(labels and not (absent or teacher), "--review goes with --labels alone.")
        assert labels
        require(
            not (rule.paper or background or min_overlap),
            "--review cannot go with --recipe paper, --background or --min-overlap.",
        )
        rule = replace(rule, background=0.0, reviewed=True)
        with raster_session():
            reviewed = ReviewedLabels.of(
                SurveyFiles.open(labels, images, mosaic, review, classes, class_field, class_map),
                paired=bool(as_list(before)),
            )
    folder, found, areas = Path(output), find_images(images, mosaic), open_areas(boundary)
    naming = ClassRule.of(class_field, class_map, classes)
    source = _open_labels(labels, naming, review is not None) if labels else None
    refuse_inputs(
        [folder / "tiles.gpkg"], [f for each in (source, areas) if each for f in each.files]
    )
    settings = asdict(rule) | {"class_field": class_field, "class_map": class_map}
    earlier = Earlier.open(before, len(found), max_shift)
    settings["max_shift"] = earlier and earlier.max_shift
    asked = {"classes": classes, "resolution": resolution, "mosaic": mosaic, "append": append}
    asked |= {"absent": absent} if absent else {}
    job = Provenance.of(
        "tile",
        folder / MANIFEST,
        [*as_list(images), *as_list(before), labels, *teacher, boundary],
        settings | asked,
        None,
    )
    extended = dataset_to_extend(folder, job, append, overwrite)

    with raster_session():
        workers, each_threads = share_cores(found, threads)
        tiler = _Tiler(folder, source, areas, rule, each_threads, overwrite, len(found))
        tiler.reviewed, tiler.earlier, tiler.absent = reviewed, earlier, absent
        tiler.teacher = Teacher.open(teacher, [each.name for each in found]) if teacher else None
        kept = {scene.name: scene for scene in extended.scenes} if extended else {}
        tiler.records = dict(kept)
        opened = each_image(found, tiler.open)
        if not tiler.inputs:
            require_success(opened, None)
        outlined = outlined_classes([layer for _, layer in tiler.inputs.values()])
        offered = tiler.teacher.classes if tiler.teacher else []
        tiler.taught = [name for name in offered if name not in outlined + absent]
        origin = " with ".join(map(str, filter(None, [labels, *teacher]))) or "--absent"
        names = class_names(classes, outlined, tiler.taught, absent, origin)
        all_names = list(dict.fromkeys([*(extended.classes if extended else []), *names]))
        require_few_classes(all_names, f"{folder} with {origin}")
        metres, units = resolution_of(resolution, extended, [s for s, _ in tiler.inputs.values()])
        if source:
            source.forget()
        settings |= {"classes": names, "resolution": metres}
        settings |= {"taught": tiler.taught} if tiler.teacher else {}
        failed = {outcome.image: outcome for outcome in opened if outcome.status == "failed"}
        outcomes = each_image(
            found, lambda image: failed.get(image.name) or tiler.write(image, settings), workers
        )

        order = dict.fromkeys([*kept, *(image.name for image in found)])  # not that of finishing
        records = [each for each in map(tiler.records.get, order) if each and each.tiles]
        dataset = Dataset(folder, all_names, metres, records, asdict(job), units)
        result = TileResult(
            str(folder),
            **dataset.totals,
            classes=all_names,
            resolution=metres,
            units=units,
            images=outcomes,
        )
        require_success(outcomes, result)
        _require_objects(result, [name for name in names if name not in absent], absent, rule)
        dataset.save(job)
    return result


def _open_labels(labels: PathLike, naming: ClassRule, reviewed: bool) -> VectorSource:
    source = VectorSource.open(labels, naming)
    if source.is_shared:  # or each image would fail on its own
        source.layers[0].class_field(naming)
    if not (reviewed or source.in_folder) and is_damage_file(source.path):
        log.info(f"{labels} is a model's map, and without --review all of it is taken as true.")
    return source


@dataclass
class _Tiler:
    """Opens every image first, since the classes and the resolution depend on them all."""

    folder: Path
    labels: VectorSource | None
    boundary: VectorSource | None
    rule: TileRule
    threads: int
    overwrite: bool
    images: int
    reviewed: ReviewedLabels | None = None
    earlier: Earlier | None = None
    teacher: Teacher | None = None
    taught: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    inputs: dict[str, tuple[Scene, Polygons]] = field(default_factory=dict)
    records: dict[str, SceneRecord] = field(default_factory=dict)

    def open(self, image: Image) -> Outcome:
        scene = Scene.open(*image)
        scene = self.earlier.paired(scene) if self.earlier else scene
        objects = Polygons.plain(np.empty(0, object), scene.grid.crs)
        if source := self.reviewed or self.labels:
            objects = source.for_image(image.name, scene.grid)
        self.inputs[image.name] = scene, objects
        return Outcome(image.name, "planned")

    def write(self, image: Image, settings: dict[str, Any]) -> Outcome:
        scene, classes = self.inputs[image.name][0], settings["classes"]
        scene = scene.at(settings["resolution"])
        named = [*image.paths, *(each.path for each in (self.labels, self.boundary) if each)]
        state = stamps(scene, self.labels, self.boundary, self.reviewed, self.teacher)
        provenance = Provenance.of("tile", self.folder / MANIFEST, named, settings, state)
        if record := self.records.get(image.name):
            stored = Provenance(**record.provenance)
            require(
                stored.inputs[0] == provenance.inputs[0],
                f"{self.folder} already has another image named {image.name}, from "
                f"{stored.inputs[0]}. Rename this one, or name it with --mosaic NAME.",
            )
            provenance.is_current(self.folder / record.folder, stored, self.overwrite)
        path = self.folder / "scenes" / f"{image.name}-{provenance.key[:10]}"
        unchanged = (path / RECORD).exists() and not self.overwrite
        if not unchanged:
            scene = clip(self.earlier.aligned(scene) if self.earlier else scene, self.boundary)
            labels = SceneLabels.of(scene, self._place(scene), classes, self.rule)
            write_scene(path, scene, labels, self.rule, provenance, self.threads)
        self.records[image.name] = SceneRecord(**read_json(path / RECORD))
        return Outcome(image.name, "unchanged" if unchanged else "written", str(path))

    def _place(self, scene: Scene) -> Polygons:
        _, objects = self.inputs.pop(scene.name)  # frees them before the imagery is read
        placed = objects.on(scene.grid)
        for_many = self.labels and self.labels.is_shared and self.images > 1
        # With no boundary to say otherwise, an image with no labels may just be unlabelled.
        if len(objects) and not len(placed) and not (for_many and self.boundary):
            error = OutsideBoundaryError if for_many else InputError
            raise error(extents_message(objects, scene.name, scene.grid))
        if self.teacher:
            taught, absent = self.taught, self.absent
            placed += self.teacher.objects(
                scene.name, scene.grid, objects, taught, absent, self.threads
            )
        return placed


def _require_objects(
    result: TileResult, names: Sequence[str], absent: Sequence[str], rule: TileRule
) -> None:
    if not result.tiles or (result.tiles == result.background_tiles and not absent):
        raise InputError(
            f"No {rule.size} px tile holds a visible object. "
            "Check that the labels lie on valid imagery "
            "inside the boundary, or lower --size or --min-overlap."
        )
    if empty := [name for name in names if not {name, NOT + name} & set(result.objects)]:
        log.warning(f"No polygon of class {', '.join(empty)} lies on these images.")
