"""The program, with no command yet."""

from typing import Annotated

import typer

from geodamage.version import __version__

app = typer.Typer(
    help="Map damage in drone and aerial orthomosaics.",
    epilog="Example: geodamage run flights/ --model roofs.safetensors -o results/",
    no_args_is_help=True,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
importers, exporters, studies = (typer.Typer(no_args_is_help=True) for _ in range(3))
app.add_typer(importers, name="import", help="Convert other people's datasets and models.")
app.add_typer(exporters, name="export", help="Convert datasets and models for other programs.")
app.add_typer(studies, name="study", help="Find which model to trust on a new disaster.")


def example(text: str) -> str:
    return f"\b\nExample:\n  geodamage {text}"


def show_version(asked: bool) -> None:
    if asked:
        print(f"geodamage {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass
