"""What every command prints with: results on standard output, all else on standard error."""

import json
from collections.abc import Sequence
from typing import Annotated

import typer

from reidsdk.progress import progress_bar as progress_bar
from reidsdk.reports.tables import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def print_json(result: object) -> None:
    """Prints a command's result for programs to read."""
    print(json.dumps(result, indent=2, default=str))


def print_table(rows: Sequence[Sequence[object]], align: str, indent: str = "") -> None:
    """Prints columns that `align` puts to the left (<) or the right (>), a letter each."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line = (f"{c:{side}{width}}" for c, side, width in zip(row, align, widths, strict=True))
        print(indent + "  ".join(line).rstrip())
