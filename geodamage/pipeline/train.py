"""`train`: datasets into a model."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from geodamage import defaults
from geodamage.errors import InputError, require, require_choice
from geodamage.geo.files import PathLike, Paths, as_list
from geodamage.geo.polygons import class_name
from geodamage.geo.raster import raster_session
from geodamage.learn.recipe import MASK2FORMER, PAPER_EPOCHS, PAPER_PATIENCE, Recipe, choose_recipe
from geodamage.store.card import Card, ModelFile, read_card, stored_provenance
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
    history: str
    plot: str


def train(
    datasets: Paths,
    output: PathLike,
    *,
    val: PathLike | None = None,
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
    max_minutes: float | None = None,
    patience: int | None = None,
    downsample: int | None = None,
    crop: int | None = None,
    batch_size: int | None = None,
    sampling: str | None = None,
    augment: str | None = None,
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
    _check_options(options)
    sets = [Dataset.open(each) for each in as_list(datasets)]
    val_sets = [] if val is None else [Dataset.open(val)]
    earlier = None if init is None else ModelFile.open(init)
    refuse_inputs([path], [init] if init else [])
    chosen = _recipe(
        options, _class_names(classes, sets, val_sets), earlier.card if earlier else None
    )
    _require_trainable(chosen, sets + val_sets)
    if recipe == "paper":
        epochs, patience = epochs or PAPER_EPOCHS, patience or PAPER_PATIENCE

    resolution = _resolution(sets + val_sets)
    contents = [[scene.folder for scene in each.scenes] for each in sets + val_sets]
    inputs, stamps = [each.path for each in sets + val_sets], [contents, earlier and earlier.sha256]
    settings = asdict(chosen) | {
        "pretrained": Path(encoder_weights).name if encoder_weights else pretrained
    }
    job = Provenance.of("train", path, [*inputs, init], settings, stamps)
    length = {"epochs": epochs, "max_minutes": max_minutes, "patience": patience}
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

    limits = Limits(epochs, max_minutes and began + 60 * max_minutes, patience, workers, threads)
    with raster_session(threads=8), join_team(device) as team:
        scenes, val_scenes = (
            [scene for each in group for scene in each.load()] for group in (sets, val_sets)
        )
        model = run_training(
            Data(scenes, val_scenes, resolution), chosen, limits, team,
            Checkpoint(checkpoint, job), Path(init) if init else None, resume_from,
        )  # fmt: skip
        model.card = replace(model.card, provenance=asdict(provenance))
        result = _result(path, model.card, "written")
        if team.leads:
            save_model(model, path)
            checkpoint.unlink(missing_ok=True)
            history = model.card.training["history"]
            write_history(Path(result.history), Path(result.plot), history, result.best_epoch)
    return result


def _check_options(options: Mapping[str, Any]) -> None:
    given = {name: value for name, value in options.items() if value is not None}
    for name, choices in (defaults.TRAINING | {"recipe": defaults.RECIPES}).items():
        require_choice(f"--{name}", given.get(name, choices[0]), choices)
    for name in ("epochs", "max_minutes", "patience", "lr", "encoder_lr", "threads"):
        require(0 < given.get(name, 1) < math.inf, f"--{name.replace('_', '-')} must be above 0.")
    crop = given.get("crop", 64)
    require(crop >= 64 and crop % 32 == 0, "--crop must be a multiple of 32, from 64.")
    require(given.get("downsample", 1) in (1, 2, 4), "--downsample must be 1, 2 or 4.")
    require(given.get("batch_size", 2) >= 2, "--batch-size must be at least 2.")
    require(0 < given.get("val_share", 0.1) <= 0.5, "--val-share must be above 0 and at most 0.5.")
    require(
        min(given["seed"], given.get("workers", 0)) >= 0,
        "--seed and --workers must not be negative.",
    )
    require(
        given["pretrained"]
        or not (given["freeze_encoder"] or "encoder_weights" in given or "init" in given),
        "--no-pretrained cannot go with --init, --encoder-weights or --freeze-encoder.",
    )


def _recipe(options: Mapping[str, Any], classes: list[str], earlier: Card | None) -> Recipe:
    asked = {name: options[name] for name in Recipe.__dataclass_fields__ if name in options}
    weights = options["encoder_weights"]
    asked |= {
        "classes": classes,
        "arch": asked["arch"] and asked["arch"].lower(),
        "encoder": asked["encoder"] and asked["encoder"].removeprefix("tu-"),
        "pretrained": str(weights) if weights else asked["pretrained"],
    }
    inherited: dict[str, Any] = {}
    if earlier is not None:
        inherited = {"arch": earlier.arch, "encoder": earlier.encoder}
        require(
            not weights and all(asked[name] in (None, own) for name, own in inherited.items()),
            f"--init brings its own network, {earlier.arch} on {earlier.encoder}. "
            "Leave out --arch, --encoder and --encoder-weights.",
        )
        inherited["exclusive"] = earlier.exclusive
    recipe = choose_recipe(options["recipe"], options["preset"], inherited, asked)
    if recipe.arch == MASK2FORMER:
        require(recipe.exclusive, "Mask2Former's classes are exclusive. Leave out --independent.")
        require(options["loss"] is None, "Mask2Former has a loss of its own. Leave out --loss.")
    else:
        require(not weights or Path(weights).is_file(), f"{weights} does not exist.")
    return recipe


def _require_trainable(recipe: Recipe, sets: Sequence[Dataset]) -> None:
    for each in sets if recipe.arch == MASK2FORMER else ():
        for scene in each.scenes:
            require(
                len(recipe.classes) == 1 or not scene.reviewed,
                f"{each.path} holds decisions on one class at a time, and Mask2Former's loss needs "
                "every class. Train a model per class, with --class.",
            )
            require(
                set(recipe.classes) <= set(scene.classes),
                f"{scene.name} in {each.path} is labelled only for {', '.join(scene.classes)}, and "
                "Mask2Former's loss needs every class. Train a model per class, with --class.",
            )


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
    listed = ", ".join(f"{each.path} at {each.resolution:g} {each.units}" for each in sets)
    require(
        len({(each.resolution, each.units) for each in sets}) == 1,
        f"The datasets differ in resolution: {listed}. Tile them with one --resolution.",
    )
    return sets[0].resolution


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
        history=str(path.with_suffix(".history.csv")),
        plot=str(path.with_suffix(".history.png")),
    )
