"""CMC, mAP and mINP of queries against a gallery."""

import re
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.datasets.dataset import JUNK
from reidsdk.errors import InputError
from reidsdk.ranking import Index, Rerank
from reidsdk.ranking.arrays import as_labels, as_vectors
from reidsdk.ranking.rerank import native_rerank

Protocol = Literal["standard", "same-camera"]

MAX_RANK = 50
_NUMBERED = re.compile(r"(?:(?:c|cam|camera)[ _-]?)?0*(\d+)(?:\.0*)?")


@dataclass(frozen=True, eq=False)
class Report:
    """Scores as fractions from 0 to 1, over the queries that have a true match.

    `cmc[r]` is the share whose first true match is among the first r + 1, for 50 ranks. `protocol`
    is the one asked for, or "no-cameras" if none were given. For each query, `first_match` counts
    from 0; a skipped query has -1 there, and NaN for its `average_precision`.
    """

    cmc: NDArray[np.float64] = field(repr=False)
    mean_ap: float
    mean_ap_trapezoid: float
    mean_inp: float
    skipped: int
    protocol: str
    average_precision: NDArray[np.float64] = field(repr=False)
    first_match: NDArray[np.int64] = field(repr=False)

    def __str__(self) -> str:
        return (
            f"Rank-1 {self.cmc[0]:.1%}, mAP {self.mean_ap:.1%}, mINP {self.mean_inp:.1%} "
            f"({self.protocol} protocol, {self.skipped} of {len(self.first_match)} queries skipped)"
        )


def evaluate(
    queries: ArrayLike,
    gallery: ArrayLike | Index,
    *,
    query_ids: ArrayLike,
    gallery_ids: ArrayLike,
    query_cameras: ArrayLike | None = None,
    gallery_cameras: ArrayLike | None = None,
    rerank: Rerank = None,
    protocol: Protocol = "standard",
    metric: Literal["cosine", "euclidean"] = "cosine",
    device: str = "cpu",
    threads: int | None = None,
) -> Report:
    """Ranks the gallery for each query and scores the rankings, without a full matrix.

    Args:
        queries: (Q, D).
        gallery: (G, D), or an `Index`, which keeps its graph between calls.
        query_ids, gallery_ids: An integer or text for each row. Gallery rows with the id -1 are
            junk, and are dropped. Those of people who are never asked for stay, as distractors.
        query_cameras, gallery_cameras: Likewise; give both or neither.
        rerank: As for `Index.search`.
        protocol: "standard" leaves out a query's own person seen by its own camera, and
            "same-camera" keeps those matches.
        metric, device, threads: As for `Index`. A gallery that is one keeps its own.

    Raises:
        InputError: No query can be scored, or the two sides write one label in two ways, such as
            "01" and 1.
    """
    if protocol not in get_args(Protocol):
        raise InputError(f'protocol must be "standard" or "same-camera", not {protocol!r}')
    if (query_cameras is None) != (gallery_cameras is None):
        raise InputError("give cameras for both the queries and the gallery, or for neither")
    asked = as_vectors(queries, "queries")
    index = gallery if isinstance(gallery, Index) else Index(gallery, metric, device, threads)
    asked_ids = as_labels(query_ids, "query_ids", len(asked))
    row_ids = as_labels(gallery_ids, "gallery_ids", index.rows)
    _check_spellings("people", np.setdiff1d(asked_ids, row_ids), row_ids)
    people = _numbered(asked_ids, row_ids)
    cameras = (np.empty(0, np.int64), np.empty(0, np.int64))
    if query_cameras is not None and gallery_cameras is not None:
        asked_cameras = as_labels(query_cameras, "query_cameras", len(asked))
        row_cameras = as_labels(gallery_cameras, "gallery_cameras", index.rows)
        _check_spellings("cameras", asked_cameras, row_cameras)
        given = _numbered(asked_cameras, row_cameras)
        cameras = given if protocol == "standard" else cameras
    if not np.isin(people[0], people[1][row_ids != JUNK]).any():
        raise InputError("no query's person is in the gallery; check that both use the same ids")

    junk = np.flatnonzero(row_ids == JUNK)
    if index is not gallery:
        index.remove(junk)
    elif index.vectors(junk).any():
        raise InputError("the index holds junk rows (id -1); remove them from it first")
    first, step, trapezoid, penalty = index.native.scores(
        people[1], cameras[1], asked, people[0], cameras[0], native_rerank(rerank)
    ).T
    first_match = first.astype(np.int64)
    scored = first_match >= 0
    if not scored.any():
        raise InputError(
            "the camera rule leaves no query to score: each one's person is seen only by its own "
            'camera. Use protocol="same-camera", or give no cameras'
        )
    return Report(
        cmc=np.bincount(first_match[scored], minlength=MAX_RANK)[:MAX_RANK].cumsum() / scored.sum(),
        mean_ap=float(step[scored].mean()),
        mean_ap_trapezoid=float(trapezoid[scored].mean()),
        mean_inp=float(penalty[scored].mean()),
        skipped=int((~scored).sum()),
        protocol="no-cameras" if query_cameras is None else protocol,
        average_precision=step.copy(),
        first_match=first_match,
    )


def _check_spellings(what: str, asked: NDArray[np.str_], rows: NDArray[np.str_]) -> None:
    """One camera under two names would escape the camera rule, and one person would be skipped."""

    def plain(label: str) -> str:
        text = label.strip().casefold()
        return number[1] if (number := _NUMBERED.fullmatch(text)) else text

    spellings: dict[str, list[str]] = {}
    for label in np.unique(rows).tolist():
        spellings.setdefault(plain(label), []).append(label)
    for label in np.unique(asked).tolist():
        for other in spellings.get(plain(label), ()):
            if other != label:
                raise InputError(
                    f"the queries' {what} include {label!r} and the gallery's {other!r}; use the "
                    f"same ids on both sides, or if these are two {what}, names that differ more"
                )


def _numbered(
    asked: NDArray[np.str_], rows: NDArray[np.str_]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    numbers = np.unique(np.concatenate([asked, rows]), return_inverse=True)[1].astype(np.int64)
    return numbers[: len(asked)], numbers[len(asked) :]
