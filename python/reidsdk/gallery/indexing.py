"""Keeps a gallery in step with a folder of pictures."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reidsdk.embedding import Embedder
from reidsdk.errors import ImageError, InputError
from reidsdk.folders import find_images
from reidsdk.gallery.entries import Entry
from reidsdk.gallery.gallery import Gallery
from reidsdk.labels import as_seconds
from reidsdk.progress import Progress

_LABELS = ("person", "camera", "track")
_STAMP = "file "
_COMMIT_SECONDS = 1.0
_RELABEL_ENTRIES = 4096


@dataclass(frozen=True)
class Naming:
    """How a picture's path under the folder gives its labels.

    `subfolders` names the label that each level of folders stands for. `pattern` is a regular
    expression, searched for in the path, with groups named person, camera, track or time (in Unix
    seconds). `camera` is every picture's.
    """

    subfolders: tuple[str, ...] = ()
    pattern: str | None = None
    camera: str | None = None

    def __post_init__(self) -> None:
        try:
            groups = list(re.compile(self.pattern or "").groupindex)
        except re.error as error:
            raise InputError(f"the pattern '{self.pattern}' is not valid: {error}") from error
        if self.pattern is not None and not (groups and set(groups) <= {*_LABELS, "time"}):
            raise InputError(
                f"the pattern '{self.pattern}' must name its groups person, camera, track or time, "
                r"as in '(?P<person>\d+)_c(?P<camera>\d+)'"
            )
        if not set(self.subfolders) <= set(_LABELS):
            raise InputError(
                f"subfolders is {'/'.join(self.subfolders)!r}; name each level person, camera or "
                "track, as in camera/track"
            )
        named = [*self.subfolders, *groups, *(["camera"] if self.camera is not None else [])]
        if len(set(named)) < len(named):
            raise InputError(f"{max(named, key=named.count)} is given in two ways; keep one")

    def label(self, entry: Entry, relative: str) -> Entry:
        """`entry`, with the labels that the path gives. Its parts are joined by /."""
        folders = relative.split("/")[:-1]
        if len(folders) < len(self.subfolders):
            raise InputError(f"{entry.key}: it is not in {'/'.join(self.subfolders)} folders")
        found = dict(zip(self.subfolders, folders, strict=False))
        if self.pattern is not None:
            if not (match := re.search(self.pattern, relative)):
                raise InputError(
                    f"{entry.key}: it does not match the pattern '{self.pattern}'; rename or move "
                    "it, or widen the pattern"
                )
            found |= {name: text for name, text in match.groupdict().items() if text}
        if self.camera is not None:
            found["camera"] = self.camera
        if not found:
            return entry
        try:
            seconds = as_seconds(float(found.get("time", entry.time)), "its time")
        except ValueError as error:
            raise InputError(f"{entry.key}: {error}") from error
        person, camera, track = (found.get(name, getattr(entry, name)) for name in _LABELS)
        return Entry(entry.key, person, camera, seconds, track, entry.stamp)


@dataclass(frozen=True)
class Indexed:
    """What `index_folder` did, in pictures. `unreadable` maps a file to its error message."""

    added: int
    updated: int
    unchanged: int
    removed: int
    unreadable: Mapping[Path, str]


def index_folder(
    gallery: Gallery,
    embedder: Embedder,
    folder: str | os.PathLike[str],
    *,
    naming: Naming | None = None,
    keep_missing: bool = False,
    progress: Progress | None = None,
) -> Indexed:
    """Embeds the pictures that are new or changed, and erases the entries of those that are gone.

    A key is the picture's absolute path, and its time is the file's. Work is committed as it goes,
    so a run that was stopped goes on from there.
    """
    if embedder.card.fingerprint != gallery.fingerprint:
        raise InputError(
            f"{gallery.path} holds vectors of the model {gallery.model_name!r}, not of this "
            f"{embedder.card.name!r}; give the embedder that made them"
        )
    root = Path(folder).resolve()
    prefix = os.path.join(root, "")  # noqa: PTH118 (Path drops the separator)
    paths = _pictures(root)
    known = {entry.key: entry for entry in gallery.entries() if entry.key.startswith(prefix)}
    naming = naming or Naming()
    unreadable: dict[Path, str] = {}
    changed: dict[Path, Entry] = {}
    relabelled: list[Entry] = []
    for path in paths:
        try:
            status = path.stat()
        except OSError as error:
            unreadable[path] = f"{path}: {error.strerror}"
            continue
        key, stamp = str(path), f"{_STAMP}{status.st_size} {status.st_mtime_ns}"
        old = known.get(key) or Entry(key, None, None, 0.0, None, None)
        entry = old if old.stamp == stamp else old._replace(time=status.st_mtime, stamp=stamp)
        entry = naming.label(entry, key[len(prefix) :].replace(os.sep, "/"))
        if old.stamp != stamp:
            changed[path] = entry
        elif entry != old:
            relabelled.append(entry)

    for at in range(0, len(relabelled), _RELABEL_ENTRIES):
        some = relabelled[at : at + _RELABEL_ENTRIES]
        _add(gallery, some, [gallery.vectors([entry.key for entry in some])])

    entries: list[Entry] = []
    vectors: list[NDArray[np.float32]] = []
    committed = time.monotonic()
    for batch in embedder.embed_files(list(changed), progress=progress):
        unreadable |= batch.unreadable
        entries += [changed[path] for path in batch.paths]
        vectors.append(batch.vectors)
        if time.monotonic() - committed >= _COMMIT_SECONDS:
            _add(gallery, entries, vectors)
            entries, vectors, committed = [], [], time.monotonic()
    _add(gallery, entries, vectors)

    present = set(map(str, paths))
    gone = [
        key
        for key, entry in known.items()
        if key not in present and (entry.stamp or "").startswith(_STAMP) and not Path(key).exists()
    ]
    embedded = [entry for path, entry in changed.items() if path not in unreadable]
    added = sum(entry.key not in known for entry in embedded)
    return Indexed(
        added=added,
        updated=len(embedded) - added + len(relabelled),
        unchanged=len(paths) - len(embedded) - len(relabelled) - len(unreadable),
        removed=0 if keep_missing else gallery.discard(gone),
        unreadable=unreadable,
    )


def check_folder(folder: str | os.PathLike[str], naming: Naming) -> None:
    """Raises on a folder that `index_folder` would refuse, without needing a gallery."""
    root = Path(folder).resolve()
    for path in _pictures(root):
        naming.label(
            Entry(str(path), None, None, 0.0, None, None), path.relative_to(root).as_posix()
        )


def _pictures(root: Path) -> list[Path]:
    if not (paths := find_images(root)):  # An empty mount point must not empty the gallery.
        raise ImageError(f"{root}: holds no pictures")
    return paths


def _add(
    gallery: Gallery, entries: Sequence[Entry], vectors: Sequence[NDArray[np.float32]]
) -> None:
    if entries:
        keys, person, camera, seconds, track, stamp = zip(*entries, strict=True)
        gallery.add(keys, np.concatenate(vectors), person, camera, seconds, track, stamp)
