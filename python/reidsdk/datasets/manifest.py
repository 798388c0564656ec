"""A data set as a CSV file of path, person, and optionally camera and split."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from reidsdk.datasets.dataset import Crop, Dataset
from reidsdk.errors import DatasetError
from reidsdk.folders import IMAGE_SUFFIXES

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 30
# Other headings that each column goes by, in lower case and without spaces or punctuation.
_HEADINGS = {
    "path": {"file", "filename", "filepath", "image", "imagepath", "img", "imgpath", "picture"},
    "person": {"personid", "personname", "pid", "identity", "label", "name", "id"},
    "camera": {"cameraid", "cameraname", "cam", "camid"},
    "split": {"subset"},
}
_SPLITS = {"": 0, "train": 0, "query": 1, "gallery": 2, "test": 2}


def read_manifest(path: Path) -> Dataset:
    """Reads the CSV file at `path`. Pictures' paths count from the file's own folder."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DatasetError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from error

    splits: list[dict[Path, Crop]] = [{}, {}, {}]
    people: dict[str, str] = {}
    cameras: dict[str, str] = {}
    for where, cells in _records(path, text):
        if not cells["path"].lower().endswith(IMAGE_SUFFIXES):
            raise DatasetError(f"{where}: {cells['path'][:80]!r} is not the path of a picture")
        if not cells["person"]:
            raise DatasetError(f"{where}: no person is given; fill it in, or delete the row")
        if (split := cells.get("split", "").lower()) not in _SPLITS:
            raise DatasetError(f"{where}: the split is {split!r}; use train, query or gallery")
        crop = Crop(
            path.parent / cells["path"].replace("\\", "/"),
            _name(cells["person"], people, where),
            _name(cells.get("camera", ""), cameras, where) or None,
        )
        if splits[_SPLITS[split]].setdefault(crop.path, crop) != crop:
            raise DatasetError(
                f"{where}: {cells['path']} is already listed with another person or camera; "
                "keep one of the rows"
            )
    if not any(splits):
        raise DatasetError(f"{path}: lists no pictures")
    return Dataset(path.stem, *(tuple(split.values()) for split in splits))


def _name(cell: str, spellings: dict[str, str], where: str) -> str:
    """Names that look the same are the same. Two that differ only in case may be a slip or not."""
    name = " ".join(unicodedata.normalize("NFKC", cell).split())
    if (earlier := spellings.setdefault(name.casefold(), name)) != name:
        raise DatasetError(
            f"{where}: {name!r} differs from the earlier {earlier!r} only in letter case; spell "
            "them alike, or tell them further apart"
        )
    return name


def _records(path: Path, text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each row of data by column, with its place for error messages."""
    separator, start, header = _find_table(path, text)
    columns = _columns(path, header)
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


def _find_table(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The separator, the number of rows above the data, and the columns' headings."""
    for separator in _SEPARATORS:
        above = ""
        top = itertools.islice(_rows(path, text, separator, strict=False), _TITLE_ROWS)
        for number, (_, row) in enumerate(top):
            if {"path", "person"} <= {_column(cell) for cell in row}:
                return separator, number + 1, row
            if len(row) > 1 and row[0].lower().endswith(IMAGE_SUFFIXES):
                if above:
                    raise DatasetError(
                        f"{path}: cannot tell the columns from {above[:80]!r}; name them path, "
                        "person and, if you have them, camera and split"
                    )
                return separator, number, list(_HEADINGS)
            above = separator.join(row) if sum(map(bool, row)) > 1 else ""
    raise DatasetError(
        f"{path}: expected a CSV file with the columns path, person and optionally camera, "
        "separated by commas, semicolons or tabs"
    )


def _column(heading: str) -> str | None:
    word = re.sub(r"[\W_]", "", heading.lower())
    return next((name for name, others in _HEADINGS.items() if word in {name, *others}), None)


def _columns(path: Path, header: list[str]) -> dict[str, int]:
    places = {}
    for name in _HEADINGS:
        found = [place for place, cell in enumerate(header) if _column(cell) == name]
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
