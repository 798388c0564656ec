"""The gallery file, format 1: a header, entries in segments, and the neighbour graph.

A segment is never edited: it is deleted, and what stays is written anew. Reading a few large rows
is what makes opening fast, and one checksum covers each.

When SQLite balances a tree it leaves stray copies of the start of a row, which secure_delete never
sees. That start is shorter than a page, so each segment begins with a page of zeros. Labels and
vectors then lie on overflow pages alone, and those are zeroed when the row is deleted.
"""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.errors import GalleryError
from reidsdk.gallery.storage.database import Database
from reidsdk.gallery.storage.segments import Graph, Segment, checksum
from reidsdk.models.card import ModelCard

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"reid")
SEGMENT_BYTES = 256 * 1024
SEGMENT_ENTRIES = 512
_GRAPH_ENTRIES = 16384

_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE header (checksum INTEGER, fields BLOB)",
    "INSERT INTO header VALUES (NULL, NULL)",
    "CREATE TABLE segments (first INTEGER PRIMARY KEY, last INTEGER, revision INTEGER,"
    " entries INTEGER, padding BLOB, checksum INTEGER, records BLOB, names BLOB, vectors BLOB)",
    "CREATE INDEX spans ON segments (first, last, revision, entries)",
    "CREATE TABLE graph (part INTEGER PRIMARY KEY, checksum INTEGER, serials BLOB,"
    " neighbours BLOB)",
)


@dataclass
class Header:
    """The model, and counts: entries held, and entries, changes and identities ever made."""

    model_name: str
    fingerprint: str
    dimension: int
    entries: int = 0
    serials: int = 0
    revision: int = 0
    identities: int = 0

    @property
    def changes(self) -> int:
        """How many entries were ever added or removed."""
        return 2 * self.serials - self.entries


