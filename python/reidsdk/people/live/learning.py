"""The cameras' casts and the threshold, learnt again and again from the remembered tracks."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from reidsdk.calibration.sightings import unit_rows
from reidsdk.calibration.site import Site
from reidsdk.labels import Names
from reidsdk.people.grouping import group
from reidsdk.people.live.tracks import Track
from reidsdk.ranking.linkage import Floats, Rows

# A few tracks say little of how alike strangers are. So the threshold starts strict, and this
# start weighs as much as so many tracks.
_START, _START_WEIGHT = 0.5, 10
# Where this many tracks are all one person's, the cast has taken in part of that person's look and
# lowered every cosine. The strict start would then split them.
_ALONE = 4
# Fewer tracks show their people's looks more than any camera's cast.
_LEAST = 3
# Learning again when this share of the tracks has changed keeps its cost a track constant.
_CHANGE = 0.25
# A camera's cast moves fastest over its first tracks.
_EARLY_COUNTS = (4, 16)
_SAME_THRESHOLD = 0.005


class Learner:
    """Holds the site and the threshold. A `given` threshold is for plain cosines, so it stays."""

    def __init__(self, given: float | None) -> None:
        self.fixed = given is not None
        self.threshold = _START if given is None else given
        self._site: Site | None = None
        self._counts: Counter[str] = Counter()
        self._changes = self._wait = 0

    @property
    def due(self) -> bool:
        """Whether enough has changed to learn again."""
        return self._changes > self._wait

    def note(self, changes: int, new_in: str | None = None) -> None:
        """Counts tracks that ended or were forgotten, or a new one in a camera."""
        self._changes += changes
        if new_in is not None:
            self._counts[new_in] += 1
            if self._counts[new_in] in _EARLY_COUNTS:
                self._wait = 0

    def learn(self, tracks: Sequence[Track]) -> Rows | None:
        """Learns from these tracks alone, so that nothing stays of those who were erased.

        Returns each track's person as `group` finds them, unless there is nothing to learn.
        """
        self._changes, self._wait = 0, int(_CHANGE * len(tracks))
        if self.fixed:
            return None
        self._site, self.threshold = None, _START
        if len(tracks) < _LEAST:
            return None
        vectors = np.array([track.pooled for track in tracks])
        cameras = [track.camera for track in tracks]
        spans = [(track.first, track.last) for track in tracks]
        self._site = Site.fit(vectors, cameras, threads=1)
        self._counts |= Counter(cameras)
        grouped = partial(group, vectors, None, cameras, spans=spans, threads=1)
        found = grouped()
        weight = 0 if found.count == 1 and len(tracks) >= _ALONE else _START_WEIGHT
        self.threshold += (found.threshold - _START) * len(tracks) / (len(tracks) + weight)
        if abs(self.threshold - found.threshold) > _SAME_THRESHOLD:
            found = grouped(threshold=self.threshold)
        return found.people

    def clean(self, vectors: Floats, cameras: Names) -> Floats:
        """Unit vectors without their cameras' casts."""
        return self._site.apply(vectors, cameras) if self._site else unit_rows(vectors, None)
