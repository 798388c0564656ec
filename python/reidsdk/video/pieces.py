"""Following people from frame to frame, in pieces that end wherever there is doubt."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reidsdk import _core
from reidsdk.video.boxes import Floats, areas, shared_areas
from reidsdk.video.motion import Course

DOUBT = 2.0  # A match is in doubt unless its log odds lead every rival's by this much.
_LOST = 0.5  # Seconds unseen after which only their looks can tell who has come back.
_TOUCHING = 0.2  # The share of a box that another may cover before the two could be mixed up.
_CROWDED = 1.0  # The seconds that a piece may go on after it has touched another.
_CROPS = 3  # of a piece
_CROPS_APART = 1.0  # seconds: closer crops are nearly the same picture
_FULL_HEIGHT = 128  # pixels: a taller crop tells no more
_UNPROVEN = 0.5  # What a first box's quality counts for, with none to compare its size with.
_UPRIGHT = 2.0  # A whole person's box is at least this many times as tall as it is wide.


class Sighting(NamedTuple):
    """A box in one frame.

    `span` is the seconds since the frame that was looked at before. `steady` is the box with the
    camera's own movement taken out.
    """

    frame: int
    time: float
    span: float
    box: Floats
    steady: Floats
    score: float
    quality: float


@dataclass(eq=False)
class Piece:
    """Sightings that are surely one person, and the best of them, each with its crop.

    Once it is embedded, a piece has `vectors` for its `best` sightings and drops the crops.
    """

    course: Course
    sightings: list[Sighting] = field(default_factory=list)
    best: list[Sighting] = field(default_factory=list)
    crops: list[NDArray[np.uint8]] = field(default_factory=list)
    vectors: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 0), np.float32))
    touched: float = np.inf
    given: int | None = None

    def expected(self, time: float) -> Floats:
        """The steady box that the person should have by `time`."""
        moved = self.course.speed * (time - self.course.time)
        return self.sightings[-1].steady + np.tile(moved, 2)

    def add(self, seen: Sighting, pixels: NDArray[np.uint8], size: tuple[int, int]) -> None:
        """Takes a sighting, and its crop of `size` if that is among the best."""
        self.sightings.append(seen)
        rivals = [at for at, each in enumerate(self.best) if seen.time - each.time < _CROPS_APART]
        if rivals or len(self.best) == _CROPS:
            worst = min(rivals or range(_CROPS), key=lambda at: self.best[at].quality)
            if seen.quality <= self.best[worst].quality:
                return
            del self.best[worst], self.crops[worst]
        self.best.append(seen)
        self.crops.append(_core.crop_boxes(pixels, seen.box[None], *size, 1)[0][0])


class Follower:
    """Matches each frame's boxes to the pieces under way, by motion alone."""

    def __init__(self, crop_size: tuple[int, int]) -> None:
        self.live: list[Piece] = []
        self._size = crop_size
        self._last: float | None = None

    def step(
        self, frame: int, time: float, pixels: NDArray[np.uint8], found: Floats, shift: Floats
    ) -> list[Piece]:
        """Takes a frame's (N, 5) boxes and scores, and gives the pieces that have ended.

        `shift` is how far the camera has moved the scene so far, in pixels. A sixth column holds
        the user's own track numbers, which are then followed instead.
        """
        steady = found[:, :4] - np.tile(shift, 2)
        span = 0.0 if self._last is None else time - self._last
        self._last = time
        given = found.shape[1] == 6
        before = [] if given else self.live
        odds = np.array([piece.course.odds(time, steady) for piece in before])
        matches = _match(odds.reshape(len(before), len(found)))
        taken = {row for row, _ in matches.values()}
        unseen = [piece for row, piece in enumerate(before) if row not in taken]
        hidden = np.array([piece.expected(time) for piece in unseen]).reshape(-1, 4)
        quality, covered = judge(found, hidden + np.tile(shift, 2), *pixels.shape[:2])
        seen = [
            Sighting(frame, time, span, found[row, :4], steady[row], found[row, 4], quality[row])
            for row in range(len(found))
        ]
        if given:
            self._follow_numbers(seen, found[:, 5].astype(int).tolist(), pixels)
            return []
        self.live = [piece for piece in unseen if time - piece.course.time < _LOST]
        for column, each in enumerate(seen):
            touching = covered[column] > _TOUCHING
            if column in matches:
                row, sure = matches[column]
                piece = before[row]
                each = each._replace(quality=each.quality * piece.course.fit(each.steady))
                course = piece.course.seen(time, each.steady)
                meets = touching and piece.touched == np.inf
                if not sure or meets or time - piece.touched > _CROWDED:
                    piece = Piece(course)
                piece.course = course
            else:
                each = each._replace(quality=each.quality * _UNPROVEN)
                piece = Piece(Course.begin(time, each.steady))
            if touching:
                piece.touched = min(piece.touched, time)
            piece.add(each, pixels, self._size)
            self.live.append(piece)
        return [piece for piece in before if piece not in self.live]

    def _follow_numbers(
        self, seen: list[Sighting], numbers: list[int], pixels: NDArray[np.uint8]
    ) -> None:
        live = {piece.given: piece for piece in self.live}
        for number, each in zip(numbers, seen, strict=True):
            if number not in live:
                live[number] = Piece(Course.begin(each.time, each.steady), given=number)
            live[number].add(each, pixels, self._size)
        self.live = list(live.values())


