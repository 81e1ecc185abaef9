"""`preview`: a picture of the damage over an image."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import shapely
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from geodamage.errors import InputError, require
from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.crs import if_pixels
from geodamage.geo.files import PathLike, Paths
from geodamage.geo.layer import ClassRule, require_few_classes
from geodamage.geo.mosaic import fill_gaps
from geodamage.geo.polygons import Polygons, extents_message
from geodamage.geo.raster import raster_session
from geodamage.geo.scene import Scene
from geodamage.geo.shapes import Shapes
from geodamage.geo.vectors import VectorSource
from geodamage.limits import MAX_PREVIEW_IMAGES
from geodamage.pipeline.inputs.batch import Image, find_images
from geodamage.progress import log
from geodamage.store.damage import is_damage_file, read_coverage
from geodamage.store.geopackage import require_suffix
from geodamage.store.provenance import exists_error
from geodamage.store.staging import refuse_inputs, staged
from geodamage.store.styles import Colour, class_colours

PICTURE_PIXELS = 1600
UNCLASSED = "damage"


@dataclass(frozen=True)
class PreviewResult:
    output: str
    images: list[str]


def preview(
    damage: PathLike,
    output: PathLike,
    *,
    images: Paths = (),
    mosaic: str | None = None,
    reference: PathLike | None = None,
    class_field: str | None = None,
    overwrite: bool = False,
) -> PreviewResult:
    """Draw polygons over their images, and outline the reference in white."""
    path = Path(output)
    require_suffix(path, ".png", ".jpg")
    if path.exists() and not overwrite:
        raise exists_error(path, "would be replaced")
    rule = ClassRule(class_field, only_class=UNCLASSED, prefers_usual_field=True)
    ours = VectorSource.open(damage, rule)
    theirs = None if reference is None else VectorSource.open(reference)
    found = find_images(images, mosaic) if images else _source_images(ours)
    require(
        len(found) <= MAX_PREVIEW_IMAGES,
        f"One picture takes up to {MAX_PREVIEW_IMAGES} images. Choose some with --image.",
    )
    refuse_inputs([path], [file for _, files in found for file in files])

    with raster_session(thread_count()):
        columns = math.ceil(math.sqrt(len(found)))
        scenes = [
            _reduced(
                Scene.open(*image, assume=if_pixels(ours.layers[0].crs)),
                PICTURE_PIXELS // math.sqrt(columns),
            )
            for image in found
        ]
        layers = _on_scenes(ours, scenes)
        truths = _on_scenes(theirs, scenes) if theirs else [None] * len(scenes)
        colours = class_colours(sorted({name for layer in layers for name in layer.names}))
        require_few_classes(colours, ours.path)
        rows = math.ceil(len(found) / columns)
        aspect = min(2, max(scene.grid.height / scene.grid.width for scene in scenes))
        figure = Figure((10, 10 * aspect * rows / columns + 0.4 * rows + 0.4), layout="constrained")
        for index, (scene, layer, outlines) in enumerate(zip(scenes, layers, truths, strict=True)):
            axes = figure.add_subplot(rows, columns, index + 1)
            axes.imshow(_overlay(scene, layer, colours, outlines))
            axes.set_title(scene.name, parse_math=False)
            axes.set_axis_off()
    keys = [
        Patch(color=f"#{bytes(colour).hex()}", label=name.replace("$", r"\$"))
        for name, colour in colours.items()
    ]
    keys += [Patch(facecolor="grey", edgecolor="white", label="reference")] if theirs else []
    figure.legend(handles=keys, loc="outside lower center", ncols=6, facecolor="lightgrey")
    with staged(path) as draft:
        figure.savefig(draft, dpi=PICTURE_PIXELS / 10)
    return PreviewResult(str(path), [scene.name for scene in scenes])


def _on_scenes(source: VectorSource, scenes: list[Scene]) -> list[Polygons]:
    """A picture with nothing drawn would pass for one of undamaged ground, so a miss is told."""
    layers = [source.for_image(scene.name, scene.grid) for scene in scenes]
    placed = [layer.on(scene.grid) for layer, scene in zip(layers, scenes, strict=True)]
    if not (source.is_shared and any(map(len, placed))) and not _is_own(source):
        for scene, layer, near in zip(scenes, layers, placed, strict=True):
            if len(layer) and not len(near):
                log.warning(extents_message(layer, scene.name, scene.grid))
    return placed


def _is_own(source: VectorSource) -> bool:
    return not source.in_folder and is_damage_file(source.path)


def _source_images(damage: VectorSource) -> list[Image]:
    coverages = read_coverage(damage.path) if _is_own(damage) else []
    if not coverages or not all(coverage.sources for coverage in coverages):
        raise InputError(f"{damage.path} does not name its imagery. Pass it with --image.")
    sources = {coverage.image: coverage.sources for coverage in coverages}
    try:
        return [image for name, paths in sources.items() for image in find_images(paths, name)]
    except InputError as error:
        raise InputError(f"{error} If it has moved, pass it with --image.") from None


def _reduced(scene: Scene, pixels: float) -> Scene:
    return scene.at(scene.grid.resolution * max(1, max(scene.grid.box.shape) / pixels))


def _overlay(
    scene: Scene, layer: Polygons, colours: dict[str, Colour], outlines: Polygons | None
) -> np.ndarray:
    whole = scene.grid.box
    picture, cells = np.empty((*whole.shape, 3), np.uint8), list(whole.split(512))
    is_blank = True
    for cell, (rgb, valid) in zip(
        cells, Workers(thread_count()).map(scene.read, cells), strict=True
    ):
        fill_gaps(rgb, valid, (255, 255, 255))
        picture[cell.within(whole)] = rgb
        is_blank &= not valid.any()
    if is_blank:
        raise scene.no_pixels_error()
    for name, colour in colours.items():
        polygons = layer.of_class(name).geometries
        inside = Shapes.of(polygons).mask(whole)
        picture[inside] = 0.6 * picture[inside] + 0.4 * np.array(colour)
        _outline(picture, polygons, colour)
    if outlines is not None:
        _outline(picture, outlines.geometries, (255, 255, 255))
    return picture


def _outline(picture: np.ndarray, polygons: np.ndarray, colour: Colour) -> None:
    rings = [(shapely.get_coordinates(ring) - 0.5) * 16 for ring in shapely.get_rings(polygons)]
    cv2.polylines(
        picture, [ring.astype(np.int32) for ring in rings], True, colour, 1, cv2.LINE_AA, shift=4
    )
