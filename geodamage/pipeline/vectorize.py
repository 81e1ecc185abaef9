"""`vectorize`: rasters of scores into polygons."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geodamage.errors import InputError, require
from geodamage.geo.blocks import Workers, thread_count
from geodamage.geo.crs import crs_name, holds, parse_crs, same_crs
from geodamage.geo.files import PathLike, Paths, as_list, find_rasters, stamp
from geodamage.geo.layer import list_some
from geodamage.geo.polygons import class_name
from geodamage.geo.raster import raster_session
from geodamage.geo.trace import BLOCK
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.vectorizing.image import trace_image
from geodamage.pipeline.vectorizing.regions import finds_roof_damage
from geodamage.progress import log
from geodamage.store import geopackage
from geodamage.store.damage import (
    COVERAGE,
    DAMAGE,
    DamageWriter,
    damage_totals,
    images_in,
    layers_of,
)
from geodamage.store.prediction import BUILDING, FLOOR, Band, Prediction
from geodamage.store.provenance import TAG, Provenance
from geodamage.store.staging import MANIFEST, read_json, refuse_inputs


@dataclass(frozen=True)
class VectorizeResult:
    output: str
    status: str
    crs: str
    images: list[str]
    polygons: dict[str, int]
    area_m2: dict[str, float | None]


def vectorize(
    predictions: Paths,
    output: PathLike,
    *,
    buildings: PathLike | None = None,
    min_area: float | None = None,
    thresholds: Mapping[str, float] | None = None,
    dst_crs: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> VectorizeResult:
    """Write a polygon for each 4-connected region of each class, and the ground predicted.

    Grades give a polygon for each building: its own outline, or its footprint in `buildings`.
    Where a prediction has buildings, roof damage on none of them or of `buildings` is dropped.
    """
    named = {Path(path).absolute() for path in as_list(predictions)}
    with raster_session():
        files = [Prediction.open(path) for path in find_rasters(predictions)]
    files = [file for file in files if Path(file.raster.path) in named or not _is_left_over(file)]
    return write_damage(
        files, as_list(predictions), Path(output), buildings=buildings, min_area=min_area,
        thresholds=thresholds, dst_crs=dst_crs, threads=threads, overwrite=overwrite,
    )  # fmt: skip


def write_damage(
    files: Sequence[Prediction],
    inputs: Sequence[PathLike],
    path: Path,
    *,
    buildings: PathLike | None,
    min_area: float | None,
    thresholds: Mapping[str, float] | None,
    dst_crs: str | None,
    threads: int | None,
    overwrite: bool,
    any_settings: bool = False,
) -> VectorizeResult:
    """With `any_settings`, an unedited earlier result is replaced whatever made it, and an
    edited one of this very job is kept."""
    geopackage.require_suffix(path, *geopackage.SUFFIXES)
    _require_distinct(files)
    classes = list(dict.fromkeys(name for file in files for name in file.classes))
    bands = [band for file in files for band in file.bands]
    percents = check_settings(bands, min_area, thresholds)
    graded = any(band.graded for band in bands)
    if not (graded or finds_roof_damage(bands)):
        buildings = None  # all damage is kept anyway
    footprints = None if buildings is None else VectorSource.open(buildings, prefer="buildings")
    own = footprints.files if footprints else []
    crs = parse_crs(dst_crs) if dst_crs else _commonest_crs(files)
    require(_holds_all(crs, files), f"--dst-crs {dst_crs} cannot hold images so far from it.")
    has_own = any(band.min_area is not None for band in bands)
    least = None if min_area is None and has_own else float(min_area or 0)
    settings = {"min_area": least, "thresholds": percents, "dst_crs": dst_crs}
    stamps = [*(file.raster.stamp for file in files), stamp(*own * graded)]
    provenance = Provenance.of(
        "vectorize", path, [*inputs, *[buildings] * graded], settings, stamps
    )
    if own and not graded:
        provenance = provenance.with_aside(stamp(*own))
    refuse_inputs([path], [file.raster.path for file in files] + own)
    images = list(dict.fromkeys(file.name for file in files))
    layer_of = layers_of(path, images)
    layers = [*dict.fromkeys(layer_of.values()), COVERAGE]
    overwrite |= any_settings and geopackage.is_outdated(path, layers, provenance)
    if any_settings and not overwrite and geopackage.is_edited_result(path, DAMAGE, provenance):
        status = "edited"
    elif geopackage.is_current(path, layers, provenance, overwrite):
        status = "unchanged"
    else:
        status = "written"
        if dropped := sorted(images_in(path) - set(images)):
            log.warning(
                f"{path} will no longer cover {list_some(dropped)}, "
                "of which no prediction is given."
            )
        workers = Workers(thread_count(threads))
        strips = 2 * BLOCK * max(file.raster.strip_row_bytes for file in files)
        with (
            raster_session(workers.count, strips),
            geopackage.staged_package(path, provenance) as package,
        ):
            writer = DamageWriter(package, crs, classes, min_area or 0, layer_of)
            writer.finish(
                [
                    trace_image(
                        file.with_thresholds(percents).with_min_area(min_area),
                        footprints,
                        writer,
                        workers,
                    )
                    for file in files
                ]
            )
    counts, areas = damage_totals(path, classes)
    return VectorizeResult(str(path), status, crs_name(crs), images, counts, areas)


def check_settings(
    bands: Sequence[Band], min_area: float | None, thresholds: Mapping[str, float] | None
) -> dict[str, int]:
    """Returns the thresholds in percent; they may be given as fractions too."""
    require(0 <= (min_area or 0) < math.inf, "--min-area must be 0 or more square metres.")
    percents, classes = {}, dict.fromkeys(BUILDING if band.graded else band.name for band in bands)
    for given, value in (thresholds or {}).items():
        name, percent = class_name(given), round(value * 100, 6) if value <= 1 else value
        require(
            name in classes,
            f"--threshold names {given}, but the classes are {', '.join(classes)}."
            + " Grades share one threshold, that of a building." * (BUILDING in classes),
        )
        require(
            FLOOR <= percent <= 100,
            f"--threshold {given}={value:g} must be from {FLOOR} to 100 percent.",
        )
        percents[name] = math.ceil(percent)
    return percents


def _is_left_over(file: Prediction) -> bool:
    """Its image has been removed, and the folder predicted again since."""
    path, made = Path(file.raster.path), Provenance.parse(file.raster.tags.get(TAG))
    if not made or ":" in made.inputs[0] or (path.parent / made.inputs[0]).exists():
        return False
    listed = read_json(path.with_name(MANIFEST)).get("images")
    if is_gone := bool(listed and all(each["output"] != path.name for each in listed)):
        log.warning(f"{path} is left out: its image is gone, and predict has run again without it.")
    return is_gone


def _require_distinct(files: Sequence[Prediction]) -> None:
    seen: dict[tuple[str, str], str] = {}
    for file in files:
        for name in file.classes:
            if (first := seen.setdefault((file.name, name), file.raster.path)) != file.raster.path:
                raise InputError(
                    f"{first} and {file.raster.path} both give {name} for an image named "
                    f"{file.name}. Rename one."
                )


def _commonest_crs(files: Sequence[Prediction]) -> str:
    counts: Counter[str] = Counter()
    for file in files:
        crs = file.raster.grid.crs
        counts[next((known for known in counts if same_crs(known, crs)), crs)] += 1
    crs = counts.most_common(1)[0][0]
    return crs if _holds_all(crs, files) else parse_crs("EPSG:4326")


def _holds_all(crs: str, files: Sequence[Prediction]) -> bool:
    others = [file.raster.grid.site for file in files if not same_crs(file.raster.grid.crs, crs)]
    return not others or holds(crs, np.array(others))
