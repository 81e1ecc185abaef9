"""Tracing one prediction into the damage file."""

import numpy as np

from geodamage.geo.blocks import Workers
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.vectorizing.footprint_grades import FootprintGrades
from geodamage.pipeline.vectorizing.regions import regions_of
from geodamage.store.damage import Coverage, DamageWriter
from geodamage.store.prediction import Prediction, mask_classes


def trace_image(
    file: Prediction, footprints: VectorSource | None, writer: DamageWriter, workers: Workers
) -> Coverage:
    grid, ground = file.raster.grid, []
    given = None if footprints is None else footprints.for_image(file.name, grid)
    grades = {
        tuple(file.classes[band] for band in members): FootprintGrades(given, file, members)
        for members in mask_classes(file.bands)
        if given is not None and file.bands[members[0]].graded
    }
    for names, regions in regions_of(file, given, workers):
        if not names:
            ground.append(regions.polygons())
        elif tuple(names) in grades:
            grades[tuple(names)].found.append(regions.polygons())
        else:
            writer.add(file.name, names, grid, regions)
    seen, about = np.concatenate(ground), file.about
    for levels, each in grades.items():
        writer.add_outlines(file.name, levels, grid, *each.graded(seen, workers))
    return Coverage(
        file.name, grid, file.classes, seen, about.get("sources", []), about.get("date"),
        about.get("near_buildings"), about.get("before", []), about.get("shift", (0, 0)),
    )  # fmt: skip
