"""Gathering what `evaluate` scores: each image's grid, seen ground, classes and polygons."""

from collections.abc import Callable, Sequence
from functools import partial

from geodamage.errors import InputError, require
from geodamage.geo.box import Box
from geodamage.geo.files import Paths
from geodamage.geo.grid import Grid
from geodamage.geo.layer import ClassRule
from geodamage.geo.polygons import IGNORE, Polygons, class_name, extents_message, search_bounds
from geodamage.geo.scene import Scene
from geodamage.geo.shapes import Shapes
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.batch import find_images
from geodamage.pipeline.scoring import Subject
from geodamage.progress import log
from geodamage.store.damage import damage_layer, is_damage_file, read_coverage

Predicted = Callable[[Box], Polygons]


def gather_subjects(
    predicted: VectorSource, reference: VectorSource, boundary: VectorSource | None,
    images: Paths, mosaic: str | None, classes: Sequence[str],
) -> tuple[list[Subject], list[str]]:  # fmt: skip
    """The subjects, and the reference's classes that nothing predicts."""
    if not predicted.in_folder and is_damage_file(predicted.path):
        views = _from_coverage(predicted)
    else:
        require(
            images,
            f"{predicted.path} has no coverage layer to give the pixel grid and the ground that "
            "was seen. Pass the imagery with --image.",
        )
        views = _from_images(predicted, reference, images, mosaic)
    layers = [reference.for_image(name, grid) for name, grid, *_ in views]
    available = list(dict.fromkeys(name for view in views for name in view[2]))
    in_reference = sorted({name for layer in layers for name in layer.names} - {IGNORE})
    wanted = list(dict.fromkeys(map(class_name, classes))) or available
    unscored = [] if classes else [name for name in in_reference if name not in available]
    _check_classes(wanted, available, in_reference, unscored, reference)

    subjects = []
    for (name, grid, names, seen, polygons), layer in zip(views, layers, strict=True):
        area = (
            None
            if boundary is None
            else Shapes.of(boundary.for_image(name, grid).on(grid).geometries)
        )
        subjects.append(
            Subject(
                name, grid, [n for n in names if n in wanted], seen, area, layer.on(grid), polygons
            )
        )
    _check_extents(subjects, layers, [len(each.reference) for each in subjects], reference)
    if boundary is not None:
        areas = [boundary.for_image(each.name, each.grid) for each in subjects]
        require(any(map(len, areas)), f"{boundary.path} holds no polygon.")
        _check_extents(subjects, areas, [len(each.boundary or ()) for each in subjects], boundary)
    return subjects, unscored


View = tuple[str, Grid, list[str], Shapes | Scene, Predicted]


def _from_coverage(source: VectorSource) -> list[View]:
    layer = source.layers[0] if source.is_shared else damage_layer(source.path)
    coverages, by_image = read_coverage(source.path), "image" in layer.info["fields"]
    require(coverages, f"The coverage layer of {source.path} is empty. Vectorize again.")
    rule = source.rule or ClassRule()
    crs = layer.crs

    def read(image: str, grid: Grid, box: Box) -> Polygons:
        # A polygon drawn in by hand has no image, and counts wherever it lies.
        quoted = image.replace("'", "''")
        where = f"image = '{quoted}' OR image IS NULL OR image = ''"
        bbox = tuple(search_bounds(grid.crop(box), crs))
        return layer.read(rule, where=where if by_image else None, bbox=bbox).on(grid)

    return [
        (
            c.image,
            c.grid,
            list(dict.fromkeys(map(rule.rename, c.classes))),
            Shapes.of(c.ground),
            partial(read, c.image, c.grid),
        )
        for c in coverages
    ]


def _from_images(
    predicted: VectorSource, reference: VectorSource, images: Paths, mosaic: str | None
) -> list[View]:
    scenes = [Scene.open(*image) for image in find_images(images, mosaic)]
    layers = [predicted.for_image(scene.name, scene.grid) for scene in scenes]
    references = [reference.for_image(scene.name, scene.grid) for scene in scenes]
    # Nothing says what these polygons' maker looked for, so every class named is scored.
    ours, theirs = (
        {name for layer in side for name in layer.names} - {IGNORE} for side in (layers, references)
    )
    if ours and theirs and not ours & theirs:
        raise _no_shared_class(sorted(ours), sorted(theirs), reference)
    placed = [layer.on(scene.grid) for layer, scene in zip(layers, scenes, strict=True)]
    _check_extents(scenes, layers, list(map(len, placed)), predicted)
    return [
        (s.name, s.grid, sorted(ours | theirs), s, p.touching)
        for s, p in zip(scenes, placed, strict=True)
    ]


def _no_shared_class(
    ours: Sequence[str], theirs: Sequence[str], reference: VectorSource
) -> InputError:
    return InputError(
        f"{reference.path} has the classes {', '.join(theirs)}, "
        f"and the prediction {', '.join(ours)}. "
        "Match them with --class-map OLD=NEW, or name another --class-field."
    )


def _check_classes(
    wanted: list[str],
    available: list[str],
    in_reference: list[str],
    unscored: list[str],
    reference: VectorSource,
) -> None:
    missing = [name for name in wanted if name not in available]
    require(
        not missing, f"{', '.join(missing)} was not predicted. The classes: {', '.join(available)}."
    )
    if unscored and unscored == in_reference:
        raise _no_shared_class(available, in_reference, reference)
    if unscored:
        log.warning(
            f"{reference.path} also has {', '.join(unscored)}, which was not predicted and is not "
            f"scored. Predicted: {', '.join(available)}."
        )


def _check_extents(
    images: Sequence[Subject | Scene],
    layers: Sequence[Polygons],
    hits: Sequence[int],
    source: VectorSource,
) -> None:
    """A shared layer may miss some images, as undamaged ones; an image's own layer may not."""
    for image, layer, hit in zip(images, layers, hits, strict=True):
        if len(layer) and not hit:
            require(source.is_shared and any(hits), extents_message(layer, image.name, image.grid))
            log.warning(f"{layer.origin} has no polygon on {image.name}.")
