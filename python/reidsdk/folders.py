"""Finding the pictures in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from reidsdk.errors import ImageError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".webp", ".gif"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pnm", ".avif", ".heic", ".heif"),
)
# Where archivers and file servers keep copies and thumbnails, and the systems' locked folders.
_SHADOW_FOLDERS = frozenset(
    {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
)


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or the system's rather than the user's."""
    return name.startswith(".") or name in _SHADOW_FOLDERS


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Lists the pictures in `folder` and below it, by suffix and in order of name."""
    root = Path(folder)
    if not root.is_dir():
        raise ImageError(f"{root}: {'not a folder' if root.exists() else 'no such folder'}")
    return list(_walk(root, frozenset()))


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # Links are followed, but not round in a circle.
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if is_clutter(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, above | {real})
        elif entry.name.lower().endswith(IMAGE_SUFFIXES):
            yield folder / entry.name
