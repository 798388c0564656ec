"""Thresholds that mean "same person", at a chosen rate of false matches per search."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.calibration.sightings import camera_codes
from reidsdk.chunks import slices
from reidsdk.datasets import Crop, Dataset
from reidsdk.errors import InputError
from reidsdk.labels import Name, as_names
from reidsdk.models.card import ModelCard, Threshold
from reidsdk.progress import Progress
from reidsdk.ranking import Index
from reidsdk.ranking.arrays import as_storable

# Crops of two look-alikes match again and again, so evidence is counted in pairs of people.
# Thirty errors are the usual least from which to estimate a rate.
MIN_PAIRS = 30
MIN_PEOPLE = 9  # The fewest who make that many pairs.
MAX_QUERIES = 20_000
# Separation must lead chance by this much, and by 2.6 standard errors of a person's uniform draw.
_LEAST_LEAD, _LUCK = 0.1, 0.75
_BINS = 2**17
_BLOCK_SCORES = 2**24


@dataclass(frozen=True, eq=False)
class Scores:
    """The best cosine that a search finds, for a stranger and for a person who is in the gallery.

    `strangers` and `known` are the shares of searches in equal bins from -1 to 1. `rate_scale` is
    how many times larger the gallery is than the sample. `evidence` is the highest bin that
    `MIN_PAIRS` pairs of different people reach. `separation` is the chance that a crop is nearer to
    its own person's crops than to as many of other people's: 0.5 for a model that knows nothing.
    """

    gallery_size: int
    crops: int
    people: int
    rate_scale: float
    evidence: int
    pooled: bool
    separation: float
    strangers: NDArray[np.float64] = field(repr=False)
    known: NDArray[np.float64] = field(repr=False)

    @property
    def lowest_rate(self) -> float:
        """The lowest false-match rate that the sample can support."""
        return float(_tail(self.strangers)[self.evidence] * self.rate_scale)

    def threshold(self, false_match_rate: float = 0.01) -> Threshold:
        """The lowest cosine that a stranger reaches in at most this share of searches.

        Raises `InputError` if the sample is too small for the rate, or if known people would pass
        hardly more often than strangers.
        """
        check_rate(false_match_rate)
        if self.separation < 0.5 + max(_LEAST_LEAD, _LUCK / math.sqrt(self.people)):
            raise InputError(
                f"the model does not tell these {self.people:,} people apart: a crop is nearer to "
                f"its own person than to others {self.separation:.0%} of the time, and chance "
                "gives 50%. Check that each label is one person, and that the crops are upright "
                "and show one person each"
            )
        if false_match_rate < self.lowest_rate:
            lowest = _rounded_up(self.lowest_rate)
            raise InputError(
                f"{self.crops:,} crops of {self.people:,} people are too few for a false-match "
                f"rate of {false_match_rate:g} in a gallery of {self.gallery_size:,}: under "
                f"{MIN_PAIRS} pairs of people would match falsely. Label more people, or ask for "
                + (f"a rate of {lowest:g} or more, or " if lowest < 1 else "a higher rate in ")
                + "a smaller gallery"
            )
        first = np.count_nonzero(_tail(self.strangers) * self.rate_scale > false_match_rate)
        threshold = Threshold(
            similarity=2 * int(first) / _BINS - 1,
            false_match_rate=float(false_match_rate),
            gallery_size=self.gallery_size,
            true_match_rate=min(1.0, float(self.known[first:].sum())),
            pooled=self.pooled,
        )
        check_useful(threshold)
        return threshold


def measure_scores(
    vectors: ArrayLike,
    people: Iterable[Name],
    *,
    gallery_size: int,
    cameras: Iterable[Name | None] | None = None,
    pooled: bool = False,
    device: str = "cpu",
    threads: int | None = None,
    progress: Progress | None = None,
) -> Scores:
    """Searches for each labelled crop among the others, as a stranger and as a known person.

    Vectors do not show whether the model was trained on these people; `fit_threshold`, which has
    the pictures, checks.

    Args:
        vectors: (N, D).
        people, cameras: One for each row. A known person meets their own crops, from other
            cameras if there are any.
        gallery_size: How many crops of other people a stranger meets. The average over all such
            draws is exact.
        pooled: Measures tracks, for `Identities`: a person's crops from one camera are one track.
        device, threads: As for `Index`.
        progress: Called with the searches done and their total.

    Raises:
        InputError: There are fewer than nine people, or a label is missing.
    """
    check_size(gallery_size)
    person = np.unique(as_names(people, "person"), return_inverse=True)[1]
    rows = as_storable(vectors, len(person), None)
    camera = camera_codes(cameras, len(person))[1]
    crops = len(rows)
    if pooled and crops:
        rows, person, camera = _tracks(rows, person, camera)
    sizes = np.bincount(person)
    if np.count_nonzero(sizes > 1) < MIN_PEOPLE:
        raise InputError(
            f"{crops:,} crops of {len(sizes):,} people are too few for a threshold; label "
            "nine people at the very least, with several crops of each"
        )
    order = np.argsort(person, kind="stable")
    rows, person, camera = rows[order], person[order], camera[order]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    queries = np.linspace(0, len(rows) - 1, min(len(rows), MAX_QUERIES)).round().astype(np.int64)

    @cache
    def chances(others: int) -> NDArray[np.float64]:
        return _chance_of_being_best(others, min(gallery_size, others))

    index = Index(rows, device=device, threads=threads)
    strangers, known = np.zeros(_BINS), np.zeros(_BINS)
    wins, searches = np.zeros(len(sizes)), np.zeros(len(sizes))
    pairs: dict[tuple[int, int], float] = {}
    for part in slices(len(queries), max(1, _BLOCK_SCORES // len(rows))):
        block = queries[part]
        for query, distances in zip(block, index.distances(rows[block]), strict=True):
            who = int(person[query])
            own = slice(starts[who], starts[who + 1])
            mates = np.arange(own.start, own.stop) != query
            if (elsewhere := camera[own] != camera[query]).any():
                mates = elsewhere
            best = distances[own][mates].min(initial=np.inf)
            distances[own] = np.inf
            others = len(rows) - int(sizes[who])
            if mates.any():
                known[_bin(best)] += 1
                wins[who] += (1 - np.count_nonzero(distances <= best) / others) ** mates.sum()
                searches[who] += 1
            weights = chances(others)
            nearest = np.sort(np.partition(distances, len(weights) - 1)[: len(weights)])
            np.add.at(strangers, _bin(nearest), weights)
            pairs = _closest_pairs(pairs, who, person, distances)
        if progress:
            progress(part.stop, len(queries))

    # A gallery n times the sample is n galleries of its size, so at most n times as many match.
    scale = np.maximum(1, gallery_size / (len(rows) - sizes[person[queries]])).mean()
    return Scores(
        gallery_size=int(gallery_size),
        crops=crops,
        people=len(sizes),
        rate_scale=float(scale),
        evidence=int(_bin(max(pairs.values()))),
        pooled=pooled,
        separation=float(np.mean(wins[searches > 0] / searches[searches > 0])),
        strangers=strangers / strangers.sum(),
        known=known / max(1, known.sum()),
    )


def calibration_crops(dataset: Dataset) -> list[Crop]:
    """The crops to measure scores on: the test split if there is one, and otherwise all."""
    crops = dict.fromkeys(dataset.query + dataset.gallery or dataset.train)
    # Market-1501's distractors are scraps of the labelled people, and so no strangers to them.
    return [c for c in crops if (dataset.name, c.person) != ("Market-1501", "0000")]


def threshold_for(
    card: ModelCard, gallery_size: int, false_match_rate: float = 0.01, *, pooled: bool = False
) -> Threshold:
    """The lowest of `card`'s thresholds that keeps to `false_match_rate` at `gallery_size`.

    `pooled` asks for one that was fitted on tracks. A model's defaults serve only until one has
    been fitted. Raises `InputError` if the card has none.
    """
    check_rate(false_match_rate)
    own = [each for each in card.thresholds if not each.default]
    offered = own if any(each.pooled == pooled for each in own) else card.thresholds
    fitting = [
        each
        for each in offered
        if each.pooled == pooled
        and each.false_match_rate * max(1, gallery_size / each.gallery_size) <= false_match_rate
    ]
    if not fitting:
        held = ", ".join(
            f"{each.false_match_rate:g} at {each.gallery_size:,}{' pooled' * each.pooled}"
            for each in offered
        )
        raise InputError(
            f"the model {card.name!r} has no threshold for a false-match rate of "
            f"{false_match_rate:g} in a gallery of {gallery_size:,} (it has {held or 'none'}); "
            "give the model file that holds one, or fit one on crops from your "
            f"cameras: reidsdk threshold DATA --rate {false_match_rate:g} --gallery-size "
            f"{max(1, gallery_size)}{' --pooled' * pooled}"
        )
    return min(fitting, key=lambda each: each.similarity)


def _tracks(
    rows: NDArray[np.float32], person: NDArray[np.intp], camera: NDArray[np.intp]
) -> tuple[NDArray[np.float32], NDArray[np.intp], NDArray[np.intp]]:
    """Pools each person's crops by camera, or in two halves where one camera took them all."""
    order = np.lexsort((camera, person))
    rows, person, camera = rows[order], person[order], camera[order]
    first, end = np.searchsorted(person, person), np.searchsorted(person, person, "right")
    half = 2 * np.arange(len(rows)) >= first + end
    camera = np.where(camera[first] == camera[end - 1], half, camera)
    starts = np.flatnonzero(np.diff(person, prepend=-1) | np.diff(camera, prepend=-1))
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return np.add.reduceat(units, starts), person[starts], camera[starts]


