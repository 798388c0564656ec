"""Paths as callers give them, and writing a file whole, for its owner alone if it is personal."""

import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

from reidsdk.errors import InputError

StrPath: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = StrPath | Iterable[StrPath]


def as_paths(paths: Paths, what: str) -> list[Path]:
    """One path or several, each once."""
    given = [paths] if isinstance(paths, str | bytes) or not isinstance(paths, Iterable) else paths
    found = []
    for path in given:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"{what} must be paths, not {type(path).__name__}")
        found.append(Path(path))
    return list(dict.fromkeys(found))


def check_suffix(path: StrPath | None, what: str, *suffixes: str) -> None:
    """Refuses an output's name before any work is done. A slip could overwrite an input."""
    if path is not None and Path(path).suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name of {what} must end in {', '.join(suffixes)}")


def write_whole(path: StrPath, content: bytes, *, personal: bool = True) -> None:
    """Puts `content` at `path`, as `replacing` does."""
    with replacing(path, personal=personal) as partial:
        partial.write_bytes(content)


@contextmanager
def replacing(path: StrPath, *, personal: bool = True) -> Iterator[Path]:
    """Yields an empty file to write to; it replaces `path` only if the block succeeds.

    A link is written through, and a file that is replaced passes on its owner and its mode. A
    `personal` file is made owner-only, unless the one it replaces was already closed to other
    users. A stream, such as /dev/stdout, is sent the finished file.
    """
    if is_stream(path):
        with _sending(path) as partial:
            yield partial
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.stem[:40]}.{secrets.token_hex(4)}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        old = target.stat() if os.path.lexists(target) else None
        if old and not stat.S_ISREG(old.st_mode):
            raise InputError(f"{path}: a folder or a device, not a file; give another name")
        partial.touch(0o600 if personal or old else 0o666, exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        if old:
            _inherit(partial, old, personal)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def is_stream(path: StrPath) -> bool:
    """Whether `path` is a pipe, a terminal, or a name for standard output or standard error."""
    with suppress(OSError):
        mode = Path(path).stat().st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode) or _descriptor(path) is not None
    return False


def _descriptor(path: StrPath) -> int | None:
    """1 or 2 for a link such as /dev/stdout. Behind it may be a log, which must not be replaced."""
    for number in (1, 2) if Path(path).is_symlink() else ():
        with suppress(OSError):
            if os.path.samestat(Path(path).stat(), os.fstat(number)):
                return number
    return None


@contextmanager
def _sending(path: StrPath) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        partial = Path(folder, Path(path).name)
        partial.touch(0o600)
        yield partial
        number = _descriptor(path)
        with (
            suppress(BrokenPipeError),  # The reader has all that it wants.
            partial.open("rb") as finished,
            open(os.dup(number) if number else path, "wb") as stream,  # noqa: PTH123
        ):
            shutil.copyfileobj(finished, stream)


def _inherit(partial: Path, old: os.stat_result, personal: bool) -> None:
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # Only root may give a file away.
                os.chown(partial, owner, group)
    mode = stat.S_IMODE(old.st_mode)
    if personal and mode & stat.S_IRWXO:
        return
    # The old group's rights must not pass to another group.
    partial.chmod(mode & ~stat.S_IRWXG if partial.stat().st_gid != old.st_gid else mode)
