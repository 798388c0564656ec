"""One person's unbroken stay in a video."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from reidsdk.video.boxes import Floats, areas, shared_areas
from reidsdk.video.detection import SURE
from reidsdk.video.pieces import Piece

_SHORTEST = 0.75  # seconds. What the detector is sure of for less is a flicker.
_BRIEF = 2.0  # seconds: about how long two people take to pass each other
_FILLED = 2.0  # The longest gap, in seconds, across which boxes are interpolated.


@dataclass(frozen=True, eq=False)
class Track:
    """One person, from coming into view to leaving it or being lost."""

    start: float
    """Seconds into the video."""
    end: float
    """Seconds into the video, of the last frame."""
    vector: NDArray[np.float32]
    """(D,) unit vector: the mean of the best crops' vectors, weighted by their quality."""
    frames: NDArray[np.int64]
    """(n,) rising frame numbers, from 0. Frames in which the person is long hidden are left out."""
    boxes: NDArray[np.float32]
    """(n, 4) left, top, right and bottom, in pixels of the upright frame."""
    best: int
    """The row of `frames` and `boxes` that gives the best crop."""
    best_time: float
    """That frame's seconds into the video."""
    number: int | None = None
    """The track's number in the user's own file of boxes, if it has one."""


def make_tracks(people: list[list[Piece]]) -> list[Track]:
    """The tracks that can be trusted, from each person's embedded pieces."""
    tracks = [track for pieces in people if (track := _make_track(pieces))]
    lasting = [track for track in tracks if track.end - track.start >= _BRIEF]
    return [
        track
        for track in tracks
        if track.number is not None or track.end - track.start >= _BRIEF or _apart(track, lasting)
    ]


def _apart(brief: Track, others: list[Track]) -> bool:
    """Whether a brief track is somebody else, and not a box round two people as they pass."""
    mixed = np.zeros(len(brief.frames), bool)
    for other in others:
        if other.start <= brief.end and brief.start <= other.end:
            own = brief.boxes.astype(np.float64)
            theirs = _interpolated(brief.frames, other.frames, other.boxes.astype(np.float64))
            smaller, larger = np.sort([areas(own), areas(theirs)], axis=0)
            mixed |= (shared_areas(own, theirs).diagonal() > smaller / 2) & (larger < 4 * smaller)
    return bool(mixed.mean() < 0.5)


def _interpolated(frames: NDArray[np.int64], known: NDArray[np.int64], boxes: Floats) -> Floats:
    return np.column_stack([np.interp(frames, known, edge) for edge in boxes.T])


def _make_track(pieces: list[Piece]) -> Track | None:
    seen = [each for piece in pieces for each in piece.sightings]
    embedded = [piece for piece in pieces if len(piece.vectors)]
    number = pieces[0].given
    surely_seen = sum(each.span for each in seen if each.score >= SURE)
    doubtful = surely_seen < _SHORTEST or np.mean([each.score for each in seen]) < SURE
    if not embedded or (doubtful and number is None):
        return None
    best = [each for piece in embedded for each in piece.best]
    vectors = np.concatenate([piece.vectors for piece in embedded])
    quality = np.array([each.quality for each in best])
    quality *= (vectors @ (quality @ vectors)).clip(1e-3) ** 2  # An odd one out is spoiled somehow.
    vector = quality @ vectors
    known = np.array([each.frame for each in seen])
    gaps = np.diff([each.time for each in seen], append=seen[-1].time)
    frames = np.arange(known[0], known[-1] + 1)
    previous = np.searchsorted(known, frames, "right") - 1
    frames = frames[(frames == known[previous]) | (gaps[previous] <= _FILLED)]
    boxes = _interpolated(frames, known, np.array([each.box for each in seen]))
    return Track(
        start=seen[0].time,
        end=seen[-1].time,
        vector=(vector / np.linalg.norm(vector)).astype(np.float32),
        frames=frames,
        boxes=boxes.astype(np.float32),
        best=int(np.searchsorted(frames, best[quality.argmax()].frame)),
        best_time=best[quality.argmax()].time,
        number=number,
    )
