"""Copying a gallery file while it is in use, and putting a copy back without undoing erasures."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from reidsdk.errors import GalleryError, InputError
from reidsdk.files import StrPath, replacing
from reidsdk.gallery.entries import KEY, ORIGIN, PERSON, as_path
from reidsdk.gallery.erasure import crop_marks
from reidsdk.gallery.origins import content_of
from reidsdk.gallery.storage.database import IN_MEMORY, DamagedError, Database
from reidsdk.gallery.storage.ledger import Erasure
from reidsdk.gallery.storage.replica import Replica
from reidsdk.gallery.storage.segments import Header, Segment
from reidsdk.gallery.storage.store import Store, has_data, opened

_Twin: TypeAlias = tuple[str | None, str | None, str]


class Restored(NamedTuple):
    """How many of the backup's entries are back, how many stay `erased`, and how many the gallery
    held `before`."""

    entries: int
    erased: int
    before: int


def back_up(replica: Replica, path: StrPath) -> int:
    """See `Gallery.backup`."""
    if has_data(path):
        _refuse_same_file(replica.path, path)
        try:
            with opened(path) as earlier:
                other = earlier.header.salt not in ("", replica.store.header.salt)
        except GalleryError as error:
            raise InputError(f"{error}. A backup replaces only an earlier one") from error
        if other:
            raise InputError(f"{path}: it is another gallery; give the backup another name")
    with _replacing(path) as partial:
        replica.copy_to(partial)
        with _checked(partial, replica.path) as copy:  # A damaged copy must not replace a good one.
            return copy.header.entries


def restore(
    path: StrPath,
    backup: StrPath,
    *,
    readmit: bool = False,
    dry_run: bool = False,
) -> Restored:
    """Makes the gallery at `path` what `backup` holds, less what has been erased from it since.

    It is all or nothing, and galleries that are open see it. `readmit` brings back the erased
    entries too, and `dry_run` only counts. A missing gallery is created, and knows of no erasures.
    Raises `GalleryError` if the backup is damaged or another gallery's, or if the gallery is too
    damaged to tell what was erased.
    """
    path, backup = as_path(path, "path"), as_path(backup, "the backup")
    with _checked(backup, backup) as source:
        known, before = source.header, 0
        erasures: list[Erasure] = []
        twins: set[_Twin] = set()
        if has_data(path):
            _refuse_same_file(path, backup)
            try:
                with opened(path) as target:
                    known, erasures = target.header, target.ledger.erasures()
                    twins = _twins(target) if erasures else twins
                    before, sound = known.entries, target.is_sound()
            except DamagedError as error:
                raise GalleryError(
                    f"{path}: it is too damaged to tell what was erased after the backup, or is no "
                    "gallery; move it away, restore again, and then repeat those erasures"
                ) from error
            if source.header.salt not in ("", known.salt) and (before or erasures):
                raise GalleryError(
                    f"{backup}: it is a backup of another gallery than {path}; restore it under a "
                    "new name"
                )
            if sound and not dry_run:
                with opened(path, write=True) as target:
                    if target.header.token != known.token:
                        twins = _twins(target)
                    erasures = target.ledger.erasures()
                    return Restored(*_copy(source, target, erasures, twins, readmit), before)
        with _blank(None if dry_run else path, known) as target:
            return Restored(*_copy(source, target, erasures, twins, readmit), before)


def _copy(
    source: Store, target: Store, erasures: list[Erasure], twins: set[_Twin], readmit: bool
) -> tuple[int, int]:
    """Whatever erasure the backup knows of, its entries came later. Any other applies to them."""
    target.upgrade()
    ours, theirs = target.header, source.header
    ours.salt = theirs.salt or ours.salt
    ledger, older = target.ledger, {row[0]: row for row in source.ledger.erasures()}
    newer = {row[0]: row for row in erasures if row[1] > older.get(row[0], (0, -1))[1]}
    expiries = [
        (limit, serials)
        for limit, serials in ours.expiries
        if not any(limit <= was and serials <= then for was, then in theirs.expiries)
    ]
    earliest = max((limit for limit, _ in expiries), default=-np.inf)

    def marks(names: list[str | None]) -> list[int]:
        person = [] if (name := names[PERSON]) is None else [ledger.mark("person", name)]
        content = content_of(names)
        spared = {ledger.mark("content", content)} if content and _twin(names) in twins else set()
        return [mark for mark in crop_marks(ledger, names) if mark not in spared] + person

    def kept(segment: Segment) -> Segment:
        listed = list(map(marks, segment.names.tolist())) if newer else [[]] * len(segment.times)
        erased = np.array([not newer.keys().isdisjoint(each) for each in listed], np.bool_)
        if readmit:
            ledger.readmit(mark for each in listed for mark in each)
            return segment
        return segment.take(~erased & (segment.times >= earliest))

    ledger.write_erasures((older | newer).values())
    ledger.copy_records(source.ledger)
    ours.expiries = [*theirs.expiries, *expiries]
    ours.serials = max(ours.serials, theirs.serials)
    ours.identities = max(ours.identities, theirs.identities)
    target.rewrite(theirs, map(kept, source.segments()), source.read_site())
    target.write_header()
    return ours.entries, theirs.entries - ours.entries


def _twin(names: list[str | None]) -> _Twin:
    return content_of(names), names[PERSON], Path(names[KEY] or "").name


def _twins(store: Store) -> set[_Twin]:
    """The crops that the gallery still holds. Erasing a copy of one did not erase it."""
    twins: set[_Twin] = set()
    with suppress(DamagedError, sqlite3.DatabaseError):
        for segment in store.segments():
            twins.update(_twin(names) for names in segment.names.tolist() if names[ORIGIN])
    return twins


@contextmanager
def _checked(path: StrPath, name: str) -> Iterator[Store]:
    """A gallery to read, once every checksum in it has passed."""
    with opened(path) as store:
        try:
            for _ in store.segments():
                pass
            store.ledger.erasures()
            store.read_site()
        except DamagedError as error:
            raise GalleryError(str(error).replace(os.fspath(path), name, 1)) from error
        yield store


@contextmanager
def _blank(path: StrPath | None, known: Header) -> Iterator[Store]:
    """An empty gallery with `known`'s counts, to take the place of `path` or to be thrown away."""
    with ExitStack() as stack:
        file = str(stack.enter_context(_replacing(path))) if path else IN_MEMORY
        database = stack.enter_context(closing(Database(file, create=True, timeout=0)))
        store = Store(database, known)
        stack.enter_context(database.transaction(write=True))
        header = store.header
        header.salt, header.expiries = known.salt or header.salt, known.expiries
        header.serials, header.identities = known.serials, known.identities
        yield store


@contextmanager
def _replacing(path: StrPath) -> Iterator[Path]:
    with replacing(path) as partial:
        yield partial
        # SQLite would roll the old file's journal back into the new file.
        Path(f"{os.path.realpath(path)}-journal").unlink(missing_ok=True)


def _refuse_same_file(path: StrPath, backup: StrPath) -> None:
    if Path(path).exists() and Path(path).samefile(backup):
        raise InputError(f"{backup}: it is the gallery itself; name another file as the backup")
