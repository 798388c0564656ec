"""Erasing entries so that they stay erased, and adding only what was not erased."""

import os
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from reidsdk.folders import names_a_picture
from reidsdk.gallery.entries import KEY, ORIGIN, PERSON, STAMP
from reidsdk.gallery.origins import content_of, digest_of, is_indexed, likeness, place_of
from reidsdk.gallery.storage.ledger import Ledger
from reidsdk.gallery.storage.replica import Edit
from reidsdk.gallery.storage.segments import Segment
from reidsdk.gallery.storage.table import Table
from reidsdk.labels import FIRST_DATE, Time, as_expiry, as_seconds


def crop_marks(ledger: Ledger, names: Sequence[str | None], *, key: bool = True) -> list[int]:
    """The marks of an entry's crop: its content if that is known, and its key.

    A picture that expired leaves its name free (`key=False`), as a camera may use it again.
    """
    content, name = content_of(names), names[KEY] or ""
    marks = [ledger.mark("content", content)] if content else []
    if key or place_of(names[ORIGIN]):
        marks.append(ledger.mark("key", name))
        if names[ORIGIN] is None and names_a_picture(name):  # Indexing would use its full path.
            marks.append(ledger.mark("key", os.path.realpath(name)))
    return marks


def of_people(table: Table, people: list[str]) -> NDArray[np.intp]:
    """These people's rows, and the rows with no person that are copies of their crops."""
    rows = np.flatnonzero(table.having(PERSON, people) & table.alive)
    theirs = [names for names in table.names[rows].tolist() if names[ORIGIN]]
    if not theirs:
        return rows
    digests, crops = {digest_of(names[ORIGIN]) for names in theirs}, set(map(content_of, theirs))
    copies = [
        row
        for row, (person, origin) in enumerate(table.names[:, [PERSON, ORIGIN]].tolist())
        if person is None and digest_of(origin) in digests and table.alive[row]
        if content_of(table.names[row].tolist()) in crops
    ]
    return np.union1d(rows, np.array(copies, np.intp))


def remove(edit: Edit, rows: NDArray[np.intp], people: Collection[str] = ()) -> None:
    """Erases rows, and notes their crops and these people."""
    ledger, names = edit.store.ledger, edit.table.names[rows].tolist()
    # A backup of format 1 has no digests by which to know a picture that has moved since.
    ledger.bar((m for each in names for m in _likeness(ledger, each)), from_backups_only=True)
    ledger.bar(mark for each in names for mark in crop_marks(ledger, each))
    ledger.bar(ledger.mark("person", person) for person in people)
    _erase(edit, rows)


def expire(edit: Edit, rows: NDArray[np.intp], before: Time) -> None:
    """Erases the rows that `expired` chose. Only the crops of files need a mark each."""
    if rows.size:
        ledger, names = edit.store.ledger, edit.table.names[rows].tolist()
        ledger.bar(mark for each in names for mark in crop_marks(ledger, each, key=False))
        ledger.note_expiry(as_seconds(before, "before"))
        _erase(edit, rows)


def expired(table: Table, before: Time) -> NDArray[np.intp]:
    """The rows that are earlier than `before`, unless that is a number but no likely moment."""

    def latest_date() -> float | None:
        times = table.times[table.alive]
        dated = np.count_nonzero(times >= FIRST_DATE) >= max(1, len(times) / 2)
        return float(times.max()) if dated else None

    return np.flatnonzero(table.times < as_expiry(before, latest_date))


def add_unless_erased(edit: Edit, new: Segment, held: Collection[str]) -> list[str]:
    """Adds the entries whose key and person were not erased, and returns the others' keys."""
    ledger, table = edit.store.ledger, edit.table

    def is_erased(key: str, person: str | None) -> bool:
        if table.find([key]).size:
            return person is not None and ledger.bars([ledger.mark("person", person)])
        marks = [ledger.mark("key", key)]
        marks += [] if person is None else [ledger.mark("person", person)]
        return key in held or ledger.bars(marks)

    erased = np.array([is_erased(*each) for each in new.names[:, [KEY, PERSON]].tolist()], np.bool_)
    edit.put(new.take(~erased))
    keys: list[str] = new.names[erased, KEY].tolist()
    return keys


def admit(edit: Edit, names: NDArray[np.object_], *, readmit: bool) -> NDArray[np.bool_]:
    """Which of these crops of files may be added: with `readmit` all, and otherwise those that
    were not erased and are not of an erased person."""
    ledger, admitted = edit.store.ledger, np.ones(len(names), np.bool_)
    for row, each in enumerate(names.tolist() if edit.store.header.erased else ()):
        # A key that is there now was deliberately added again.
        new = not edit.table.find([each[KEY]]).size
        marks = crop_marks(ledger, each, key=new) + _likeness(ledger, each)
        if each[PERSON] is not None and (new or readmit):
            marks.append(ledger.mark("person", each[PERSON]))
        if readmit:
            ledger.readmit(marks)
        else:
            admitted[row] = not ledger.bars(marks)
    return admitted


def barred_people(edit: Edit, people: Collection[str | None], *, readmit: bool) -> set[str]:
    """Which of these people were erased. With `readmit` none is, from now on."""
    ledger = edit.store.ledger
    marks = {name: ledger.mark("person", name) for name in people if name is not None}
    if readmit:
        ledger.readmit(marks.values())
    return {name for name, mark in marks.items() if ledger.bars([mark])}


def _erase(edit: Edit, rows: NDArray[np.intp]) -> None:
    """A finished video's record names its camera and its boxes, which go with its last entry."""
    ledger, table, doomed = edit.store.ledger, edit.table, set(rows.tolist())
    digests = {digest_of(origin) or "" for origin in table.names[rows, ORIGIN] if place_of(origin)}
    for (digest, _), each in table.videos().items() if digests else ():
        if digest in digests and any(table.alive[row] and row not in doomed for row in each):
            digests.remove(digest)
    for digest in digests:
        if (ledger.record("video", digest) or {}).get("finished"):
            ledger.write_record("video", digest, {"state": None, "finished": True})
    edit.replace(rows)


def _likeness(ledger: Ledger, names: Sequence[str | None]) -> list[int]:
    text = likeness(names[KEY] or "", names[STAMP])
    return [ledger.mark("content", text)] if is_indexed(names) else []
