"""The package's log and its progress bars, both on stderr."""

import logging
import sys

from tqdm import tqdm

log = logging.getLogger("geodamage")


def progress_bar(label: str, total: float, unit: str = "px") -> tqdm:
    on_terminal = sys.stderr.isatty()
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        unit_scale=True,
        smoothing=0.05,
        leave=False,
        disable=not log.isEnabledFor(logging.WARNING if on_terminal else logging.INFO),
        # A log file gets a line now and then, and none for a short job.
        mininterval=0.2 if on_terminal else 30,
        maxinterval=60,
        delay=0.2 if on_terminal else 30,
    )
