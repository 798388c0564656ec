"""Who was in a folder or a gallery, and where each went."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reidsdk.calibration.clusters import LOWEST, cluster
from reidsdk.calibration.sightings import Sightings, sums
from reidsdk.chunks import slices
from reidsdk.gallery import Gallery, Place
from reidsdk.gallery.calibrating import entries_of, spans_of
from reidsdk.gallery.entries import CAMERA, KEY, ORIGIN, PERSON, STAMP, TRACK
from reidsdk.gallery.origins import has_own_time, is_indexed, place_of
from reidsdk.gallery.storage.segments import Segment
from reidsdk.models.card import as_cosine
from reidsdk.people.live.records import duration

# Crops with no track are one visit while a camera sees the person at least this often.
_GAP_SECONDS = 60.0


class Visit(NamedTuple):
    """One stay of a person in a camera's view: a track, or crops close in time.

    `first` and `last` are Unix seconds. `keys` are its entries, the most typical of the person
    first, and `places` says where in a video each is, or None. `doubtful` says that most of it only
    just matched the rest of the person.
    """

    camera: str | None
    track: str | None
    first: float
    last: float
    doubtful: bool
    keys: tuple[str, ...]
    places: tuple[Place | None, ...]


class Person(NamedTuple):
    """`number` counts from 1, in the order first seen. `labels` are those that entries had."""

    number: int
    visits: tuple[Visit, ...]
    labels: tuple[str, ...]

    @property
    def first(self) -> float:
        return self.visits[0].first

    @property
    def last(self) -> float:
        return max(visit.last for visit in self.visits)

    @property
    def doubtful(self) -> bool:
        return any(visit.doubtful for visit in self.visits)


class Move(NamedTuple):
    """How often people went from one camera to another, and the median seconds between them."""

    source: str
    target: str
    times: int
    seconds: float


@dataclass(frozen=True)
class Census:
    """The people of a `source`, found at `threshold` in the vectors of `model`.

    `file_times` says that some times are only those at which pictures' files were last changed.
    `unreadable` maps the files that were left out to the reason.
    """

    source: str
    model: str
    threshold: float
    people: tuple[Person, ...] = field(repr=False)
    file_times: bool = False
    unreadable: Mapping[Path, str] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return len(self.people)

    def visits(self) -> Iterator[tuple[Person, Visit]]:
        """Every visit, person by person."""
        return ((person, visit) for person in self.people for visit in person.visits)

    def moves(self) -> list[Move]:
        """The moves between cameras, the commonest first. Overlapping views take 0 seconds."""
        gaps = defaultdict(list)
        for person in self.people:
            for one, other in pairwise(person.visits):
                if one.camera is not None and other.camera not in (None, one.camera):
                    gaps[one.camera, other.camera or ""].append(max(0.0, other.first - one.last))
        moves = [Move(*way, len(seconds), median(seconds)) for way, seconds in gaps.items()]
        return sorted(moves, key=lambda move: (-move.times, move))

    def summary(self) -> dict[str, Any]:
        """All of it as JSON values."""

        def told(visit: Visit) -> dict[str, Any]:
            values, place = visit._asdict(), visit.places[0]
            del values["places"]
            video = place and {"file": place.file, "start": place.start, "end": place.end}
            return values | {"video": video}

        people = [
            {"person": each.number, "labels": each.labels, "visits": list(map(told, each.visits))}
            for each in self.people
        ]
        names = ("source", "model", "count", "threshold", "file_times")
        return {name: getattr(self, name) for name in names} | {
            "people": people,
            "moves": [move._asdict() for move in self.moves()],
            "unreadable": {str(path): reason for path, reason in self.unreadable.items()},
        }


def take_census(
    gallery: Gallery,
    threshold: float | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Census:
    """Groups a gallery's entries into people, as `group` does, and lists each one's visits.

    It uses the entries' cameras, tracks and times, and never their person labels. The gallery is
    not changed.
    """
    least = None if threshold is None else as_cosine(threshold)
    entries, _ = entries_of(gallery._replica)
    if entries is None:
        return Census(gallery.path, gallery.model_name, LOWEST if least is None else least, ())
    names = entries.names
    # An entry of Identities is a whole track, whose number the tracker may have used again.
    tracks = [None if duration(row[KEY], row[STAMP]) is not None else row[TRACK] for row in names]
    seen = Sightings.of(entries.vectors, None, names[:, CAMERA], tracks, spans_of(entries))
    found = cluster(seen, least, threads, device=device)
    means, typical = sums(seen.rows, found.people), np.empty(len(names), np.float32)
    for part in slices(len(names), 4096):
        typical[part] = np.einsum("ij,ij->i", seen.rows[part], means[found.people[part]])

    visits: dict[int, list[Visit]] = defaultdict(list)
    labels: dict[int, Counter[str]] = defaultdict(Counter)
    for rows in _stays(seen, entries, found.people):
        who = int(found.people[rows[0]])
        rows = rows[np.argsort(-typical[rows], kind="stable")]
        visits[who].append(_visit(entries, rows, bool(found.doubtful[rows].mean() > 0.5)))
        labels[who].update(name for name in names[rows, PERSON].tolist() if name is not None)
    for each in visits.values():
        each.sort(key=lambda visit: (visit.first, visit.last))
    order = sorted(visits, key=lambda who: (visits[who][0].first, who))
    people = tuple(
        Person(number, tuple(visits[who]), tuple(name for name, _ in labels[who].most_common()))
        for number, who in enumerate(order, 1)
    )
    file_times = any(
        is_indexed(row) and not has_own_time(row[STAMP], time)
        for row, time in zip(names.tolist(), entries.times.tolist(), strict=True)
    )
    return Census(gallery.path, gallery.model_name, found.threshold, people, file_times)


def _stays(seen: Sightings, entries: Segment, people: NDArray[np.int64]) -> list[NDArray[np.intp]]:
    """The rows of each visit."""
    loose = np.array([track is None for track in entries.names[:, TRACK].tolist()])
    keys = np.stack([np.where(loose, -1, seen.track), seen.camera, people])
    order = np.lexsort((entries.times, *keys))
    late = loose[order][1:] & (np.diff(entries.times[order]) > _GAP_SECONDS)
    return np.split(order, np.flatnonzero(np.diff(keys[:, order]).any(axis=0) | late) + 1)


def _visit(entries: Segment, rows: NDArray[np.intp], doubtful: bool) -> Visit:
    names, times = entries.names[rows], entries.times[rows].tolist()
    places = tuple(map(place_of, names[:, ORIGIN].tolist()))
    # A video's track lasts longer than the crops that were kept of it.
    for time, place in zip(times.copy(), places, strict=True):
        if place:
            times += time + place.start - place.seconds, time + place.end - place.seconds
    times.append(times[0] - (duration(names[0, KEY], names[0, STAMP]) or 0))
    keys = tuple(names[:, KEY].tolist())
    return Visit(names[0, CAMERA], names[0, TRACK], min(times), max(times), doubtful, keys, places)
