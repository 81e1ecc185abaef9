"""Predicting one scene: its blocks, and their way through the parts on disk into the file."""

import math
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

import shapely

from geodamage.errors import OutsideBoundaryError
from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.box import Box
from geodamage.geo.polygons import Polygons, extents_message
from geodamage.geo.raster import raster_session
from geodamage.geo.scene import Scene
from geodamage.geo.shapes import Shapes
from geodamage.learn.blending import BlockTask, Pass
from geodamage.pipeline.predicting.engine import Engine
from geodamage.pipeline.predicting.estimate import BYTES_PER_SCORE
from geodamage.pipeline.predicting.passes import output_bands
from geodamage.progress import log, progress_bar
from geodamage.store import geotiff
from geodamage.store.parts import Parts
from geodamage.store.prediction import write_prediction
from geodamage.store.provenance import Provenance
from geodamage.store.staging import staged

# A file in strips is cached across its whole width for the height of a block.
STRIPS_BLOCK = 1024
MAX_ASSEMBLERS = 4


def first_block(scene: Scene, passes: Sequence[Pass], asked: int) -> Box:
    """Whole tiles of the output, and no less than a window, which then spills into one block."""
    side = min(asked, STRIPS_BLOCK) if scene.strip_bytes(1) else asked
    tiles = math.ceil(max(side, *(each.size for each in passes)) / geotiff.TILE)
    return Box.square(0, 0, tiles * geotiff.TILE)


def ground_near(footprints: Polygons, scene: Scene, metres: float) -> Shapes:
    reach = metres / scene.grid.resolution
    margin = math.ceil(reach)
    placed = footprints.on(scene.grid.crop(scene.grid.box.grow(margin))).geometries
    grown = shapely.buffer(shapely.transform(placed, lambda at: at - margin), reach, quad_segs=8)
    if not len(shapes := Shapes.of(grown).near(scene.grid.box)):
        raise OutsideBoundaryError(extents_message(footprints, scene.name, scene.grid))
    return shapes


def predict_scene(
    job: BlockTask, engine: Engine, path: Path, provenance: Provenance, options: Mapping[str, str]
) -> None:
    scene, bands, cores = job.scene, output_bands(job.passes), thread_count(job.threads)
    if (card := job.passes[0].model.card).units != scene.grid.units:  # an area keeps its pixels
        scale = (scene.grid.resolution / card.resolution) ** 2
        bands = [replace(each, min_area=each.min_area and each.min_area * scale) for each in bands]
    remedy = "Free some, or use a --boundary."
    geotiff.require_space(path, scene, 2 * BYTES_PER_SCORE * len(bands), remedy)
    strips = scene.strip_bytes(2 * job.reach.height)
    with raster_session(min(cores, engine.blocks.count), strips), staged(path) as draft:
        parts = Parts.open(path, provenance.key, job.block.width)
        with closing(_finished_blocks(job, parts, engine)) as finished:
            assemblers = Workers(min(MAX_ASSEMBLERS, cores // 2 or 1))
            tiles = chain.from_iterable(assemblers.map(parts.tiles, finished))
            options = {"num_threads": str(cores), **options}
            written = write_prediction(draft, scene, bands, tiles, provenance, **options)
        if not written:
            parts.remove()
            raise scene.no_pixels_error(near_buildings=job.wanted is not None)
        geotiff.remove_side_files(path)
    parts.remove()


def _finished_blocks(job: BlockTask, parts: Parts, engine: Engine) -> Generator[Box, None, None]:
    """Every block in order, each once its part is on disk."""
    blocks = list(job.scene.grid.box.split(parts.block_size))
    missing = dict.fromkeys(block for block in blocks if not parts.has(block))
    if done := len(blocks) - len(missing):
        log.info(f"{job.scene.name}: resuming, with {done} of {len(blocks)} blocks done.")
    results = engine.blocks.map(engine.predict, map(job.for_block, missing))
    with progress_bar(job.scene.name, sum(box.area for box in missing)) as bar, closing(results):
        for block in blocks:
            if block in missing:
                parts.save(block, next(results))
                bar.update(block.area)
            yield block
