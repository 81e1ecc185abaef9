"""`evaluate`: polygons against a reference, pixel by pixel."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from geodamage.errors import IncompleteError, require
from geodamage.geo.files import PathLike, Paths, as_list, stamp
from geodamage.geo.layer import ClassRule
from geodamage.geo.raster import raster_session
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.areas import open_areas
from geodamage.pipeline.outcomes import write_outcomes
from geodamage.pipeline.scoring import Counts, Subject, Tallies, counts_of, tally
from geodamage.pipeline.subjects import gather_subjects
from geodamage.progress import progress_bar
from geodamage.store.accuracy import TABLE_SUFFIXES, write_accuracy
from geodamage.store.geopackage import SUFFIXES, require_suffix
from geodamage.store.provenance import Provenance
from geodamage.store.staging import refuse_inputs

TOTAL = "All"


@dataclass(frozen=True)
class Accuracy:
    rows: list[dict[str, Any]]
    unscored_classes: list[str]
    passed: bool | None  # None without a gate


def evaluate(
    predicted: PathLike,
    output: PathLike | None = None,
    *,
    reference: PathLike,
    images: Paths = (),
    mosaic: str | None = None,
    boundary: PathLike | None = None,
    classes: Sequence[str] = (),
    class_field: str | None = None,
    class_map: Mapping[str, str] | None = None,
    groups: Mapping[str, Sequence[str]] | None = None,
    errors: PathLike | None = None,
    min_f1: float | None = None,
    overwrite: bool = False,
) -> Accuracy:
    """Count pixels and objects per image and class.

    `groups` maps a name to patterns of image names, and `errors` is a GeoPackage to take the TP,
    FP and FN polygons. Raises IncompleteError, with the result, if a class is under `min_f1`.
    """
    require(min_f1 is None or 0 <= min_f1 <= 1, "--min-f1 must be from 0 to 1.")
    require(
        Path(predicted).suffix.lower() not in (".tif", ".tiff"),
        f"{predicted} is a raster. Run geodamage vectorize on it first.",
    )
    rule = ClassRule.of(class_field, class_map, classes)
    ours = VectorSource.open(predicted, replace(rule, prefers_usual_field=True))
    theirs, areas = VectorSource.open(reference, rule), open_areas(boundary)
    inputs = ours.files + theirs.files + (areas.files if areas else [])
    for path, suffixes in ((output, TABLE_SUFFIXES), (errors, SUFFIXES)):
        if path is not None:
            require_suffix(Path(path), *suffixes)
            refuse_inputs([Path(path)], inputs)

    def provenance(path: PathLike) -> Provenance:
        settings = {
            "classes": classes,
            "class_field": class_field,
            "class_map": class_map,
            "groups": groups,
        }
        named = [predicted, reference, boundary, *as_list(images)]
        return Provenance.of(
            "evaluate", Path(path), named, settings, stamp(*inputs, *as_list(images))
        )

    with raster_session(threads=4):
        subjects, unscored = gather_subjects(ours, theirs, areas, images, mosaic, classes)
        members = _members(groups or {}, [subject.name for subject in subjects])
        with progress_bar("evaluate", sum(subject.grid.box.area for subject in subjects)) as bar:
            tables = accuracy_tables(subjects, (tally(s, bar.update) for s in subjects), members)
        if errors is not None:
            write_outcomes(Path(errors), subjects, provenance(errors), overwrite)
    rows = [row for table in tables for row in table]
    if output is not None:
        write_accuracy(Path(output), rows, provenance(output), overwrite)
    return _gate(rows, [table[-1] for table in tables], unscored, min_f1)


def _members(groups: Mapping[str, Sequence[str]], images: Sequence[str]) -> dict[str, set[str]]:
    members: dict[str, set[str]] = {}
    for group, patterns in groups.items():
        require(
            group not in (*images, TOTAL),
            f"--group {group} has the name of another row. Choose another.",
        )
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            found = {
                name
                for name in images
                if name == pattern or fnmatchcase(name.casefold(), pattern.casefold())
            }
            require(
                found, f"--group {group}={pattern} matches none of the images: {', '.join(images)}."
            )
            members.setdefault(group, set()).update(found)
    return members


def accuracy_tables(
    subjects: Sequence[Subject], tallies: Iterable[Tallies], members: Mapping[str, set[str]]
) -> list[list[dict[str, Any]]]:
    """For each class, a row per image and group, and last the total."""
    counts: dict[str, dict[str, Counts]] = defaultdict(lambda: defaultdict(Counts))
    for subject, by_class in zip(subjects, tallies, strict=True):
        for name, sides in by_class.items():
            counts[name][subject.name] += counts_of(*sides)
    return [_class_rows(name, by_image, members) for name, by_image in counts.items()]


def _class_rows(
    name: str, by_image: Mapping[str, Counts], members: Mapping[str, set[str]]
) -> list[dict[str, Any]]:
    parts = [*((image, {image}) for image in by_image), *members.items(), (TOTAL, set(by_image))]
    return [
        {"image": label, "class": name}
        | sum((by_image.get(i, Counts()) for i in images), Counts()).row()
        for label, images in parts
    ]


def _gate(
    rows: list[dict[str, Any]],
    totals: list[dict[str, Any]],
    unscored: list[str],
    min_f1: float | None,
) -> Accuracy:
    if min_f1 is None:
        return Accuracy(rows, unscored, None)
    under = [row for row in totals if row["f1"] is None or row["f1"] < min_f1]
    result = Accuracy(rows, unscored, bool(totals) and not under)
    if not result.passed:
        scores = ", ".join(
            f"{r['class']} ({'null' if r['f1'] is None else format(r['f1'], '.4f')})" for r in under
        )
        raise IncompleteError(
            f"F1 is under {min_f1:g} for {scores or 'want of any class to score'}.", result
        )
    return result
