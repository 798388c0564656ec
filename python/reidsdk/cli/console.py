"""What every command prints with: results on standard output, all else on standard error."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import typer

from reidsdk.reports.tables import printable

SOME_UNREADABLE = 3
"""The exit status of a run that finished without some of its files."""


def show(
    as_json: bool,
    result: Mapping[str, object],
    *lines: object,
    unreadable: Mapping[Path, str] | None = None,
) -> None:
    """Prints `result` for programs, or else `lines` for people, and then any `unreadable` files."""
    if as_json:
        left_out = {} if unreadable is None else {"unreadable": unreadable}
        print(json.dumps(_plain({**result, **left_out}), indent=2, default=str), flush=True)
    else:
        say(*lines)
    exit_if_unreadable(unreadable)


def exit_if_unreadable(unreadable: Mapping[Path, str] | None) -> None:
    """Ends a run that has left files out, by listing them and saying so in the exit status."""
    if unreadable:
        warn(*(f"unreadable: {message}" for message in unreadable.values()))
        warn(f"Finished without {len(unreadable):,} of the files.")
        raise typer.Exit(SOME_UNREADABLE)


def say(*lines: object, err: bool = False) -> None:
    """Prints those of `lines` that are text, so that `count and f"..."` is a line only if needed.

    Nothing in them can steer the terminal.
    """
    for line in lines:
        if isinstance(line, str):
            print(printable(line), file=sys.stderr if err else sys.stdout, flush=True)


def warn(*lines: object) -> None:
    """As `say`, on standard error."""
    say(*lines, err=True)


def table(rows: Sequence[Sequence[object]], align: str, indent: str = "") -> list[str]:
    """The lines of a table, whose columns `align` puts to the left (<) or the right (>)."""
    cells = [["" if cell is None else printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    form = "  ".join(f"{{:{side}{width}}}" for side, width in zip(align, widths, strict=False))
    return [indent + form.format(*row).rstrip() for row in cells]


def _plain(value: Any) -> Any:
    """`value` with its dataclasses as mappings, and paths that are keys as text."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
