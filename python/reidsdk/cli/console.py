"""What every command prints with: results on standard output, all else on standard error."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from reidsdk.progress import Progress
from reidsdk.reports.tables import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def print_json(result: object) -> None:
    """Prints a command's result for programs to read."""
    print(json.dumps(result, indent=2, default=str))


@contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    """Yields a `(done, total)` callback that drives a bar, when standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_table(rows: Sequence[Sequence[object]], align: str, indent: str = "") -> None:
    """Prints columns that `align` puts to the left (<) or the right (>), a letter each."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line = (f"{c:{side}{width}}" for c, side, width in zip(row, align, widths, strict=True))
        print(indent + "  ".join(line).rstrip())