class Store:
    """Reads and changes the file. The caller holds a transaction, and has read `header` in it."""

    def __init__(self, database: Database, card: ModelCard | None) -> None:
        self._database = database
        self._execute = database.execute
        with database.reporting():
            if card and self._is_blank():
                self._create(card)
        with database.transaction(write=False):
            self._check_format()
            self.read_header()
        if card and (card.fingerprint, card.dimension) != (
            self.header.fingerprint,
            self.header.dimension,
        ):
            raise GalleryError(
                f"{database.path}: it holds vectors of the model {self.header.model_name!r} "
                f"({self.header.fingerprint[:12]}), which cannot be compared with those of "
                f"{card.name!r} ({card.fingerprint[:12]}); use that model, or start a new gallery"
            )
        with database.reporting():
            database.configure()
            self._padding = database.value("PRAGMA page_size")
        self._capacity = min(SEGMENT_ENTRIES, SEGMENT_BYTES // (4 * self.header.dimension) or 1)

    def read_header(self) -> None:
        """Sets `header` from the file."""
        row = self._execute("SELECT checksum, fields FROM header").fetchone()
        self.header = Header(**json.loads(*self._verified(row, "its header")))

    def write_header(self) -> None:
        """Stores `header`, which ends every change."""
        fields = json.dumps(vars(self.header)).encode()
        self._execute("UPDATE header SET checksum = ?, fields = ?", (checksum(fields), fields))

    def check_count(self, found: int) -> None:
        """Refuses a file in which whole segments have gone astray."""
        if found != self.header.entries:
            raise self._database.damaged(f"{found:,} of its {self.header.entries:,} entries remain")

    def spans(self) -> NDArray[np.int64]:
        """Each segment's first serial, last serial and revision, in order."""
        rows = self._execute(
            "SELECT first, last, revision FROM segments INDEXED BY spans ORDER BY first"
        ).fetchall()
        try:
            return np.array(rows, np.int64).reshape(-1, 3)
        except (TypeError, ValueError, OverflowError) as error:
            raise self._database.damaged("its list of entries cannot be read") from error

    def read(self, first: int) -> Segment:
        """The segment that starts at a serial."""
        row = self._execute(
            "SELECT checksum, records, names, vectors FROM segments WHERE first = ?", (first,)
        ).fetchone()
        return Segment.decode(*self._verified(row, f"the segment at entry {first}"))

    def erase(self, serials: NDArray[np.int64]) -> None:
        """Deletes entries, given in order."""
        while serials.size:
            first = self._database.value(
                "SELECT max(first) FROM segments WHERE first <= ?", int(serials[0])
            )
            segment = self._take_out(first)
            count = int(np.searchsorted(serials, segment.serials[-1], "right"))
            if not count:
                raise self._database.damaged(f"entry {serials[0]} is missing")
            self._insert(segment.take(~np.isin(segment.serials, serials[:count])))
            serials = serials[count:]

    def append(self, new: Segment) -> Segment:
        """Adds entries that are numbered from 0, and returns them with their serials."""
        added = new._replace(serials=new.serials + self.header.serials)
        self.header.serials += len(new.serials)
        # Small segments merge as the digits of a binary counter carry, so single adds write little
        # and still end in large segments.
        parts, count = [added], len(added.serials)
        for first, entries in self._execute(
            "SELECT first, entries FROM segments INDEXED BY spans ORDER BY first DESC LIMIT 16"
        ).fetchall():
            if entries > 2 * count or entries + count > self._capacity:
                break
            parts.insert(0, self._take_out(first))
            count += entries
        merged = Segment.join(parts)
        for at in range(0, count, self._capacity):
            self._insert(merged.take(slice(at, at + self._capacity)))
        return added

    def read_graph(self) -> Graph | None:
        """The graph as last saved. It may name entries that are gone, and lack later ones."""
        rows = self._execute("SELECT checksum, serials, neighbours FROM graph ORDER BY part")
        parts = [self._verified(row, "its neighbour graph") for row in rows.fetchall()]
        if not parts:
            return None
        serials = np.frombuffer(b"".join(part[0] for part in parts), "<i8")
        neighbours = np.frombuffer(b"".join(part[1] for part in parts), "<i4")
        return Graph(serials, neighbours.reshape(len(serials), -1))

    def write_graph(self, graph: Graph) -> None:
        """Replaces the saved graph."""
        self._execute("DELETE FROM graph")
        for at in range(0, len(graph.serials), _GRAPH_ENTRIES):
            serials = graph.serials[at : at + _GRAPH_ENTRIES].astype("<i8").tobytes()
            neighbours = graph.neighbours[at : at + _GRAPH_ENTRIES].astype("<i4").tobytes()
            self._execute(
                "INSERT INTO graph VALUES (?, ?, ?, ?)",
                (at, checksum(serials, neighbours), serials, neighbours),
            )

    def _take_out(self, first: int) -> Segment:
        segment = self.read(first)
        self._execute("DELETE FROM segments WHERE first = ?", (first,))
        self.header.entries -= len(segment.serials)
        return segment

    def _insert(self, segment: Segment) -> None:
        if count := len(segment.serials):
            span = (int(segment.serials[0]), int(segment.serials[-1]), self.header.revision, count)
            self._execute(
                "INSERT INTO segments VALUES (?, ?, ?, ?, zeroblob(?), ?, ?, ?, ?)",
                (*span, self._padding, *segment.encode()),
            )
            self.header.entries += count

    def _verified(self, row: tuple[Any, ...] | None, what: str) -> tuple[bytes, ...]:
        if not (row and all(type(v) is bytes for v in row[1:]) and checksum(*row[1:]) == row[0]):
            raise self._database.damaged(f"{what} fails its checksum")
        return row[1:]

    def _is_blank(self) -> bool:
        return not self._database.value("SELECT count(*) FROM sqlite_master")

    def _create(self, card: ModelCard) -> None:
        if self._database.value("PRAGMA application_id"):
            return
        self._database.lay_out()
        with self._database.transaction(write=True):
            if self._is_blank():  # Another process may have been first.
                for statement in _SCHEMA:
                    self._execute(statement)
                self.header = Header(card.name, card.fingerprint, card.dimension)
                self.write_header()

    def _check_format(self) -> None:
        path = self._database.path
        if self._database.value("PRAGMA application_id") != APPLICATION_ID:
            raise GalleryError(f"{path}: it is not a gallery; `reidsdk index` makes one")
        if (version := self._database.value("PRAGMA user_version")) != FORMAT_VERSION:
            raise GalleryError(
                f"{path}: its format version is {version}, and this reidsdk reads version "
                f"{FORMAT_VERSION}; upgrade reidsdk"
            )
