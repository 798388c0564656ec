"""`Gallery`: vectors with keys, people, cameras and times, in one file."""

from numbers import Real
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.calibration.sightings import unit_rows
from reidsdk.calibration.site import Site
from reidsdk.closeable import Closeable
from reidsdk.errors import InputError
from reidsdk.files import StrPath
from reidsdk.gallery import calibrating, erasure
from reidsdk.gallery.backups import back_up
from reidsdk.gallery.entries import CAMERA, KEY, ORIGIN, STAMP, Entry, Hit, as_path, label_table
from reidsdk.gallery.origins import Place, place_of
from reidsdk.gallery.search import GroupBy, allowed, best_hits
from reidsdk.gallery.storage.replica import Replica
from reidsdk.gallery.storage.segments import Segment
from reidsdk.gallery.storage.store import TIMEOUT
from reidsdk.gallery.storage.table import Table
from reidsdk.labels import Between, Names, Time, Times, as_names
from reidsdk.models.card import HasCard, ModelCard, Threshold, as_cosine, card_of
from reidsdk.ranking import Index, Rerank
from reidsdk.ranking.arrays import as_integer, as_storable


class Gallery(Closeable):
    """A searchable set of entries in one SQLite file.

    Every change is atomic, and on disk when it returns. Threads may share a gallery, and processes
    a file.

    Args:
        path: The file, or `":memory:"` for a gallery in memory alone.
        embedder: Or a model card. With it, a missing file is created.
        device, threads: As for `Index`.
        timeout: How many seconds to wait for another process's lock.

    Raises:
        GalleryError: The file is missing, damaged or another model's.
    """

    def __init__(
        self,
        path: StrPath,
        embedder: HasCard | ModelCard | None = None,
        *,
        device: str = "cpu",
        threads: int | None = None,
        timeout: float = TIMEOUT,
    ) -> None:
        card = None if embedder is None else card_of(embedder)
        if not (isinstance(timeout, Real) and float(timeout) >= 0):
            raise InputError(f"timeout is {timeout!r}; give the seconds to wait, 0 or more")

        def new_index(dimension: int) -> Index:
            return Index(dimension=dimension, device=device, threads=threads)

        new_index(card.dimension if card else 1)  # A bad setting must not leave a file behind.
        self.path: str = as_path(path, "path")
        self._replica: Replica = Replica(self.path, card, new_index, float(timeout))
        header = self._replica.store.header
        self.model_name: str = header.model_name
        self.fingerprint: str = header.fingerprint
        self.dimension: int = header.dimension
        self._card: ModelCard = card or ModelCard(
            self.model_name, self.fingerprint, 0, 0, self.dimension
        )
        self._threads: int | None = threads

    def add(
        self,
        keys: Names,
        vectors: ArrayLike,
        person: Names = None,
        camera: Names = None,
        time: Times | None = None,
        track: Names = None,
        stamp: Names = None,
    ) -> None:
        """Adds an entry for each key, replacing any that has it. It also adds what was erased.

        Args:
            keys: N names, each once.
            vectors: (N, D).
            person, camera, track, stamp: One name for all, or one for each key.
            time: Likewise, in Unix seconds or as aware datetimes. By default it is now, so that
                `expire` reaches every entry.

        Raises:
            InputError: A value is bad. Nothing is added.
        """
        names, times = label_table(keys, person, camera, time, track, stamp)
        new = Segment.new(names, times, as_storable(vectors, len(names), self.dimension))
        if len(new.serials):
            with self._replica.editing() as edit:
                # An indexed picture that is given new labels keeps its origin.
                for row in new.names if stamp is not None else ():
                    for old in edit.table.names[edit.table.find([row[KEY]])]:
                        row[ORIGIN] = old[ORIGIN] if old[STAMP] == row[STAMP] else None
                edit.put(new)

    def add_unless_erased(
        self,
        keys: Names,
        vectors: ArrayLike,
        person: Names = None,
        camera: Names = None,
        time: Times | None = None,
        track: Names = None,
        stamp: Names = None,
        *,
        held: Names = (),
    ) -> list[str]:
        """As `add`, for a writer that must not undo an erasure. Returns the keys that it left out.

        It leaves out an entry whose key or person any process has given to `remove`.

        Args:
            keys, vectors, person, camera, time, track, stamp: As for `add`.
            held: The keys that the caller added earlier. One that has gone since is left out too.
        """
        names, times = label_table(keys, person, camera, time, track, stamp)
        new = Segment.new(names, times, as_storable(vectors, len(names), self.dimension))
        with self._replica.editing() as edit:
            return erasure.add_unless_erased(edit, new, set(as_names(held, "key")))

    def remove(self, keys: Names = None, *, person: Names = None, dry_run: bool = False) -> int:
        """Erases the entries with these keys, or those of these people, for good.

        A person's include the copies of their pictures that have no person. Returns how many there
        were; `dry_run` only counts them. Raises `InputError` unless just one of `keys` and `person`
        is given.
        """
        if (keys is None) == (person is None):
            raise InputError("remove takes either keys or person=, and one of them is needed")
        names = [] if keys is None else as_names(keys, "key")
        people = [] if person is None else as_names(person, "person")
        with self._replica.consulting() if dry_run else self._replica.editing() as edit:
            table = edit.table
            rows = erasure.of_people(table, people) if people else np.unique(table.find(names))
            if not dry_run:
                erasure.remove(edit, rows, people)
        return len(rows)

    def expire(self, before: Time, *, dry_run: bool = False) -> int:
        """Erases the entries whose time is earlier than `before`, for good.

        Returns how many there were; `dry_run` only counts them. Where the entries have real dates,
        a number that is no moment near them, such as an age or 20261225, raises `InputError`.
        """
        with self._replica.consulting() if dry_run else self._replica.editing() as edit:
            rows = erasure.expired(edit.table, before)
            if not dry_run:
                erasure.expire(edit, rows, before)
        return len(rows)

    def discard(self, keys: Names) -> int:
        """Erases these `keys` with no note of it, so they may be added again. Returns how many."""
        with self._replica.editing() as edit:
            rows = np.unique(edit.table.find(as_names(keys, "key")))
            edit.replace(rows)
        return len(rows)

    def erased_people(self, people: Names) -> set[str]:
        """Those of `people` whom any process has given to `remove(person=...)`."""
        with self._replica.consulting() as view:
            return erasure.barred_people(view, as_names(people, "person"), readmit=False)

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        rerank: Rerank = None,
        cameras: Names = None,
        between: Between | None = None,
        group_by: GroupBy | None = None,
        threshold: float | Threshold | None = None,
        query_cameras: Names = None,
    ) -> list[list[Hit]]:
        """Finds up to `k` hits for each query, best first; ties go to the one added earlier.

        Args:
            queries: (Q, D) or (D,).
            rerank: As for `Index.search`.
            cameras, between: Which entries may be returned; `between` is start <= time < end.
            group_by: Keeps the best hit of each "person" or "track".
            threshold: The least plain cosine of a hit, whatever ranks it. An empty list then means
                nobody we know.
            query_cameras: Each query's camera, or one for all. Once the gallery is calibrated,
                cosines are those with the cameras' casts taken out.

        Raises:
            InputError: A value is bad.
        """
        least = None if threshold is None else as_cosine(threshold)
        with self._replica.reading(rerank) as mirror:
            allow = allowed(mirror.table, cameras, between)
            if mirror.site:
                queries = mirror.site.apply(queries, query_cameras)
            return best_hits(mirror, queries, k, rerank, allow, group_by, least)

    def prepare(self, rerank: Rerank) -> None:
        """Builds or repairs the graph that `rerank` reads, ahead of its use, and stores it."""
        self._replica.prepare(rerank)

    def entries(self, keys: Names = None) -> list[Entry]:
        """The labels of these `keys`, or of every entry in the order added."""
        with self._replica.reading() as mirror:
            return mirror.table.entries(_rows(mirror.table, keys))

    def vectors(self, keys: Names = None) -> NDArray[np.float32]:
        """The (N, D) unit vectors of `keys`, or of every entry in the order added, with casts."""
        with self._replica.reading() as mirror:
            if not mirror.site:
                return mirror.index.vectors(_rows(mirror.table, keys))
        with self._replica.consulting() as view:
            rows = _rows(view.table, keys)
            return unit_rows(view.fetch(rows).vectors if len(rows) else [], self.dimension)

    def places(self, keys: Names = None) -> list[Place | None]:
        """Where in a video each of `keys`, or every entry, was seen; None for other entries."""
        with self._replica.reading() as mirror:
            return list(map(place_of, mirror.table.names[_rows(mirror.table, keys), ORIGIN]))

    def calibrate(self) -> Site:
        """Learns each camera's cast from the entries, with no labels, and stores it as the site.

        Searches then take it out of entries, new ones too, and of queries. A camera that has seen
        under five people gets the site's mean. Raises `InputError` if the gallery is empty.
        """
        return calibrating.calibrate(self._replica, self._threads)

    def stored_site(self) -> Site | None:
        """The site that searches use, or None."""
        with self._replica.reading() as mirror:
            return mirror.site

    def store_site(self, site: Site | None) -> None:
        """Stores `site` in place of any other, or drops it for None.

        Raises `InputError` for a site that was learnt with another model.
        """
        if not isinstance(site, Site | None):
            raise InputError(f"site is {site!r:.80}; give a Site, or None to drop it")
        if site:
            site.check_model(self._card)
        with self._replica.editing() as edit:
            edit.store.write_site(site.to_bytes() if site else None)

    def threshold(self, false_match_rate: float = 0.01) -> Threshold:
        """The threshold that lets about `false_match_rate` of strangers match here, for `search`.

        It is the one that `calibrate` placed, if there is one for the rate and the gallery's size
        now, and otherwise that of the embedder's card. Raises `InputError` if neither has one.
        """
        return calibrating.threshold(self.stored_site(), self._card, len(self), false_match_rate)

    def cameras(self) -> list[str]:
        """The names of the cameras that have entries."""
        with self._replica.reading() as mirror:
            return sorted(set(mirror.table.names[:, CAMERA].tolist()) - {None})

    def new_numbers(self, count: int) -> range:
        """`count` numbers for new people, from 1 up. The file never gives one out twice."""
        if (count := as_integer(count, "count")) < 0:
            raise InputError(f"count is {count}; give 0 or more")
        return self._replica.draw_numbers(count)

    def backup(self, path: StrPath) -> int:
        """Writes a copy at `path` that only its owner can read, and returns its number of entries.

        It replaces an earlier backup whole or not at all, and raises `InputError` for any other
        file. `reidsdk.gallery.restore` puts it back.
        """
        return back_up(self._replica, as_path(path, "the backup"))

    def close(self) -> None:
        """Stores the neighbour graph if it changed. Entries are safe without this call."""
        self._replica.close()

    def __len__(self) -> int:
        with self._replica.reading() as mirror:
            return len(mirror.index)

    def __contains__(self, key: object) -> bool:
        with self._replica.reading() as mirror:
            return bool(mirror.table.find(as_names([key], "key")).size)

    def __reduce__(self) -> NoReturn:
        raise InputError("a Gallery cannot be pickled or copied; open its path in each process")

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
