"""What every stored format shares: its version check, and its error for a damaged file."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from reidsdk.errors import ReidError

_BAD_CONTENTS = (AttributeError, EOFError, KeyError, TypeError, ValueError, zlib.error)


def check_version(source: object, found: object, newest: int, error: type[ReidError]) -> None:
    """Raises `error` unless `found` is a version from 1 to `newest`."""
    if found not in range(1, newest + 1):
        raise error(
            f"{source}: its format version is {found}, and this reidsdk reads up to version "
            f"{newest}; upgrade reidsdk"
        )


@contextmanager
def parsing(error: type[ReidError], message: str, *also: type[Exception]) -> Iterator[None]:
    """Turns what a parser raises on bad contents into `error`, with `message` and the cause."""
    kinds: tuple[type[Exception], ...] = (*_BAD_CONTENTS, *also)
    try:
        yield
    except ReidError:
        raise
    except kinds as cause:
        raise error(f"{message} ({cause})") from cause
