"""Writing a file whole or not at all, and for its owner alone if it holds personal data."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reidsdk.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str], *, personal: bool = True) -> Iterator[Path]:
    """Yields an empty file to write to; it replaces `path` only if the block succeeds.

    A link is written through, and a file that is replaced passes on its mode. A `personal` file
    is made owner-only, unless the one it replaces was already closed to other users.
    """
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    old = target.stat().st_mode if target.exists() else None
    if old is not None and not stat.S_ISREG(old):
        raise InputError(f"{path}: a folder or a device, not a file; give another name")
    partial = target.with_name(f".{target.stem[:40]}.{secrets.token_hex(4)}{target.suffix}")
    try:
        partial.touch(0o600 if personal or old is not None else 0o666, exist_ok=False)
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        if old is not None and not (personal and old & stat.S_IRWXO):
            partial.chmod(stat.S_IMODE(old))
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
