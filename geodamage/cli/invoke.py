"""Calling a command's function: its log, its result, its errors and its exit code."""

import logging
import math
import os
import re
import sys
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

import geodamage
from geodamage.cli.printing import print_result
from geodamage.errors import GeodamageError, IncompleteError, require

log = logging.getLogger("geodamage")

PAIR_OPTIONS = {
    "creation_options": "--co",
    "class_map": "--class-map",
    "thresholds": "--threshold",
    "groups": "--group",
    "settings": "--set",
    "training": "--train",
}


def invoke(command: str, json: bool, quiet: bool, verbose: bool, **options: Any) -> None:
    follower = os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ  # under torchrun
    with _logging_to_stderr(quiet or follower, verbose):
        try:
            given = {
                name: _parsed(name, value) for name, value in options.items() if value is not None
            }
            result = getattr(geodamage, command)(**given)
        except Exception as error:
            if isinstance(error, IncompleteError) and error.result is not None:
                print_result(command, error.result, json, quiet)
            log.error(_message(error), exc_info=verbose)
            raise typer.Exit(getattr(error, "exit_code", 1)) from None
    if not follower:
        print_result(command, result, json, quiet)


def _message(error: Exception) -> str:
    if isinstance(error, GeodamageError):
        return str(error)
    return f"{type(error).__name__}: {error}. Run again with -v to see where."


def _parsed(name: str, value: Any) -> Any:
    if name not in PAIR_OPTIONS:
        return value
    flag = PAIR_OPTIONS[name]
    pairs = [_pair(flag, text) for text in value]
    if name == "groups":
        return {group: [right for left, right in pairs if left == group] for group, _ in pairs}
    meant: dict[str, object] = {}
    for left, right in pairs:
        meaning = _score(right) if name == "thresholds" else _spelling(right)
        require(
            meant.setdefault(_spelling(left), meaning) == meaning,
            f"{flag} gives {left} twice, with different values. Keep one.",
        )
    return {left: _score(right) if name == "thresholds" else right for left, right in pairs}


def _pair(flag: str, text: str) -> tuple[str, str]:
    left, equals, right = (part.strip() for part in text.rpartition("="))
    # Polygons with a blank class may be given one.
    is_named = left or flag == "--class-map"
    require(equals and is_named and right, f"{flag} takes NAME=VALUE, not '{text}'.")
    require(
        not re.search(r".=.*[,;]", left),
        f"{flag} takes one NAME=VALUE, not '{text}'. Repeat {flag} for each.",
    )
    return left, right


def _spelling(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split()).casefold()


def _score(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = math.nan
    require(
        math.isfinite(value),
        f"--threshold takes CLASS=NUMBER, such as hole=60 or hole=0.6, and '{text}' is not one.",
    )
    # Up to 1, a bare number is a fraction.
    return value / 100 if text.endswith("%") and value <= 1 else value


class _AboveBars(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()  # several steps of one command may read the same file

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        if record.levelno == logging.WARNING:
            if record.getMessage() in self.warned:
                return
            self.warned.add(record.getMessage())
        level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        write = tqdm.write if sys.stderr.isatty() else print
        write(level + self.format(record), file=sys.stderr)


@contextmanager
def _logging_to_stderr(quiet: bool, verbose: bool) -> Iterator[None]:
    handler, level = _AboveBars(), log.level
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if verbose else logging.ERROR if quiet else logging.INFO)
    try:
        with warnings.catch_warnings(action=None if verbose else "ignore"):
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
