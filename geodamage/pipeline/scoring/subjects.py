"""Gathering what `evaluate` scores: each image's grid, seen ground, classes and polygons."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from geodamage.errors import require
from geodamage.geo.box import Box
from geodamage.geo.files import Paths
from geodamage.geo.grid import Grid
from geodamage.geo.layer import ClassRule, Layer, list_some, require_few_classes
from geodamage.geo.polygons import (
    IGNORE,
    OUTLINES,
    Polygons,
    class_name,
    extents_message,
    search_bounds,
)
from geodamage.geo.scene import Scene
from geodamage.geo.shapes import Shapes
from geodamage.geo.vectors import VectorSource, require_crs
from geodamage.pipeline.inputs.batch import find_images
from geodamage.pipeline.scoring.tally import Subject
from geodamage.progress import log
from geodamage.store.damage import is_damage_file, read_coverage

# An indexed reference with more polygons than this is read block by block.
HELD_IN_MEMORY = 20_000
SAMPLE = 1000

Reader = Callable[[Box], Polygons]


class View(NamedTuple):
    """An image as the predicted side knows it."""

    name: str
    grid: Grid
    classes: list[str]
    seen: Shapes | Scene
    read: Reader


class Reference(NamedTuple):
    classes: list[str]
    sample: Polygons  # all of them, or enough to tell where they lie
    on_image: int
    read: Reader


def gather_subjects(
    predicted: VectorSource,
    reference: VectorSource,
    boundary: VectorSource | None,
    images: Paths,
    mosaic: str | None,
    classes: Sequence[str],
) -> tuple[list[Subject], list[str]]:
    """The subjects, and the reference's classes that nothing predicts."""
    has_coverage = not predicted.in_folder and is_damage_file(predicted.path)
    require(
        has_coverage or images,
        f"{predicted.path} has no coverage layer to give the pixel grid and the ground that "
        "was seen. Pass the imagery with --image.",
    )
    views = _from_coverage(predicted) if has_coverage else _from_images(predicted, images, mosaic)
    truths = [_reference(reference, view.name, view.grid) for view in views]
    available = list(dict.fromkeys(name for view in views for name in view.classes))
    in_reference = sorted({name for truth in truths for name in truth.classes} - {IGNORE})
    require_common_class(reference.path, in_reference, available)
    if not has_coverage:  # nothing says what their maker looked for, so every class is scored
        available = sorted({*available, *in_reference})
        views = [view._replace(classes=available) for view in views]
    wanted, unscored = _choose_classes(classes, available, in_reference, reference)
    require_few_classes(wanted, f"{predicted.path} with {reference.path}")
    _check_extents(views, [t.sample for t in truths], [t.on_image for t in truths], reference)
    subjects = [
        Subject(
            name, grid, [each for each in names if each in wanted], seen, area, truth.read, read
        )
        for (name, grid, names, seen, read), truth, area in zip(
            views, truths, _areas(views, boundary), strict=True
        )
    ]
    return subjects, unscored


def require_common_class(path: str, in_reference: list[str], predicted: list[str]) -> None:
    require(
        not predicted or not in_reference or set(predicted) & set(in_reference),
        f"{path} has the classes {list_some(in_reference)}, and the prediction "
        f"{list_some(predicted)}. Match them with --class-map OLD=NEW, or name a --class-field.",
    )


def _areas(views: Sequence[View], boundary: VectorSource | None) -> Sequence[Shapes | None]:
    if boundary is None:
        return [None] * len(views)
    layers = [boundary.for_image(view.name, view.grid) for view in views]
    require(any(map(len, layers)), f"{boundary.path} holds no polygon.")
    areas = [
        Shapes.of(layer.on(view.grid).geometries) for layer, view in zip(layers, views, strict=True)
    ]
    _check_extents(views, layers, list(map(len, areas)), boundary)
    return areas


def _reference(source: VectorSource, image: str, grid: Grid) -> Reference:
    layer, rule = source.layer_for(image), source.rule or ClassRule()
    if (
        layer.info["features"] <= HELD_IN_MEMORY
        or not layer.info["capabilities"]["fast_spatial_filter"]
    ):
        whole = source.for_image(image, grid)
        placed = whole.on(grid)
        return Reference(whole.names, whole, len(placed), placed.touching)
    require_crs(layer, image, grid)
    near = _read_box(layer, rule, grid, grid.box, max_features=SAMPLE)
    sample = layer.read(rule, max_features=SAMPLE)
    return Reference(
        layer.class_names(rule), sample, len(near), partial(_read_box, layer, rule, grid)
    )


def _read_box(layer: Layer, rule: ClassRule, grid: Grid, box: Box, **filters: Any) -> Polygons:
    bbox = tuple(search_bounds(grid.crop(box), layer.crs))
    return layer.read(rule, bbox=bbox, **filters).on(grid)


def _from_coverage(source: VectorSource) -> list[View]:
    rule, views = source.rule or ClassRule(), []
    for each in read_coverage(source.path):
        layer = source.layer_for(each.image)
        # A polygon drawn in by hand has no image, and counts wherever it lies.
        quoted = each.image.replace("'", "''")
        where = f"image = '{quoted}' OR image IS NULL OR image = ''"
        read = partial(
            _read_box,
            layer,
            rule,
            each.grid,
            where=where if "image" in layer.info["fields"] else None,
        )
        classes = list(dict.fromkeys(map(rule.rename, each.classes)))
        views.append(View(each.image, each.grid, classes, Shapes.of(each.ground), read))
    require(views, f"The coverage layer of {source.path} is empty. Vectorize again.")
    return views


def _from_images(predicted: VectorSource, images: Paths, mosaic: str | None) -> list[View]:
    scenes = [Scene.open(*image).require_pixels() for image in find_images(images, mosaic)]
    layers = [predicted.for_image(scene.name, scene.grid) for scene in scenes]
    placed = [layer.on(scene.grid) for layer, scene in zip(layers, scenes, strict=True)]
    _check_extents(scenes, layers, list(map(len, placed)), predicted)
    classes = sorted({name for layer in layers for name in layer.names} - {IGNORE})
    return [
        View(s.name, s.grid, classes, s, p.touching) for s, p in zip(scenes, placed, strict=True)
    ]


def _choose_classes(
    asked: Sequence[str], available: list[str], in_reference: list[str], reference: VectorSource
) -> tuple[list[str], list[str]]:
    """Those to score, and those of the reference that cannot be."""
    # A reference of damage alone does not say that there are no buildings.
    not_outlined = set(OUTLINES) - set(in_reference) if in_reference else set()
    wanted = list(dict.fromkeys(map(class_name, asked)))
    wanted = wanted or [name for name in available if name not in not_outlined]
    missing = [name for name in wanted if name not in available]
    require(
        not missing, f"{', '.join(missing)} was not predicted. The classes: {list_some(available)}."
    )
    if unscored := [] if asked else [name for name in in_reference if name not in available]:
        log.warning(
            f"{reference.path} also has {list_some(unscored)}, which was not predicted and is not "
            f"scored. Predicted: {list_some(available)}."
        )
    return wanted, unscored


def _check_extents(
    images: Sequence[View | Scene],
    layers: Sequence[Polygons],
    hits: Sequence[int],
    source: VectorSource,
) -> None:
    """A shared layer may miss some images, as undamaged ones; an image's own layer may not."""
    for image, layer, hit in zip(images, layers, hits, strict=True):
        if len(layer) and not hit:
            require(source.is_shared and any(hits), extents_message(layer, image.name, image.grid))
            log.warning(f"{layer.origin} has no polygon on {image.name}.")
