"""`study transfer`: how many labels a new event needs, with and without an earlier model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from geodamage import defaults
from geodamage.errors import require
from geodamage.geo.files import PathLike
from geodamage.store.card import ModelFile, read_card
from geodamage.store.dataset import Dataset
from geodamage.store.staging import refuse_inputs
from geodamage.studies.plots import transfer_plot
from geodamage.studies.scores import Row
from geodamage.studies.study import Study, StudyResult, training_seconds
from geodamage.studies.training_options import training_options


def study_transfer(
    dataset: PathLike,
    output: PathLike,
    *,
    init: PathLike,
    shares: Sequence[float] = (),
    classes: Sequence[str] = (),
    preset: str = defaults.PRESET,
    epochs: int | None = None,
    steps: int | None = None,
    max_minutes: float | None = None,
    training: Mapping[str, Any] | None = None,
    split: Sequence[float] = defaults.SPLIT,
    seed: int = 0,
    device: str = defaults.DEVICE,
    threads: int | None = None,
    overwrite: bool = False,
) -> StudyResult:
    """Train on growing `shares` of the new event, in percent: from `init`, and without it."""
    options = training_options(
        training, preset=preset, epochs=epochs, steps=steps, max_minutes=max_minutes
    )
    percents = sorted(set(map(float, shares or defaults.SHARES)))
    require(percents[0] > 0 and percents[-1] <= 100, "--share must be above 0 and at most 100.")
    card, known = read_card(init), Dataset.open(dataset)
    refuse_inputs(Path(output).glob("models/*"), [init])
    require(
        set(card.training.get("sources", [])).isdisjoint(scene.identity for scene in known.load()),
        f"{init} was trained on imagery of {known.path}, so testing it there would flatter it. "
        "Start from a model of other events.",
    )
    # To choose an epoch by the whole validation part would use labels beyond the share.
    options = {"monitor": "last"} | options
    # How the encoder starts concerns only the trainings from scratch.
    tuned = options | {"init": init, "pretrained": True, "encoder_weights": None}
    alone = options | {"arch": card.arch, "encoder": card.encoder, "exclusive": card.exclusive}
    if card.provenance.get("settings", {}).get("pretrained") is False:
        alone["pretrained"] = False
    settings = {"training": options, "init": ModelFile.open(init).sha256}
    study = Study.open(
        "study transfer", dataset, output, settings,
        classes=classes, split=split, seed=seed, device=device, threads=threads,
        overwrite=overwrite,
    )  # fmt: skip
    ((name, split_of),) = study.splits.items()
    starts = {"the starting model": tuned, "scratch": alone}
    for own in starts.values():
        study.check([name], own)

    def tested(model: Path, label: str, start: str, percent: float, pixels: int) -> list[Row]:
        about = {"start": start, "share_pct": percent, "labelled_mpx": round(pixels / 1e6, 3)}
        cost = {"seconds": training_seconds(model) if percent else 0.0}
        return [about | row | cost for row in study.test(model, name, label)]

    rows: list[Row] = []
    if set(split_of.classes) <= set(card.classes):
        rows += tested(Path(init), "as it is", "the starting model", 0.0, 0)
    for start, own in starts.items():
        for percent in percents:
            model = study.train(label := f"from {start} on {percent:g}", [name], own, percent / 100)
            pixels = int(split_of.train.first(percent / 100).content[:, 0].sum())
            rows += tested(model, label, start, percent, pixels)
    return study.finish(rows, transfer_plot)