def judge(found: Floats, hidden: Floats, height: int, width: int) -> tuple[Floats, Floats]:
    """How good a crop each box would give, from 0 to 1, and the share of it that others overlap.

    A good crop is large, whole, not hidden by somebody nearer, and surely a person. `hidden`
    is where people should be who were not found: the detector often puts two in one box.
    """
    boxes = found[:, :4]
    others = np.concatenate([boxes, hidden])
    shares = shared_areas(boxes, others) / areas(boxes)[:, None]
    np.fill_diagonal(shares, 0)
    nearer = others[:, 3] > boxes[:, 3, None]  # Feet that are lower in the frame are nearer.
    spoiled = (shares * np.where(nearer, 1.0, 0.4)).sum(axis=1).clip(0, 0.9)
    wide, tall = (boxes[:, 2:] - boxes[:, :2]).T
    at_edge = ((boxes[:, :2] < 2) | (boxes[:, 2:] > (width - 2, height - 2))).any(axis=1)
    whole = np.where(at_edge, 0.4, 1.0) * np.minimum(tall / wide / _UPRIGHT, 1)
    large = np.sqrt(np.minimum(tall / _FULL_HEIGHT, 1))
    return found[:, 4] * large * whole * (1 - spoiled) ** 2, shares.max(axis=1, initial=0)


def _match(odds: Floats) -> dict[int, tuple[int, bool]]:
    """For each box that has one, its piece's row and whether that is beyond doubt.

    Pairs are taken best first. A rival is another pairing, or the box being somebody new.
    """
    rows: dict[int, int] = {}
    columns: dict[int, int] = {}
    for at in np.argsort(-odds, axis=None, kind="stable")[: np.count_nonzero(odds > 0)].tolist():
        row, column = divmod(at, odds.shape[1])
        if row not in columns and column not in rows:
            rows[column], columns[row] = row, column
    matches = {}
    for column, row in rows.items():
        own = lead = odds[row, column]
        for other in np.flatnonzero(odds[:, column] > 0).tolist():
            if other != row:
                its = columns.get(other)
                given_up = 0 if its is None else odds[other, its] - max(odds[row, its], 0)
                lead = min(lead, own + given_up - odds[other, column])
        for spare in np.flatnonzero(odds[row] > 0).tolist():
            if spare not in rows:
                lead = min(lead, own - odds[row, spare])
        matches[column] = row, bool(lead >= DOUBT)
    return matches
