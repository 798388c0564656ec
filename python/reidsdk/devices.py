"""Names of devices."""

import re

from reidsdk.errors import InputError


def gpu_number(device: str) -> int | None:
    """The CUDA device that "cuda" or "cuda:N" names, or None for "cpu"."""
    named = re.fullmatch(r"cpu|(cuda)(?::(\d{1,4}))?", str(device))
    if named is None:
        raise InputError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
    return int(named[2] or 0) if named[1] else None
