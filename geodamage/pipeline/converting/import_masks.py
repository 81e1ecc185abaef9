"""`import masks`: any images with label masks, as images and label layers."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from geodamage.formats.labelled import find_splits
from geodamage.formats.masks import LAYOUT, paired, parse_classes, samples_in
from geodamage.geo.files import PathLike
from geodamage.pipeline.converting.importer import Importer, ImportResult
from geodamage.store import geotiff


def import_masks(
    source: PathLike,
    output: PathLike,
    *,
    class_map: Mapping[str, str],
    masks: PathLike | None = None,
    creation_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> ImportResult:
    """Write `images/` and `labels/`. `class_map` names each value or colour of the masks.

    `source` holds `images/` and `masks/`; or, with `masks`, it is the images' own folder.
    """
    classes = parse_classes(class_map)
    if masks is None:
        splits = find_splits(Path(source), partial(samples_in, classes), LAYOUT)
    else:
        splits = {Path(): paired(classes, Path(source), Path(masks))}
    settings = {"values": classes, "co": geotiff.creation_options(creation_options)}
    return Importer("import masks", Path(output), {}, settings, overwrite).run(splits, threads)
