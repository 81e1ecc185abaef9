"""A training's history, as a table and a plot beside the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from geodamage.store.staging import staged
from geodamage.store.table import csv_bytes


def write_history(table: Path, plot: Path, rows: Sequence[dict[str, Any]], best_epoch: int) -> None:
    with staged(table) as draft:
        draft.write_bytes(csv_bytes(rows[0], (row.values() for row in rows)))
    figure = Figure((9, 3.4), layout="constrained")
    losses, scores = figure.subplots(1, 2)
    per_class = {
        name: name.removeprefix("val_f1_") for name in rows[0] if name.startswith("val_f1_")
    }
    curves = {losses: {"train_loss": "training", "val_loss": "validation"}, scores: per_class}
    for axes, columns in curves.items():
        for column, label in columns.items():
            values = [row[column] for row in rows]
            axes.plot([row["epoch"] for row in rows], values, ".-", label=label.replace("$", r"\$"))
        axes.axvline(best_epoch, color="grey", linestyle=":", label="kept")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    losses.set(xlabel="epoch", ylabel="loss", ylim=(0, None))
    scores.set(xlabel="epoch", ylabel="validation F1", ylim=(0, 1))
    with staged(plot) as draft:
        figure.savefig(draft, dpi=110)
