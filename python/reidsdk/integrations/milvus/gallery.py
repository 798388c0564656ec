"""A gallery in Milvus, for more vectors than one machine holds."""

import os
import re
import time as clock
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.chunks import chunks
from reidsdk.closeable import Closeable
from reidsdk.embedding.embedder import Embedder
from reidsdk.errors import GalleryError, InputError, ModelError
from reidsdk.files import StrPath
from reidsdk.formats import check_version
from reidsdk.gallery import entries
from reidsdk.gallery.entries import Hit
from reidsdk.integrations.archive import Archive
from reidsdk.integrations.milvus import collection as milvus
from reidsdk.integrations.milvus.collection import LABELS, Collection, Filter, Row, one_of, row_id
from reidsdk.integrations.milvus.connection import Connection
from reidsdk.integrations.milvus.end import SUFFIX, EndTerms, as_end
from reidsdk.integrations.milvus.erasures import ERASED, FOR_EVER, Erasures
from reidsdk.labels import FIRST_DATE, Between, Names, Time, Times, as_expiry, as_names, as_window
from reidsdk.models.card import ModelCard, Threshold, as_cosine
from reidsdk.progress import Progress
from reidsdk.ranking import END, Index
from reidsdk.ranking.arrays import as_storable, host_vectors
from reidsdk.ranking.rerank import AUTO_SHORTLIST

FORMAT_VERSION = 1
INDEX_TYPES = ("FLAT", "HNSW")
# Milvus allows 255 characters, which must hold a suffix too.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{,249}")


