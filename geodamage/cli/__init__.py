"""The command line: options and printing. Nothing slow is imported until a command runs."""

from geodamage.cli.commands import app


def main() -> None:
    app(prog_name="geodamage")
