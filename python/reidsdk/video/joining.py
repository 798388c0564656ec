"""Joining pieces into tracks, where motion and looks together leave no doubt."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from reidsdk.video.boxes import Floats
from reidsdk.video.pieces import DOUBT, Piece

MAX_GAP = 4.0  # seconds hidden. Whoever is away for longer is for `group` to recognise.
_FAR = -3.0  # Log odds of motion under which a join is not considered.
# Likeness runs from 0, for the usual cosine between strangers in this video, to 1.
_EVEN = 0.35  # The likeness that speaks neither for a join nor against it.
_SLOPE = 20.0  # Log odds for each unit of likeness, between good crops.
_POOR = 0.2  # The quality, summed over crops, at which looks count for half.
_STRANGERS, _STRANGERS_WEIGHT = 0.3, 5  # Their cosine until some are seen, worth so many pairs.
_LEVELS = (10.0, 8.0, 6.0, 5.0, 4.0, 3.0, 3.0)  # The log odds that each round asks of a join.


@dataclass(eq=False)
class _Chain:
    """Pieces by their numbers, in order, and their vectors summed by quality."""

    pieces: list[int]
    frames: set[int]
    total: Floats | float
    weight: float


def join(pieces: list[Piece]) -> list[list[Piece]]:
    """Sorts embedded pieces into tracks. Each track's pieces, and the tracks, are in order of time.

    The surest joins are made first, so that a doubtful one is judged on all the crops on each side.
    """
    pieces = sorted(pieces, key=lambda piece: piece.sightings[0].time)
    chains = [_begin(number, piece) for number, piece in enumerate(pieces)]
    starts = [piece.sightings[0].time for piece in pieces]
    strangers = _stranger_cosine(pieces, chains, starts)
    motion = _possible_joins(pieces, starts)
    after, before = defaultdict(list), defaultdict(list)
    for first, second in motion:
        after[first].append(second)
        before[second].append(first)

    def odds(first: int, second: int) -> float:
        one, other = chains[first], chains[second]
        if one is other or not one.frames.isdisjoint(other.frames):
            return -np.inf
        if not (one.weight and other.weight):
            return motion[first, second]
        likeness = (_cosine(one, other) - strangers) / (1 - strangers)
        least = min(one.weight, other.weight)
        return motion[first, second] + _SLOPE * (likeness - _EVEN) * least / (least + _POOR)

    def best_rival(first: int, second: int) -> float:
        """The best other join of either piece that this one would rule out."""
        rivals = [(first, each, each, second) for each in after[first]]
        rivals += [(each, second, each, first) for each in before[second]]
        return max(
            (
                odds(one, other)
                for one, other, rival, own in rivals
                if chains[rival] is not chains[own]
                and not chains[rival].frames.isdisjoint(chains[own].frames)
            ),
            default=-np.inf,
        )

    open_joins = list(motion)
    for level in _LEVELS:
        scores = {pair: score for pair in open_joins if (score := odds(*pair)) > -np.inf}
        open_joins = sorted(scores, key=scores.__getitem__, reverse=True)
        for pair in open_joins:
            if scores[pair] < level or (score := odds(*pair)) < level:
                continue
            one, other = chains[pair[0]], chains[pair[1]]
            order = sorted(one.pieces + other.pieces)
            steps = [step for step in pairwise(order) if chains[step[0]] is not chains[step[1]]]
            fits = pair in steps and all(step in motion for step in steps)
            if fits and score - best_rival(*pair) >= DOUBT:
                joined = _Chain(
                    order,
                    one.frames | other.frames,
                    one.total + other.total,
                    one.weight + other.weight,
                )
                for number in order:
                    chains[number] = joined
    return [[pieces[number] for number in chain.pieces] for chain in dict.fromkeys(chains)]


def _begin(number: int, piece: Piece) -> _Chain:
    frames = {each.frame for each in piece.sightings}
    if not len(piece.vectors):
        return _Chain([number], frames, 0.0, 0.0)
    quality = np.array([each.quality for each in piece.best])
    return _Chain([number], frames, quality @ piece.vectors, quality.sum())


def _cosine(one: _Chain, other: _Chain) -> float:
    """The mean over pairs of crops, which does not grow with their number as a centroid's does."""
    return float(np.dot(one.total, other.total)) / (one.weight * other.weight)


def _stranger_cosine(pieces: list[Piece], chains: list[_Chain], starts: list[float]) -> float:
    """People who are seen at once are strangers, and show what this model gives for those here."""
    cosines = [
        _cosine(chains[first], chains[second])
        for first, piece in enumerate(pieces)
        for second in range(first + 1, bisect_right(starts, piece.sightings[-1].time))
        if chains[first].weight and chains[second].weight
    ]
    return min(float(np.median(cosines + [_STRANGERS] * _STRANGERS_WEIGHT)), 0.99)


def _possible_joins(pieces: list[Piece], starts: list[float]) -> dict[tuple[int, int], float]:
    """The log odds, by motion, that one piece goes on as a later one."""
    times = np.array(starts)
    boxes = np.array([piece.sightings[0].steady for piece in pieces])
    joins: dict[tuple[int, int], float] = {}
    for first, piece in enumerate(pieces):
        end = piece.sightings[-1].time
        low, high = bisect_right(starts, end), bisect_right(starts, end + MAX_GAP)
        odds = piece.course.odds(times[low:high], boxes[low:high])
        joins |= {(first, low + at): odds[at] for at in np.flatnonzero(odds > _FAR).tolist()}
    return joins
