"""The gallery file's copy in memory: an `Index`, its labels, and the neighbour graph."""

import threading
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from reidsdk.gallery.segments import Graph, Segment
from reidsdk.gallery.store import Store
from reidsdk.gallery.table import Table
from reidsdk.ranking import Index

_BATCH_BYTES = 4 * 2**20
_SPARE_ROWS = 1024


class Mirror:
    """Rows are in the order of their serials, so ties fall the same way after any reopening."""

    def __init__(self, index: Index, saved: Graph | None) -> None:
        self.index = index
        self.table = Table()
        self.revision = 0
        self._saved = saved
        self._restoring = threading.Lock()

    @property
    def worn(self) -> bool:
        """Whether so many rows are dead that a new mirror is due: the index reuses none."""
        return self.index.rows - len(self.index) > len(self.index) // 2 + _SPARE_ROWS

    def apply(self, removed: NDArray[np.intp], added: Segment | None) -> None:
        """Removes rows, then adds entries."""
        if removed.size:
            self.index.remove(removed)
            self.table.remove(removed)
        if added and added.serials.size:
            self.index.add(added.vectors)
            self.table.append(added.serials, added.labels)

    def catch_up(self, store: Store) -> None:
        """Takes in whatever the file has gained and lost since `revision`."""
        spans = store.spans()
        changed = spans[:, 2] > self.revision
        serials = self.table.serials
        newest = serials[-1] if serials.size else -1
        if not serials.size:
            self.table.reserve(store.header.entries)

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
        self.apply(np.flatnonzero(self.table.alive & ~kept), None)

        for batch in _batches(map(store.read, new.tolist())):
            known = int(np.searchsorted(batch.serials, newest, "right"))
            self.apply(np.empty(0, np.intp), batch.take(slice(known, None)))
        store.check_count(len(self.index))
        self.revision = store.header.revision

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


def _batches(segments: Iterable[Segment]) -> Iterator[Segment]:
    batch: list[Segment] = []
    size = 0
    for segment in segments:
        batch.append(segment)
        size += segment.vectors.nbytes
        if size >= _BATCH_BYTES:
            yield Segment.join(batch)
            batch, size = [], 0
    if batch:
        yield Segment.join(batch)
