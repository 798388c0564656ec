"""Compares a folder with a gallery's entries: which pictures stayed, moved, came and went."""

import os
import stat
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reidsdk.folders import Listing
from reidsdk.gallery.entries import ORIGIN, Entry
from reidsdk.gallery.indexing.naming import Naming, Sources, folder_of, inside
from reidsdk.gallery.origins import (
    digest_of,
    file_digest,
    file_of,
    likeness,
    picture_origin,
    stamp_of,
)
from reidsdk.gallery.storage.table import Table

# A file's two times may differ by this much though one write set both, as on FAT.
_WRITING_SECONDS = 2


class Known(NamedTuple):
    """An entry as the run found it. `file` is None unless it was indexed from one."""

    entry: Entry
    serial: int
    origin: str | None
    file: str | None

    @property
    def is_picture(self) -> bool:
        return self.file == self.entry.key

    @property
    def content(self) -> str:
        return digest_of(self.origin) or likeness(self.entry.key, self.entry.stamp)


class Picture(NamedTuple):
    """A file as the run found it."""

    key: str
    time: float
    stamp: str
    origin: str
    dated: bool
    """Whether its time was set or carried over, and is not just when the file was written."""

    @property
    def contents(self) -> tuple[str, str]:
        """What `Known.content` is for an entry of this picture, of format 2 or of format 1."""
        return digest_of(self.origin) or "", likeness(self.key, self.stamp)

    def is_that_of(self, known: Known) -> bool:
        if known.origin is None:
            return known.is_picture and known.entry.stamp == self.stamp
        return digest_of(known.origin) == digest_of(self.origin)


def known_entries(table: Table) -> dict[str, Known]:
    """Every entry, by key."""
    rows = np.flatnonzero(table.alive)
    columns = table.entries(rows), table.serials[rows].tolist(), table.names[rows].tolist()
    return {
        entry.key: Known(entry, serial, names[ORIGIN], file_of(names))
        for entry, serial, names in zip(*columns, strict=True)
    }


def look_at(key: str, known: Known | None) -> Picture:
    """Reads a picture, unless its size and times are those of its entry. Raises `OSError`."""
    status = os.stat(key)  # noqa: PTH116
    stamp, digest = stamp_of(status), known and digest_of(known.origin)
    if not (known and digest and known.entry.stamp == stamp) or (
        known.origin != picture_origin(digest, status)
    ):
        digest = file_digest(key)
    dated = abs(status.st_ctime - status.st_mtime) > _WRITING_SECONDS
    return Picture(key, status.st_mtime, stamp, picture_origin(digest, status), dated)


def is_gone(file: str) -> bool:
    """Whether there is surely no file at a path. A locked folder leaves that open."""
    try:
        return not stat.S_ISREG(Path(file).stat().st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:
        return False


class Survey:
    """`stayed` and `moved` map pictures' keys to their entries. `arrived` has the others."""

    def __init__(self, listing: Listing, known: dict[str, Known]) -> None:
        self.known = known
        self.unreadable = dict(listing.unreadable)
        self.pictures: dict[str, Picture] = {}
        self.stayed: dict[str, Known] = {}
        self.moved: dict[str, Known] = {}
        self.arrived: dict[str, Picture] = {}
        for path in listing.files:
            old = known.get(key := str(path))
            try:
                picture = self.pictures[key] = look_at(key, old)
            except OSError as error:
                self.unreadable[path] = f"{path}: {error.strerror}"
                continue
            if old and picture.is_that_of(old):
                self.stayed[key] = old
            else:
                self.arrived[key] = picture

    def follow(self, may_follow: Callable[[Known, Picture], bool]) -> None:
        """Gives each arrived picture the entry of a file with its content that has left its place.

        Among copies, the paths that end most alike go together.
        """
        arrivals: dict[str, list[Picture]] = defaultdict(list)
        for picture in self.arrived.values():
            for content in picture.contents:
                arrivals[content].append(picture)
        leavers: dict[str, list[Known]] = defaultdict(list)
        for old in self.known.values() if arrivals else ():
            if old.is_picture and old.content in arrivals and self._has_left(old):
                leavers[old.content].append(old)
        for content, waiting in leavers.items():
            for parts in range(max(old.entry.key.count(os.sep) for old in waiting), -1, -1):
                by_ending: dict[tuple[str, ...], list[Known]] = defaultdict(list)
                for old in reversed(waiting):
                    by_ending[_ending(old.entry.key, parts)].append(old)
                for picture in arrivals[content]:
                    olds = by_ending.get(_ending(picture.key, parts))
                    if olds and picture.key in self.arrived and may_follow(olds[-1], picture):
                        self.moved[picture.key] = olds.pop()
                        del self.arrived[picture.key]
                waiting = [old for olds in by_ending.values() for old in reversed(olds)]
                if not waiting:
                    break

    def carry(self, sources: Sources, root: str) -> list[str]:
        """Gives the rules of an indexed folder that has moved to its new place.

        Returns the old places of those that most of their entries have left.
        """
        votes = Counter(pair for key in self.moved for pair in self._roots(key, sources, root))
        left, carried = [], set()
        for (old, new), count in votes.most_common():
            if old in carried:
                continue
            carried.add(old)
            most = 2 * count > self._count_in(old)
            left += [old] * most
            if (most or not Path(old).exists()) and not (
                new in sources.rules and self._count_in(new)
            ):
                sources.add(new, Naming())
                for rule in sources.rules.get(old, []):
                    sources.add(new, rule.naming, rule.unknown)
        return left

    def gone(self, folders: list[str]) -> Mapping[str, list[Known]]:
        """The entries in these folders whose files are no more, by the folder that held each."""
        starts, gone = tuple(map(inside, folders)), defaultdict(list)
        accounted = {*self.pictures, *(old.entry.key for old in self.moved.values())}
        checked: dict[str, bool] = {}
        for old in self.known.values():
            if (file := old.file) and file not in accounted and file.startswith(starts):
                if file not in checked:
                    checked[file] = is_gone(file)
                if checked[file]:
                    gone[folder_of(file)].append(old)
        return gone

    def _has_left(self, old: Known) -> bool:
        if (key := old.entry.key) in self.pictures:
            return key not in self.stayed
        # Its folder may have moved, and left a link in its old place.
        if is_gone(key) or str(Path(key).parent.resolve() / Path(key).name) in self.arrived:
            return True
        try:
            return not look_at(key, old).is_that_of(old)
        except OSError:
            return False

    def _roots(self, key: str, sources: Sources, root: str) -> Iterator[tuple[str, str]]:
        """Each indexed folder that a picture may have moved with, and where that is now."""
        was = self.moved[key].entry.key
        folders = list(sources.over(was))
        for folder in folders:
            if key.endswith(ending := was[len(inside(folder)) - 1 :]):
                yield folder, key.removesuffix(ending) or os.sep
        # Format 1 kept no folders, so the one that is being indexed stands in.
        if not folders and was.endswith(ending := key[len(inside(root)) - 1 :]):
            yield was.removesuffix(ending) or os.sep, root

    def _count_in(self, folder: str) -> int:
        start = inside(folder)
        return sum(old.is_picture for key, old in self.known.items() if key.startswith(start))


def _ending(key: str, parts: int) -> tuple[str, ...]:
    return tuple(key.split(os.sep)[-parts:]) if parts else ()  # noqa: PTH206
