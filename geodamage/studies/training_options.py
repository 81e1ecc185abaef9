"""The options of `train` that a study hands to each of its trainings."""

import inspect
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from geodamage.errors import InputError, require
from geodamage.pipeline.train import train

# A study sets these itself, or has an option of its own for them.
RESERVED = {"datasets", "output", "val", "classes", "init", "seed", "device", "threads"}
RESERVED |= {"resume", "overwrite", "hard_classes", "val_share"}
SWITCHES = {"true": True, "yes": True, "false": False, "no": False}


def training_options(given: Mapping[str, Any] | None, **own: Any) -> dict[str, Any]:
    """Values may be text, as the command line gives them."""
    hints, options = typing.get_type_hints(train), {k: v for k, v in own.items() if v is not None}
    names = [name for name in inspect.signature(train).parameters if name not in RESERVED]
    for key, value in (given or {}).items():
        name = key.strip(" -").lower().replace("-", "_")
        require(name in names, f"A training takes no {key}. It takes: {', '.join(names)}.")
        kinds = typing.get_args(hints[name]) or [hints[name]]
        options[name] = _parsed(key, value, kinds) if isinstance(value, str) else value
    return options


def network_options(text: str) -> dict[str, Any]:
    """From `ARCH`, `ARCH:ENCODER` or `:ENCODER`, each with any number of `,NAME=VALUE`."""
    network, *rest = (part.strip() for part in text.split(","))
    if "=" in network:
        network, rest = "", [network, *rest]
    pairs = [part.partition("=") for part in rest]
    require(all(value for *_, value in pairs), f"--network {text}: options are NAME=VALUE.")
    arch, _, encoder = (part.strip() for part in network.partition(":"))
    given = {name: value.strip() for name, _, value in pairs}
    return training_options(given, arch=arch or None, encoder=encoder or None)


def _parsed(name: str, text: str, kinds: Sequence[type]) -> Any:
    try:
        return SWITCHES[text.lower()] if bool in kinds else kinds[0](text)
    except (KeyError, ValueError):
        wanted = "true or false" if bool in kinds else f"a number such as {kinds[0](2.5)}"
        raise InputError(f"{name} takes {wanted}, not '{text}'.") from None
