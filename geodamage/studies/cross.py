"""`study cross`: how a model of some events does on each of them, and on one that it never saw."""

from collections.abc import Mapping, Sequence
from typing import Any

from geodamage import defaults
from geodamage.errors import require
from geodamage.geo.files import PathLike, Paths, as_list
from geodamage.studies.plots import cross_plot
from geodamage.studies.scores import Row
from geodamage.studies.study import Study, StudyResult, training_seconds
from geodamage.studies.training_options import training_options


def study_cross(
    datasets: Paths,
    output: PathLike,
    *,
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
    """Each dataset is an event. Train on each, on all, and on all but one; and test on each."""
    options = training_options(
        training, preset=preset, epochs=epochs, steps=steps, max_minutes=max_minutes
    )
    require(len(as_list(datasets)) > 1, "Give two or more datasets, one for each event.")
    study = Study.open(
        "study cross", datasets, output, {"training": options},
        classes=classes, split=split, seed=seed, device=device, threads=threads,
        overwrite=overwrite,
    )  # fmt: skip
    names = list(study.splits)
    study.check(names, options)
    plans = {name: [name] for name in names}
    if len(names) > 2:  # of two, all but one is the other
        plans |= {f"all but {out}": [name for name in names if name != out] for out in names}
    plans[" + ".join(names) if len(names) == 2 else "all together"] = names
    rows: list[Row] = []
    for label, members in plans.items():
        model = study.train(label, members, options)
        for name in names:
            about = {"trained_on": label, "tested_on": name, "unseen": name not in members}
            cost = {"seconds": training_seconds(model)}
            rows += [about | row | cost for row in study.test(model, name, label)]
    return study.finish(rows, cross_plot)
