"""`Gallery`: vectors with keys, people, cameras and times, in one file."""

import os
import time as clock
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.errors import InputError
from reidsdk.gallery.entries import CAMERA, KEY, PERSON, Entry, Hit, label_table
from reidsdk.gallery.search import GroupBy, allowed, best_entries, best_groups
from reidsdk.gallery.storage.replica import Replica
from reidsdk.gallery.storage.segments import Segment
from reidsdk.gallery.storage.table import Table
from reidsdk.labels import Between, Names, Time, as_names, as_seconds
from reidsdk.models.card import ModelCard, Threshold, as_cosine
from reidsdk.ranking import Index, Rerank
from reidsdk.ranking.arrays import as_storable


class HasCard(Protocol):
    """An `Embedder`, as far as a gallery needs one."""

    @property
    def card(self) -> ModelCard: ...


class Gallery:
    """A searchable set of entries in one SQLite file, or in memory alone for `":memory:"`.

    With an `embedder` (or a model card) a missing file is created, and one of another model is
    refused. Every change is atomic, and on disk when it returns. Threads may share a gallery, and
    processes a file; `timeout` is how many seconds to wait for another process's lock.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        embedder: HasCard | ModelCard | None = None,
        *,
        device: str = "cpu",
        threads: int | None = None,
        timeout: float = 30.0,
    ) -> None:
        card = getattr(embedder, "card", embedder)
        if not (card is None or isinstance(card, ModelCard)):
            raise InputError(f"embedder is {embedder!r:.80}; give an Embedder or a ModelCard")

        if not (isinstance(timeout, int | float) and timeout >= 0):
            raise InputError(f"timeout is {timeout!r}; give the seconds to wait, 0 or more")

        def new_index(dimension: int) -> Index:
            return Index(dimension=dimension, device=device, threads=threads)

        new_index(card.dimension if card else 1)  # A bad setting must not leave a file behind.
        self.path = os.fspath(path)
        self._replica = Replica(self.path, card, new_index, timeout)
        header = self._replica.store.header
        self.model_name = header.model_name
        self.fingerprint = header.fingerprint
        self.dimension = header.dimension

    def add(
        self,
        keys: Names,
        vectors: ArrayLike,
        person: Names = None,
        camera: Names = None,
        time: Time | ArrayLike | list[Time] | None = None,
        track: Names = None,
        stamp: Names = None,
    ) -> None:
        """Adds an entry for each key, replacing any that has it.

        Each label is one value for all, or one for each key. `time` is Unix seconds or an aware
        datetime, and is now if not given, so that `expire` reaches every entry.
        """
        when = clock.time() if time is None else time
        names, times = label_table(keys, person, camera, when, track, stamp)
        rows = as_storable(vectors, len(names), self.dimension)
        if len(names):
            added = Segment(np.arange(len(names), dtype=np.int64), names, times, rows)
            self._replica.change(lambda table: table.find(names[:, KEY].tolist()), added)

    def remove(self, keys: Names = None, *, person: Names = None) -> int:
        """Erases the entries with these keys, or those of these people. Returns how many."""
        if (keys is None) == (person is None):
            raise InputError("remove takes either keys or person=, and one of them is needed")
        if person is None:
            names = as_names(keys, "key")
            return self._replica.change(lambda table: table.find(names))
        people = as_names(person, "person")
        return self._replica.change(
            lambda table: np.flatnonzero(table.having(PERSON, people) & table.alive)
        )

    def expire(self, before: Time) -> int:
        """Erases the entries whose time is earlier than `before`. Returns how many."""
        limit = as_seconds(before, "before")
        return self._replica.change(lambda table: np.flatnonzero(table.times < limit))

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        rerank: Rerank = None,
        cameras: Names = None,
        between: Between | None = None,
        group_by: GroupBy | None = None,
        threshold: float | Threshold | None = None,
    ) -> list[list[Hit]]:
        """Finds up to `k` hits for each query, best first; ties go to the one added earlier.

        `cameras` and `between` (start <= time < end) choose which entries may be returned.
        `group_by` keeps the best hit of each person or track. `threshold` then drops the hits
        whose plain cosine is lower, whatever ranked them: an empty list means nobody we know.
        """
        least = None if threshold is None else as_cosine(threshold)
        with self._replica.reading(graph=rerank is not None) as mirror:
            allow = allowed(mirror.table, cameras, between)
            if group_by is None:
                found = best_entries(mirror, queries, k, rerank, allow)
            else:
                found = best_groups(mirror, queries, k, rerank, allow, group_by)
        if least is None:
            return found
        return [[hit for hit in hits if hit.similarity >= least] for hits in found]

    def prepare(self, rerank: Rerank) -> None:
        """Builds or repairs the neighbour graph now, not at first use, and stores it."""
        self._replica.prepare(rerank)

    def entries(self, keys: Names = None) -> list[Entry]:
        """The labels of these keys, or of every entry in the order added."""
        with self._replica.reading() as mirror:
            return mirror.table.entries(_rows(mirror.table, keys))

    def vectors(self, keys: Names = None) -> NDArray[np.float32]:
        """The unit vectors of these keys, or of every entry in the order added."""
        with self._replica.reading() as mirror:
            return mirror.index.vectors(_rows(mirror.table, keys))

    def cameras(self) -> list[str]:
        """The names of the cameras that have entries."""
        with self._replica.reading() as mirror:
            return sorted(set(mirror.table.names[:, CAMERA].tolist()) - {None})

    def new_numbers(self, count: int) -> range:
        """Numbers for new people, from 1 up. The file never gives one out twice."""
        if count < 0:
            raise InputError(f"count is {count}; give 0 or more")
        return self._replica.draw_numbers(count)

    def close(self) -> None:
        """Stores the neighbour graph if it changed. Entries are safe without this call."""
        self._replica.close()

    def __len__(self) -> int:
        with self._replica.reading() as mirror:
            return len(mirror.index)

    def __contains__(self, key: object) -> bool:
        with self._replica.reading() as mirror:
            return bool(mirror.table.find(as_names([key], "key")).size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Gallery({self.path!r}, model {self.model_name!r})"


def _rows(table: Table, keys: Names) -> NDArray[np.intp]:
    if keys is None:
        return np.flatnonzero(table.alive)
    names = as_names(keys, "key")
    rows = table.find(names)
    if len(rows) < len(names):
        missing = next(name for name in names if not table.find([name]).size)
        raise InputError(f"the gallery has no key {missing!r}; test with `key in gallery` first")
    return rows
