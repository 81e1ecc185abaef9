"""The TP, FP and FN pixels of an evaluation, as polygons to inspect."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from geodamage.geo.trace import Fragments, Regions, join, trace_block, trace_blocks
from geodamage.pipeline.scoring.tally import Subject
from geodamage.store import geopackage
from geodamage.store.provenance import Provenance
from geodamage.store.styles import OUTCOMES, categorised_style

LAYER = "errors"
FIELDS = {"image": object, "class": object, "outcome": object, "pixels": np.int64, "area_m2": float}


def write_outcomes(
    path: Path, subjects: Sequence[Subject], provenance: Provenance, overwrite: bool
) -> None:
    if geopackage.is_current(path, (LAYER,), provenance, overwrite):
        return
    with geopackage.staged_package(path, provenance) as package:
        layer = geopackage.BatchedLayer(package, LAYER, FIELDS, subjects[0].grid.crs)
        for subject in subjects:
            for name, outcome, regions in _trace(subject):
                polygons = regions.polygons(subject.grid.to_world(regions.points, layer.crs))
                areas = (regions.pixels * subject.grid.pixel_area).round(9)
                layer.add(polygons, subject.name, name, outcome, regions.pixels, areas)
        layer.flush()
        package.add_style(LAYER, categorised_style("outcome", OUTCOMES))


def _trace(subject: Subject) -> Iterator[tuple[str, str, Regions]]:
    waiting: dict[tuple[str, str], list[Fragments]] = defaultdict(list)
    for block in trace_blocks(subject.grid.box):
        for name, (predicted, reference) in subject.compare(block)[1].items():
            ours, theirs = predicted.runs, reference.runs
            for outcome, runs in {
                "TP": ours & theirs,
                "FP": ours - theirs,
                "FN": theirs - ours,
            }.items():
                if runs.area:
                    whole, fragments = trace_block(block, runs.mask())
                    waiting[name, outcome].append(fragments)
                    yield name, outcome, whole
    for (name, outcome), parts in waiting.items():
        yield name, outcome, join(parts)
