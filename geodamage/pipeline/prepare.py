"""`prepare`: write a scene out as a clean GeoTIFF."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from geodamage import defaults
from geodamage.errors import require, require_choice
from geodamage.geo.blocks import Workers
from geodamage.geo.box import Box
from geodamage.geo.crs import parse_crs
from geodamage.geo.files import PathLike, Paths
from geodamage.geo.raster import raster_session
from geodamage.geo.resample import CELL
from geodamage.geo.scene import Scene
from geodamage.pipeline.inputs.areas import clip, open_areas, stamps
from geodamage.pipeline.inputs.batch import (
    BatchResult,
    Destination,
    Image,
    Outcome,
    each_image,
    find_images,
    share_cores,
)
from geodamage.progress import progress_bar
from geodamage.store import geotiff
from geodamage.store.provenance import Provenance


def prepare(
    images: Paths,
    output: PathLike,
    *,
    boundary: PathLike | None = None,
    resolution: float = defaults.RESOLUTION,
    dst_crs: str | None = None,
    mosaic: str | None = None,
    bands: Sequence[int] | None = None,
    resampling: str = defaults.RESAMPLING,
    creation_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> BatchResult:
    """Write each image as north-up 8-bit RGB with a mask, at `resolution` ground metres."""
    require_choice("--resampling", resampling, defaults.RESAMPLINGS)
    found, areas = find_images(images, mosaic), open_areas(boundary)
    destination = Destination.open(output, "prepare", found, overwrite)
    crs = dst_crs and parse_crs(dst_crs)
    options = geotiff.creation_options(creation_options)
    settings = {
        "resolution": resolution,
        "dst_crs": dst_crs,
        "bands": bands,
        "resampling": resampling,
        "co": options,
    }
    workers, each_threads = share_cores(found, threads)

    def prepare_image(image: Image) -> Outcome:
        scene = Scene.open(*image, bands, resampling)
        require(
            not scene.grid.in_pixels, f"{scene.path} has no georeference, and is ready as it is."
        )
        scene = scene.at(resolution, crs)
        path = destination.path_for(image)
        made = Provenance.of(
            "prepare", path, [*image.paths, boundary], settings, stamps(scene, areas)
        )
        return destination.produce(
            image,
            made,
            lambda: _write(clip(scene, areas), path, made, each_threads, options),
        )

    with raster_session():
        return destination.finish(each_image(found, prepare_image, workers))


def _write(
    scene: Scene, path: Path, provenance: Provenance, threads: int, options: Mapping[str, str]
) -> None:
    def read(block: Box) -> tuple[Box, list[geotiff.Tile]]:
        return block, geotiff.image_tiles(block, *scene.read(block))

    def tiles() -> Iterator[geotiff.Tile]:
        with progress_bar(scene.name, scene.grid.box.area) as bar:
            for block, found in Workers(threads).map(read, scene.blocks()):
                yield from found
                bar.update(block.area)

    with raster_session(threads, scene.strip_bytes(3 * CELL)):
        options = {"num_threads": str(threads), **options}
        remedy = "Use a coarser --resolution or a --boundary."
        geotiff.save_image(path, scene, scene.grid, tiles(), provenance, options, remedy)
