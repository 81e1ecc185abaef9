"""Calling a command's function: its log, its result, its errors and its exit code."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

import geodamage
from geodamage.cli.printing import print_result
from geodamage.errors import GeodamageError, IncompleteError, InputError, require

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
    flag, pairs = PAIR_OPTIONS[name], [text.rpartition("=") for text in value]
    for text, (_, equals, right) in zip(value, pairs, strict=True):
        require(equals and right.strip(), f"{flag} takes NAME=VALUE, not '{text}'.")
    if name == "groups":
        return {
            group.strip(): [right.strip() for left, _, right in pairs if left == group]
            for group, *_ in pairs
        }
    try:
        return {
            left.strip(): float(right) if name == "thresholds" else right.strip()
            for left, _, right in pairs
        }
    except ValueError:
        raise InputError(f"{flag} takes CLASS=NUMBER, such as hole=60.") from None


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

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
