"""`Identities`: one lasting number for each person, across tracks and cameras."""

import secrets
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.errors import InputError
from reidsdk.gallery.gallery import Gallery
from reidsdk.labels import EARLIEST, Name, Time, as_distinct_names, as_name, as_seconds
from reidsdk.models.card import Threshold, as_cosine
from reidsdk.ranking.arrays import as_storable

_KEY_PREFIX = "identities/"
_STORE_EVERY = 2.0
_NOBODY = (-np.inf, 0)


class Decision(NamedTuple):
    """Who a track is. `identity` is None while undecided; `similarity` is the best cosine found."""

    status: Literal["matched", "new", "undecided"]
    identity: int | None = None
    similarity: float | None = None


@dataclass(eq=False)
class _Track:
    camera: str
    name: str
    first: float
    last: float
    pooled: NDArray[np.float64]
    key: str = field(default_factory=lambda: _KEY_PREFIX + secrets.token_hex(8))
    observations: int = 0
    decision: Decision = field(default=Decision("undecided"))
    decided_at: float = 0.0
    stored_at: float = -np.inf


@dataclass
class _Camera:
    time: float = -np.inf
    tracks: dict[str, _Track] = field(default_factory=dict)
    # When each identity was last here, in a track that has ended.
    left: dict[int, float] = field(default_factory=dict)

    def seen_with(self, track: _Track) -> set[int]:
        """The identities that this camera has seen since the track began: other people."""
        ended = {identity for identity, last in self.left.items() if last >= track.first}
        live = (each.decision.identity for each in self.tracks.values() if each.last >= track.first)
        return ended | {identity for identity in live if identity is not None}


