"""`evaluate`: polygons against a reference, pixel by pixel."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Any

from geodamage.errors import IncompleteError, require
from geodamage.geo.files import PathLike, Paths, as_list, stamp
from geodamage.geo.layer import ClassRule
from geodamage.geo.raster import raster_session
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.inputs.areas import open_areas
from geodamage.pipeline.scoring.confusion import Confusion
from geodamage.pipeline.scoring.outcomes import write_outcomes
from geodamage.pipeline.scoring.subjects import gather_subjects
from geodamage.pipeline.scoring.tally import Counts, Subject, Tallies, counts_of, tally
from geodamage.progress import progress_bar
from geodamage.store.accuracy import TABLE_SUFFIXES, write_accuracy
from geodamage.store.geopackage import SUFFIXES, require_suffix
from geodamage.store.provenance import Provenance
from geodamage.store.staging import refuse_inputs

TOTAL = "All"


@dataclass(frozen=True)
class Accuracy:
    rows: list[dict[str, Any]]
    confusion: dict[str, Any]
    xview2: dict[str, Any] | None  # None unless the classes are xBD's four levels
    unscored_classes: list[str]
    passed: bool | None = None  # None without a gate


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
            tallies = (tally(subject, bar.update) for subject in subjects)
            result = accuracy_of(subjects, tallies, members, unscored)
        if errors is not None:
            write_outcomes(Path(errors), subjects, provenance(errors), overwrite)
    if output is not None:
        write_accuracy(Path(output), result.rows, provenance(output), overwrite)
    return gated(result, min_f1)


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


def accuracy_of(
    subjects: Sequence[Subject],
    tallies: Iterable[Tallies],
    members: Mapping[str, set[str]],
    unscored: list[str],
) -> Accuracy:
    """For each class, a row per image and group, and last the total."""
    counts: dict[str, dict[str, Counts]] = defaultdict(lambda: defaultdict(Counts))
    of_class: dict[str, dict[str, Confusion]] = defaultdict(dict)
    confusions = []
    for subject, (sides, confusion) in zip(subjects, tallies, strict=True):
        confusions += [confusion] * bool(sides)
        for name, pair in sides.items():
            counts[name][subject.name] += counts_of(*pair)
            of_class[name][subject.name] = confusion
    tables = [_class_rows(name, own, of_class[name], members) for name, own in counts.items()]
    whole = Confusion.total(confusions)
    xview2 = whole.xview2([table[-1] for table in tables])
    return Accuracy([*chain(*tables)], whole.matrix(list(counts)), xview2, unscored)


def _class_rows(
    name: str,
    by_image: Mapping[str, Counts],
    confusions: Mapping[str, Confusion],
    members: Mapping[str, set[str]],
) -> list[dict[str, Any]]:
    def row(label: str, images: set[str]) -> dict[str, Any]:
        own = images & by_image.keys()
        scored = Confusion.total(confusions[image] for image in own).scored
        return {"image": label, "class": name} | sum(map(by_image.__getitem__, own), Counts()).row(
            scored
        )

    parts = [*((image, {image}) for image in by_image), *members.items(), (TOTAL, set(by_image))]
    return [row(*part) for part in parts]


def gated(accuracy: Accuracy, min_f1: float | None) -> Accuracy:
    if min_f1 is None:
        return accuracy
    totals = {row["class"]: row["f1"] for row in accuracy.rows}  # a class's total is its last row
    under = {name: f1 for name, f1 in totals.items() if f1 is None or f1 < min_f1}
    result = replace(accuracy, passed=bool(totals) and not under)
    if not result.passed:
        scores = ", ".join(
            f"{name} ({'null' if f1 is None else format(f1, '.4f')})" for name, f1 in under.items()
        )
        raise IncompleteError(
            f"F1 is under {min_f1:g} for {scores or 'want of any class to score'}.", result
        )
    return result
