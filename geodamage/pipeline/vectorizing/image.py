"""Tracing one prediction into the damage file."""

from functools import partial

import numpy as np

from geodamage.geo.blocks import Workers
from geodamage.geo.box import Box
from geodamage.geo.trace import Fragments, Regions, join, trace_block, trace_blocks
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.vectorizing.footprint_grades import FootprintGrades
from geodamage.progress import progress_bar
from geodamage.store.damage import Coverage, DamageWriter
from geodamage.store.prediction import Prediction, mask_classes, masks


def trace_image(
    file: Prediction, footprints: VectorSource | None, writer: DamageWriter, workers: Workers
) -> Coverage:
    grid, blocks = file.raster.grid, trace_blocks(file.raster.grid.box)
    groups = mask_classes(file.bands)
    names = [[file.classes[band] for band in members] for members in groups]
    grades = {
        index: FootprintGrades(footprints.for_image(file.name, grid), file, members)
        for index, members in enumerate(groups)
        if footprints and file.bands[members[0]].graded
    }
    waiting: list[list[Fragments]] = [[] for _ in range(len(groups) + 1)]
    ground = []

    def keep(index: int, regions: Regions) -> None:
        if index == len(groups):
            ground.append(regions.polygons())
        elif index in grades:
            grades[index].found.append(regions.polygons())
        else:
            writer.add(file.name, names[index], grid, regions)

    with progress_bar(file.name, sum(block.area for block in blocks)) as bar:
        for block, traced in zip(
            blocks, workers.map(partial(_trace_block, file), blocks), strict=True
        ):
            for index, (whole, fragments) in enumerate(traced):
                keep(index, whole)
                waiting[index].append(fragments)
            bar.update(block.area)
    for index, parts in enumerate(waiting):
        keep(index, join(parts))
    seen, about = np.concatenate(ground), file.about
    for index, each in grades.items():
        writer.add_outlines(file.name, names[index], grid, *each.graded(seen, workers))
    return Coverage(
        file.name, grid, file.classes, seen, about.get("sources", []), about.get("date"),
        about.get("near_buildings"), about.get("before", []), about.get("shift", (0, 0)),
    )  # fmt: skip


def _trace_block(file: Prediction, box: Box) -> list[tuple[Regions, Fragments]]:
    """Each mask, and last the valid ground."""
    if (found := file.read(box)) is None:
        return []
    scores, valid = found
    return [
        *(trace_block(box, *mask) for mask in masks(file.bands, scores)),
        trace_block(box, valid),
    ]
