"""Names and times as callers give them, checked and brought to one form."""

import os
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from reidsdk.errors import InputError

MAX_NAME_LENGTH = 4096
# The year 10000. Today's time in milliseconds is past it, and would outlive every expiry.
_MAX_SECONDS = 253_402_300_800
_YEAR = 366 * 86400
FIRST_DATE = 788_918_400
"""1995, in Unix seconds. An earlier time counts from the start of a recording, and is no date."""

Name: TypeAlias = str | int | os.PathLike[str]
Names: TypeAlias = Name | Iterable[Name | None] | None
Time: TypeAlias = float | datetime
Times: TypeAlias = Time | ArrayLike | list[Time]
Between: TypeAlias = tuple[Time | None, Time | None]


def listed(values: object, copies: int = 1) -> list[Any]:
    """The items of a collection, or copies of the one value."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        return list(values)
    return [values] * copies


def one_each(values: object, count: int, what: str, of: str) -> list[Any]:
    """A value for each of `count` rows, from that many or from one for all."""
    items = listed(values, count)
    if len(items) != count:
        raise InputError(
            f"{len(items):,} values of {what} for {count:,} {of}s; give one for each {of}, or a "
            "single value for all"
        )
    return items


def as_name(value: object, what: str) -> str:
    """Names are text. Trackers give whole numbers, often as floats: 7 and 7.0 are "7"."""
    if not isinstance(value, str):
        if isinstance(value, os.PathLike):
            value = os.fsdecode(value)
        elif isinstance(value, int | np.integer) or (
            isinstance(value, float | np.floating) and value.is_integer()
        ):
            value = str(int(value))
        else:
            raise InputError(f"a {what} must be text or a whole number, not {value!r:.80}")
    if len(value) > MAX_NAME_LENGTH:
        raise InputError(
            f"the {what} {value[:40]!r}... has {len(value):,} characters; "
            f"the limit is {MAX_NAME_LENGTH:,}"
        )
    return str(value)


def as_names(values: object, what: str) -> list[str]:
    """One name or many, as text."""
    return [as_name(value, what) for value in listed(values)]


def as_distinct_names(values: object, what: str) -> list[str]:
    """As `as_names`, where a repeat is a mistake."""
    names = as_names(values, what)
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"the {what} {name!r} is given twice in one call; give each once")
        seen.add(name)
    return names


def as_seconds(value: object, what: str) -> float:
    """Unix seconds, from those or from an aware datetime."""
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise InputError(
                f"{what} is {value}, with no time zone; give one, as datetime.now(UTC) does"
            )
        return value.timestamp()
    if not isinstance(value, float | int | Real):  # The first two are much quicker to test.
        raise InputError(f"{what} must be Unix seconds or an aware datetime, not {value!r:.80}")
    if not abs(float(value)) < _MAX_SECONDS:
        raise InputError(f"{what} is {value}, which is not a time in seconds (is it milliseconds?)")
    return float(value)


def is_moment(seconds: float, latest: float = 0) -> bool:
    """Whether a number is a date, at most a year after now or after `latest`.

    An age, 20260501, 202605011430 and a spreadsheet's day 46143 are not.
    """
    return FIRST_DATE <= seconds <= max(time.time(), latest) + _YEAR


def as_expiry(before: Time, latest_date: Callable[[], float | None]) -> float:
    """`before` in seconds, unless it is a number that is no moment near the entries' dates.

    `latest_date` gives their latest time, or None if most of their times are no dates.
    """
    limit = as_seconds(before, "before")
    if not (isinstance(before, datetime) or is_moment(limit)):
        latest = latest_date()
        if latest is not None and not is_moment(limit, latest):
            raise InputError(
                f"before is {before}, which as Unix seconds is in the year "
                f"{int(1970 + limit / (365.2425 * 86400))}: not a moment near these entries' "
                "dates. Give an aware datetime, or time.time() minus an age"
            )
    return limit


def as_window(between: Between) -> tuple[float, float]:
    """The start and end of a span of time, infinite where it is open."""
    if not (isinstance(between, tuple | list) and len(between) == 2):
        raise InputError(f"between is {between!r:.80}; give (start, end), with None for open")
    start = -np.inf if between[0] is None else as_seconds(between[0], "the start of between")
    end = np.inf if between[1] is None else as_seconds(between[1], "the end of between")
    if start > end:
        raise InputError(f"between starts at {between[0]}, after its end at {between[1]}")
    return start, end


def as_typed_time(text: str, what: str) -> datetime:
    """A time as a person types it, in the local zone unless it names one."""
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise InputError(
            f"{what} {text}: write 2026-05-01, 2026-05-01T09:30 or 2026-05-01T09:30+02:00"
        ) from None


def local_time(seconds: float) -> str:
    """Unix seconds as ISO 8601 in the local zone, to the millisecond."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat("T", "milliseconds")
