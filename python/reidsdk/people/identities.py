"""`Identities`: one lasting number for each person, across tracks and cameras."""

import threading
import time as machine
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from math import inf
from numbers import Integral, Real

from numpy.typing import ArrayLike

from reidsdk.calibration.sightings import unit_rows
from reidsdk.closeable import Closeable
from reidsdk.errors import InputError
from reidsdk.gallery import Gallery
from reidsdk.labels import Name, Time, as_distinct_names, as_name, as_seconds
from reidsdk.models.card import Threshold, as_cosine
from reidsdk.people.live.clock import Clock
from reidsdk.people.live.roster import Correction, Merge, Roster
from reidsdk.people.live.tracks import Camera, Decision, Track
from reidsdk.ranking.arrays import as_integer, as_storable

_STORE_EVERY = 2.0
_MARGIN = 0.05


class Identities(Closeable):
    """Joins trackers' short-lived tracks into identities, which it keeps in a gallery of its own.

    A track's vectors are pooled, and compared with the identities so far. It is *matched* if one
    reaches the threshold and leads the rest by `margin`, and *new* if all fall short by `margin`.
    Otherwise it is *undecided*. Identities that later prove to be one person are merged, and a
    track that proves to be somebody else is corrected. Each camera has its own clock, and threads
    may share an `Identities`.

    Args:
        gallery: Holds an entry for each track, with its identity as the person.
        threshold: A plain cosine between tracks. By default the threshold and the cameras' casts
            are learnt from the tracks as they come.
        forget_after: Seconds after which an unseen track's vector is erased.
        track_timeout: Seconds after which a track that is missing from the frames has ended.
        min_observations: Views before any decision, unless frames are far apart.
        max_observations: Views after which the threshold alone decides.
        margin: In cosine. It is 0.05 with a given threshold, and 0 with a learnt one.
        on_merge: Called with each `Merge`, in order, before the call that made it returns.
        on_correction: The same for each `Correction`. A given threshold makes none.

    Raises:
        InputError: A setting is out of range, the threshold was fitted for single crops, or the
            gallery holds other entries.
    """

    def __init__(
        self,
        gallery: Gallery,
        threshold: float | Threshold | None = None,
        *,
        forget_after: float = 3600.0,
        track_timeout: float = 10.0,
        min_observations: int = 3,
        max_observations: int = 10,
        margin: float | None = None,
        on_merge: Callable[[Merge], object] | None = None,
        on_correction: Callable[[Correction], object] | None = None,
    ) -> None:
        if not isinstance(gallery, Gallery):
            raise InputError(f"gallery is {gallery!r:.80}; give a Gallery(':memory:', embedder)")
        if margin is None:
            margin = 0.0 if threshold is None else _MARGIN
        counts = min_observations, max_observations
        if not (all(isinstance(each, Integral) for each in counts) and 1 <= counts[0] <= counts[1]):
            raise InputError(
                f"min_observations is {min_observations} and max_observations {max_observations}; "
                "they must be whole numbers from 1, and in that order"
            )
        numbers = all(isinstance(each, Real) for each in (forget_after, track_timeout, margin))
        if not (numbers and forget_after > 0 and track_timeout > 0 and margin >= 0):
            raise InputError(
                f"forget_after ({forget_after}) and track_timeout ({track_timeout}) must be over 0 "
                f"seconds, and margin ({margin}) at least 0"
            )
        if isinstance(threshold, Threshold) and not threshold.pooled:
            raise InputError(
                "this threshold is for single crops, and would match too many strangers' tracks; "
                "leave it out, or fit one with `reidsdk threshold --pooled`"
            )
        for name, call in {"on_merge": on_merge, "on_correction": on_correction}.items():
            if not (call is None or callable(call)):
                raise InputError(f"{name} is {call!r:.80}; give a function of one argument")
        given = None if threshold is None else as_cosine(threshold)
        self._roster = Roster(gallery, given, forget_after)
        self._gallery = gallery
        self._forget_after = forget_after
        self._track_timeout = min(track_timeout, forget_after)
        self._min_observations, self._max_observations = counts
        self._margin = margin
        self._on_merge, self._on_correction = on_merge, on_correction
        self._cameras: dict[str, Camera] = {}
        self._closed = False
        self._lock = threading.RLock()
        self._catch_up()
        self._roster.honour_erasures()

    @property
    def threshold(self) -> float:
        """The threshold that was given, or the one that has been learnt so far."""
        return self._roster.learner.threshold

    def observe(
        self, camera: Name, tracks: Iterable[Name], vectors: ArrayLike, time: Time
    ) -> list[Decision]:
        """Takes the N `tracks` of a `camera`'s frame, with (N, D) `vectors`, and says who each is.

        `time` is in seconds, or an aware datetime, on that camera's own clock. Raises `InputError`
        for a track given twice, a zero or NaN vector or a bad time, and then changes nothing.
        """
        camera, stamp = as_name(camera, "camera"), as_seconds(time, "time")
        names = as_distinct_names(tracks, "track")
        views = unit_rows(as_storable(vectors, len(names), self._gallery.dimension), None)
        roster = self._roster
        with self._changing():
            self._closed = False
            view = self._advance(camera, stamp)
            view.end(view.clock.now - self._forget_after)
            seen, ended = view.see(
                names, views, roster.learner.clean, self.threshold, self._min_observations
            )
            for track in seen:
                if track.decision.identity:
                    roster.update(track)
            roster.forget(view.impostors())
            self._expire()
            self._finish(ended)
            if roster.learner.due:
                roster.review()
            grown = [t for t in seen if t.decision.identity and t.views >= 2 * t.reviewed_at]
            for track in grown:
                track.reviewed_at = track.views
            roster.reconsider([track.decision.identity for track in grown])

            least = 1 if view.sparse else self._min_observations
            patience = 0 if view.sparse else self._max_observations
            waiting = (t for t in seen if not t.decision.identity and t.views >= least)
            roster.decide({t: self._margin if t.views < patience else 0.0 for t in waiting})
            if ended or roster.untold or any(map(self._is_due, seen)):
                roster.save()
            return [track.decision for track in seen]

    def current(self, identity: int) -> int:
        """The number that `identity` has now, after any merges."""
        with self._lock:
            return self._roster.current(as_integer(identity, "identity"))

    def expire(self, now: Time | None = None) -> None:
        """Erases what is `forget_after` old. `observe` does too; call this while cameras rest.

        A track's age is taken by its camera's clock and by the machine's. `now` says that the
        cameras' time has come further than their last frames. Raises `InputError` if it is no
        moment near the tracks' dates.
        """
        stamp = -inf if now is None else as_seconds(now, "now")
        if now is not None:
            try:
                self._gallery.expire(now, dry_run=True)
            except InputError as error:
                raise InputError(
                    f"now is {now}, which is no moment near the tracks' dates; give the cameras' "
                    "time now, or leave it out"
                ) from error
        with self._changing():
            self._expire(stamp)
            self._roster.honour_erasures()
            if self._roster.learner.due:
                self._roster.review()
            self._roster.save()

    def close(self) -> None:
        """Ends every track, makes the last changes and stores it all. The gallery stays open."""
        if self._closed:
            return
        with self._changing():
            for view in self._cameras.values():
                self._finish(view.end(inf))
            self._roster.review()
            self._roster.save()
        self._closed = True

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Takes in erasures first, and tells of changes afterwards."""
        with self._lock:
            self._catch_up()
            yield
            while self._roster.untold:
                change = self._roster.untold.popleft()
                if isinstance(change, Merge) and self._on_merge:
                    self._on_merge(change)
                elif isinstance(change, Correction) and self._on_correction:
                    self._on_correction(change)

    def _catch_up(self) -> None:
        for track in self._roster.catch_up():
            view = self._cameras.get(track.camera)
            if view is None or (track.last > view.clock.now and not view.tracks):
                clock = Clock(track.stamp, track.last)
                self._cameras[track.camera] = Camera(track.camera, clock, self._track_timeout)

    def _advance(self, camera: str, stamp: float) -> Camera:
        if camera not in self._cameras:
            self._cameras[camera] = Camera(camera, Clock(stamp), self._track_timeout)
        view = self._cameras[camera]
        if view.clock.advance(stamp):
            rivals = (track.rival for track in view.tracks.values() if track.rival)
            for track in [*self._roster.memory.tracks(), *view.tracks.values(), *rivals]:
                if track.camera == camera and track.rewind(view.clock) and track.decision.identity:
                    self._roster.update(track)
        view.lead = max(each.clock.stamp for each in self._cameras.values())
        return view

    def _finish(self, ended: list[Track]) -> None:
        """Has the last word on tracks that have ended."""
        for track in ended:
            if not track.decision.identity and track.views >= self._min_observations:
                self._roster.decide({track: 0.0})
        identities = [track.decision.identity for track in ended if track.decision.identity]
        self._roster.learner.note(len(identities))
        self._roster.reconsider(identities)

    def _is_due(self, track: Track) -> bool:
        every = min(_STORE_EVERY, self._forget_after / 2)
        return bool(track.decision.identity) and track.last - track.stored_at >= every

    def _expire(self, now: float = -inf) -> None:
        heard_before, limits = machine.time() - self._forget_after, {}
        for name, view in self._cameras.items():
            limits[name] = view.clock.sure + max(0.0, now - view.lead) - self._forget_after
            view.end(limits[name], heard_before)
        self._roster.forget(self._roster.memory.older(limits, heard_before))
