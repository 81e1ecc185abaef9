"""`run`: imagery and models in; polygons, a repair list and a report out."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from geodamage import defaults
from geodamage.errors import IncompleteError, InputError, require
from geodamage.geo.crs import parse_crs
from geodamage.geo.files import PathLike, Paths, as_list
from geodamage.geo.layer import ClassRule
from geodamage.geo.polygons import IGNORE
from geodamage.geo.raster import raster_session
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.assess import AssessResult
from geodamage.pipeline.assessing.in_run import planned_list, set_aside, write_list
from geodamage.pipeline.evaluate import Accuracy, evaluate
from geodamage.pipeline.inputs.batch import (
    BatchResult,
    Outcome,
    claim_folder,
    find_images,
    require_success,
    write_manifest,
)
from geodamage.pipeline.inputs.pairs import Earlier
from geodamage.pipeline.inputs.survey import SurveyFiles
from geodamage.pipeline.predict import predict
from geodamage.pipeline.predicting.passes import output_bands, plan_passes
from geodamage.pipeline.report import report
from geodamage.pipeline.scoring.subjects import require_common_class
from geodamage.pipeline.vectorize import (
    VectorizeResult,
    check_settings,
    write_damage,
)
from geodamage.store.prediction import Prediction
from geodamage.store.review import Review
from geodamage.store.staging import MANIFEST, refuse_inputs

ASSESSED = "buildings.gpkg"


@dataclass(frozen=True)
class RunResult:
    output: str
    images: list[Outcome]
    damage: VectorizeResult | None = None
    accuracy: Accuracy | None = None
    assessment: AssessResult | None = None
    report: str | None = None  # its page


def run(
    images: Paths,
    output: PathLike,
    *,
    models: Paths | None = None,
    before: Paths = (),
    max_shift: float = defaults.MAX_SHIFT,
    boundary: PathLike | None = None,
    buildings: PathLike | None = None,
    near_buildings: float | None = None,
    review: PathLike | None = None,
    where: str | None = None,
    dsm: PathLike | None = None,
    pitch: float | None = None,
    zones: PathLike | None = None,
    grid: float | None = None,
    population: str | None = None,
    settings: Mapping[str, float | str] | None = None,
    title: str = defaults.TITLE,
    reference: PathLike | None = None,
    class_field: str | None = None,
    class_map: Mapping[str, str] | None = None,
    min_f1: float | None = None,
    min_area: float | None = None,
    thresholds: Mapping[str, float] | None = None,
    dst_crs: str | None = None,
    mosaic: str | None = None,
    size: int | None = None,
    padding: int | None = None,
    recipe: str = defaults.RECIPE,
    adapt: bool = False,
    tta: bool = False,
    device: str = defaults.DEVICE,
    precision: str = defaults.PRECISION,
    block_size: int = defaults.BLOCK_SIZE,
    scheduler: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
) -> RunResult:
    """Predict, vectorize and report into one folder.

    With no `models`, the built-in one is used. The repair list is of the `buildings`, or else
    of those that the models find. With a `reference` it evaluates too.
    """
    folder, images, before = Path(output), as_list(images), as_list(before)
    models = None if models is None else as_list(models)
    damage, table = folder / "damage.gpkg", folder / "accuracy.csv"
    # Whatever a later step would refuse is refused now, and not after hours of prediction.
    require(
        min_f1 is None or (reference and 0 <= min_f1 <= 1),
        "--min-f1 needs --reference, and a value from 0 to 1.",
    )
    passes = plan_passes(models, recipe, size, padding, tta)
    bands, paired = output_bands(passes), any(each.model.card.paired for each in passes)
    check_settings(bands, min_area, thresholds)
    Earlier.open(before, 1, max_shift)
    if dst_crs:
        parse_crs(dst_crs)
    if review is not None:
        Review.open(review)
    repair: dict[str, Any] = {"where": where, "dsm": dsm, "pitch": pitch, "zones": zones}
    repair |= {"grid": grid, "population": population, "settings": settings}
    renamed = [ClassRule(renames=class_map).rename(band.name) for band in bands]
    assessing = planned_list(buildings, renamed, repair)
    vectors = [
        VectorSource.open(each) for each in (boundary, buildings, reference) if each is not None
    ]
    if reference is not None:
        _check_reference(vectors[-1], ClassRule(class_field, class_map), renamed)
    given = [file for each in vectors for file in each.files]
    refuse_inputs([damage, *[folder / ASSESSED] * bool(assessing)], given)
    had_table = table.exists() and (folder / "predictions").exists()
    claim_folder(folder, "run", overwrite)

    (folder / MANIFEST).unlink(missing_ok=True)
    try:
        predicted = predict(
            images, folder / "predictions", models=models, boundary=boundary,
            before=before if paired else (), max_shift=max_shift,
            buildings=None if near_buildings is None else buildings, near_buildings=near_buildings,
            mosaic=mosaic, size=size, padding=padding, recipe=recipe, adapt=adapt, tta=tta,
            device=device, precision=precision, block_size=block_size, scheduler=scheduler,
            threads=threads, overwrite=overwrite,
        )  # fmt: skip
    except IncompleteError as error:
        predicted = error.result
    assert isinstance(predicted, BatchResult)
    result = RunResult(str(folder), predicted.images)
    if not predicted.files:
        require_success(result.images, result)
    with raster_session(threads=4):
        files = [Prediction.open(path) for path in predicted.files]
        written = write_damage(
            files, [folder / "predictions"], damage,
            buildings=buildings,
            min_area=min_area, thresholds=thresholds, dst_crs=dst_crs, threads=threads,
            overwrite=overwrite, any_settings=True,
        )  # fmt: skip
        if had_table and written.status != "unchanged":
            table.unlink()  # it scored the earlier polygons
        assessed, refusal = None, None
        try:
            # Areas are None with no georeference.
            if assessing and not (assessing.own and None in written.area_m2.values()):
                found = SurveyFiles.open(damage, (), None, review, (), class_field, class_map)
                assessed = write_list(assessing, found, folder / ASSESSED, overwrite)
            elif written.status == "written":
                set_aside(folder / ASSESSED, given)
        except InputError as error:
            refusal = error  # the map is still worth its report
    complete = all(outcome.status != "failed" for outcome in result.images)
    mapped = {outcome.image for outcome in result.images if outcome.output}
    shown = [
        path for each in find_images(images, mosaic) if each.name in mapped for path in each.paths
    ]
    naming: dict[str, Any] = {"class_field": class_field, "class_map": class_map}
    page = report(
        damage, folder / "report", buildings=assessed.output if assessed else None, review=review,
        reference=reference if complete else None, title=title, threads=threads,
        images=shown, mosaic=mosaic, before=before, overwrite=overwrite, **naming,
    ).page  # fmt: skip
    result = replace(result, damage=written, assessment=assessed, report=page)
    if refusal:
        raise refusal
    require_success(result.images, result)
    if reference is not None:
        try:
            accuracy = evaluate(
                damage,
                table,
                reference=reference,
                **naming,
                min_f1=min_f1,
                overwrite=overwrite or had_table,
            )
        except IncompleteError as error:
            raise IncompleteError(str(error), replace(result, accuracy=error.result)) from None
        result = replace(result, accuracy=accuracy)
    write_manifest(folder, "run", result.images)
    return result


def _check_reference(source: VectorSource, rule: ClassRule, classes: list[str]) -> None:
    """Of many layers, some may be for other images, and so only the readable ones count."""
    held: set[str] = set()
    for layer in source.layers:
        with nullcontext() if source.is_shared else suppress(InputError):
            held |= set(layer.class_names(rule)) - {IGNORE}
    require_common_class(source.path, sorted(held), classes)
