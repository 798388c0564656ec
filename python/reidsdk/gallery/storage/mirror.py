"""The gallery file's copy in memory: an `Index`, its labels, and the neighbour graph."""

import threading
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from reidsdk.calibration.site import Site
from reidsdk.gallery.entries import CAMERA
from reidsdk.gallery.storage.segments import Graph, Segment
from reidsdk.gallery.storage.store import Store
from reidsdk.gallery.storage.table import Table
from reidsdk.ranking import Index
from reidsdk.threads import Job

_BATCH_BYTES = 8 * 2**20
_SPARE_ROWS = 1024


class Mirror:
    """Rows are in the order of their serials, so ties fall the same way after any reopening."""

    def __init__(self, index: Index, saved: Graph | None, site: bytes | None) -> None:
        self.index = index
        self.site = None if site is None else Site.from_bytes(site, "the gallery's site")
        self.table = Table()
        self.revision = self.token = 0
        self._saved = saved
        self._restoring = threading.Lock()

    @property
    def worn(self) -> bool:
        """Whether so many rows are dead that a new mirror is due: the index reuses none."""
        return self.index.rows - len(self.index) > len(self.index) // 2 + _SPARE_ROWS

    def add(self, added: Segment) -> None:
        """Appends entries. The index holds them with their cameras' casts taken out."""
        site, vectors = self.site, added.vectors
        self.index.add(site.apply(vectors, added.names[:, CAMERA]) if site else vectors)
        self.table.append(added)

    def remove(self, rows: NDArray[np.intp]) -> None:
        """Removes live rows."""
        self.index.remove(rows)
        self.table.remove(rows)

    def catch_up(self, store: Store) -> None:
        """Takes in whatever the file has gained and lost since `revision`."""
        spans = store.spans()
        changed = spans[:, 2] > self.revision
        serials = self.table.serials
        newest = serials[-1] if serials.size else -1
        if not serials.size:
            # Room to spare saves the first add a copy of everything.
            room = store.header.entries + store.header.entries // 8
            self.index.reserve(room)
            self.table.reserve(room)

        # A row is gone unless an unchanged segment spans it, or a changed one lists it.
        edges = np.zeros(len(serials) + 1, np.int8)
        np.add.at(edges, np.searchsorted(serials, spans[~changed, 0]), 1)
        np.add.at(edges, np.searchsorted(serials, spans[~changed, 1], "right"), -1)
        kept = np.cumsum(edges[:-1], dtype=np.int8) > 0
        old = changed & (spans[:, 0] <= newest)
        new = spans[changed & (spans[:, 1] > newest), 0]
        for first in spans[old, 0].tolist():
            listed = store.read(first).serials
            kept[np.searchsorted(serials, listed[listed <= newest])] = True
        self.remove(np.flatnonzero(self.table.alive & ~kept))

        def add(batch: Segment) -> None:
            self.add(batch.take(slice(np.searchsorted(batch.serials, newest, "right"), None)))

        _in_batches(map(store.read, new.tolist()), add)
        store.check_count(len(self.index))
        self.revision, self.token = store.header.revision, store.header.token

    def restore_graph(self) -> None:
        """Hands the saved graph to the index. It waits for the first call that re-ranks."""
        with self._restoring:
            if self._saved is None:
                return
            saved, table = self._saved, self.table
            rows = np.searchsorted(table.serials, saved.serials)
            live = rows < table.rows
            live[live] = table.alive[rows[live]] & (
                table.serials[rows[live]] == saved.serials[live]
            )
            if live.any():
                renumbered = np.append(np.where(live, rows, -1), -1).astype(np.int32)
                lists = np.full((rows[live][-1] + 1, saved.neighbours.shape[1]), -1, np.int32)
                lists[rows[live]] = renumbered[saved.neighbours[live]]
                self.index.restore_graph(lists)
            self._saved = None

    def graph(self) -> Graph | None:
        """The best graph that there is, to save or to pass to the next mirror."""
        with self._restoring:
            if self._saved is not None:
                return self._saved
        neighbours = self.index.graph()
        if not neighbours.size:
            return None
        return Graph(self.table.serials[: len(neighbours)].copy(), neighbours)


def _in_batches(segments: Iterable[Segment], take: Callable[[Segment], None]) -> None:
    """Another thread takes each full batch while this one reads the next."""
    batch: list[Segment] = []
    size, taking = 0, None
    try:
        for segment in segments:
            batch.append(segment)
            size += segment.vectors.nbytes
            if size >= _BATCH_BYTES:
                full, batch, size = Segment.join(batch), [], 0
                if taking:
                    taking.result()
                taking = Job(take, full).start()
    finally:
        if taking:
            taking.wait()
    if taking:
        taking.result()
    if batch:
        take(Segment.join(batch))
