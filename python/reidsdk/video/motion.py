"""Where a person will be next, and how far the camera has turned."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from reidsdk import _core
from reidsdk.video.boxes import Floats

# Standard deviations across and down, in the person's own heights, so that they hold at any scale.
_JITTER = np.array([0.04, 0.04])  # of a detector's box round the person
_SPEED = np.array([0.8, 0.3])  # a second, of a newcomer: a walk is 0.8, and mostly across
_SWERVE = np.array([0.3, 0.15])  # of the change in speed over a second
_SIZE_JITTER, _GROWTH = 0.1, 0.15  # of the logarithm of the height: at once, and a second
_TAILS = 4  # Student's degrees of freedom. A half-hidden person's box strays further than Gauss's.
_ANYWHERE = 10.0  # The room, in squared heights, in which an unrelated box could turn up.

_STRIPS, _STRIP = 4, (128, 64)  # A thumbnail's upright parts, each of which has a say.
_WINDOW = np.outer(*map(np.hanning, _STRIP))
_CLEAR_PEAK = 0.1  # Unrelated strips peak at about 0.05, and equal ones at 1.


@dataclass(frozen=True, eq=False)
class Course:
    """A Kalman filter of constant velocity on a box's centre, at `time`.

    The axes are independent, so `spread` is (3, 2): for each, the variance of the place, its
    covariance with the speed, and the variance of the speed, in squared heights.
    """

    time: float
    centre: Floats
    speed: Floats
    spread: Floats
    height: float

    @classmethod
    def begin(cls, time: float, box: Floats) -> Self:
        """The course of somebody seen once."""
        spread = np.array([_JITTER**2, (0, 0), _SPEED**2])
        return cls(time, (box[:2] + box[2:4]) / 2, np.zeros(2), spread, box[3] - box[1])

    def odds(self, times: float | Floats, boxes: Floats) -> Floats:
        """The log odds that each box is this person, against its being anybody anywhere.

        `times` may lie before the course's own, for one that was followed backwards.
        """
        ahead = np.reshape(times, (-1, 1)) - self.time
        heights = boxes[:, 3] - boxes[:, 1]
        miss = (boxes[:, :2] + boxes[:, 2:4]) / 2 - self.centre - ahead * self.speed
        variance = self._spread_after(np.abs(ahead))[0] + _JITTER**2
        size_variance = _SIZE_JITTER**2 + (_GROWTH * ahead[:, 0]) ** 2
        distance = ((miss / self.height) ** 2 / variance).sum(axis=1)
        distance += np.log(heights / self.height) ** 2 / size_variance
        peak = np.log(_ANYWHERE / (2 * math.pi * np.sqrt(variance.prod(axis=1))))
        return np.asarray(peak - (_TAILS + 3) / 2 * np.log1p(distance / _TAILS))

    def fit(self, box: Floats) -> float:
        """1 for a box of this person's height; less for one that holds a part, or two people."""
        return 1 / (1 + (math.log((box[3] - box[1]) / self.height) / _SIZE_JITTER) ** 2 / 2)

    def seen(self, time: float, box: Floats) -> Self:
        """The course after one more box."""
        ahead = time - self.time
        place, both, speed = self._spread_after(abs(ahead))
        expected = self.centre + ahead * self.speed
        miss = (box[:2] + box[2:4]) / 2 - expected
        variance = place + _JITTER**2
        kept = _JITTER**2 / variance
        return type(self)(
            time,
            expected + place / variance * miss,
            self.speed + math.copysign(1, ahead) * both / variance * miss,
            np.array([place * kept, both * kept, speed - both**2 / variance]),
            (self.height + box[3] - box[1]) / 2,
        )

    def _spread_after(self, seconds: float | Floats) -> tuple[Floats, Floats, Floats]:
        place, both, speed = self.spread
        noise = _SWERVE**2 * seconds
        return (
            place + 2 * seconds * both + seconds**2 * (speed + noise / 3),
            both + seconds * (speed + noise / 2),
            speed + noise,
        )


def spectrum(pixels: NDArray[np.uint8]) -> NDArray[np.complex128]:
    """What `camera_shift` needs of a frame: the phases of a grey thumbnail's strips."""
    small = np.empty((_STRIP[0], _STRIPS * _STRIP[1], 3), np.uint8)
    _core.resize_into(pixels, small)
    grey = np.array(np.hsplit(small[..., 1], _STRIPS), np.float64)
    waves = np.fft.rfft2((grey - grey.mean(axis=(1, 2), keepdims=True)) * _WINDOW)
    return np.asarray(waves / (np.abs(waves) + 1e-9))


def camera_shift(before: NDArray[np.complex128], after: NDArray[np.complex128]) -> Floats:
    """How far the scene moved across and down, as fractions of the frame, by phase correlation.

    It is as far as three strips of the four agree, since a walker moves one or two.
    """
    match = np.fft.irfft2(after * before.conj(), _STRIP).reshape(_STRIPS, -1)
    peaks = np.column_stack(np.unravel_index(match.argmax(axis=1), _STRIP))
    shifts = ((peaks / _STRIP + 0.5) % 1 - 0.5) * (match.max(axis=1) >= _CLEAR_PEAK)[:, None]
    _, low, high, _ = np.sort(shifts[:, ::-1] / (_STRIPS, 1), axis=0)
    return np.asarray(np.clip(0, low, high))
