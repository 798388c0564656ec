"""Reads a CSV file that lists pictures, as people and spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path

from reidsdk.datasets.columns import Header, Headings, column_of, states
from reidsdk.errors import DatasetError, UnlabelledError
from reidsdk.folders import names_a_picture

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 30
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,](00?|0{4,})")  # 7.000 may be seven thousand.


def read_records(
    path: Path,
    headings: Headings,
    required: Collection[str],
    stated: Mapping[str, str] | None = None,
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each row's place, for error messages, and its cells by column.

    `stated` gives some columns' headings or numbers. A file with no header has the columns of
    `headings`, in their order.
    """
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DatasetError(
            f"{path}: not a CSV file in UTF-8; save it as 'CSV UTF-8', or unpack an archive first"
        ) from error
    separator, start, header = _find_table(path, text, headings, stated or {})

    def rows() -> Iterator[tuple[str, list[str]]]:
        for line, row in itertools.islice(_rows(path, text, separator), start, None):
            where = f"{path}, line {line}"
            if any(row[len(header) :]):
                raise DatasetError(
                    f"{where}: more cells than the {len(header)} columns; put quotes round a cell "
                    f"that holds {separator!r}, and name the columns in a header"
                )
            if row != header:
                yield where, row + [""] * (len(header) - len(row))

    kept = cache(lambda: [row for _, row in rows()])
    places = Header(path, header, lambda at: [row[at] for row in kept()], stated).places(headings)
    for name in required:
        if name not in places:
            bare = name == "person" and len(places) == sum(map(bool, header))
            raise (UnlabelledError if bare else DatasetError)(
                f"{path}: none of the columns {separator.join(header)[:80]!r} is known to be the "
                f"{name}; call one of them {name}"
                + ("" if stated is None else f", or give --layout {name}=HEADING")
            )
    for where, row in rows():
        yield where, {column: row[place] for column, place in places.items()}


def _find_table(
    path: Path, text: str, headings: Headings, stated: Mapping[str, str]
) -> tuple[str, int, list[str]]:
    """The separator, the number of rows above the data, and the columns' headings."""

    def is_heading(cell: str) -> bool:
        return bool(column_of(cell, headings)) or any(
            states(cell, each) for each in stated.values() if not each.isdecimal()
        )

    tables = []
    for separator in _SEPARATORS:
        top = list(itertools.islice(_rows(path, text, separator, strict=False), _TITLE_ROWS))
        rows = [row for _, row in top]
        # The data start at the first row that has a picture in it.
        data = next((n for n, row in enumerate(rows) if any(map(names_a_picture, row))), len(rows))
        known = [sum(map(is_heading, row)) for row in rows[:data]]
        if any(known):
            data = max(range(data), key=lambda number: (known[number], number)) + 1
        elif data == len(rows):
            continue
        line = top[data - 1 if any(known) else data][0]
        tables.append(((not any(known), line, -sum(map(len, rows))), separator, rows, data))
    if not tables:
        raise DatasetError(
            f"{path}: expected a CSV file that lists pictures, with columns such as "
            f"{', '.join(headings)}, separated by commas, semicolons or tabs"
        )
    # A separator that finds a header wins, then the one that finds the table soonest, and then
    # the one that finds the most cells.
    (headless, _, _), separator, rows, data = min(tables, key=lambda table: table[0])
    if not headless or (data and sum(map(bool, rows[data - 1])) > 1):
        return separator, data, rows[data - 1]
    width = max(map(len, rows[data:]))
    names = list(headings)[: 1 if width == 1 else None]
    return separator, data, names + [""] * (width - len(names) if stated else 0)


def _rows(
    path: Path, text: str, separator: str, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows that hold anything, with their line numbers."""
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    try:
        for row in reader:
            if any(cells := [_plain(cell) for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise DatasetError(f"{path}, line {reader.line_num}: {error}; check its quotes") from error


def _plain(cell: str) -> str:
    """Undoes the guards that keep 007 as text (="007" and '007), and pandas's 7.0 for 7."""
    cell = cell.strip()
    if cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    if cell.endswith("0") and (whole := _WHOLE_NUMBER.fullmatch(cell)):
        return whole[1]
    return cell[1:] if cell.startswith("'") and not cell[1:2].isalpha() else cell
