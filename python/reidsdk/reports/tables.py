"""Rows of results as CSV, with text that stays text in a spreadsheet or a terminal."""

import csv
import os
import re
from collections.abc import Iterable
from pathlib import Path

from reidsdk.errors import InputError
from reidsdk.files import is_stream, replacing

# What a spreadsheet would run as a formula, or change into a number or a date: =A1, 007, 1e5, 3-4.
_NOT_LEFT_ALONE = re.compile(
    r"\s*[=+\-@].*|(?![1-9]\d{0,10}\Z|0\Z)[\d.][\d\s.,:/%eE+-]*", re.DOTALL
)


def check_csv_path(path: str | os.PathLike[str]) -> None:
    """Raises unless `path` names a CSV file or a stream. A slip could overwrite an input."""
    if Path(path).suffix.lower() != ".csv" and not is_stream(path):
        raise InputError(f"{path}: give the name of the table to write, ending in .csv")


def write_csv(path: str | os.PathLike[str], rows: Iterable[Iterable[object]]) -> None:
    """Text that a spreadsheet would take for anything else gets an apostrophe before it."""
    # Without the byte-order mark, Excel would not read the file as UTF-8.
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return ("'" if _NOT_LEFT_ALONE.fullmatch(cell) else "") + printable(cell)


def printable(text: object) -> str:
    """`text` with escapes for what would break a line or steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
