"""`import classified-tiles`: ArcGIS's training chips as a dataset."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from geodamage import defaults
from geodamage.errors import require
from geodamage.formats.chips import DEFINITION, Chip, ChipFolder, Patchwork, patchworks
from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.files import PathLike, stamp
from geodamage.geo.raster import raster_session
from geodamage.pipeline.inputs.batch import Outcome
from geodamage.pipeline.tile import TileResult
from geodamage.pipeline.tiling.options import dataset_to_extend, tile_rule
from geodamage.pipeline.tiling.scene import SceneLabels, write_scene
from geodamage.progress import log, progress_bar
from geodamage.store.dataset import RECORD, Dataset, SceneRecord
from geodamage.store.provenance import Provenance
from geodamage.store.staging import MANIFEST, read_json

# The sizes of the chips' pixels may differ by this factor, as they do from site to site in degrees.
ONE_RESOLUTION = 1.1


def import_classified_tiles(
    source: PathLike,
    output: PathLike,
    *,
    recipe: str = defaults.RECIPE,
    threads: int | None = None,
    overwrite: bool = False,
) -> TileResult:
    """Make a dataset whose tiles are the chips. Overlapping chips share their pixels in it."""
    chips, folder = ChipFolder.open(Path(source)), Path(output)
    require(
        folder.resolve() != chips.path.resolve(), f"{folder} is also the input. Choose another -o."
    )
    state = stamp(*(chips.path / name for name in ("images", "labels", DEFINITION)))
    job = Provenance.of(
        "import classified-tiles", folder / MANIFEST, [source], {"recipe": recipe}, state
    )
    dataset_to_extend(folder, job, False, overwrite)
    dataset = Dataset.find(folder)
    unchanged = dataset is not None and dataset.provenance == asdict(job) and not overwrite
    if dataset is None or not unchanged:
        with raster_session():
            dataset = _write(chips, folder, job, thread_count(threads), overwrite)
            dataset.save(job)
    images = [Outcome(s.name, "unchanged" if unchanged else "written") for s in dataset.scenes]
    return TileResult(
        str(folder), **dataset.totals, classes=dataset.classes, resolution=dataset.resolution,
        units=dataset.units, images=images,
    )  # fmt: skip


def _write(
    chips: ChipFolder, folder: Path, job: Provenance, threads: int, overwrite: bool
) -> Dataset:
    with progress_bar("chips", len(chips.pairs), unit="chip") as bar:

        def counted(pair: tuple[Path, Path]) -> Chip:
            bar.update()
            return chips.chip(pair)

        works = patchworks(map(counted, chips.pairs))
    grids = [work.chips[0].grid for work in works]
    sizes = [grid.resolution for grid in grids]
    require(
        len({grid.units for grid in grids}) == 1 and max(sizes) <= ONE_RESOLUTION * min(sizes),
        f"The chips of {chips.path} have pixels from {min(sizes):.3g} to {max(sizes):.3g}, and a "
        "dataset has one resolution. Export them at one cell size.",
    )
    if grids[0].in_pixels:
        log.warning("The chips have no georeference, so validation may share ground with training.")
    side_by_side = len(works) >= 4 * threads

    def write(work: Patchwork) -> SceneRecord:
        name, size = f"chips_{work.chips[0].image.stem}", work.chips[0].grid.width
        path = folder / "scenes" / f"{name}-{job.key[:10]}"
        if overwrite or not (path / RECORD).exists():
            scene, tiles = work.scene(name, chips.assumed_crs)
            objects = work.objects(scene.grid, tiles, chips.classes)
            labels = SceneLabels.on_tiles(scene, objects, chips.names, np.unique(tiles, axis=0), 0)
            rule = tile_rule(job.settings["recipe"], size, size, None, None, 0)
            write_scene(path, scene, labels, rule, job, 1 if side_by_side else threads)
        return SceneRecord(**read_json(path / RECORD))

    written = Workers(threads if side_by_side else 1).map(write, works)
    records = [record for record in written if record.tiles]
    require(
        any(record.objects for record in records), f"The labels of {chips.path} are all background."
    )
    resolution = float(f"{np.median(sizes):.4g}")
    return Dataset(folder, chips.names, resolution, records, asdict(job), grids[0].units)
