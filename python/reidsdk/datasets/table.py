"""Reads a CSV file that lists pictures, as people and spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from reidsdk.errors import DatasetError
from reidsdk.folders import IMAGE_SUFFIXES

Headings = Mapping[str, Collection[str]]
"""Each column's name, and its other names: in lower case, with only letters and digits."""

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 30
HEADINGS: Headings = {
    "path": {"file", "filename", "filepath", "image", "imagepath", "img", "imgpath", "picture"},
    "person": {"personid", "personname", "pid", "identity", "label", "name", "id"},
    "camera": {"cameraid", "cameraname", "cam", "camid"},
    "split": {"subset"},
}


def read_records(
    path: Path, headings: Headings, required: Collection[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each row's place, for error messages, and its cells by column.

    A file with no header has the columns of `headings`, in their order.
    """
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DatasetError(
            f"{path}: not a CSV file in UTF-8; save it as 'CSV UTF-8', or unpack an archive first"
        ) from error

    separator, start, header = _find_table(path, text, headings, required)
    columns = _columns(path, header, headings)
    for line, row in itertools.islice(_rows(path, text, separator), start, None):
        where = f"{path}, line {line}"
        if any(row[len(header) :]):
            raise DatasetError(
                f"{where}: more cells than the {len(header)} columns; put quotes round a cell "
                f"that holds {separator!r}, and name the columns in a header"
            )
        if row != header:
            row += [""] * (len(header) - len(row))
            yield where, {column: row[place] for column, place in columns.items()}


def _find_table(
    path: Path, text: str, headings: Headings, required: Collection[str]
) -> tuple[str, int, list[str]]:
    """The separator, the number of rows above the data, and the columns' headings."""
    optional = ", ".join(name for name in headings if name not in required)
    wanted = f"{', '.join(name for name in headings if name in required)} and optionally {optional}"

    def is_header(row: list[str]) -> bool:
        return set(required) <= {_column(cell, headings) for cell in row}

    starts = []
    for separator in _SEPARATORS:
        top = list(itertools.islice(_rows(path, text, separator, strict=False), _TITLE_ROWS))
        rows = [row for _, row in top]
        for number, (line, row) in enumerate(top):
            if is_header(row) or row[0].lower().endswith(IMAGE_SUFFIXES):
                starts.append((line, -sum(map(len, rows)), separator, rows[: number + 1]))
                break
    if not starts:
        raise DatasetError(
            f"{path}: expected a CSV file with the columns {wanted}, "
            "separated by commas, semicolons or tabs"
        )
    # The separator that finds the table soonest wins, and then the one that finds the most cells.
    _, _, separator, (*above, first) = min(starts, key=lambda start: start[:2])
    if is_header(first):
        return separator, len(above) + 1, first
    if above and sum(map(bool, above[-1])) > 1:
        unknown = separator.join(above[-1])[:80]
        raise DatasetError(f"{path}: cannot tell the columns from {unknown!r}; name them {wanted}")
    return separator, len(above), list(headings)


def _column(heading: str, headings: Headings) -> str | None:
    word = re.sub(r"[\W_]", "", heading.lower())
    return next((name for name, others in headings.items() if word in {name, *others}), None)


def _columns(path: Path, header: list[str], headings: Headings) -> dict[str, int]:
    places = {}
    for name in headings:
        found = [place for place, cell in enumerate(header) if _column(cell, headings) == name]
        found = [place for place in found if header[place].lower() == name] or found
        if len(found) > 1:
            raise DatasetError(
                f"{path}: the columns {header[found[0]]!r} and {header[found[1]]!r} could both be "
                f"the {name}; call one of them {name}, and the other something else"
            )
        if found:
            places[name] = found[0]
    return places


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
    """Undoes the two ways of keeping a spreadsheet from reading 007 as 7: ="007" and '007."""
    cell = cell.strip()
    if cell.startswith('="') and cell.endswith('"'):
        return cell[2:-1]
    return cell[1:] if cell.startswith("'") and not cell[1:2].isalpha() else cell
