"""From a prediction to its regions: traced, rid of specks, and with its buildings as objects."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import shapely

from geodamage.geo.blocks import Workers
from geodamage.geo.box import Box
from geodamage.geo.polygons import ON_ROOFS, OUTLINES, Polygons
from geodamage.geo.trace import Fragments, Regions, join, trace_block, trace_blocks
from geodamage.pipeline.vectorizing.buildings import as_buildings
from geodamage.progress import progress_bar
from geodamage.store.prediction import Band, Prediction, mask_classes, masks

# Roof damage lies this near to a building.
REACH = {"m": 1.0, "px": 20.0}

# With the classes that they may have. The ground that was predicted has none.
Named = tuple[list[str], Regions]


def finds_roof_damage(bands: Sequence[Band]) -> bool:
    """Whether there is damage that must lie on a roof, and buildings to check it against."""
    names = {band.name for band in bands}
    return not (names.isdisjoint(OUTLINES) or names.isdisjoint(ON_ROOFS))


def regions_of(file: Prediction, footprints: Polygons | None, workers: Workers) -> Iterator[Named]:
    """Damage on one of the `footprints` is kept, even where the model finds no building."""
    if not finds_roof_damage(file.bands):
        yield from _traced(file, workers)
        return
    grid, waiting = file.raster.grid, []
    roofs = [] if footprints is None else [footprints.on(grid).geometries]
    for names, regions in _traced(file, workers):
        if names and names[0] in ON_ROOFS:
            waiting.append((names, regions))
            continue
        if names and names[0] in OUTLINES:
            # Hulls are small to keep, and span the part of a house that has lost its roof.
            roofs.append(shapely.convex_hull(regions.polygons()))
        yield names, regions
    tree = shapely.STRtree(np.concatenate(roofs))
    for names, regions in waiting:
        near = tree.query(regions.polygons(), "dwithin", REACH[grid.units] / grid.resolution)[0]
        yield names, regions[np.isin(np.arange(len(regions)), near)]


def _traced(file: Prediction, workers: Workers) -> Iterator[Named]:
    groups, blocks = mask_classes(file.bands), trace_blocks(file.raster.grid.box)
    names = [[file.classes[band] for band in members] for members in (*groups, [])]
    waiting: list[list[Fragments]] = [[] for _ in names]
    with progress_bar(file.name, sum(block.area for block in blocks)) as bar:
        for block, traced in zip(
            blocks, workers.map(partial(_trace_block, file), blocks), strict=True
        ):
            for index, (whole, fragments) in enumerate(traced):
                yield names[index], whole
                waiting[index].append(fragments)
            bar.update(block.area)
    for members, own, parts in zip((*groups, []), names, waiting, strict=True):
        yield own, _cleaned(file, members, join(parts))


def _trace_block(file: Prediction, box: Box) -> list[tuple[Regions, Fragments]]:
    """Each mask, and last the valid ground."""
    if (found := file.read(box)) is None:
        return []
    scores, valid = found
    traced = [
        *(trace_block(box, *mask) for mask in masks(file.bands, scores)),
        trace_block(box, valid),
    ]
    return [
        (_cleaned(file, members, whole, (box, scores)), fragments)
        for members, (whole, fragments) in zip((*mask_classes(file.bands), []), traced, strict=True)
    ]


def _cleaned(
    file: Prediction,
    members: list[int],
    regions: Regions,
    at_hand: tuple[Box, np.ndarray] | None = None,
) -> Regions:
    if not (members and len(regions)):
        return regions
    if (band := file.bands[members[0]]).min_confidence:
        regions = regions[regions.totals.sum(1) >= band.min_confidence * regions.pixels]
    if band.min_area is None:
        return regions
    resolution = file.raster.grid.resolution
    least = round(band.min_area / resolution**2, 6)
    regions = regions[regions.pixels >= least]
    if band.name not in OUTLINES or band.group:
        return regions

    def scores_in(box: Box) -> np.ndarray:
        if at_hand:
            return at_hand[1][members[0]][box.within(at_hand[0])]
        found = file.read(box)
        assert found
        return found[0][members[0]]

    return as_buildings(regions, scores_in, least, resolution)
