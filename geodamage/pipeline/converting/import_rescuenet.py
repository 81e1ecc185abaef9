"""`import rescuenet`: RescueNet's buildings as images and label layers, in pixel units."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from geodamage.errors import require
from geodamage.formats import rescuenet
from geodamage.formats.labelled import find_splits, grade_names
from geodamage.geo.files import PathLike
from geodamage.pipeline.converting.importer import Importer, ImportResult
from geodamage.store import geotiff


def import_rescuenet(
    source: PathLike,
    output: PathLike,
    *,
    release: int | None = None,
    merge: bool = False,
    class_map: Mapping[str, str] | None = None,
    creation_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> ImportResult:
    """Write `images/` and `labels/`. `merge` gives `standing` and `destroyed`."""
    require(
        release in rescuenet.RELEASES,
        "Pass --release 2023 if buildings have the mask values 2-5, or --release 2021 if 3-6: "
        "the files do not say which. FloodNet has this layout too, and needs import masks.",
    )
    assert release is not None
    settings = {"release": release, "co": geotiff.creation_options(creation_options)}
    renames = grade_names(merge, class_map, {})
    splits = find_splits(Path(source), partial(rescuenet.samples_in, release), rescuenet.LAYOUT)
    return Importer("import rescuenet", Path(output), renames, settings, overwrite).run(
        splits, threads
    )
