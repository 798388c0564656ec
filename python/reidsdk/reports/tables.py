"""Rows of results as CSV, with text that stays text in a spreadsheet or a terminal."""

import csv
import re
from collections.abc import Iterable

from reidsdk.files import StrPath, check_suffix, is_stream, replacing

# What a spreadsheet would run as a formula, or change into a number or a date: =A1, 007, 1e5, 3-4.
_NOT_LEFT_ALONE = re.compile(
    r"\s*[=+\-@].*|(?![1-9]\d{0,10}\Z|0\Z)[\d.][\d\s.,:/%eE+-]*", re.DOTALL
)


def check_csv_path(path: StrPath | None) -> None:
    """Raises unless `path` names a CSV file or a stream."""
    if path is not None and not is_stream(path):
        check_suffix(path, "a table", ".csv")


def write_csv(path: StrPath, rows: Iterable[Iterable[object]]) -> None:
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
