"""Scores a data set's test split from its vectors, as a whole and in its parts."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reidsdk.datasets import Crop, Dataset
from reidsdk.embedding import FileVectors
from reidsdk.errors import DatasetError
from reidsdk.evaluation.metrics import Protocol, Report, evaluate
from reidsdk.ranking import Index, Rerank

MAX_CAMERAS = 16
# A stored figure is read later without its sample, and a tuned setting follows the sample's luck.
LEAST_TO_KEEP = 20


def too_few_people(dataset: Dataset, least: int = LEAST_TO_KEEP) -> str | None:
    """Says why a test split is too small to trust, or gives None if it is large enough.

    Only people with both a query and a gallery picture count. The default is the least for a score
    that is stored or tuned on.
    """
    count = len({crop.person for crop in dataset.query} & {crop.person for crop in dataset.gallery})
    if count >= least:
        return None
    who = "1 person is" if count == 1 else f"{count} people are"
    return f"{who} too few to score or tune on; it takes {least}, with two pictures or more of each"


class PairScore(NamedTuple):
    """How one camera's queries find their person in one other camera."""

    rank1: float
    mean_ap: float
    queries: int


class Failure(NamedTuple):
    """A badly served query, the top of its ranking, and its person's likeliest gallery crops."""

    query: Crop
    average_precision: float
    first_match: int
    ranking: list[tuple[Crop, float]]
    wanted: list[tuple[Crop, float]]


@dataclass(frozen=True, eq=False)
class Trial:
    """A data set's queries and gallery with their vectors, row for row."""

    dataset: Dataset
    queries: NDArray[np.float32]
    gallery: NDArray[np.float32]
    protocol: Protocol = "standard"
    threads: int | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        if not (self.dataset.query and self.dataset.gallery):
            raise DatasetError(
                f"{self.dataset.name}: has {len(self.dataset.query)} queries and "
                f"{len(self.dataset.gallery)} gallery pictures, and scoring needs some of each"
            )

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        found: FileVectors,
        protocol: Protocol = "standard",
        threads: int | None = None,
        device: str = "cpu",
    ) -> "Trial":
        """Picks the test split's rows out of `found`, leaving out the unreadable crops."""
        usable = dataset.without(found.unreadable)
        if found.unreadable and not (usable.query and usable.gallery):
            raise DatasetError(
                f"{dataset.name}: {len(found.unreadable):,} unreadable pictures leave nothing to "
                f"score; the first is {next(iter(found.unreadable.values()))}"
            )
        rows = {path: row for row, path in enumerate(found.paths)}
        queries, gallery = (
            found.vectors[[rows[crop.path] for crop in split]]
            for split in (usable.query, usable.gallery)
        )
        return cls(usable, queries, gallery, protocol, threads, device)

    def score(self, rerank: Rerank = None) -> Report:
        """CMC, mAP and mINP over all the queries."""
        query_cameras, gallery_cameras = self._cameras
        return self._evaluate(rerank, slice(None), query_cameras, gallery_cameras, self.protocol)

    def camera_pairs(self, rerank: Rerank = None) -> dict[tuple[str, str], PairScore]:
        """Scores by (query's camera, match's camera), for the `MAX_CAMERAS` busiest cameras.

        Only the person's crops from the second camera count as matches. Their other crops are
        ignored, and everybody else stays in the gallery.
        """
        query, gallery = self.dataset.query, self.dataset.gallery
        seen = Counter(crop.camera for crop in query + gallery if crop.camera is not None)
        cameras = [camera for camera, _ in seen.most_common(MAX_CAMERAS)]
        pooled = getattr(rerank, "pool_queries", False)
        pairs = {}
        for target in cameras:
            there = {crop.person for crop in gallery if crop.camera == target}
            findable = np.array([c.person in there and c.camera != target for c in query])
            if not findable.any():
                continue
            # A re-ranker that draws on the queries needs them all.
            rows = np.flatnonzero(findable | pooled)
            # The camera rule ignores the person's crops that share the query's label.
            in_target = [int(crop.camera == target) for crop in gallery]
            report = self._evaluate(rerank, rows, [0] * len(rows), in_target, "standard")
            for source in cameras:
                own = findable[rows] & [query[row].camera == source for row in rows]
                if own.any():
                    pairs[source, target] = PairScore(
                        float(np.mean(report.first_match[own] == 0)),
                        float(np.mean(report.average_precision[own])),
                        int(own.sum()),
                    )
        return pairs

    def worst(
        self, report: Report, rerank: Rerank = None, count: int = 20, depth: int = 8
    ) -> list[Failure]:
        """The imperfect queries of `score(rerank)`'s report, lowest average precision first."""
        precision = report.average_precision
        rows = [
            int(row) for row in np.argsort(precision, kind="stable")[:count] if precision[row] < 1
        ]
        if not rows:
            return []
        query, gallery = self.dataset.query, self.dataset.gallery
        people = np.array([crop.person for crop in gallery])
        own = {row: np.flatnonzero(people == query[row].person).tolist() for row in rows}
        ignored: dict[int, set[int]] = {row: set() for row in rows}
        query_cameras, cameras = self._cameras
        if query_cameras and cameras and self.protocol == "standard":
            ignored = {r: {g for g in own[r] if cameras[g] == query_cameras[r]} for r in rows}

        # All the queries are searched, since some re-rankers draw on them.
        k = depth + max(map(len, ignored.values()))
        ranked = self._index.search(self.queries, k=k, rerank=rerank).indices

        def pictured(row: int, columns: list[int]) -> list[tuple[Crop, float]]:
            kept = [column for column in columns if column not in ignored[row]]
            return [(gallery[g], float(self.gallery[g] @ self.queries[row])) for g in kept]

        return [
            Failure(
                query[row],
                float(precision[row]),
                int(report.first_match[row]),
                pictured(row, ranked[row].tolist())[:depth],
                sorted(pictured(row, own[row]), key=lambda match: -match[1])[:2],
            )
            for row in rows
        ]

    @cached_property
    def _index(self) -> Index:
        """Kept, so that all the scores share one neighbour graph."""
        return Index(self.gallery, device=self.device, threads=self.threads)

    @cached_property
    def _cameras(self) -> tuple[list[str], list[str]] | tuple[None, None]:
        """A picture with no camera is one of its own, so that no copy of it can be its match."""
        crops, split = self.dataset.query + self.dataset.gallery, len(self.dataset.query)
        pictures = [
            crop.camera or hashlib.sha256(row.tobytes()).hexdigest()
            for crop, row in zip(crops, chain(self.queries, self.gallery), strict=True)
        ]
        if not any(c.camera for c in crops) and set(pictures[:split]).isdisjoint(pictures[split:]):
            return None, None
        return pictures[:split], pictures[split:]

    def _evaluate(
        self,
        rerank: Rerank,
        rows: slice | NDArray[np.intp],
        query_cameras: Sequence[str] | Sequence[int] | None,
        gallery_cameras: Sequence[str] | Sequence[int] | None,
        protocol: Protocol,
    ) -> Report:
        return evaluate(
            self.queries[rows],
            self._index,
            query_ids=np.array([crop.person for crop in self.dataset.query])[rows],
            gallery_ids=[crop.person for crop in self.dataset.gallery],
            query_cameras=query_cameras,
            gallery_cameras=gallery_cameras,
            rerank=rerank,
            protocol=protocol,
        )