class MilvusGallery(Closeable):
    """Vectors with a key, camera and time each, in one Milvus collection.

    Args:
        uri: A folder ending in ".db" for the embedded Milvus Lite, or "http://host:port".
        model: Creates the `collection`, or must match the one that did.
        index_type: A new collection's. By default the exact "FLAT" in Milvus Lite, and the
            approximate "HNSW" in a cluster.
        token: A cluster's.
        timeout: The seconds that one request may take.

    Raises:
        ModelError: The collection is another model's.
        InputError: Here or in any method, a value is bad.
        GalleryError: Here or in any method, Milvus fails a request or takes too long.
    """

    def __init__(
        self,
        uri: StrPath = "milvus.db",
        model: Embedder | ModelCard | Archive | None = None,
        *,
        collection: str = "reidsdk",
        index_type: str | None = None,
        token: str = "",
        timeout: float = 300,
    ) -> None:
        if not _NAME.fullmatch(collection):
            raise InputError(
                f"collection is {collection!r:.80}; give up to 250 letters, digits and "
                "underscores, not starting with a digit"
            )
        if index_type not in (None, *INDEX_TYPES):
            raise InputError(f"index_type is {index_type!r}; give one of {INDEX_TYPES}")
        if not (isinstance(timeout, int | float) and 0 < timeout <= 1e6):
            raise InputError(f"timeout is {timeout!r}; give seconds, above 0 and up to a million")
        card = model.card if isinstance(model, Embedder) else model
        if not isinstance(card, ModelCard | Archive | None):
            raise InputError(f"model is {card!r:.80}; give an Embedder, its card or an Archive")
        self.collection = collection
        self._client = Connection(os.fspath(uri), token, timeout, create=card is not None)
        try:
            self._open(card, index_type or ("FLAT" if self._client.embedded else "HNSW"))
        except BaseException:
            self.close()
            raise

    def add(
        self,
        keys: Names,
        vectors: ArrayLike,
        camera: Names = None,
        time: Times | None = None,
    ) -> None:
        """Stores (N, D) `vectors` under N `keys`, replacing any rows with those keys.

        `camera` and `time` are one value for all, or one for each key. `time` is Unix seconds or an
        aware datetime, and defaults to now. Unlike `load`, this stores a key that was erased.
        """
        names, times = entries.label_table(keys, None, camera, time, None, None)
        unit = self._unit(vectors, len(names))
        rows = zip(names[:, entries.KEY], names[:, entries.CAMERA], times.tolist(), strict=True)
        labels = [
            {"id": row_id(key), "key": key, "camera": place and milvus.as_text(place), "time": at}
            for key, place, at in rows
        ]
        if labels:
            with self._changing():
                self._rows.upsert(labels, unit)

    def load(self, archive: Archive | StrPath, progress: Progress | None = None) -> int:
        """Adds an `archive`'s rows, which `progress` counts, but none that has been erased.

        Returns how many rows it stored, and is safe to run again. Raises `ModelError` for another
        model's archive, and `DatasetError` for an unfinished or damaged one.
        """
        archive = archive if isinstance(archive, Archive) else Archive.open(archive)
        self._check_model(archive.fingerprint)
        done = stored = 0
        # There is no flush: the rows are safe without one, and a server allows one in 10 s.
        for labels, vectors in archive.read():
            wanted = ~self._erasures.cover(labels)
            kept = labels.filter(wanted)
            keys, cameras, times = (kept[name].to_pylist() for name in LABELS)
            self.add(keys, vectors[wanted], cameras, times)
            late = kept.filter(self._erasures.cover(kept))  # Another client erased these meanwhile.
            self._delete([row_id(key) for key in late["key"].to_pylist()])
            done, stored = done + len(labels), stored + len(kept) - len(late)
            if progress:
                progress(done, archive.rows)
        return stored

    def remove(self, keys: Names) -> int:
        """Erases the rows with these `keys`. Returns how many there were."""
        present = list(self._rows.get(map(row_id, as_names(keys, "key")), ["id"]))
        self._erasures.record(present, FOR_EVER)
        self._delete(present)
        return len(present)

    def expire(self, before: Time) -> int:
        """Erases the rows whose time is earlier than `before`. Returns how many.

        Where the rows have real dates, a number that is no moment, such as an age, is refused.
        """

        def latest_date() -> float | None:
            dated = 2 * self._rows.count(f"time >= {FIRST_DATE}") >= max(len(self), 1)
            return clock.time() if dated else None

        limit, count = as_expiry(before, latest_date), 0
        where = f"time < {limit!r}"
        for ids in self._rows.ids(where):
            self._erasures.record(ids, limit)
            count += len(ids)
        if count:
            with self._changing():
                self._client.delete(self.collection, filter=where)
        return count

    def prepare(self, rerank: END, progress: Progress | None = None) -> None:
        """Stores what the END `rerank` needs of each row, which `progress` counts.

        Any change to the rows discards it. Raises `InputError` for another re-ranker.
        """
        self._terms.prepare(as_end(rerank), self.index_type, progress)

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        rerank: END | Literal["auto"] | None = None,
        cameras: Names = None,
        between: Between | None = None,
        *,
        threshold: float | Threshold | None = None,
    ) -> list[list[Hit]]:
        """Finds up to `k` hits for each query, best first.

        Args:
            queries: (Q, D).
            rerank: None, "auto", or an END that was given to `prepare`.
            cameras, between, threshold: As for `Gallery.search`. They apply before the best `k` are
                taken, and leave the re-rankers' neighbourhoods alone.
        """
        if not (isinstance(k, Integral) and 1 <= k <= milvus.MAX_TOP_K):
            raise InputError(
                f"k is {k!r}; Milvus returns from 1 to {milvus.MAX_TOP_K:,} rows a query"
            )
        end = None if rerank in (None, "auto") else as_end(rerank)
        least = -np.inf if threshold is None else as_cosine(threshold)
        asked = host_vectors(queries, "queries")
        unit = self._unit(asked, len(asked))
        where = self._filter(cameras, between)
        if rerank == "auto":
            return [self._search_auto(query, int(k), least, where) for query in unit]
        if end is not None and threshold is not None:
            blocks = ((query[None], self._rows.within(query, least, where)) for query in unit)
        else:
            size = max(milvus.BLOCK_BYTES // (4 * self.dimension * int(k)), 1)
            blocks = ((block, where) for block in chunks(unit, size))
        return [
            [hit for hit in hits if hit.similarity >= least]
            for block, allowed in blocks
            for hits in self._search(block, int(k), end, allowed)
        ]

    def close(self) -> None:
        """Drops the connection. Milvus Lite keeps its folder locked until the process ends."""
        self._client.close()

    def __len__(self) -> int:
        return self._rows.count()

    def _open(self, card: ModelCard | Archive | None, index_type: str) -> None:
        rows = Collection(self._client, self.collection, card.dimension if card else 0)
        if not rows.exists():
            rows.create(self._new_header(card, index_type))
        header = rows.header()
        if "format_version" not in header:
            raise GalleryError(f"{self.collection}: MilvusGallery did not make it; name another")
        check_version(self.collection, header["format_version"], FORMAT_VERSION, GalleryError)
        self.fingerprint: str = header["fingerprint"]
        self.dimension: int = header["dimension"]
        self.index_type: str = header["index_type"]
        if card is not None:
            self._check_model(card.fingerprint)
        self._rows = Collection(self._client, self.collection, self.dimension)
        self._rows.load(self.index_type)
        self._terms, self._erasures = EndTerms(self._rows), Erasures(self._rows)

    def _new_header(self, card: ModelCard | Archive | None, index_type: str) -> Row:
        if card is None:
            raise GalleryError(f"{self.collection}: no such collection; give a model to make it")
        if self.collection.endswith((SUFFIX, ERASED)):
            raise InputError(f"{self.collection}: give a name not ending in {SUFFIX} or {ERASED}")
        if not 2 <= card.dimension <= milvus.MAX_DIMENSION:
            raise InputError(
                f"the model has {card.dimension:,} dimensions, and Milvus takes from 2 to "
                f"{milvus.MAX_DIMENSION:,}"
            )
        model = {"fingerprint": card.fingerprint, "dimension": card.dimension}
        return {"format_version": FORMAT_VERSION, "index_type": index_type, **model}

    def _check_model(self, fingerprint: str) -> None:
        if fingerprint != self.fingerprint:
            raise ModelError(
                f"{self.collection}: its vectors are from the model {self.fingerprint[:12]}, not "
                f"{fingerprint[:12]}; use that model, or name another collection"
            )

    def _unit(self, vectors: ArrayLike, count: int) -> NDArray[np.float32]:
        return Index(as_storable(vectors, count, self.dimension)).vectors()

    def _filter(self, cameras: Names, between: Between | None) -> Filter:
        limits = zip(
            (">=", "<"), as_window((None, None) if between is None else between), strict=True
        )
        times = tuple(f"time {sign} {limit!r}" for sign, limit in limits if np.isfinite(limit))
        if cameras is None:
            return Filter(times)
        names = [milvus.as_text(name) for name in as_names(cameras, "camera")]
        # A server's parser mangles Han characters above U+FFFF, so names go beside the text.
        # Milvus Lite has no such parameters, and reads the text rightly.
        if self._client.embedded or not names:
            return Filter((one_of("camera", names), *times))
        return Filter(("camera in {cameras}", *times), {"cameras": names})

    def _search(
        self, queries: NDArray[np.float32], k: int, end: END | None, where: Filter
    ) -> Iterator[list[Hit]]:
        if end is None:
            found, biases = self._rows.search(queries, k, where), [1.0] * len(queries)
        else:
            found, biases = self._terms.search(end, queries, k, where)
        fields = LABELS if end is None else [*LABELS, "vector"]
        rows = self._rows.get((each.id for best in found for each in best), fields)
        for query, best, bias in zip(queries, found, biases, strict=True):
            yield [
                _hit(row, float(row["vector"] @ query) if end else product, bias - product)
                for name, product in best
                if (row := rows.get(name))  # Another client may have removed it meanwhile.
            ]

    def _search_auto(
        self, query: NDArray[np.float32], k: int, least: float, where: Filter
    ) -> list[Hit]:
        found = self._rows.search(query[None], max(k, AUTO_SHORTLIST), where)[0]
        near = found[:AUTO_SHORTLIST]
        if where.conditions:
            near = self._rows.search(query[None], AUTO_SHORTLIST, Filter())[0]
        shortlist = self._rows.get((each.id for each in near), ["vector"])
        distances = {name: 1 - product for name, product in found}
        if shortlist:
            index = Index([row["vector"] for row in shortlist.values()])
            distances.update(
                zip(shortlist, index.distances(query, "auto")[0].tolist(), strict=True)
            )
        passing = (each for each in found if each.product >= least)
        best = sorted(passing, key=lambda each: distances[each.id])[:k]
        rows = self._rows.get((each.id for each in best), LABELS)
        return [_hit(rows[name], cosine, distances[name]) for name, cosine in best if name in rows]

    def _delete(self, ids: list[str]) -> None:
        if ids:
            with self._changing():
                self._rows.delete(ids)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """END's terms go first in case the change fails midway, and again if begun during it."""
        self._terms.drop()
        yield
        self._terms.drop()


def _hit(row: Row, similarity: float, distance: float) -> Hit:
    labels = {name: row[name] for name in LABELS}
    return Hit(
        similarity=similarity, distance=max(distance, 0.0), person=None, track=None, **labels
    )
