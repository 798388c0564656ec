"""Decided tracks as a gallery's entries. The gallery is the truth: what left it is erased."""

import json
import time
from collections.abc import Iterable

import numpy as np

from reidsdk.errors import InputError
from reidsdk.gallery import Entry, Gallery
from reidsdk.people.live.tracks import KEY_PREFIX, Decision, Track
from reidsdk.ranking.linkage import Floats


class Records:
    """Writes tracks to a gallery, and notices what others have erased or added."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        self._stored: dict[str, Track] = {}
        self._unsaved: dict[Track, None] = {}

    def changed(self, track: Track) -> None:
        """Notes a track for the next `save`."""
        self._unsaved[track] = None

    def save(self) -> list[Track]:
        """Writes the changed tracks in one transaction. Returns those that had been erased."""
        tracks = list(self._unsaved)
        if not tracks:
            return []
        refused = self._gallery.add_unless_erased(
            [track.key for track in tracks],
            np.array([track.pooled for track in tracks]),
            person=[track.decision.identity for track in tracks],
            camera=[track.camera for track in tracks],
            time=[track.stamp for track in tracks],
            track=[track.name for track in tracks],
            stamp=[json.dumps([t.first, t.last, t.heard, t.were]) for t in tracks],
            held=[track.key for track in tracks if track.key in self._stored],
        )
        self._unsaved.clear()
        for track in tracks:
            self._stored[track.key], track.stored_at = track, track.last
        return [self._stored[key] for key in refused]

    def discard(self, tracks: Iterable[Track]) -> None:
        """Erases these tracks' entries."""
        tracks = list(tracks)
        if keys := [track.key for track in tracks if track.key in self._stored]:
            self._gallery.discard(keys)
        for track in tracks:
            self._stored.pop(track.key, None)
            self._unsaved.pop(track, None)
            track.stored_at = -np.inf

    def compare(self) -> tuple[list[Track], list[Track]]:
        """The tracks that the gallery has lost, and those that it has gained from elsewhere."""
        if len(self._gallery) == len(self._stored):
            return [], []
        entries = {entry.key: entry for entry in self._gallery.entries()}
        new = [entry for key, entry in entries.items() if key not in self._stored]
        for entry in new:
            if not (entry.key.startswith(KEY_PREFIX) and (entry.person or "").isdecimal()):
                raise InputError(
                    f"{self._gallery.path} holds {entry.key!r}, which Identities did not add and "
                    "would expire; give it a gallery of its own"
                )
        gained = list(map(_track, new, self._gallery.vectors([entry.key for entry in new])))
        lost = [track for key, track in self._stored.items() if key not in entries]
        self._stored |= {track.key: track for track in gained}
        return lost, gained


def duration(key: str, stamp: str | None) -> float | None:
    """The seconds for which an entry of `Identities` was in view. None for any other entry."""
    if not key.startswith(KEY_PREFIX):
        return None
    first, last = json.loads(stamp)[:2] if stamp else (0, 0)
    return float(last - first)


def _track(entry: Entry, vector: Floats) -> Track:
    # An entry of 0.1.0 has no stamp: only when it was last seen, on a clock that never went back.
    first, last, heard, were = (
        json.loads(entry.stamp) if entry.stamp else (entry.time, entry.time, time.time(), ())
    )
    return Track(
        camera=entry.camera or "",
        name=entry.track or "",
        first=first,
        pooled=vector,
        last=last,
        stamp=entry.time,
        heard=heard,
        key=entry.key,
        decision=Decision("matched", int(entry.person or 0)),
        were=tuple(were),
    )