def _chance_of_being_best(others: int, drawn: int) -> NDArray[np.float64]:
    """For j = 0, 1, ...: the chance that the j-th nearest of `others` is the nearest one drawn."""
    j = np.arange(others - drawn + 1)
    passed = np.concatenate([[1], np.cumprod(1 - drawn / (others - j[:-1]))])
    chances: NDArray[np.float64] = (passed * drawn / (others - j))[passed > 1e-6]
    return chances


def _closest_pairs(
    pairs: dict[tuple[int, int], float],
    who: int,
    person: NDArray[np.intp],
    distances: NDArray[np.float32],
) -> dict[tuple[int, int], float]:
    """Keeps the `MIN_PAIRS` pairs of people with the least distance between any two crops."""
    limit = max(pairs.values()) if len(pairs) == MIN_PAIRS else np.inf
    for row in np.flatnonzero(distances < limit).tolist():
        pair = (min(who, int(person[row])), max(who, int(person[row])))
        pairs[pair] = min(pairs.get(pair, np.inf), float(distances[row]))
    return dict(heapq.nsmallest(MIN_PAIRS, pairs.items(), key=lambda item: item[1]))


def _bin(distances: ArrayLike) -> NDArray[np.intp]:
    places = (2 - np.asarray(distances, np.float64)) * (_BINS / 2)
    return np.asarray(np.clip(places, 0, _BINS - 1), np.intp)


def _tail(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.cumsum(shares[::-1])[::-1]


def _rounded_up(value: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return (math.floor(value / unit) + 1) * unit


def check_rate(rate: object) -> None:
    """Refuses what is not a false-match rate."""
    if not (isinstance(rate, Real) and 0 < float(rate) < 1):
        raise InputError(f"the false-match rate is {rate!r}; give a share, such as 0.01 for 1 %")


def check_useful(threshold: Threshold) -> None:
    """Refuses a threshold that known people pass hardly more often than strangers."""
    rate = threshold.false_match_rate
    if threshold.true_match_rate < min(2 * rate, (1 + rate) / 2):
        raise InputError(
            f"a threshold of {threshold.similarity:.4f} lets through {rate * 100:g}% of strangers "
            f"and only {threshold.true_match_rate:.1%} of known people in a gallery of "
            f"{threshold.gallery_size:,}, so it does not tell them apart; use a smaller gallery, "
            "or a model that suits these cameras"
        )


def check_size(size: object) -> None:
    """Refuses what is not a gallery's size."""
    if not (isinstance(size, Integral) and int(size) >= 1):
        raise InputError(f"the gallery size is {size!r}; give the number of entries, 1 or more")
