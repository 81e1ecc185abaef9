"""`train`: datasets into a model."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from geodamage import defaults
from geodamage.errors import require
from geodamage.geo.files import PathLike, Paths, as_list
from geodamage.geo.raster import raster_session
from geodamage.learn.recipe import PAPER_EPOCHS, PAPER_PATIENCE
from geodamage.pipeline.training.options import planned_recipe, shared_resolution
from geodamage.store.card import SIAMESE, Card, ModelFile, model_path, read_card, stored_provenance
from geodamage.store.dataset import Dataset
from geodamage.store.geopackage import require_suffix
from geodamage.store.provenance import Provenance
from geodamage.store.staging import refuse_inputs


@dataclass(frozen=True)
class TrainResult:
    output: str
    status: str
    classes: list[str]
    epochs: int
    best_epoch: int
    stopped_by: str
    seconds: float
    val_f1: dict[str, float | None]
    thresholds: dict[str, int]
    min_areas: dict[str, float]
    min_confidences: dict[str, int]
    history: str
    plot: str


def train(
    datasets: Paths,
    output: PathLike,
    *,
    val: Paths = (),
    classes: Sequence[str] = (),
    exclusive: bool | None = None,
    recipe: str = defaults.RECIPE,
    preset: str = defaults.PRESET,
    arch: str | None = None,
    encoder: str | None = None,
    pretrained: bool = True,
    encoder_weights: PathLike | None = None,
    init: PathLike | None = None,
    freeze_encoder: bool = False,
    epochs: int | None = None,
    steps: int | None = None,
    max_minutes: float | None = None,
    patience: int | None = None,
    downsample: int | None = None,
    crop: int | None = None,
    batch_size: int | None = None,
    sampling: str | None = None,
    augment: str | None = None,
    cutmix: float | None = None,
    paste: float | None = None,
    hard_classes: Sequence[str] = (),
    loss: str | None = None,
    class_weights: bool | None = None,
    optimizer: str | None = None,
    lr: float | None = None,
    encoder_lr: float | None = None,
    schedule: str | None = None,
    average: bool | None = None,
    monitor: str | None = None,
    val_share: float | None = None,
    seed: int = 0,
    device: str = defaults.DEVICE,
    workers: int | None = None,
    threads: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> TrainResult:
    """Train a model, keep its best epoch, and write its history beside it.

    An option left at None takes its value from the `recipe` and the `preset`. The network, its
    scale and whether it is exclusive come from `init`.
    """
    options, began, path = dict(locals()), time.monotonic(), Path(output)
    require_suffix(path, ".safetensors")
    sets, val_sets = ([*map(Dataset.open, as_list(each))] for each in (datasets, val))
    chosen = planned_recipe(options, sets, val_sets)
    earlier = None if init is None else ModelFile.open(init)
    refuse_inputs([path], [model_path(init)] if init else [])
    if recipe == "paper":
        epochs, patience = epochs or PAPER_EPOCHS, patience or PAPER_PATIENCE

    resolution = shared_resolution(sets + val_sets)
    contents = [[scene.folder for scene in each.scenes] for each in sets + val_sets]
    inputs, stamps = [each.path for each in sets + val_sets], [contents, earlier and earlier.sha256]
    settings = asdict(chosen) | {
        "pretrained": Path(encoder_weights).name if encoder_weights else pretrained
    }
    if chosen.paste is None:  # an option that is off must not make a finished model look outdated
        del settings["paste"]
    job = Provenance.of(
        "train", path, [*inputs, earlier.origin if earlier else None], settings, stamps
    )
    length = {"epochs": epochs, "steps": steps, "max_minutes": max_minutes, "patience": patience}
    provenance = replace(job, settings=job.settings | length)

    checkpoint, stored = path.with_suffix(".checkpoint"), stored_provenance(path)
    if path.exists():  # to resume is to accept another length
        (job if resume else provenance).is_current(path, stored, overwrite)
    if stored == provenance and not overwrite:
        return _result(path, read_card(path), "unchanged")
    require(
        resume or overwrite or not checkpoint.exists(),
        f"{checkpoint} holds an unfinished training. Pass --resume to carry on, or --overwrite.",
    )
    lengthens = resume and not overwrite and stored is not None and stored.stamp == job.stamp
    resume_from = checkpoint if resume and checkpoint.exists() else path if lengthens else None

    from geodamage.learn.checkpoint import Checkpoint
    from geodamage.learn.model_file import save_model
    from geodamage.learn.team import join_team
    from geodamage.learn.training import Data, Limits, run_training
    from geodamage.store.history import write_history

    deadline = max_minutes and began + 60 * max_minutes
    limits = Limits(epochs, steps, deadline, patience, workers, threads)
    with raster_session(threads=8), join_team(device) as team:
        scenes, val_scenes = (
            [scene for each in group for scene in each.load(chosen.arch == SIAMESE)]
            for group in (sets, val_sets)
        )
        model = run_training(
            Data(scenes, val_scenes, resolution), chosen, limits, team,
            Checkpoint(checkpoint, job), Path(init) if init else None, resume_from,
        )  # fmt: skip
        model.card = replace(model.card, provenance=asdict(provenance))
        result = _result(path, model.card, "written")
        if team.leads:
            history = model.card.training["history"]
            write_history(Path(result.history), Path(result.plot), history, result.best_epoch)
            save_model(model, path)  # after its history, since a rerun goes by the model
            checkpoint.unlink(missing_ok=True)
    return result


def _result(path: Path, card: Card, status: str) -> TrainResult:
    record = card.training
    best = record["history"][record["best_epoch"] - 1]
    return TrainResult(
        output=str(path),
        status=status,
        classes=card.classes,
        epochs=len(record["history"]),
        best_epoch=record["best_epoch"],
        stopped_by=record["stopped_by"],
        seconds=record["seconds"],
        val_f1={name: best[f"val_f1_{name}"] for name in card.classes},
        thresholds=card.thresholds,
        min_areas=card.min_areas,
        min_confidences=card.min_confidences,
        history=str(path.with_suffix(".history.csv")),
        plot=str(path.with_suffix(".history.png")),
    )
