"""One camera's time, which is never compared with another's."""

from math import inf

# Times are rounded to this, so that a clock's offset cannot tip a comparison.
_DIGITS = 3
_TICK = 10.0**-_DIGITS
# A step of more seconds than this may be one wrong stamp, until the next frame bears it out.
_LEAP = 60.0


class Clock:
    """Turns a camera's time stamps into `now`, the seconds that it has been running.

    `stamp` is the latest stamp, and `before` the previous frame's `now`. `sure` is `now` less a
    leap that is still in doubt, so that nothing is erased on the word of one stamp.
    """

    def __init__(self, stamp: float, now: float = 0.0) -> None:
        self.stamp = stamp
        self.now = self.before = self.sure = now
        self._origin = stamp - now
        self._set_back_from = -inf
        self._steps: list[float] = []

    @property
    def interval(self) -> float:
        """The seconds between frames. One pause does not count."""
        return min(self._steps, default=0.0)

    def advance(self, stamp: float) -> bool:
        """Takes the next frame's stamp. True if it shows that the last one's leap was false."""
        false_leap = self.sure < self.now and stamp - self._origin < (self.sure + self.now) / 2
        if false_leap:
            self.now, self.stamp = self.sure, self._origin + self.sure
        if stamp < self.stamp - _TICK:
            # The clock was set back, or another recording began.
            self._set_back_from = max(self._set_back_from, self.stamp)
            self._origin = stamp - self.now - _TICK
        elif self.stamp < self._set_back_from <= stamp:
            # The clock was put right again: the time that it makes up has not passed.
            self._origin += self._set_back_from - self.stamp - _TICK
        now = round(stamp - self._origin, _DIGITS)
        if now > self.now:
            step = round(now - self.now, _DIGITS)
            self._steps = [*self._steps[-1:], step]
            self.before, self.now = self.now, now
            self.sure = self.before if step > _LEAP else now
        self.stamp = stamp
        return false_leap
