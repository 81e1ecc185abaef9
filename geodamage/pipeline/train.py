"""`train`: datasets into a model."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from geodamage import defaults
from geodamage.errors import InputError, require
from geodamage.geo.files import PathLike, Paths, as_list
from geodamage.geo.polygons import class_name
from geodamage.geo.raster import raster_session
from geodamage.store.card import Card, read_card
from geodamage.store.dataset import Dataset
from geodamage.store.geopackage import require_suffix
from geodamage.store.provenance import Provenance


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
    history: str
    plot: str


def train(
    datasets: Paths,
    output: PathLike,
    *,
    val: PathLike | None = None,
    classes: Sequence[str] = (),
    exclusive: bool = False,
    arch: str = defaults.ARCH,
    encoder: str = defaults.ENCODER,
    pretrained: bool = True,
    encoder_weights: PathLike | None = None,
    epochs: int | None = None,
    max_minutes: float | None = None,
    patience: int | None = None,
    crop: int | None = None,
    batch_size: int | None = None,
    lr: float = defaults.LEARNING_RATE,
    val_share: float = defaults.VAL_SHARE,
    seed: int = 0,
    device: str = defaults.DEVICE,
    workers: int | None = None,
    threads: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> TrainResult:
    """Train a model, keep its best epoch, and write its history beside it."""
    began, path = time.monotonic(), Path(output)
    require_suffix(path, ".safetensors")
    positive = {
        "epochs": epochs,
        "max-minutes": max_minutes,
        "patience": patience,
        "lr": lr,
        "threads": threads,
    }
    for option, value in positive.items():
        require(value is None or 0 < value < math.inf, f"--{option} must be above 0.")
    require(
        crop is None or (crop >= 64 and crop % 32 == 0), "--crop must be a multiple of 32, from 64."
    )
    require(batch_size is None or batch_size >= 2, "--batch-size must be at least 2.")
    require(0 < val_share <= 0.5, "--val-share must be above 0 and at most 0.5.")
    require(min(seed, workers or 0) >= 0, "--seed and --workers must not be negative.")
    require(
        encoder_weights is None or Path(encoder_weights).is_file(),
        f"{encoder_weights} does not exist.",
    )

    sets = [Dataset.open(each) for each in as_list(datasets)]
    val_sets = [] if val is None else [Dataset.open(val)]
    settings = {
        "arch": arch.lower(),
        "encoder": encoder.removeprefix("tu-"),
        "classes": _class_names(classes, sets, val_sets),
        "exclusive": exclusive,
        "pretrained": Path(encoder_weights).name if encoder_weights else pretrained,
        "crop": crop,
        "batch_size": batch_size,
        "lr": lr,
        "val_share": val_share,
        "seed": seed,
    }
    resolution = _resolution(sets + val_sets)
    contents = [[scene.folder for scene in each.scenes] for each in sets + val_sets]
    job = Provenance.of("train", path, [each.path for each in sets + val_sets], settings, contents)
    length = {"epochs": epochs, "max_minutes": max_minutes, "patience": patience}
    provenance = replace(job, settings=job.settings | length)

    checkpoint, stored = path.with_suffix(".checkpoint"), _stored_provenance(path)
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
    from geodamage.learn.training import Limits, Recipe, run_training
    from geodamage.store.history import write_history

    recipe = Recipe(**settings | ({"pretrained": str(encoder_weights)} if encoder_weights else {}))  # type: ignore[arg-type]
    limits = Limits(epochs, max_minutes and began + 60 * max_minutes, patience, workers, threads)
    with raster_session(threads=8), join_team(device) as team:
        scenes, val_scenes = (
            [scene for each in group for scene in each.load()] for group in (sets, val_sets)
        )
        model, state = run_training(
            scenes,
            val_scenes,
            resolution,
            recipe,
            limits,
            team,
            Checkpoint(checkpoint, job),
            resume_from,
        )
        model.card = replace(model.card, provenance=asdict(provenance))
        result = _result(path, model.card, "written")
        if team.leads:
            write_history(Path(result.history), Path(result.plot), state.history, state.best_epoch)
            save_model(model, path)
            checkpoint.unlink(missing_ok=True)
    return result


def _class_names(
    asked: Sequence[str], sets: Sequence[Dataset], val_sets: Sequence[Dataset]
) -> list[str]:
    require(sets, "No dataset was given.")
    present = list(dict.fromkeys(name for each in sets for name in each.classes))
    names = list(dict.fromkeys(map(class_name, asked))) or present
    if missing := [name for name in names if name not in present]:
        raise InputError(
            f"No dataset has the class {', '.join(missing)}. They have: {', '.join(present)}."
        )
    for each in val_sets:
        require(
            set(each.classes) & set(names),
            f"{each.path} has the classes {', '.join(each.classes)}, "
            f"and none of {', '.join(names)}.",
        )
    return names


def _resolution(sets: Sequence[Dataset]) -> float:
    listed = ", ".join(f"{each.path} at {each.resolution:g} m" for each in sets)
    require(
        len({each.resolution for each in sets}) == 1,
        f"The datasets differ in resolution: {listed}. Tile them with one --resolution.",
    )
    return sets[0].resolution


def _stored_provenance(path: Path) -> Provenance | None:
    try:
        return Provenance.parse(read_card(path).provenance)
    except InputError:
        return None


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
        history=str(path.with_suffix(".history.csv")),
        plot=str(path.with_suffix(".history.png")),
    )
