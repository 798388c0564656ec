"""Which column of a table holds what: by its heading where that is certain, or as stated."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from reidsdk.datasets.names import SPLITS, split_in, words
from reidsdk.errors import DatasetError

Headings = Mapping[str, Collection[str]]
"""Each column's name, and its other names: in lower case, with only letters and digits."""


def _numbered(*stems: str) -> set[str]:
    endings = ("", "id", "name", "no", "nr", "num", "number", "index", "idx", "label")
    return {stem + ending for stem in stems for ending in endings}


# Headings that often mean the person, and often a row number, a file name or a detector's class.
_VAGUE = {"id", "name", "label"}
HEADINGS: Headings = {
    "path": {"file", "filename", "filepath", "image", "imagepath", "img", "imgpath", "picture"}
    | {"imagename", "imagefile", "imgname", "photo", "croppath"},
    "person": {"pid", *_numbered("person", "identity", "subject"), *_VAGUE},
    "camera": _numbered("camera", "cam"),
    "split": {"subset"},
}
# Headings that may mean a column, and so must not be passed over when it is missing.
_HINTS = {
    "camera": re.compile(
        r"\b([ck][aá]m(\b|[eéa]r)|cid\b|view|channel|source|device|sensor|stream|location)"
    ),
    "split": re.compile(r"\b(split|set|partition|fold|phase|usage)\b"),
    "time": re.compile(r"time|stamp|\b(date|when|epoch|utc|clock|captured|recorded|taken)\b"),
}
# A date in any order, or Unix seconds or milliseconds since 2001.
_MOMENT = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})([ T]\d.*)?|1\d{9}(\d{3})?([.,]\d+)?"
)
_NO_LABEL = re.compile(
    r"\b(notes?|comments?|remarks?|description|date|time|timestamp|day|frame|track|width|height"
    r"|size|[xywh]|left|top|right|bottom|score|conf|confidence|quality|age|gender|sex)\b"
)


def column_of(heading: str, headings: Headings) -> str | None:
    """The column that `heading` is a usual name of."""
    word = _plain(heading)
    return next((name for name, others in headings.items() if word in {name, *others}), None)


def parse_columns(layout: str) -> dict[str, str]:
    """From "person=who,camera=" to each column's heading or number, or "" for no such column."""
    stated = {}
    for pair in layout.split(","):
        name, equals, heading = (part.strip() for part in pair.partition("="))
        if not equals or name.lower() not in HEADINGS:
            raise DatasetError(
                f"the layout is {layout!r}; for a CSV file, give the heading or the number of any "
                f"of {', '.join(HEADINGS)}, as in person=who,camera=3"
            )
        stated[name.lower()] = heading
    return stated


def states(heading: str, stated: str) -> bool:
    """Whether `heading` is the one that a layout states."""
    return bool(stated) and (_plain(heading) or heading) == (_plain(stated) or stated)


@dataclass(frozen=True)
class Header:
    """A table's headings. `values` gives the cells of a column, and is called only in doubt.

    `stated` is the caller's layout, or None where the caller has no way to give one.
    """

    path: Path
    cells: Sequence[str]
    values: Callable[[int], Sequence[str]]
    stated: Mapping[str, str] | None

    def places(self, headings: Headings) -> dict[str, int]:
        """Where each column is. Raises if one is in doubt, or may be hiding under another name."""
        stated = self.stated or {}
        places = {name: self._stated(name, text) for name, text in stated.items() if text}
        open_names = [name for name in headings if name not in stated]
        for name in open_names:
            if (place := self._by_heading(name, headings, places.values())) is not None:
                places[name] = place
        spare = [
            place
            for place, cell in enumerate(self.cells)
            if place not in places.values() and not column_of(cell, HEADINGS)
        ]
        if "split" in open_names and "split" not in places:
            found = [place for place in spare if self._holds_splits(place)]
            if len(found) == 1:
                places["split"] = spare.pop(spare.index(found[0]))
            elif found:
                self._doubt(found[0], "split", "may be")
        self._check(places, open_names, spare)
        return places

    def _stated(self, name: str, text: str) -> int:
        found = [place for place, cell in enumerate(self.cells) if states(cell, text)]
        if not found and text.isdecimal() and 1 <= int(text) <= len(self.cells):
            return int(text) - 1
        if len(found) != 1:
            raise DatasetError(
                f"{self.path}: the layout has {name}={text}, and {len(found)} columns are called "
                f"that; give one of {', '.join(self.cells):.200}, or its number"
            )
        return found[0]

    def _by_heading(self, name: str, headings: Headings, taken: Collection[int]) -> int | None:
        cells = {
            place: cell
            for place, cell in enumerate(self.cells)
            if place not in taken and column_of(cell, headings) == name
        }
        found = (
            [place for place, cell in cells.items() if _plain(cell) == name]
            or [place for place, cell in cells.items() if _plain(cell) not in _VAGUE]
            or list(cells)
        )
        if len(found) > 1:
            self._doubt(found[0], name, f"and {cells[found[1]]!r} could both be")
        return found[0] if found else None

    def _check(self, places: Mapping[str, int], names: Collection[str], spare: list[int]) -> None:
        missing = [name for name in _HINTS if name in names and name not in places]
        for place in spare:
            heading = " ".join(words(self.cells[place]))
            for name in missing:
                hinted = _HINTS[name].search(heading) or (name == "split" and split_in(heading))
                if hinted and len(set(self.values(place))) > 1:
                    self._doubt(place, name, "may be")
            if "time" in missing and self._holds_moments(place):
                self._doubt(place, "time", "may be")
        if "person" not in places:
            return
        people = self.values(places["person"])
        labels = [place for place in spare if self._may_be_labels(place)]
        if "person" in names and _plain(self.cells[places["person"]]) in _VAGUE:
            if len(people) > 1 and len(set(people)) in (1, len(people)):
                how = "is the same in every row" if len(set(people)) == 1 else "never repeats"
                self._doubt(places["person"], "person", f"{how}, so it may not be")
            if labels:
                other = self.cells[labels[0]]
                self._doubt(places["person"], "person", f"and {other!r} could both be")
        if "camera" in missing:
            for place in labels:  # A camera repeats, and changes among one person's pictures.
                if len(set(zip(people, self.values(place), strict=True))) > len(set(people)):
                    self._doubt(place, "camera", "may be")
        elif "camera" in names and self._holds_splits(places["camera"]):
            self._doubt(places["camera"], "split", "holds splits, so it may be")

    def _holds_splits(self, place: int) -> bool:
        found = {cell.lower() for cell in self.values(place)} - {""}
        return bool(found) and found <= SPLITS.keys()

    def _holds_moments(self, place: int) -> bool:
        cells = [cell for cell in self.values(place) if cell]
        return bool(cells) and all(_MOMENT.fullmatch(str(cell)) for cell in cells)

    def _may_be_labels(self, place: int) -> bool:
        if _NO_LABEL.search(" ".join(words(self.cells[place]))):
            return False
        values = self.values(place)
        return all(values) and 1 < len(set(values)) <= len(values) // 2

    def _doubt(self, place: int, name: str, why: str) -> NoReturn:
        heading = self.cells[place]
        remedy = f"call the right column {name}, or delete this one"
        if self.stated is not None:
            chosen = heading if re.fullmatch(r"\w+", heading) else place + 1
            remedy = f"if it is, give --layout {name}={chosen}; if not, " + (
                "name the right column that way" if name == "person" else f"--layout {name}="
            )
        raise DatasetError(f"{self.path}: the column {heading!r} {why} the {name}; {remedy}")


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())
