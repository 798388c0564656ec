"""The options and inputs that several commands share."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from reidsdk.reports.tables import printable

SOME_UNREADABLE = 3
"""The exit status of a run that finished without some of its files."""


ModelOption = Annotated[
    Path | None,
    typer.Option(
        "--model",
        "-m",
        help="A name that `reidsdk models` lists, an .onnx model or an .engine.",
        show_default="the starter",
    ),
]
DeviceOption = Annotated[
    str | None,
    typer.Option(help="Where to embed and rank: cpu, cuda or cuda:N.", show_default="cpu"),
]
LayoutOption = Annotated[
    str | None,
    typer.Option(
        help="Where the labels are: '{camera}/{person}/' in a folder, person=HEADING in a CSV.",
        show_default="detected",
    ),
]
ThreadsOption = Annotated[
    int | None, typer.Option(min=1, help="CPU threads to use.", show_default="every core")
]


def exit_if_unreadable(unreadable: Mapping[Path, str]) -> None:
    """Ends a run that has left files out, by listing them and saying so in the exit status."""
    if unreadable:
        sys.stdout.flush()
        for message in unreadable.values():
            print(f"unreadable: {printable(message)}", file=sys.stderr)
        print(f"Finished without {len(unreadable):,} of the files.", file=sys.stderr)
        raise typer.Exit(SOME_UNREADABLE)


def unreadable_as_json(unreadable: Mapping[Path, str]) -> dict[str, str]:
    """The files that a run left out, for its JSON result."""
    return {str(path): message for path, message in unreadable.items()}
