"""The gallery file, format 2: a header, entries in segments, the graph, a site and the ledger.

A segment is never edited: it is deleted, and what stays is written anew. Reading a few large rows
is what makes opening fast, and one checksum covers each.

When SQLite balances a tree it leaves stray copies of the start of a row, which secure_delete never
sees. That start is shorter than a page, so each segment begins with a page of zeros. Labels and
vectors then lie on overflow pages alone, and those are zeroed when the row is deleted.

A file of format 1 is read as it is. Its first change adds the newer tables, atomically.
"""

import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reidsdk.chunks import slices
from reidsdk.errors import GalleryError
from reidsdk.files import StrPath
from reidsdk.formats import check_version
from reidsdk.gallery.storage import ledger
from reidsdk.gallery.storage.database import DamagedError, Database
from reidsdk.gallery.storage.segments import Graph, Header, Segment, checksum
from reidsdk.models.card import ModelCard

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"reid")
TIMEOUT = 30.0
SEGMENT_BYTES = 256 * 1024
SEGMENT_ENTRIES = 512
_GRAPH_ENTRIES = 16384

_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    "CREATE TABLE header (checksum INTEGER, fields BLOB)",
    "INSERT INTO header VALUES (NULL, NULL)",
    "CREATE TABLE segments (first INTEGER PRIMARY KEY, last INTEGER, revision INTEGER,"
    " entries INTEGER, padding BLOB, checksum INTEGER, records BLOB, names BLOB, vectors BLOB)",
    "CREATE INDEX spans ON segments (first, last, revision, entries)",
    "CREATE TABLE graph (part INTEGER PRIMARY KEY, checksum INTEGER, serials BLOB,"
    " neighbours BLOB)",
)
_UPGRADE = (
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE site (padding BLOB, checksum INTEGER, data BLOB)",
    *ledger.SCHEMA,
)


