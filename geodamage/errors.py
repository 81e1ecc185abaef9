"""Errors whose message is all that a user needs: the file, the cause and the remedy."""

from typing import Any


class GeodamageError(Exception):
    """The work failed."""

    exit_code = 1


class InputError(GeodamageError):
    """An input or an option cannot be used."""

    exit_code = 2


class OutsideBoundaryError(InputError):
    """The boundary leaves nothing of an image."""


class IncompleteError(GeodamageError):
    """The work ran to its end, but an image failed or a gate was missed."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_choice(option: str, value: str, choices: tuple[str, ...]) -> None:
    require(value in choices, f"{option} must be one of {', '.join(choices)}, not '{value}'.")


def require_within(limit: int, count: int, unit: str, holder: object, remedy: str) -> None:
    require(count <= limit, f"{holder} has {count:,} {unit}, past the limit of {limit:,}. {remedy}")
