"""`import xbd`: xBD as georeferenced images and label layers."""

from collections.abc import Mapping
from pathlib import Path

from geodamage.formats import xbd
from geodamage.formats.labelled import find_splits, grade_names
from geodamage.geo.files import PathLike
from geodamage.geo.polygons import IGNORE
from geodamage.pipeline.converting.importer import Importer, ImportResult
from geodamage.store import geotiff


def import_xbd(
    source: PathLike,
    output: PathLike,
    *,
    merge: bool = False,
    class_map: Mapping[str, str] | None = None,
    creation_options: Mapping[str, str] | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> ImportResult:
    """Write `images/`, `before/` and `labels/`. `merge` gives `standing` and `destroyed`."""
    renames = grade_names(merge, class_map, {xbd.UNGRADED: IGNORE})
    settings = {"resolution": xbd.RESOLUTION, "co": geotiff.creation_options(creation_options)}
    importer = Importer("import xbd", Path(output), renames, settings, overwrite, placed=True)
    return importer.run(find_splits(Path(source), xbd.samples_in, xbd.LAYOUT), threads)
