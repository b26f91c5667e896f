"""The command line: one module for each command, each with a function `run`."""

import os
import pkgutil
import sys
from importlib import import_module

import typer

from seqviz.cli.output import printable
from seqviz.core.errors import SeqvizError

_HELPERS = ("options", "output")
COMMANDS = tuple(module.name for module in pkgutil.iter_modules(__path__) if module.name not in _HELPERS)


def main(arguments: list[str] | None = None) -> None:
    """Run the command that the arguments name. Bad input prints its problems and exits with 2."""
    program = typer.Typer(
        help="See what the model will see in a packed sequence.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in COMMANDS:
        program.command(name)(import_module(f"seqviz.cli.{name}").run)
    try:
        program(arguments, prog_name="seqviz")
    except SeqvizError as error:
        print(*map(printable, error.problems), sep="\n", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; Python must not flush to it again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