class Identities:
    """Joins trackers' short-lived tracks into identities, which it keeps in a gallery of its own.

    A track's vectors are pooled, and compared with those of earlier tracks once there are
    `min_observations`. It is *matched* if one identity reaches the cosine `threshold` and leads the
    rest by `margin`, and *new* if all fall short by `margin`. Otherwise it is *undecided* until
    `max_observations`, when the threshold alone decides. A track ends when it is unseen for
    `track_timeout` seconds, and its vector is erased when it is unseen for `forget_after`.
    """

    def __init__(
        self,
        gallery: Gallery,
        threshold: float | Threshold,
        *,
        forget_after: float = 3600.0,
        track_timeout: float = 10.0,
        min_observations: int = 3,
        max_observations: int = 10,
        margin: float = 0.05,
    ) -> None:
        if not 1 <= min_observations <= max_observations:
            raise InputError(
                f"min_observations is {min_observations} and max_observations {max_observations}; "
                "they must be 1 or more, and in that order"
            )
        if not (forget_after > 0 and track_timeout > 0 and margin >= 0):
            raise InputError(
                f"forget_after ({forget_after}) and track_timeout ({track_timeout}) must be over 0 "
                f"seconds, and margin ({margin}) at least 0"
            )
        if isinstance(threshold, Threshold) and not threshold.pooled:
            raise InputError(
                "this threshold is for single crops, and would match too many strangers' tracks; "
                "fit one with `reidsdk threshold --pooled`, or measure_scores(..., pooled=True)"
            )
        self._threshold = as_cosine(threshold)
        self._gallery = gallery
        self._forget_after = forget_after
        self._track_timeout = min(track_timeout, forget_after)
        self._min_observations = min_observations
        self._max_observations = max_observations
        self._margin = margin
        self._cameras: dict[str, _Camera] = {}
        self._lock = threading.Lock()
        for entry in gallery.entries():
            if not entry.key.startswith(_KEY_PREFIX):
                raise InputError(
                    f"{gallery.path} holds {entry.key!r}, which Identities did not add and would "
                    "expire; give it a gallery of its own"
                )

    def observe(
        self, camera: Name, tracks: Iterable[Name], vectors: ArrayLike, time: Time
    ) -> list[Decision]:
        """Takes one frame's tracks, with a vector each, and says who each is."""
        camera, now = as_name(camera, "camera"), as_seconds(time, "time")
        names = as_distinct_names(tracks, "track")
        rows = as_storable(vectors, len(names), self._gallery.dimension).astype(np.float64)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        with self._lock:
            view = self._cameras.setdefault(camera, _Camera())
            if now < view.time:
                raise InputError(
                    f"camera {camera!r} gave time {now} after {view.time}; give each camera's "
                    "frames in order"
                )
            view.time = now
            self._end(view, now - self._track_timeout)
            seen = []
            for name, row in zip(names, rows, strict=True):
                if name not in view.tracks:
                    view.tracks[name] = _Track(camera, name, now, now, np.zeros_like(row))
                track = view.tracks[name]
                track.pooled += row
                track.observations += 1
                track.last = now
                seen.append(track)
            self._separate(view)

            waiting = [
                track
                for track in seen
                if track.decision.identity is None
                and track.observations >= self._min_observations
                and track.pooled.any()
            ]
            if waiting:
                # A track that was just lost is the likeliest match, so its last views must count.
                self._store(each for each in view.tracks.values() if each.last < now)
            self._expire(now)
            self._decide(view, waiting)
            if any(self._is_due(track) for track in seen):
                self._store(view.tracks.values())
            return [track.decision for track in seen]

    def expire(self, now: Time) -> None:
        """Erases what is `forget_after` old. `observe` does too; call this while cameras rest."""
        with self._lock:
            self._expire(as_seconds(now, "now"))

    def close(self) -> None:
        """Ends every track, storing its last views. The gallery stays open."""
        with self._lock:
            for view in self._cameras.values():
                self._end(view, np.inf)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _separate(self, view: _Camera) -> None:
        """When a lost track comes back, whoever took its identity meanwhile is somebody else."""
        holders: dict[int, list[_Track]] = {}
        for track in sorted(view.tracks.values(), key=lambda each: each.decided_at):
            if (identity := track.decision.identity) is not None:
                earlier = holders.setdefault(identity, [])
                if any(each.last >= track.first and track.last >= each.first for each in earlier):
                    self._gallery.discard(track.key)
                    track.decision, track.stored_at = Decision("undecided"), -np.inf
                else:
                    earlier.append(track)

    def _decide(self, view: _Camera, waiting: list[_Track]) -> None:
        if not waiting:
            return
        others = {track: view.seen_with(track) for track in waiting}
        depth = max(map(len, others.values())) + len(waiting) + 1
        queries = np.array([track.pooled for track in waiting], np.float32)
        found = self._gallery.search(queries, depth, group_by="person")
        options = {
            track: [
                (hit.similarity, int(hit.person))
                for hit in reversed(hits)
                if hit.person and int(hit.person) not in others[track]
            ]
            for track, hits in zip(waiting, found, strict=True)
        }
        strangers, taken = [], set[int]()
        while options:
            for choices in options.values():
                while choices and choices[-1][1] in taken:
                    choices.pop()
            # The surest match goes first, and takes its identity from the rest.
            track = max(options, key=lambda each: options[each][-1:])
            free = (choice for choice in reversed(options.pop(track)) if choice[1] not in taken)
            (best, identity), (second, _) = next(free, _NOBODY), next(free, _NOBODY)
            margin = self._margin if track.observations < self._max_observations else 0.0
            track.decision = Decision("undecided", None, best if identity else None)
            track.decided_at = track.last
            if best >= self._threshold and best - second >= margin:
                track.decision = Decision("matched", identity, best)
                taken.add(identity)
            elif best < self._threshold - margin:
                strangers.append(track)
        if strangers:
            numbers = self._gallery.new_numbers(len(strangers))
            strangers.sort(key=waiting.index)
            for track, number in zip(strangers, numbers, strict=True):
                track.decision = Decision("new", number, track.decision.similarity)

    def _is_due(self, track: _Track) -> bool:
        every = min(_STORE_EVERY, self._forget_after / 2)
        return track.decision.identity is not None and track.last - track.stored_at >= every

    def _store(self, tracks: Iterable[_Track]) -> None:
        stale = [
            track
            for track in tracks
            if track.decision.identity is not None
            and track.stored_at < track.last
            and track.pooled.any()
        ]
        if stale:
            self._gallery.add(
                [track.key for track in stale],
                np.array([track.pooled for track in stale]),
                person=[track.decision.identity for track in stale],
                camera=[track.camera for track in stale],
                time=[track.last for track in stale],
                track=[track.name for track in stale],
            )
            for track in stale:
                track.stored_at = track.last

    def _end(self, view: _Camera, before: float) -> None:
        ended = [track for track in view.tracks.values() if track.last < before]
        if not ended:
            return
        self._store(ended)
        for track in ended:
            del view.tracks[track.name]
            if (identity := track.decision.identity) is not None:
                view.left[identity] = max(track.last, view.left.get(identity, -np.inf))
        began = min((track.first for track in view.tracks.values()), default=np.inf)
        view.left = {identity: last for identity, last in view.left.items() if last >= began}

    def _expire(self, now: float) -> None:
        before = now - self._forget_after
        for view in self._cameras.values():
            self._end(view, before)
            # A stored time lags behind its track, which must not expire early for that.
            self._store(track for track in view.tracks.values() if track.stored_at < before)
        self._gallery.discard(before=max(before, EARLIEST))
