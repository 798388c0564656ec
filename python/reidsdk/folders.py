"""Finding the pictures in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reidsdk.errors import ImageError
from reidsdk.files import StrPath

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".webp", ".gif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pnm", ".avif", ".heic", ".heif"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".mxf", ".dv", ".dav", ".y4m"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
)
# Where archivers and file servers keep copies and thumbnails, and the systems' locked folders.
_SHADOW_FOLDERS = frozenset(
    {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)
_NO_FILE = "a pipe or a device, not a file"


class Listing(NamedTuple):
    """A folder's files, and an error message for each subfolder or file that cannot be read."""

    files: list[Path]
    unreadable: dict[Path, str]


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or the system's rather than the user's."""
    return name.startswith(".") or name in _SHADOW_FOLDERS


def names_a_picture(name: StrPath) -> bool:
    """Whether a path, a key or a cell may be a picture's path, by its suffix."""
    text = os.fspath(name)
    return text.lower().endswith(IMAGE_SUFFIXES) and "\0" not in text


def list_files(folder: StrPath, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> Listing:
    """Lists the files with these lower-case suffixes in `folder` and below it, in order of name.

    Links are followed, but not round in a circle. A locked subfolder, and a pipe, device or broken
    link that has such a suffix, are listed as unreadable. Raises `ImageError` if `folder` itself
    cannot be read.
    """
    root = Path(folder)
    unreadable: dict[Path, str] = {}
    files = list(_walk(root, suffixes, unreadable))
    if root in unreadable:
        raise ImageError(unreadable[root])
    return Listing(files, unreadable)


def find_images(folder: StrPath) -> list[Path]:
    """Lists the pictures in `folder` and below it, by suffix and in order of name.

    A locked subfolder or a broken link is listed too, so that opening it reports it and no picture
    is left out unnoticed; `list_files` keeps them apart. A pipe or a device, which could never be
    read to its end, is not. Raises `ImageError` if `folder` itself cannot be read.
    """
    files, unreadable = list_files(folder)
    failing = [path for path, message in unreadable.items() if not message.endswith(_NO_FILE)]
    return sorted([*files, *failing]) if failing else files


def _walk(root: Path, suffixes: tuple[str, ...], unreadable: dict[Path, str]) -> Iterator[Path]:
    # A stack, since folders may nest deeper than Python recurses. None marks a file.
    waiting: list[tuple[Path, frozenset[tuple[int, int]] | None]] = [(root, frozenset())]
    while waiting:
        path, above = waiting.pop()
        if above is None:
            yield path
            continue
        try:
            status = path.stat()
            if (identity := (status.st_dev, status.st_ino)) in above and status.st_ino:
                continue
            with os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            reasons = {FileNotFoundError: "no such folder", NotADirectoryError: "not a folder"}
            unreadable[path] = f"{path}: {reasons.get(type(error), error.strerror)}"
            continue
        for entry in entries:
            if is_clutter(entry.name):
                continue
            inside, wanted = path / entry.name, entry.name.lower().endswith(suffixes)
            try:
                if entry.is_dir():
                    waiting.append((inside, above | {identity}))
                elif wanted and entry.is_file():
                    waiting.append((inside, None))
                elif wanted:
                    entry.stat()
                    unreadable[inside] = f"{inside}: {_NO_FILE}"
            except OSError as error:
                if wanted or isinstance(error, PermissionError):
                    unreadable[inside] = f"{inside}: {error.strerror}"


def is_video(name: StrPath) -> bool:
    """Whether a file's name is a video's."""
    return os.fspath(name).lower().endswith(VIDEO_SUFFIXES)
