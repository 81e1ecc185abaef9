"""`study compare`: networks by datasets, ranked by rank sum."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from geodamage import defaults
from geodamage.errors import require
from geodamage.geo.files import PathLike, Paths
from geodamage.pipeline.predicting.estimate import megapixels_a_second
from geodamage.studies.plots import compare_plot
from geodamage.studies.scores import MEAN, Row
from geodamage.studies.study import Study, StudyResult, training_seconds
from geodamage.studies.training_options import network_options, training_options


def study_compare(
    datasets: Paths,
    output: PathLike,
    *,
    networks: Sequence[str],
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
    """Train each network on each dataset, and rank them by mean F1. The lowest rank sum is first.

    A network is `ARCH` or `ARCH:ENCODER`, with any options of `train` as `,NAME=VALUE`.
    """
    options = training_options(
        training, preset=preset, epochs=epochs, steps=steps, max_minutes=max_minutes
    )
    each = {name: options | network_options(name) for name in networks}
    require(len(each) > 1, "Give two or more different --network to compare.")
    study = Study.open(
        "study compare", datasets, output, {"training": options},
        classes=classes, split=split, seed=seed, device=device, threads=threads,
        overwrite=overwrite, shared_classes=False,
    )  # fmt: skip
    for name in study.splits:
        for own in each.values():
            study.check([name], own)
    rows: list[Row] = []
    for network, own in each.items():
        for name in study.splits:
            model = study.train(label := f"{network} on {name}", [name], own)
            cost = {
                "mpx_per_s": round(megapixels_a_second(model, device, threads), 3),
                "seconds": training_seconds(model),
            }
            scores = study.test(model, name, label)
            rows += [{"network": network, "dataset": name} | row | cost for row in scores]
    return study.finish(ranked(rows), compare_plot)


def ranked(rows: list[Row]) -> list[Row]:
    """Networks that tie on a dataset share their ranks. Of two rank sums alike, speed decides."""
    means = {(row["network"], row["dataset"]): row for row in rows if row["class"] == MEAN}
    ranks, sums, speeds = {}, defaultdict[str, float](float), defaultdict[str, float](float)
    for (network, dataset), row in means.items():
        rivals = [other["f1"] or 0 for (_, on), other in means.items() if on == dataset]
        own = row["f1"] or 0
        ranks[network, dataset] = sum(f1 > own for f1 in rivals) + (rivals.count(own) + 1) / 2
        sums[network] += ranks[network, dataset]
        speeds[network] += row["mpx_per_s"]
    rows = [
        row | {"rank": ranks[row["network"], row["dataset"]], "rank_sum": sums[row["network"]]}
        for row in rows
    ]
    return sorted(rows, key=lambda row: (row["rank_sum"], -speeds[row["network"]]))
