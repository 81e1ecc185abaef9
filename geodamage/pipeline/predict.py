"""`predict`: imagery and models into rasters of scores."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import shapely

from geodamage import defaults
from geodamage.errors import OutsideBoundaryError, require, require_choice
from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.box import Box
from geodamage.geo.files import PathLike, Paths
from geodamage.geo.polygons import Polygons, extents_message
from geodamage.geo.raster import raster_session
from geodamage.geo.scene import Scene
from geodamage.geo.shapes import Shapes
from geodamage.learn.blending import (
    BlockTask,
    Pass,
    predict_block,
    predict_block_remotely,
)
from geodamage.pipeline.areas import clip, open_areas, stamps
from geodamage.pipeline.batch import (
    BatchResult,
    Destination,
    Image,
    Outcome,
    each_image,
    find_images,
)
from geodamage.pipeline.cluster import open_engine
from geodamage.pipeline.estimate import BYTES_PER_SCORE, Estimate, Estimator
from geodamage.pipeline.passes import output_bands, plan_passes
from geodamage.progress import log, progress_bar
from geodamage.store import geotiff
from geodamage.store.parts import Parts
from geodamage.store.prediction import write_prediction
from geodamage.store.provenance import Provenance
from geodamage.store.staging import staged


def predict(
    images: Paths,
    output: PathLike,
    *,
    models: Paths,
    boundary: PathLike | None = None,
    buildings: PathLike | None = None,
    near_buildings: float | None = None,
    mosaic: str | None = None,
    size: int | None = None,
    padding: int | None = None,
    recipe: str = defaults.RECIPE,
    device: str = defaults.DEVICE,
    precision: str = defaults.PRECISION,
    block_size: int = defaults.BLOCK_SIZE,
    scheduler: str | None = None,
    creation_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
) -> BatchResult | Estimate:
    """Write a band of scores per class for each image. With `dry_run`, only estimate the job."""
    require_choice("--precision", precision, defaults.PRECISIONS)
    require(
        (buildings is None) == (near_buildings is None),
        "--near-buildings and --buildings go together.",
    )
    require(
        near_buildings is None or 0 <= near_buildings <= 1000,
        "--near-buildings must be from 0 to 1000 metres.",
    )
    require(0 < block_size <= 16384, "--block-size must be from 1 to 16384 pixels.")
    found, passes = find_images(images, mosaic), plan_passes(models, recipe, size, padding)
    areas, footprints = open_areas(boundary), open_areas(buildings)
    destination = Destination.open(output, "predict", found, overwrite or dry_run)
    bands, options = output_bands(passes), geotiff.creation_options(creation_options)
    resolution = passes[0].model.card.resolution
    settings = {
        "size": size, "padding": padding, "recipe": recipe, "precision": precision,
        "near_buildings": near_buildings, "co": options,
    }  # fmt: skip

    def plan(image: Image) -> BlockTask:
        remedy = "Use finer imagery, or a model from a dataset with a coarser --resolution."
        scene = clip(Scene.open(*image).at(resolution, remedy=remedy), areas)
        wanted = None
        if footprints and near_buildings is not None:
            wanted = _near(footprints.for_image(scene.name, scene.grid), scene, near_buildings)
        first = Box.square(0, 0, _block_side(passes, block_size))
        return BlockTask(scene, first, wanted, passes, device, precision, threads, 0)

    def predict_image(image: Image) -> Outcome:
        job, path = plan(image), destination.path_for(image)
        provenance = Provenance.of(
            "predict",
            path,
            [*image.paths, *(each.model.path for each in passes), boundary, buildings],
            settings,
            [stamps(job.scene, areas, footprints), [each.model.sha256 for each in passes]],
        )
        if geotiff.is_current(path, provenance, overwrite):
            return Outcome(image.name, "unchanged", str(path))
        geotiff.require_space(
            path, job.scene, 2 * BYTES_PER_SCORE * len(bands), "Free some, or use a --boundary."
        )
        destination.begin_change()
        cores = thread_count(threads)
        with (
            raster_session(engine.workers.count, job.scene.strip_bytes(2 * job.block.height)),
            staged(path) as draft,
        ):
            parts = Parts.open(path, provenance.key, job.block.width)
            finished = _finished_blocks(job, parts, engine.workers)
            tiles = (
                tile
                for block in Workers(min(4, cores // 2 or 1)).map(parts.tiles, finished)
                for tile in block
            )
            if not write_prediction(
                draft,
                job.scene,
                bands,
                tiles,
                provenance,
                near_buildings,
                **{"num_threads": cores, **options},
            ):
                parts.remove()
                raise job.scene.no_pixels_error()
            geotiff.remove_side_files(path)
        parts.remove()
        return Outcome(image.name, "written", str(path))

    with raster_session():
        if dry_run:
            estimator = Estimator()
            return estimator.total(
                each_image(found, lambda image: estimator.add(plan(image))), Path(output)
            )
        with open_engine(scheduler, device, threads) as engine:
            return destination.finish(each_image(found, predict_image, engine.images_at_once))


def _block_side(passes: Sequence[Pass], asked: int) -> int:
    """Whole tiles of the output, and no less than a window, which then spills into one block."""
    return geotiff.TILE * math.ceil(max(asked, *(each.size for each in passes)) / geotiff.TILE)


def _near(footprints: Polygons, scene: Scene, metres: float) -> Shapes:
    reach = metres / scene.grid.resolution
    margin = math.ceil(reach)
    placed = footprints.on(scene.grid.crop(scene.grid.box.grow(margin))).geometries
    grown = shapely.buffer(
        shapely.transform(placed, lambda pixels: pixels - margin), reach, quad_segs=8
    )
    if not len(shapes := Shapes.of(grown).near(scene.grid.box)):
        raise OutsideBoundaryError(extents_message(footprints, scene.name, scene.grid))
    return shapes


def _finished_blocks(job: BlockTask, parts: Parts, workers: Workers) -> Iterator[Box]:
    """Every block in order, each once its part is on disk."""
    blocks = list(job.scene.grid.box.split(parts.block_size))
    missing = {block: number for number, block in enumerate(blocks) if not parts.has(block)}
    if len(missing) < len(blocks):
        log.info(
            f"{job.scene.name}: resuming, "
            f"with {len(blocks) - len(missing)} of {len(blocks)} blocks done."
        )
    function = predict_block if workers.executor is None else predict_block_remotely
    results = workers.map(
        function, (job.for_block(block, number) for block, number in missing.items())
    )
    with (
        progress_bar(job.scene.name, sum(block.area for block in missing)) as bar,
        closing(results),
    ):
        for block in blocks:
            if block in missing:
                parts.save(block, next(results))
                bar.update(block.area)
            yield block
