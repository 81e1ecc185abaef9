"""Print the command reference, from the command line's own definitions."""

from collections.abc import Iterator
from typing import Any

from typer.main import get_command

from geodamage.cli import app

INTRO = """# Commands

`make docs` writes this page from the command line's definitions. `geodamage COMMAND --help` says
the same. [Inputs](inputs.md) explains `IMAGE` and `VECTOR`.

Every command takes:
"""
EVERYWHERE = ("json", "quiet", "verbose")


def commands() -> dict[str, Any]:
    groups: dict[str, Any] = get_command(app).commands  # type: ignore[attr-defined]
    return {
        f"{name} {inner}".strip(): command
        for name, group in groups.items()
        for inner, command in getattr(group, "commands", {"": group}).items()
    }


def table(parameters: list[Any]) -> Iterator[str]:
    yield "| Option | Meaning | Default |\n|---|---|---|"
    for each in parameters:
        flags = [] if each.param_type_name == "argument" else each.opts + each.secondary_opts
        name = f"{', '.join(flags)} {each.metavar or ''}".strip()
        cells = (f"`{name}`", each.help or "", "required" if each.required else default_of(each))
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def default_of(parameter: Any) -> str:
    if parameter.default is None or isinstance(parameter.default, bool):
        return ""
    values = parameter.default if isinstance(parameter.default, tuple) else [parameter.default]
    return " ".join(f"{value:g}" if isinstance(value, float) else str(value) for value in values)


def reference() -> str:
    found = commands()
    lines = [INTRO, *table([each for each in found["info"].params if each.name in EVERYWHERE])]
    for name, command in found.items():
        example = command.epilog.splitlines()[-1].strip()
        lines += [f"\n## {name}\n\n{command.help}\n\n```sh\n{example}\n```\n"]
        lines += table([each for each in command.params if each.name not in EVERYWHERE])
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
