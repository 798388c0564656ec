"""What a search found, and its forms as JSON, as a table and as a contact sheet."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.gallery import Place
from reidsdk.labels import local_time
from reidsdk.reports.sheet import MAX_MATCHES, MAX_QUERIES, Row, Tile
from reidsdk.video.decoding import clock
from reidsdk.video.stills import available_crops


@dataclass(frozen=True, slots=True)
class Sighting:
    """One crop of one person. `key` is a picture's path, or a gallery's key for it.

    `time` is in Unix seconds. A label that is not known is None. `place` says where in a video it
    is, and `pixels` are those of a query that was cut from a larger picture.
    """

    key: str
    person: str | None = None
    camera: str | None = None
    time: float | None = None
    track: str | None = None
    place: Place | None = None
    pixels: NDArray[np.uint8] | None = field(default=None, compare=False, repr=False)

    def labels(self) -> dict[str, Any]:
        """All but the key, as JSON values. The time is local, in ISO 8601."""
        labels = {name: getattr(self, name) for name in LABELS}
        if self.time is not None:
            labels["time"] = local_time(self.time)
        if place := self.place:
            labels |= {
                "video": place.file,
                "start": round(place.start, 3),
                "end": round(place.end, 3),
            }
            labels |= {"frame": place.frame, "box": [round(edge, 1) for edge in place.box]}
        return labels

    def tile(self, similarity: float | None = None) -> Tile:
        """Its picture, for a contact sheet."""
        note = self.place and f"{clock(self.place.start)} to {clock(self.place.end)}"
        caption = self.person or self.camera or ""
        return Tile(Path(self.key), caption, similarity, pixels=self.pixels, note=note)


LABELS = ("person", "camera", "time", "track")


@dataclass(frozen=True, slots=True, kw_only=True)
class Match(Sighting):
    """A sighting that a search found. `distance` ranked it; `similarity` is the plain cosine."""

    similarity: float
    distance: float

    def summary(self) -> dict[str, Any]:
        """Its fields as JSON values."""
        scores = {"similarity": round(self.similarity, 6), "distance": round(self.distance, 6)}
        return {"key": self.key} | scores | self.labels()


@dataclass(frozen=True)
class Result:
    """One query's matches, best first."""

    query: Sighting
    matches: list[Match]


@dataclass(frozen=True)
class Findings:
    """A result for each query, from among `searched` crops, less the `unreadable` files."""

    results: list[Result]
    searched: int
    unreadable: dict[Path, str]

    def summary(self) -> dict[str, Any]:
        """What `reidsdk search --json` prints."""
        results = [
            {"query": each.query.key, "matches": [match.summary() for match in each.matches]}
            for each in self.results
        ]
        unreadable = {str(path): reason for path, reason in self.unreadable.items()}
        return {"results": results, "unreadable": unreadable}

    def table(self) -> Iterator[tuple[object, ...]]:
        """A header, then a row for each match. A query with no match has a row of its own."""
        names: tuple[str, ...] = ("key", "similarity", "distance", *LABELS)
        if any(match.place for each in self.results for match in each.matches):
            names = (*names, "video", "start", "end")
        yield "query", "rank", *names
        for each in self.results:
            for rank, match in enumerate(each.matches, 1):
                yield each.query.key, rank, *map(match.summary().get, names)
            if not each.matches:
                yield each.query.key, None, *(None for _ in names)

    def tiles(self) -> list[Row]:
        """The rows of a contact sheet."""
        shown = (m for each in self.results[:MAX_QUERIES] for m in each.matches[:MAX_MATCHES])
        crops: dict[Place | None, NDArray[np.uint8]] = {}
        crops.update(available_crops(match.place for match in shown if match.place))

        def tile(match: Match) -> Tile:
            return replace(match.tile(match.similarity), pixels=crops.get(match.place))

        return [(each.query.tile(), list(map(tile, each.matches))) for each in self.results]
