"""Keeps a mirror equal to its file, among threads and other processes."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reidsdk.errors import GalleryError
from reidsdk.gallery.entries import KEY
from reidsdk.gallery.model import check_model
from reidsdk.gallery.storage.database import Database
from reidsdk.gallery.storage.locks import SharedLock
from reidsdk.gallery.storage.mirror import Mirror
from reidsdk.gallery.storage.segments import Graph, Segment
from reidsdk.gallery.storage.store import Store
from reidsdk.gallery.storage.table import Table
from reidsdk.models.card import ModelCard
from reidsdk.ranking import Index, Rerank
from reidsdk.ranking.rerank import needs_graph


class Edit:
    """A transaction's view of the file. Entries are replaced once in it, at most."""

    def __init__(self, table: Table, store: Store) -> None:
        self.table = table
        self.store = store
        self.made: tuple[NDArray[np.intp], Segment | None] | None = None

    def fetch(self, rows: NDArray[np.intp]) -> Segment:
        """A copy of one or more live rows, with their vectors as they were added."""
        return self.store.fetch(self.table.serials[rows])

    def replace(self, rows: NDArray[np.intp], new: Segment | None = None) -> None:
        """Erases rows and adds entries. `table` shows neither until the transaction ends."""
        rows, adding = np.unique(rows), new is not None and len(new.serials) > 0
        if rows.size or adding:
            self.store.ledger.advance()
            self.store.erase(self.table.serials[rows])
            self.made = rows, self.store.append(new) if new and adding else None

    def put(self, new: Segment, rows: Sequence[int] = ()) -> None:
        """Adds entries, in place of those that have their keys and of `rows`."""
        same_keys = self.table.find(new.names[:, KEY].tolist())
        self.replace(np.concatenate([same_keys, np.array(rows, np.intp)]), new)


