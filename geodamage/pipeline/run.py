"""`run`: imagery and models in, polygons out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from geodamage import defaults
from geodamage.errors import IncompleteError, require
from geodamage.geo.crs import parse_crs
from geodamage.geo.files import PathLike, Paths, as_list
from geodamage.geo.layer import ClassRule
from geodamage.geo.raster import raster_session
from geodamage.geo.vectors import VectorSource
from geodamage.pipeline.batch import (
    BatchResult,
    Outcome,
    claim_folder,
    require_success,
    write_manifest,
)
from geodamage.pipeline.evaluate import Accuracy, evaluate
from geodamage.pipeline.predict import predict
from geodamage.pipeline.vectorize import VectorizeResult, check_settings, write_damage
from geodamage.store.card import read_card
from geodamage.store.prediction import Prediction
from geodamage.store.staging import MANIFEST, refuse_inputs


@dataclass(frozen=True)
class RunResult:
    output: str
    images: list[Outcome]
    damage: VectorizeResult | None = None
    accuracy: Accuracy | None = None


def run(
    images: Paths,
    output: PathLike,
    *,
    models: Paths,
    boundary: PathLike | None = None,
    buildings: PathLike | None = None,
    near_buildings: float | None = None,
    reference: PathLike | None = None,
    class_field: str | None = None,
    class_map: Mapping[str, str] | None = None,
    min_f1: float | None = None,
    min_area: float = 0,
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
    """Predict and vectorize into one folder, and with a `reference` evaluate too."""
    folder, models = Path(output), as_list(models)
    damage, table = folder / "damage.gpkg", folder / "accuracy.csv"
    # Whatever a later step would refuse is refused now, and not after hours of prediction.
    require(
        min_f1 is None or (reference and 0 <= min_f1 <= 1),
        "--min-f1 needs --reference, and a value from 0 to 1.",
    )
    check_settings(
        [name for model in models for name in read_card(model).classes], min_area, thresholds
    )
    if dst_crs:
        parse_crs(dst_crs)
    vectors = [
        VectorSource.open(each) for each in (boundary, buildings, reference) if each is not None
    ]
    if reference is not None and vectors[-1].is_shared:
        vectors[-1].layers[0].class_field(ClassRule(class_field))
    refuse_inputs([damage], [file for each in vectors for file in each.files])
    had_table = table.exists() and (folder / "predictions").exists()
    claim_folder(folder, "run", overwrite)

    (folder / MANIFEST).unlink(missing_ok=True)
    try:
        predicted = predict(
            images, folder / "predictions", models=models, boundary=boundary, buildings=buildings,
            near_buildings=near_buildings, mosaic=mosaic, size=size, padding=padding, recipe=recipe,
            adapt=adapt, tta=tta, device=device, precision=precision, block_size=block_size,
            scheduler=scheduler, threads=threads, overwrite=overwrite,
        )  # fmt: skip
    except IncompleteError as error:
        predicted = error.result
    assert isinstance(predicted, BatchResult)
    result = RunResult(str(folder), predicted.images)
    if predicted.files:
        with raster_session():
            files = [Prediction.open(path) for path in predicted.files]
        choices = (min_area, thresholds, dst_crs, threads, overwrite)
        written = write_damage(files, [folder / "predictions"], damage, *choices, any_settings=True)
        result = replace(result, damage=written)
        if had_table and written.status == "written":
            table.unlink()  # it scored the earlier polygons
    require_success(result.images, result)
    if reference is not None:
        try:
            accuracy = evaluate(
                damage, table, reference=reference, class_field=class_field, class_map=class_map,
                min_f1=min_f1, overwrite=overwrite or had_table,
            )  # fmt: skip
        except IncompleteError as error:
            raise IncompleteError(str(error), replace(result, accuracy=error.result)) from None
        result = replace(result, accuracy=accuracy)
    write_manifest(folder, "run", result.images)
    return result
