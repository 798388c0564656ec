"""The cameras' casts and the threshold, learnt again and again from the remembered tracks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from reidsdk.calibration.sightings import unit_rows
from reidsdk.calibration.site import Site
from reidsdk.labels import Names
from reidsdk.people.grouping import group
from reidsdk.people.live.tracks import Track
from reidsdk.ranking.linkage import Floats

# A wrong match cannot be undone, and a missed one is mended by a merge. So the threshold starts
# strict, and this start weighs as much as so many tracks.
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
_THRESHOLD_SAMPLE = 4096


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

    def learn(self, tracks: Sequence[Track]) -> None:
        """Learns from these tracks alone, so that nothing stays of those who were erased."""
        self._changes, self._wait = 0, int(_CHANGE * len(tracks))
        if self.fixed:
            return
        self._site, self.threshold = None, _START
        if len(tracks) >= _LEAST:
            vectors = np.array([track.pooled for track in tracks])
            cameras = [track.camera for track in tracks]
            self._site = Site.fit(vectors, cameras, threads=1)
            some = slice(-_THRESHOLD_SAMPLE, None)
            spans = [(track.first, track.last) for track in tracks[some]]
            found = group(vectors[some], None, cameras[some], spans=spans, threads=1)
            weight = 0 if found.count == 1 and len(tracks) >= _ALONE else _START_WEIGHT
            self.threshold += (found.threshold - _START) * len(tracks) / (len(tracks) + weight)
            self._counts |= Counter(cameras)

    def clean(self, vectors: Floats, cameras: Names) -> Floats:
        """Unit vectors without their cameras' casts."""
        return self._site.apply(vectors, cameras) if self._site else unit_rows(vectors, None)