class Replica:
    """The file is the truth. A change is committed there first, and then applied in memory.

    `_filing` guards the connection, and is taken before `_memory`, which guards the mirror. The
    mirror is None while it is being changed, so one that an error left half done is read anew.
    """

    def __init__(
        self, path: str, card: ModelCard | None, new_index: Callable[[int], Index], timeout: float
    ) -> None:
        self.path = path
        self._database = Database(path, create=card is not None, timeout=timeout)
        self._new_index = new_index
        self._process = os.getpid()
        self._filing = threading.Lock()
        self._memory = SharedLock()
        self._mirror: Mirror | None = None
        self._version: tuple[int, ...] | None = None
        self._sole_writer = False
        self._closed = False
        self._reranked = False
        self._prepared: Rerank = None
        self._graph_changes = 0
        try:
            self.store = Store(self._database, card)
            self._model = self.store.header.fingerprint, self.store.header.dimension
            self._identities = 0
            if card:
                check_model(path, self.store.header, card)
            self._refresh()
        except BaseException:
            self._database.close()
            raise

    @contextmanager
    def reading(self, rerank: Rerank = None) -> Iterator[Mirror]:
        """A mirror that holds every change acknowledged so far, ready for this re-ranker."""
        graph, prepared = needs_graph(rerank), None
        while True:
            self._refresh()
            with self._memory.shared():
                if (mirror := self._mirror) is None:
                    continue
                if not graph or mirror is prepared:
                    yield mirror
                    self._reranked = self._reranked or graph
                    return
                mirror.restore_graph()
            # Outside the lock, so that changes and other searches go on while the graph is built.
            mirror.index.prepare(rerank)
            prepared = mirror

    @contextmanager
    def editing(self) -> Iterator[Edit]:
        """A change that is made whole or not at all, with no other writer in between."""
        self._check_usable()
        store = self.store
        with self._filing:
            with self._writing() as mirror:
                edit, before = Edit(mirror.table, store), vars(store.header).copy()
                yield edit
                if vars(store.header) != before:
                    store.write_header()
            if edit.made:
                rows, added = edit.made
                with self._changing(mirror):
                    mirror.remove(rows)
                    if added:
                        mirror.add(added)
                    mirror.revision, mirror.token = store.header.revision, store.header.token

    @contextmanager
    def consulting(self) -> Iterator[Edit]:
        """The file as it is, to read only. Other processes' commits wait for the block."""
        self._check_usable()
        with self._filing:
            self._check_usable()
            with self._database.transaction(write=False):
                yield Edit(self._catch_up().table, self.store)

    def copy_to(self, path: Path) -> None:
        """Writes the file as it is into an empty one."""
        with self.consulting():
            self._database.copy_to(path)

    def draw_numbers(self, count: int) -> range:
        """Whole numbers from 1 that this file has never given out, nor erased as people."""
        with self.editing() as edit:
            header, ledger = edit.store.header, edit.store.ledger
            start = end = self._identities + 1
            while end < start + count:
                end += 1
                if header.erased and ledger.bars([ledger.mark("person", str(end - 1))]):
                    start = end
            header.identities = self._identities = end - 1
        return range(start, end)

    def prepare(self, rerank: Rerank) -> None:
        """Brings the neighbour graph up to date, and stores it if that is worth a write."""
        with self.reading(rerank) as mirror:
            mirror.index.prepare(rerank)
        if needs_graph(rerank) and (rerank != self._prepared or self._graph_is_due()):
            self._save_graph()
            self._prepared = rerank

    def close(self) -> None:
        """Waits for the calls under way, and lets go of the file and the memory."""
        if self._closed or self._process != os.getpid():
            return
        try:
            if self._reranked:
                self._save_graph()
        finally:
            with self._filing, self._memory.exclusive():
                self._closed, self._mirror = True, None
                self._database.close()

    def _graph_is_due(self) -> bool:
        """The graph is written whole, so only once a fair share of the entries have changed."""
        header = self.store.header
        return self._reranked and header.changes - self._graph_changes > 256 + header.entries // 16

    def _save_graph(self) -> None:
        # The graph can be built again, so a read-only file or a full disk loses nothing.
        with suppress(GalleryError), self._filing, self._writing() as mirror:
            self._write_graph(mirror)

    def _write_graph(self, mirror: Mirror) -> None:
        self._reranked, self._graph_changes = False, self.store.header.changes
        graph, saved = mirror.graph(), self.store.read_graph()
        if graph and not (saved and graph.equals(saved)):
            self.store.write_graph(graph)

    def _check_usable(self) -> None:
        if self._closed:
            raise GalleryError(f"{self._database.path}: the gallery is closed; open it again")
        if self._process != os.getpid():
            raise GalleryError(
                f"{self._database.path}: it was opened before a fork; open it again in this process"
            )

    def _refresh(self) -> None:
        self._check_usable()
        # While a thread here holds the file's write lock nobody else can commit, so a search need
        # not wait for the disk to learn that.
        while not self._sole_writer:
            if self._filing.acquire(timeout=0.0005):
                try:
                    self._check_usable()
                    if self._mirror is None or self._database.version() != self._version:
                        with self._database.transaction(write=False):
                            if (mirror := self._catch_up()).worn:
                                self._load(mirror.graph())
                finally:
                    self._filing.release()
                return

    @contextmanager
    def _writing(self) -> Iterator[Mirror]:
        self._check_usable()
        try:
            with self._database.transaction(write=True):
                mirror = self._catch_up()
                self._sole_writer = True
                if self.store.upgrade():
                    header = self.store.header
                    mirror.revision, mirror.token = header.revision, header.token
                if mirror.worn:
                    mirror = self._load(mirror.graph())
                if self._graph_is_due():
                    self._write_graph(mirror)
                # Ctrl-C may come between commit and mirror: the next read compares revisions.
                self._version = None
                yield mirror
        finally:
            self._sole_writer = False

    @contextmanager
    def _changing(self, mirror: Mirror) -> Iterator[None]:
        with self._memory.exclusive():
            self._mirror = None
            yield
            self._mirror = mirror

    def _catch_up(self) -> Mirror:
        self.store.read_header()
        header, version, mirror = self.store.header, self._database.version(), self._mirror
        if (header.fingerprint, header.dimension) != self._model:
            raise GalleryError(
                f"{self._database.path}: it now holds vectors of another model, "
                f"{header.model_name!r}; open it again, with that model"
            )
        # A backup that is put back must not make this process give a number out twice.
        self._identities = max(self._identities, header.identities)
        if mirror is None or not (
            self.store.ledger.descends_from(mirror.revision, mirror.token)
            or (not header.salt and version == self._version)  # Format 1 keeps no history.
        ):
            mirror = self._load(self.store.read_graph())
        elif mirror.revision != header.revision:
            with self._changing(mirror):
                mirror.catch_up(self.store)
        self._version = version
        return mirror

    def _load(self, graph: Graph | None) -> Mirror:
        index = self._new_index(self.store.header.dimension)
        mirror = Mirror(index, graph, self.store.read_site())
        mirror.catch_up(self.store)
        self._mirror = mirror
        return mirror
