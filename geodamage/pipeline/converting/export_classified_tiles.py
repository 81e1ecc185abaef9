"""`export classified-tiles`: a dataset as training chips for ArcGIS."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from geodamage.errors import require
from geodamage.formats.chip_export import CONTENTS, ChipFacts, Inventory, class_values, write_chip
from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.box import Box
from geodamage.geo.files import PathLike
from geodamage.geo.raster import raster_session
from geodamage.progress import log, progress_bar
from geodamage.store.dataset import PRESENT, UNKNOWN, Dataset, LabelledScene
from geodamage.store.provenance import Provenance
from geodamage.store.staging import MANIFEST, free_space, read_json, staged, tidy, write_json

BYTES_PER_PIXEL = 2


@dataclass(frozen=True)
class ExportedTiles:
    output: str
    status: str
    tiles: int
    left_out: int  # for holding labels that are unknown
    values: dict[str, int]


def export_classified_tiles(
    dataset: PathLike, output: PathLike, *, threads: int | None = None, overwrite: bool = False
) -> ExportedTiles:
    """Write each tile as a chip. The format has no "unknown", so tiles with any are left out."""
    source, folder = Dataset.open(dataset), Path(output)
    contents = [scene.folder for scene in source.scenes]
    made = Provenance.of("export classified-tiles", folder, [dataset], {}, contents)
    require(not folder.is_file(), f"{folder} is a file, and chips go in a folder.")
    tidy(folder)
    held = {path.name for path in folder.glob("[!.]*")}
    require(
        not held or (held <= {*CONTENTS, MANIFEST} and "map.txt" in held),
        f"{folder} holds other files, and would be replaced whole. Choose another -o.",
    )
    stored = Provenance.parse(read_json(folder / MANIFEST).get("provenance"))
    if not (unchanged := bool(held) and made.is_current(folder, stored, overwrite)):
        with raster_session(thread_count(threads)):
            _write(source, folder, made, thread_count(threads))
    result = read_json(folder / MANIFEST)["result"]
    return ExportedTiles(str(folder), "unchanged" if unchanged else "written", **result)


def _write(source: Dataset, folder: Path, made: Provenance, threads: int) -> None:
    sizes, total = sorted({scene.size for scene in source.scenes}), source.totals["tiles"]
    require(
        len(sizes) == 1,
        f"{source.path} has tiles of {sizes[0]} and of {sizes[-1]} px, and chips are of one size.",
    )
    needed = total * sizes[0] ** 2 * BYTES_PER_PIXEL
    require(
        needed <= free_space(folder),
        f"{folder} needs about {needed / 1e9:.3g} GB. Free some, or tile with a larger --stride.",
    )
    scenes, values = source.load(), class_values(source.classes)
    inventory = Inventory(values, sizes[0], scenes[0].scene.grid)
    tiles = ((scene, Box(*tile)) for scene in scenes for tile in scene.tiles.tolist())
    with staged(folder) as draft, progress_bar("export", total, unit="chip") as bar:
        for kind in ("images", "labels"):
            (draft / kind).mkdir(parents=True)
        for chip in Workers(threads).map(partial(_export, draft, values), enumerate(tiles)):
            bar.update()
            if chip:
                inventory.add(chip)
        left_out = total - len(inventory.numbers)
        why = "ignored ground, a teacher's doubts, or a class that was not labelled there"
        require(
            left_out < total, f"Every tile of {source.path} holds {why}, which chips cannot show."
        )
        if left_out:
            log.warning(f"{left_out} tiles were left out: they hold {why}.")
        inventory.write(draft)
        result = {"tiles": total - left_out, "left_out": left_out, "values": values}
        write_json(
            draft / MANIFEST,
            {"command": made.command, "provenance": asdict(made), "result": result},
        )


def _export(
    folder: Path, values: dict[str, int], numbered: tuple[int, tuple[LabelledScene, Box]]
) -> ChipFacts | None:
    number, (scene, tile) = numbered
    rgb, valid, planes = scene.read(tile, list(values), tile)
    if ((planes == UNKNOWN) & valid).any():
        return None
    labels = np.zeros(tile.shape, np.uint8)
    for plane, value in zip(planes, values.values(), strict=True):
        labels[plane == PRESENT] = value
    return write_chip(folder, number, scene.scene.grid.crop(tile), rgb, labels)
