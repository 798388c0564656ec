"""One camera's tracks: which views belong together, and when a track has ended."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

import numpy as np

from reidsdk.people.live.clock import Clock
from reidsdk.ranking.linkage import Floats

KEY_PREFIX = "identities/"

# A view is a stranger's if it is less like its track than this share of the track's usual
# likeness, and below the threshold too. After a long gap the tracker's word counts for less.
_SHARE, _SHARE_AFTER_GAP = 0.6, 0.8
_USUAL_LIKENESS = 0.75


class Decision(NamedTuple):
    """Who a track is. `identity` is None while undecided; `similarity` is the best score found."""

    status: Literal["matched", "new", "undecided"]
    identity: int | None = None
    similarity: float | None = None


UNDECIDED = Decision("undecided")


@dataclass(eq=False, slots=True)
class Track:
    """The sum of a person's unit views under one of a tracker's numbers.

    `first` and `last` are on the camera's `Clock`. `stamp` is the camera's own stamp for `last`,
    and `heard` the machine's time then. `were` holds the identities that it had before merges.
    """

    camera: str
    name: str
    first: float
    pooled: Floats
    last: float = 0.0
    stamp: float = 0.0
    heard: float = 0.0
    key: str = field(default_factory=lambda: KEY_PREFIX + secrets.token_hex(8))
    decision: Decision = UNDECIDED
    were: tuple[int, ...] = ()
    views: int = 0
    latest: Floats | None = None
    likeness: float = _USUAL_LIKENESS
    decided_at: float = 0.0
    reviewed_at: int = 0
    stored_at: float = -inf
    erased: bool = False
    # The latest views, if they look like somebody else: a passing occlusion, or a new person.
    rival: "Track | None" = None

    def add(self, view: Floats, clock: Clock) -> None:
        self.last, self.stamp, self.heard = clock.now, clock.stamp, time.time()
        if not self.erased:
            pooled = self.pooled + view
            self.pooled, self.latest = pooled if pooled.any() else view, view
            self.views += 1

    def rewind(self, clock: Clock) -> bool:
        """Takes back the time that a false leap of the clock gave it. True if there was any."""
        if self.last <= clock.now:
            return False
        self.first, self.last = min(self.first, clock.before), clock.before
        self.decided_at, self.stored_at = min(self.decided_at, self.last), -inf
        self.stamp = clock.stamp - (clock.now - clock.before)
        return True

    def erase(self) -> None:
        """Drops its vectors. It stays undecided for as long as the tracker follows it."""
        self.pooled, self.latest, self.rival = np.ones_like(self.pooled), None, None
        self.erased, self.decision, self.views = True, UNDECIDED, 0


@dataclass(eq=False)
class Camera:
    """A camera's live tracks. `lead` is the latest stamp of any camera when it was last heard."""

    name: str
    clock: Clock
    timeout: float
    tracks: dict[str, Track] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.lead = self.clock.stamp

    @property
    def sparse(self) -> bool:
        """Whether frames are too far apart to wait for a track's next view."""
        return 2 * self.clock.interval >= self.timeout

    def end(self, before: float, heard_before: float = -inf) -> list[Track]:
        """Ends the tracks last seen before either time, the camera's or the machine's."""
        ended = [
            track
            for track in self.tracks.values()
            if (latest := track.rival or track).last < before or latest.heard < heard_before
        ]
        for track in ended:
            del self.tracks[track.name]
        return ended

    def see(
        self,
        names: Sequence[str],
        views: Floats,
        clean: Callable[[Floats, str], Floats],
        threshold: float,
        least_views: int,
    ) -> tuple[list[Track], list[Track]]:
        """Gives each view to its track. Returns those tracks, and the ones that have ended.

        A track ends when it has missed a frame and `timeout` has passed, or when `least_views`
        in a row under its number look like somebody else.
        """
        clock = self.clock
        ended = self.end(min(clock.before, clock.now - self.timeout))
        known = [
            self.tracks.get(name) or Track(self.name, name, clock.now, np.zeros_like(view))
            for name, view in zip(names, views, strict=True)
        ]
        seen = []
        scores = self._compare(known, views, clean)
        for track, view, (own, rivals) in zip(known, views, scores, strict=True):
            gap = clock.now - track.last > self.timeout
            bar = min(threshold, track.likeness * (_SHARE_AFTER_GAP if gap else _SHARE))
            if track.rival:
                bar = max(bar, rivals)
            # One view is too little to judge another by, and has no identity to pass on.
            judged = track.views > 1 or (track.views and (gap or track.decision.identity))
            if judged and own < bar:
                rival = track.rival or Track(self.name, track.name, clock.now, np.zeros_like(view))
                track.rival = rival
                if gap or self.sparse or rival.views + 1 >= least_views:
                    ended.append(track)
                    self.tracks[track.name], track.rival = rival, None
                taker = rival
            else:
                if track.views:
                    track.likeness += (own - track.likeness) / (track.views + 1)
                self.tracks[track.name], track.rival = track, None
                taker = track
            taker.add(view, clock)
            seen.append(taker)
        return seen, ended

    def impostors(self) -> list[Track]:
        """When a lost track comes back, whoever took its identity meanwhile is somebody else."""
        holders: dict[int, list[Track]] = {}
        found = []
        for track in sorted(self.tracks.values(), key=lambda each: each.decided_at):
            if identity := track.decision.identity:
                earlier = holders.setdefault(identity, [])
                if any(each.last >= track.first and track.last >= each.first for each in earlier):
                    found.append(track)
                else:
                    earlier.append(track)
        return found

    def _compare(
        self, tracks: Sequence[Track], views: Floats, clean: Callable[[Floats, str], Floats]
    ) -> list[tuple[float, float]]:
        """Each view's cosine with its track, whole or as last seen, and with the track's rival."""
        if not tracks:
            return []
        sets = [
            (view, each.pooled, each.latest, (each.rival or each).pooled)
            if each.latest is not None
            else (view,) * 4
            for each, view in zip(tracks, views, strict=True)
        ]
        rows = clean(np.reshape(sets, (4 * len(sets), -1)), self.name).reshape(len(sets), 4, -1)
        scores = np.einsum("td,tkd->tk", rows[:, 0], rows[:, 1:]).tolist()
        return [(max(whole, latest), rivals) for whole, latest, rivals in scores]
