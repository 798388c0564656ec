"""Times as people read them."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from reidsdk.labels import FIRST_DATE
from reidsdk.people.census import Visit


def moment(seconds: float) -> datetime | float:
    """The local date and time to the second, if `seconds` is one."""
    if seconds >= FIRST_DATE:
        with suppress(OverflowError, OSError, ValueError):
            return datetime.fromtimestamp(int(seconds), UTC).astimezone()
    return round(seconds, 2)


def clock(seconds: float, date: bool = True) -> str:
    """A moment as text."""
    if isinstance(when := moment(seconds), datetime):
        return when.strftime("%Y-%m-%d %H:%M:%S" if date else "%H:%M:%S")
    return duration(seconds)


def duration(seconds: float) -> str:
    """As 4:05 or 1:04:05."""
    minutes, second = divmod(int(abs(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    text = f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
    return "-" * (seconds < 0) + text


def describe(visit: Visit, date: bool = True) -> tuple[str, str, str]:
    """Where a visit was, and when it began and ended: for a video, as times into that file."""
    if place := visit.places[0]:
        file = Path(place.file)
        where = (
            file.name
            if visit.camera in (None, file.name, file.stem)
            else f"{visit.camera} ({file.name})"
        )
        return where, duration(place.start), duration(place.end)
    return visit.camera or "", clock(visit.first, date), clock(visit.last, date)
