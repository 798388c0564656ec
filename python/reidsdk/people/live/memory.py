"""The decided tracks as rows of arrays, and the identities that they make."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from reidsdk.calibration.clusters import least_cosine, merge_score
from reidsdk.calibration.sightings import sums
from reidsdk.chunks import slices
from reidsdk.people.live.learning import Learner
from reidsdk.people.live.tracks import Track
from reidsdk.ranking.linkage import Floats, Rows

_LABELS = np.dtype(
    [("identity", "i8"), ("camera", "i8"), ("first", "f8"), ("last", "f8"), ("heard", "f8")]
)
_BLOCK = 256


class Memory:
    """Scores a track, or an identity, against every identity that it could be."""

    def __init__(self, dimension: int, learner: Learner) -> None:
        self._learner = learner
        self._rows: dict[Track, int] = {}
        self._tracks: list[Track] = []
        self._cameras: dict[str, int] = {}
        self._labels = np.empty(0, _LABELS)
        self._vectors = np.empty((0, dimension), np.float32)
        self._stale: dict[Track, None] = {}
        self._numbered: tuple[Rows, Rows] | None = None
        self._seen_by = np.empty((2, 0), np.int64)

    def tracks(self, identity: int | None = None) -> list[Track]:
        """Every track, oldest first, or those of one identity."""
        if identity is None:
            return list(self._rows)
        return self._where(self._used()["identity"] == identity)

    def put(self, track: Track) -> None:
        """Takes in a decided track, or its latest views and identity."""
        row = self._rows.setdefault(track, len(self._rows))
        if row == len(self._labels):
            self._labels = np.resize(self._labels, 2 * row + 1)
            self._vectors = np.pad(self._vectors, ((0, row + 1), (0, 0)))
        if row == len(self._tracks):
            self._tracks.append(track)
            self._numbered = None
        elif self._labels["identity"][row] != track.decision.identity:
            self._numbered = None
        camera = self._cameras.setdefault(track.camera, len(self._cameras))
        self._labels[row] = track.decision.identity, camera, track.first, track.last, track.heard
        self._stale[track] = None

    def drop(self, tracks: Iterable[Track]) -> None:
        for track in tracks:
            row, moved = self._rows.pop(track), self._tracks.pop()
            end = len(self._tracks)
            if moved is not track:
                self._tracks[row], self._rows[moved] = moved, row
                self._labels[row], self._vectors[row] = self._labels[end], self._vectors[end]
            self._vectors[end] = 0
            self._stale.pop(track, None)
            self._numbered = None

    def learn(self) -> list[list[Track]] | None:
        """Learns the site again, and takes the new casts out of every row.

        Returns each person's tracks as they now seem, whatever the order in which they came.
        """
        tracks = sorted(self._tracks, key=lambda each: (each.camera, each.first, each.name))
        self._stale = dict.fromkeys(tracks)
        if (found := self._learner.learn(tracks)) is None:
            return None
        people: list[list[Track]] = [[] for _ in range(found.max() + 1)]
        for track, person in zip(tracks, found.tolist(), strict=True):
            people[person].append(track)
        return people

    def older(self, limits: Mapping[str, float], heard_before: float) -> list[Track]:
        """The tracks last seen before their camera's limit, or before a time of the machine's."""
        labels, each = self._used(), np.array([limits[name] for name in self._cameras])
        return self._where(
            (labels["last"] < each[labels["camera"]]) | (labels["heard"] < heard_before)
        )

    def choices(self, track: Track, count: int, since: float) -> list[tuple[float, int]]:
        """The `count` best (score, identity) for an undecided track, with the best last.

        Whoever its camera saw at once with it is no choice, and that camera's tracks from before
        `since` do not count.
        """
        labels, (numbers, codes) = self._used(), self._numbering()
        query = self._learner.clean(track.pooled[None], track.camera)[0]
        cosines = self._clean() @ query
        here = labels["camera"] == self._cameras.get(track.camera, -1)
        counted = ~here | (labels["last"] >= since)
        if self._learner.fixed:  # A fitted threshold is for the best of a gallery's tracks.
            scores = np.full(len(numbers), -np.inf)
            np.maximum.at(scores, codes[counted], cosines[counted].astype(np.float64))
        else:
            means = _means(cosines[counted], codes[counted], len(numbers))
            scores = self._scores(means, np.array([self._cameras.get(track.camera, -1)]))
        scores[codes[here & _overlap(labels, track.first, track.last)]] = -np.inf
        best = np.argsort(-scores, kind="stable")[:count][::-1]
        return [(float(scores[at]), int(numbers[at])) for at in best if scores[at] > -np.inf]

    def partner(self, identity: int, least: float) -> tuple[float, int] | None:
        """The (score, identity) most like this one, if any scores `least` and may be merged."""
        labels, (numbers, codes), vectors = self._used(), self._numbering(), self._clean()
        own = labels["identity"] == identity
        if not own.any():
            return None
        means = _means(vectors @ vectors[own].mean(axis=0), codes, len(numbers))
        scores = self._scores(means, np.unique(labels["camera"][own]))
        passing = np.flatnonzero((scores >= least) & (numbers != identity))
        ours = labels[own][:, None]
        for at in passing[np.argsort(-scores[passing], kind="stable")]:
            theirs = labels[codes == at]
            at_once = _overlap(theirs, ours["first"], ours["last"])
            if not (at_once & (theirs["camera"] == ours["camera"])).any():
                return float(scores[at]), int(numbers[at])
        return None

    def alike(self, least: float) -> list[int]:
        """The identities that may score `least` with another, the most alike first."""
        least = least if self._learner.fixed else least_cosine(least)
        numbers, codes = self._numbering()
        means = sums(self._clean(), codes) / np.bincount(codes)[:, None].astype(np.float32)
        best = np.empty(len(means))
        for block in slices(len(means), _BLOCK):
            scores = means[block] @ means.T
            np.fill_diagonal(scores[:, block.start :], -np.inf)
            best[block] = scores.max(axis=1)
        return [int(numbers[at]) for at in np.argsort(-best, kind="stable") if best[at] >= least]

    def _used(self) -> NDArray[np.void]:
        return self._labels[: len(self._tracks)]

    def _where(self, mask: NDArray[np.bool_]) -> list[Track]:
        return [self._tracks[row] for row in np.flatnonzero(mask)]

    def _numbering(self) -> tuple[Rows, Rows]:
        """The distinct identities, and each row's place among them."""
        if self._numbered is None:
            self._numbered = np.unique(self._used()["identity"], return_inverse=True)
            count = max(1, len(self._cameras))
            pairs = np.unique(self._numbered[1] * count + self._used()["camera"])
            self._seen_by = np.array(np.divmod(pairs, count))
        return self._numbered

    def _scores(self, means: NDArray[np.float64], cameras: Rows) -> NDArray[np.float64]:
        """Each identity's mean cosine with a group that these cameras saw, as `group` scores it."""
        if self._learner.fixed:
            return means
        identity, camera = self._seen_by
        theirs = np.bincount(identity, minlength=len(means)).astype(np.float64)
        both = np.bincount(identity, np.isin(camera, cameras), len(means)).astype(np.float64)
        either, fewer = theirs + len(cameras) - both, np.minimum(theirs, len(cameras))
        passable = means >= least_cosine(self._learner.threshold)
        return np.where(passable, merge_score(means, both, either, fewer), means)

    def _clean(self) -> Floats:
        if stale := list(self._stale):
            pooled = np.array([track.pooled for track in stale])
            cleaned = self._learner.clean(pooled, [track.camera for track in stale])
            self._vectors[[self._rows[track] for track in stale]] = cleaned
            self._stale.clear()
        return self._vectors[: len(self._tracks)]


def _means(values: Floats, codes: Rows, count: int) -> NDArray[np.float64]:
    """The mean of each code's values, or minus infinity where it has none."""
    sizes = np.bincount(codes, minlength=count)
    return np.where(sizes, np.bincount(codes, values, count) / np.maximum(sizes, 1), -np.inf)


def _overlap(labels: NDArray[np.void], first: object, last: object) -> NDArray[np.bool_]:
    overlapping: NDArray[np.bool_] = (labels["last"] >= first) & (labels["first"] <= last)
    return overlapping
