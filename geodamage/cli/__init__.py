"""The command line: options and printing. Nothing slow is imported until a command runs."""

from geodamage.cli import commands
from geodamage.cli.app import app

__all__ = ["app", "commands", "main"]


def main() -> None:
    app(prog_name="geodamage")
