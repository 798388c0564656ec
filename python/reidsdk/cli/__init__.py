"""The `reidsdk` command. Each module named in COMMANDS defines a function or a group, `command`."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer
from typer import Option

import reidsdk
from reidsdk.cli.process import prepare_process
from reidsdk.errors import ReidError
from reidsdk.reports.tables import printable

COMMANDS = [
    "demo",
    "embed",
    "index",
    "gallery",
    "search",
    "people",
    "evaluate",
    "threshold",
    "models",
    "train",
    "adapt",
    "export",
    "wrap",
    "build-engine",
    "verify",
    "info",
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"reidsdk {reidsdk.__version__}")
        raise typer.Exit


_VERSION = Option("--version", callback=_print_version, help="Print the version.")


def _program(version: Annotated[bool, _VERSION] = False) -> None:
    """Find a person among other cameras' pictures."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command and exits. What a user can put right is reported without a traceback."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    prepare_process()
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_program)
    # Loading only the command that was named keeps start-up short.
    for name in [name for name in COMMANDS if [name] == arguments[:1]] or COMMANDS:
        command = import_module(f"reidsdk.cli.{name.replace('-', '_')}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    try:
        app(arguments, prog_name="reidsdk")
    except (ReidError, OSError) as error:
        sys.exit("error: " + "\n".join(map(printable, str(error).split("\n"))))