class Store:
    """Reads and changes the file. The caller holds a transaction, and has read `header` in it."""

    def __init__(self, database: Database, card: ModelCard | Header | None) -> None:
        """With a `card`, or the header of another gallery, a blank file becomes a gallery."""
        self._database = database
        self._verified = database.verified
        self._execute = database.execute
        with database.reporting():
            if card and self._is_blank():
                self._create(card)
        with database.transaction(write=False):
            self.read_header()
        with database.reporting():
            database.configure()
            self._padding = database.value("PRAGMA page_size")
        self._capacity = _capacity(self.header.dimension)

    @property
    def ledger(self) -> ledger.Ledger:
        return ledger.Ledger(self._database, self.header)

    def read_header(self) -> None:
        """Sets `header` from the file."""
        self._check_format()
        row = self._execute("SELECT checksum, fields FROM header").fetchone()
        self.header = Header(**json.loads(*self._verified(row, "its header")))

    def upgrade(self) -> bool:
        """Brings a file of format 1 to format 2, and says whether it had to."""
        if self.header.salt:
            return False
        for statement in _UPGRADE:
            self._execute(statement)
        self.header.salt = secrets.token_hex(16)
        self.ledger.advance()
        self.write_header()
        return True

    def write_header(self) -> None:
        """Stores `header`, which ends every change."""
        fields = json.dumps(vars(self.header)).encode()
        self._execute("UPDATE header SET checksum = ?, fields = ?", (checksum(fields), fields))

    def is_sound(self) -> bool:
        """Whether SQLite finds its own structures whole."""
        with suppress(DamagedError), self._database.reporting():
            return bool(self._database.value("PRAGMA quick_check") == "ok")
        return False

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
        records, names, vectors = self._verified(row, f"the segment at entry {first}")
        return Segment.decode(records, names, vectors, self.header.dimension)

    def segments(self) -> Iterator[Segment]:
        """Every segment, in order."""
        count = 0
        for first in self.spans()[:, 0].tolist():
            yield (segment := self.read(first))
            count += len(segment.serials)
        self.check_count(count)

    def fetch(self, serials: NDArray[np.int64]) -> Segment:
        """A copy of one or more entries as they were added, in the order asked for."""
        firsts = self.spans()[:, 0]
        wanted = np.unique(firsts[np.searchsorted(firsts, serials, "right") - 1])
        parts = map(self.read, wanted.tolist())
        found = Segment.join([part.take(np.isin(part.serials, serials)) for part in parts])
        return found.take(np.searchsorted(found.serials, serials))

    def rewrite(self, model: Header, segments: Iterable[Segment], site: bytes | None) -> None:
        """Replaces the model, every entry and the site."""
        header = self.header
        header.model_name, header.fingerprint = model.model_name, model.fingerprint
        header.dimension, header.entries = model.dimension, 0
        self._capacity = _capacity(model.dimension)
        self.write_site(site)
        self._execute("DELETE FROM segments")
        for segment in segments:
            if len(segment.serials):
                self.append(segment)

    def read_site(self) -> bytes | None:
        """The fitted site, if there is one."""
        if not self.header.site:
            return None
        row = self._execute("SELECT checksum, data FROM site").fetchone()
        return self._verified(row, "its site")[0]

    def write_site(self, site: bytes | None) -> None:
        """Stores or drops the site. The graph goes with it, and every reader loads anew."""
        self.ledger.advance(afresh=True)
        self.header.site = site is not None
        self._execute("DELETE FROM graph")
        self._execute("DELETE FROM site")
        if site is not None:
            self._execute(
                "INSERT INTO site VALUES (zeroblob(?), ?, ?)", (self._padding, checksum(site), site)
            )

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
        """Adds entries, and returns them with their serials."""
        added = new._replace(serials=np.arange(len(new.serials)) + self.header.serials)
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
        self._insert(Segment.join(parts))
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
        for part in slices(len(graph.serials), _GRAPH_ENTRIES):
            serials = graph.serials[part].astype("<i8").tobytes()
            neighbours = graph.neighbours[part].astype("<i4").tobytes()
            self._execute(
                "INSERT INTO graph VALUES (?, ?, ?, ?)",
                (part.start, checksum(serials, neighbours), serials, neighbours),
            )

    def _take_out(self, first: int) -> Segment:
        segment = self.read(first)
        self._execute("DELETE FROM segments WHERE first = ?", (first,))
        self.header.entries -= len(segment.serials)
        return segment

    def _insert(self, entries: Segment) -> None:
        for segment in map(entries.take, slices(len(entries.serials), self._capacity)):
            count = len(segment.serials)
            span = (int(segment.serials[0]), int(segment.serials[-1]), self.header.revision, count)
            self._execute(
                "INSERT INTO segments VALUES (?, ?, ?, ?, zeroblob(?), ?, ?, ?, ?)",
                (*span, self._padding, *segment.encode()),
            )
            self.header.entries += count

    def _is_blank(self) -> bool:
        return not self._database.value("SELECT count(*) FROM sqlite_master")

    def _create(self, card: ModelCard | Header) -> None:
        if self._database.value("PRAGMA application_id"):
            return
        self._database.lay_out()
        with self._database.transaction(write=True):
            if self._is_blank():  # Another process may have been first.
                for statement in _SCHEMA:
                    self._execute(statement)
                name = card.name if isinstance(card, ModelCard) else card.model_name
                self.header = Header(name, card.fingerprint, card.dimension)
                self.upgrade()

    def _check_format(self) -> None:
        path = self._database.path
        if self._database.value("PRAGMA application_id") != APPLICATION_ID:
            raise GalleryError(f"{path}: it is not a gallery; `reidsdk index` makes one")
        version = self._database.value("PRAGMA user_version")
        check_version(path, version, FORMAT_VERSION, GalleryError)


@contextmanager
def opened(path: StrPath, *, write: bool = False) -> Iterator[Store]:
    """An existing file in one transaction, with nothing loaded into memory."""
    with closing(Database(os.fspath(path), create=False, timeout=TIMEOUT)) as database:
        store = Store(database, None)
        with database.transaction(write=write):
            store.read_header()
            database.version()  # It raises if the file was replaced while this waited for it.
            yield store


def _capacity(dimension: int) -> int:
    return min(SEGMENT_ENTRIES, SEGMENT_BYTES // (4 * dimension) or 1)


def has_data(path: StrPath) -> bool:
    """Whether there is a file at `path` that is not empty."""
    return Path(path).is_file() and Path(path).stat().st_size > 0
