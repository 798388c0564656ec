"""The people report: one HTML page that needs no other file and no network."""

import base64
import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np
from numpy.typing import NDArray

from reidsdk.files import StrPath, write_whole
from reidsdk.people.census import Census, Person, Visit
from reidsdk.people.crops import best_crops, crop_pictures
from reidsdk.people.times import clock, describe, duration, moment
from reidsdk.progress import Progress
from reidsdk.reports.tables import printable

MAX_PEOPLE = 5000
_MAX_CROPS = 12_000
_CROPS_EACH, _LEAST_CROPS_EACH = 6, 2
_OPEN_VISITS, _MAX_VISITS = 5, 200
_MAX_CAMERAS, _MAX_MOVES = 24, 12
_COLUMNS = 96
_COLOURS = 8


def write_report(path: StrPath, census: Census, progress: Progress | None = None) -> None:
    """Writes the count, the cameras' timeline, the moves, and each person's crops and visits.

    The first `MAX_PEOPLE` are shown one by one. Only its owner can read the file.
    """
    page = _Page(census)
    shown = census.people[:MAX_PEOPLE]
    each = int(np.clip(_MAX_CROPS // max(1, len(shown)), _LEAST_CROPS_EACH, _CROPS_EACH))
    chosen = [best_crops(person, each) for person in shown]
    pictures = crop_pictures([crop for crops in chosen for crop in crops], progress)
    template, script = (
        files(__package__).joinpath(name).read_text("utf-8")
        for name in ("report.html", "report.js")
    )
    notes = [
        f"Model {_text(census.model)}, threshold {census.threshold:.2f}.",
        "Times are those at which the pictures' files were last changed." * census.file_times,
        f"Files that could not be read: {len(census.unreadable):,}." * bool(census.unreadable),
        f"The first {MAX_PEOPLE:,} people are listed; the CSV has all."
        * (len(shown) < census.count),
    ]
    text = Template(template).substitute(
        source=_text(Path(os.path.realpath(census.source)).name),
        notes=" ".join(filter(None, notes)),
        figures=page.figures(),
        timeline=page.timeline(),
        moves=page.moves(),
        cameras="".join(
            f'<option value="{number}">{_text(camera)}</option>'
            for camera, number in page.cameras.items()
            if camera is not None
        ),
        people="".join(page.person(*pair, pictures) for pair in zip(shown, chosen, strict=True)),
        time_width=30 if page.dates else 18,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_whole(path, text.encode())


class _Page:
    """The parts of the page, which share one time axis and one colour for each camera."""

    def __init__(self, census: Census) -> None:
        self.census = census
        self.visits = [visit for _, visit in census.visits()]
        names = sorted({visit.camera for visit in self.visits}, key=lambda name: name or "")
        self.cameras = {name: number for number, name in enumerate(names)}
        self.start = min((visit.first for visit in self.visits), default=0.0)
        self.end = max((visit.last for visit in self.visits), default=0.0)
        self.dates = clock(self.start)[:10] != clock(self.end)[:10]

    def figures(self) -> str:
        figures = {
            ("person", "people"): self.census.count,
            ("visit", "visits"): len(self.visits),
            ("camera", "cameras"): sum(name is not None for name in self.cameras),
            ("crop", "crops"): sum(len(visit.keys) for visit in self.visits),
            ("doubtful visit", "doubtful visits"): sum(visit.doubtful for visit in self.visits),
        }
        return "".join(
            f"<div><b>{count:,}</b>{words[count != 1]}</div>" for words, count in figures.items()
        )

    def timeline(self) -> str:
        if not self.visits:
            return "<p>Nobody was seen.</p>"
        present: dict[str | None, dict[int, NDArray[np.bool_]]] = defaultdict(dict)
        for person, visit in self.census.visits():
            columns = present[visit.camera].setdefault(person.number, np.zeros(_COLUMNS, np.bool_))
            first, last = (
                min(_COLUMNS - 1, int(self._at(t) * _COLUMNS)) for t in (visit.first, visit.last)
            )
            columns[first : last + 1] = True
        busiest = sorted(present, key=lambda camera: -len(present[camera]))[:_MAX_CAMERAS]
        counts = {
            camera: np.sum(list(present[camera].values()), axis=0).tolist()
            for camera in sorted(busiest, key=self.cameras.__getitem__)
        }
        most, rows = max(map(max, counts.values())), []
        for camera, columns in counts.items():
            bars = "".join(
                f'<i style="height:{100 * count / most:.0f}%" title="{count:,} at '
                f'{clock(self.start + (self.end - self.start) * at / _COLUMNS, self.dates)}"></i>'
                for at, count in enumerate(columns)
            )
            rows.append(
                f"<tr><th>{self._camera(camera)}<td>{len(present[camera]):,}"
                f'<td><div class="bars {self._colour(camera)}">{bars}</div>'
            )
        middle = clock((self.start + self.end) / 2, self.dates)
        zone = f" Times are {_text(z)}." if (z := _zone(self.start)) else ""
        more = f" The {_MAX_CAMERAS} busiest cameras are shown." * (len(present) > _MAX_CAMERAS)
        return (
            f"<p>A bar counts the people seen in {_rough((self.end - self.start) / _COLUMNS)}; "
            f"the tallest is {most:,}.{zone}{more}</p>"
            f'<table class="timeline"><tr><th>Camera<td>People<td>{"".join(rows)}<tr><th><td><td>'
            f'<div class="axis"><span>{clock(self.start)}</span><span>{middle}</span>'
            f"<span>{clock(self.end, self.dates)}</span></div></table>"
        )

    def moves(self) -> str:
        if not (moves := self.census.moves()):
            return "<p>Nobody was seen by two cameras.</p>"
        rows = "".join(
            f"<tr><th>{self._camera(move.source)}<th>{self._camera(move.target)}"
            f"<td>{move.times:,}<td>{duration(move.seconds)}"
            for move in moves[:_MAX_MOVES]
        )
        told = f"The {_MAX_MOVES} commonest of {len(moves):,}." * (len(moves) > _MAX_MOVES)
        return (
            f"<p>{told} Time is the median gap between the two visits.</p>"
            f'<table class="moves"><tr><th>From<th>To<td>Moves<td>Time{rows}</table>'
        )

    def person(
        self, person: Person, crops: Sequence[tuple[Visit, int]], pictures: dict[str, str]
    ) -> str:
        strip = "".join(
            f'<figure class="{self._colour(visit.camera)}{" doubt" * visit.doubtful}" '
            f'title="{_text(Path(visit.keys[at]).name)}">{pictures[visit.keys[at]]}</figure>'
            for visit, at in crops
        )
        rows = list(map(self._visit, person.visits[:_MAX_VISITS]))
        if len(rows) > _OPEN_VISITS + 1:
            rest = len(person.visits) - _OPEN_VISITS
            doubts = sum(visit.doubtful for visit in person.visits[_OPEN_VISITS:])
            told = f"{rest:,} more visits" + f" <mark>{doubts:,} doubtful</mark>" * (doubts > 0)
            rows.insert(_OPEN_VISITS, f"<details><summary>{told}</summary>")
            rows.append(
                f"{'The CSV lists the rest.' * (len(person.visits) > _MAX_VISITS)}</details>"
            )
        cameras = " ".join(sorted({str(self.cameras[visit.camera]) for visit in person.visits}))
        labels = ", ".join(map(_text, person.labels[:3])) + ", ..." * (len(person.labels) > 3)
        count = len(person.visits)
        return (
            f'<article id="person-{person.number}" data-number="{person.number}" '
            f'data-visits="{count}" data-cameras="{cameras}"{" data-doubtful" * person.doubtful}>'
            f"<header><h3>Person {person.number}</h3>{count:,} visit{'s' * (count != 1)}"
            f"<small>{labels}</small></header>"
            f'<div class="crops">{strip}</div><div class="visits">{"".join(rows)}</div></article>'
        )

    def _visit(self, visit: Visit) -> str:
        where, first, last = describe(visit, self.dates)
        if self.dates and first[:11] == last[:11]:
            last = last[11:] or last
        left, right = 100 * self._at(visit.first), 100 * self._at(visit.last)
        return (
            f'<div class="visit {self._colour(visit.camera)}">{self._camera(visit.camera, where)}'
            f"<time>{first}{f' &ndash; {last}' * (not first.endswith(last))}</time>"
            f'<span class="lane"><i style="left:{left:.1f}%;width:{right - left:.1f}%"></i></span>'
            f"{'<mark>doubtful</mark>' * visit.doubtful}</div>"
        )

    def _camera(self, camera: str | None, shown: str = "") -> str:
        name = _text(shown or camera or "no camera")
        return f'<span class="camera {self._colour(camera)}" title="{name}">{name}</span>'

    def _colour(self, camera: str | None) -> str:
        return f"c{self.cameras[camera] % _COLOURS}"

    def _at(self, seconds: float) -> float:
        return (seconds - self.start) / (self.end - self.start or 1)


def _text(value: object) -> str:
    return escape(printable(value))


def _rough(seconds: float) -> str:
    units = (("days", 86400), ("h", 3600), ("min", 60), ("s", 1))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), units[-1])
    return f"{max(1, round(seconds / size)):,} {name}"


def _zone(seconds: float) -> str | None:
    when = moment(seconds)
    return None if isinstance(when, int | float) else when.tzname()
