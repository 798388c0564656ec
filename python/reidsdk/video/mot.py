"""Reading a user's own boxes from a text file in the MOTChallenge format."""

import csv
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from reidsdk.errors import InputError
from reidsdk.files import StrPath
from reidsdk.video.boxes import Floats
from reidsdk.video.detection import FAINT

MAX_BYTES = 2**30
_COLUMNS = "frame, track, left, top, width, height"
# What a header may call each column, and then the score, which may be missing.
_HEADINGS = (
    r"frame.?(id|no|number|index)?",
    r"(track.?|object.?|person.?)?id|track",
    r"(b?box.?|bb.?)?(left|x1?|x.?min)",
    r"(b?box.?|bb.?)?(top|y1?|y.?min)",
    r"(b?box.?|bb.?)?w(idth)?",
    r"(b?box.?|bb.?)?h(eight)?",
    r"conf(idence)?|score",
)
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)


class MotBoxes:
    """A line a box: frame, track, left, top, width, height, then perhaps a score and anything.

    Frames and pixels count from 1, unless the file has a frame 0. The file is `tracked` unless
    every track is -1. Raises `InputError`, naming the line, for anything else.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        try:
            if not self.path.is_file() or self.path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path}: not a file of at most {MAX_BYTES:,} bytes")
            with self.path.open(encoding="utf-8-sig", errors="replace") as lines:
                table = np.array(array("d", _numbers(self.path, lines))).reshape(-1, 7)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from error
        if not len(table):
            raise InputError(f"{path}: holds no line of {_COLUMNS}, as text in UTF-8")
        origin = min(table[:, 0].min(), 1)
        table[:, [0, 2, 3]] -= origin
        table[:, 4:6] += table[:, 2:4]
        self.tracked = bool((table[:, 1] >= 0).any())
        table = self._tracks(table) if self.tracked else _detections(table)
        table = table[np.lexsort(table.T[::-1])]
        self._frames = table[:, 0].astype(np.int64)
        self._rows = table[:, [2, 3, 4, 5, 6, 1] if self.tracked else [2, 3, 4, 5, 6]]
        self.last = int(self._frames.max(initial=-1))

    def at(self, frame: int) -> Floats:
        """The left, top, right, bottom, score and, if tracked, track of each box in a frame."""
        first, end = np.searchsorted(self._frames, (frame, frame + 1))
        return self._rows[first:end].copy()

    def _tracks(self, table: Floats) -> Floats:
        """Leaves out boxes of no track, and those that ground truth marks with 0 to be ignored."""
        table = table[(table[:, 1] >= 0) & ((table[:, 6] != 0) | (table[:, 6] == 0).all())]
        table[:, 6] = 1
        table = np.unique(table, axis=0)
        twice = (np.diff(table[:, :2], axis=0) == 0).all(axis=1)
        if twice.any():
            raise InputError(
                f"{self.path}: track {table[twice.argmax(), 1]:.0f} has two boxes in one frame; "
                "give each person a number of their own, or -1 for all"
            )
        return table


def _detections(table: Floats) -> Floats:
    """Scores on any scale but 0 to 1 mean nothing to us, so such boxes all count."""
    if table[:, 6].min() < 0 or not 0 < table[:, 6].max() <= 1:
        table[:, 6] = 1
    return table[table[:, 6] >= FAINT]


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None or '"' not in line:
        return line.replace('"', "").split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _numbers(path: Path, lines: Iterable[str]) -> Iterator[float]:
    """Seven numbers for each box. A title and a header may come before the first."""
    begun, header, columns = False, None, list(range(7))
    for number, text in enumerate(lines, 1):
        line = text.strip()
        separator = next((each for each in ";\t|," if each in line), None)
        cells = [cell.strip() for cell in _cells(line, separator)]
        if not any(cells) or line.startswith("#") or cells == header:
            continue
        if not begun and sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) < 4:
            if sum(any(map(str.isalpha, cell)) for cell in cells) >= 6 and separator:
                header = cells
            continue
        if not begun and header:
            columns = _find_columns(path, header)
        begun = True
        cells = [cells[at] if at < len(cells) else "" for at in columns]
        try:
            values = [float(cell.replace(",", ".")) for cell in cells[:6]]
            frame, track, _, _, width, height = values
            values.append(float("".join(cells[6:7]).replace(",", ".") or 1))
            sound = frame.is_integer() and track.is_integer() and 0 <= frame < 2**31
            sound = sound and min(width, height) >= 0 and math.isfinite(sum(values))
        except ValueError:
            sound = False
        if not sound:
            raise InputError(f"{path}, line {number}: {line[:80]!r} is not {_COLUMNS}")
        if 0 < max(width, height) <= 1 and not (width.is_integer() and height.is_integer()):
            raise InputError(f"{path}, line {number}: the box is in fractions; give it in pixels")
        yield from values


def _find_columns(path: Path, header: list[str]) -> list[int]:
    """Where each column is. MOT's own x and y are places in the world, so longer names win."""
    columns: list[int] = []
    for pattern in _HEADINGS:
        named = [
            (-len(name), at) for at, name in enumerate(header) if re.fullmatch(pattern, name, re.I)
        ]
        if not named and len(columns) < 6:
            raise InputError(
                f"{path}: its columns are {', '.join(header)[:120]}; they must include {_COLUMNS}"
            )
        columns += [min(named)[1]] if named else []
    return columns
