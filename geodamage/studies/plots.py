"""The studies' plots: mean F1, with its interval."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geodamage.studies.scores import MEAN, Row

F1_LABEL = "mean F1, with its 95% interval over scenes"


def compare_plot(rows: list[Row]) -> Figure:
    networks = _grouped(rows, "network")
    figure = Figure((10, 1.6 + 0.3 * len(_means(rows))), layout="constrained")
    scores, speeds = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    _dots(scores, rows, "network", "dataset")
    scores.set_yticks(
        range(len(networks)),
        [_plain(f"{name}\nrank sum {own[0]['rank_sum']:g}") for name, own in networks.items()],
    )
    rates = [np.mean([row["mpx_per_s"] for row in own]) for own in networks.values()]
    speeds.bar_label(
        speeds.barh(range(len(networks)), rates, 0.5, color="grey"), fmt="%.3g", padding=2
    )
    speeds.set(xlabel="prediction, Mpx/s", xlim=(0, 1.2 * max(rates)))
    return figure


def cross_plot(rows: list[Row]) -> Figure:
    figure = Figure((8, 1.6 + 0.3 * len(_means(rows))), layout="constrained")
    _dots(axes := figure.subplots(), rows, "trained_on", "tested_on")
    axes.set_ylabel("trained on")
    return figure


def transfer_plot(rows: list[Row]) -> Figure:
    figure = Figure((10, 3.8), layout="constrained")
    scores, times = figure.subplots(1, 2, sharex=True, width_ratios=(3, 2))
    for start, own in _grouped(rows, "start").items():
        for row in (row for row in own if not row["share_pct"]):
            scores.axhline(
                row["f1"] or 0, color="grey", linestyle=":", label="starting model as it is"
            )
            scores.axhspan(
                *np.nan_to_num(_column([row], "f1_low", "f1_high")[:, 0]),
                color="grey",
                alpha=0.12,
                linewidth=0,
            )
        own = [row for row in own if row["share_pct"]]
        shares, f1, low, high, seconds = _column(
            own, "share_pct", "f1", "f1_low", "f1_high", "seconds"
        )
        (line,) = scores.plot(shares, f1, "o-", label=f"from {start}")
        scores.fill_between(shares, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        times.plot(shares, seconds, "o-")
    longest = 1.15 * max(row["seconds"] for row in rows) or 1
    for axes, label, top in ((scores, F1_LABEL, 1), (times, "training time, s", longest)):
        axes.set(
            xscale="log", xlabel="share of the new training ground, %", ylabel=label, ylim=(0, top)
        )
        axes.set_xticks(shares, [f"{share:g}" for share in shares])
        axes.minorticks_off()
    scores.legend()
    return figure


def _dots(axes: Axes, rows: list[Row], down: str, series: str) -> None:
    places, groups = list(_grouped(rows, down)), _grouped(rows, series)
    for number, own in enumerate(groups.values()):
        f1, low, high = _column(own, "f1", "f1_low", "f1_high")
        y = np.array([places.index(row[down]) for row in own]) + 0.5 * (
            (number + 0.5) / len(groups) - 0.5
        )
        (dots,) = axes.plot(f1, y, "o")
        axes.hlines(y, low, high, dots.get_color())
    axes.set_yticks(range(len(places)), map(_plain, places))
    axes.set(xlim=(0, 1), ylim=(len(places) - 0.5, -0.5), xlabel=F1_LABEL)
    axes.grid(axis="x", alpha=0.3)
    axes.legend(
        axes.lines,
        [_plain(f"tested on {name}") for name in groups],
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        frameon=False,
    )


def _means(rows: list[Row]) -> list[Row]:
    return [row for row in rows if row["class"] == MEAN]


def _grouped(rows: list[Row], key: str) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in _means(rows):
        groups.setdefault(row[key], []).append(row)
    return groups


def _column(rows: Sequence[Row], *keys: str) -> np.ndarray:
    return np.array([[row[key] for row in rows] for key in keys], float)


def _plain(text: str) -> str:
    """Between dollar signs, matplotlib would typeset a formula."""
    return text.replace("$", r"\$")
