"""Rows of results as aligned text for people, or as CSV for spreadsheets."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from reidsdk.cli.console import printable
from reidsdk.files import replacing

# What a spreadsheet would run as a formula, or change into a number or a date: =A1, 007, 1e5, 3-4.
_NOT_LEFT_ALONE = re.compile(
    r"\s*[=+\-@].*|(?![1-9]\d{0,10}\Z|0\Z)[\d.][\d\s.,:/%eE+-]*", re.DOTALL
)


def print_table(rows: Sequence[Sequence[object]], align: str, indent: str = "") -> None:
    """Prints columns that `align` puts to the left (<) or the right (>), a letter each."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line = (f"{c:{side}{width}}" for c, side, width in zip(row, align, widths, strict=True))
        print(indent + "  ".join(line).rstrip())


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Text that a spreadsheet would take for anything else gets an apostrophe before it."""
    # Without the byte-order mark, Excel would not read the file as UTF-8.
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return ("'" if _NOT_LEFT_ALONE.fullmatch(cell) else "") + printable(cell)
