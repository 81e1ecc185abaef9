"""The package's log and its progress bars, both on stderr."""

import logging
import sys

from tqdm import tqdm

log = logging.getLogger("geodamage")


class _LogLines:
    """Takes a bar's redraws, and gives a log file plain lines."""

    def write(self, text: str) -> None:
        if text.strip():
            log.info(text.strip())

    def flush(self) -> None:
        pass


def progress_bar(label: str, total: float, unit: str = "px") -> tqdm:
    on_terminal = sys.stderr.isatty()
    bar, rate = "|{bar}|" * on_terminal, ", {rate_noinv_fmt}" * (unit == "px")
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        unit_scale=True,
        bar_format=f"{{desc}}: {{percentage:3.0f}}%{bar} {{remaining}} left{rate}{{postfix}}",
        smoothing=0,
        leave=False,
        file=sys.stderr if on_terminal else _LogLines(),
        disable=not log.isEnabledFor(logging.WARNING),
        # A log file gets a line now and then, and none for a short job.
        mininterval=0.2 if on_terminal else 30,
        maxinterval=3600,
        delay=0.2 if on_terminal else 30,
    )
