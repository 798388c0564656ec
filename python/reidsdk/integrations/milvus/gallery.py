"""A gallery in Milvus, for more vectors than one machine holds."""

import os
import re
import time as clock
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.embedding.embedder import Embedder
from reidsdk.errors import DeviceError, GalleryError, InputError, ModelError
from reidsdk.gallery import entries
from reidsdk.gallery.entries import Hit
from reidsdk.labels import Between, Names, Time, as_names, as_seconds, as_window
from reidsdk.models.card import ModelCard
from reidsdk.progress import Progress
from reidsdk.ranking import END, Index
from reidsdk.ranking.arrays import as_storable, host_vectors

try:
    from grpc import RpcError
    from pymilvus import MilvusClient, MilvusException
except ModuleNotFoundError as error:
    raise DeviceError(f"{error}; install it with: pip install 'reidsdk[milvus]'") from error

from reidsdk.integrations.milvus.collection import (
    BLOCK_BYTES,
    LABELS,
    MAX_DIMENSION,
    MAX_TOP_K,
    Collection,
    as_text,
    one_of,
    read_header,
    row_id,
    slices,
)
from reidsdk.integrations.milvus.end import SUFFIX, EndTerms, as_end

if TYPE_CHECKING:
    from reidsdk.integrations.archive import Archive

FORMAT_VERSION = 1
INDEX_TYPES = ("FLAT", "HNSW")
_MAX_NAME = 255 - len(SUFFIX)


class MilvusGallery:
    """Vectors with a key, camera and time each, in one collection.

    `uri` is a path ending in ".db" for the embedded Milvus Lite, or a cluster's "http://host:port".
    `model` creates the collection, or must match the one that did. A new collection's `index_type`
    is the exact "FLAT" in Milvus Lite and the approximate "HNSW" in a cluster, unless it is given.
    """

    def __init__(
        self,
        uri: str | os.PathLike[str] = "milvus.db",
        model: "Embedder | ModelCard | Archive | None" = None,
        *,
        collection: str = "reidsdk",
        index_type: str | None = None,
        token: str = "",
    ) -> None:
        named = re.fullmatch(rf"[A-Za-z_][A-Za-z0-9_]{{,{_MAX_NAME - 1}}}", collection)
        if not named or collection.endswith(SUFFIX):
            raise InputError(
                f"collection is {collection!r:.80}; give up to {_MAX_NAME} letters, digits and "
                f"underscores, not starting with a digit or ending in {SUFFIX}"
            )
        if index_type not in (None, *INDEX_TYPES):
            raise InputError(f"index_type is {index_type!r}; give one of {INDEX_TYPES}")
        card = model.card if isinstance(model, Embedder) else model
        if card is not None and not hasattr(card, "fingerprint"):
            raise InputError(f"model is {card!r:.80}; give an Embedder, its card or an Archive")
        self.collection = collection
        uri = os.fspath(uri)
        embedded = "://" not in uri
        if embedded:
            _make_lite_folder(Path(uri), create=card is not None)
        self._closed = False
        with self._reporting():
            self._client = MilvusClient(uri, token=token)
            try:
                self._open(card, index_type or ("FLAT" if embedded else "HNSW"))
            except BaseException:
                self.close()
                raise

    def add(
        self,
        keys: Names,
        vectors: ArrayLike,
        camera: Names = None,
        time: Time | ArrayLike | list[Time] | None = None,
    ) -> None:
        """Stores vectors, in place of any with the same keys. `time` defaults to now."""
        when = clock.time() if time is None else time
        names, times = entries.label_table(keys, None, camera, when, None, None)
        unit = self._unit(vectors, len(names))
        rows = zip(names[:, entries.KEY], names[:, entries.CAMERA], times.tolist(), strict=True)
        labels = [
            {"id": row_id(key), "key": key, "camera": place and as_text(place), "time": seconds}
            for key, place, seconds in rows
        ]
        if labels:
            with self._changing():
                self._rows.upsert(labels, unit)

    def load(
        self, archive: "Archive | str | os.PathLike[str]", progress: Progress | None = None
    ) -> int:
        """Adds what `embed_archive` wrote, and returns how many rows. It is safe to run again."""
        from reidsdk.integrations.archive import Archive

        archive = archive if isinstance(archive, Archive) else Archive.open(archive)
        self._check_model(archive.fingerprint)
        done = 0
        for labels, vectors in archive.read():
            keys, cameras, times = (labels[name].to_pylist() for name in LABELS)
            self.add(keys, vectors, cameras, times)
            done += len(keys)
            if progress:
                progress(done, archive.rows)
        with self._reporting():
            self._client.flush(self.collection)
        return done

    def remove(self, keys: Names) -> int:
        """Deletes the rows with these keys. Returns how many there were."""
        ids = map(row_id, as_names(keys, "key"))
        with self._reporting():
            present = list(self._rows.get(ids, ["id"]))
        if present:
            with self._changing():
                self._rows.delete(present)
        return len(present)

    def expire(self, before: Time) -> int:
        """Deletes the rows whose time is earlier than `before`. Returns how many."""
        where = f"time < {as_seconds(before, 'before')!r}"
        with self._reporting():
            count = self._rows.count(where)
        if count:
            with self._changing():
                self._client.delete(self.collection, filter=where)
        return count

    def prepare(self, rerank: END, progress: Progress | None = None) -> None:
        """Stores every row's neighbourhood mean, which END needs. Any change discards them."""
        with self._reporting():
            self._terms.prepare(as_end(rerank), self.index_type, progress)

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        rerank: END | None = None,
        cameras: Names = None,
        between: Between | None = None,
    ) -> list[list[Hit]]:
        """Finds up to `k` hits for each query, best first.

        `cameras` and `between` (start <= time < end) choose which rows may be returned, and leave
        END's neighbourhoods alone.
        """
        if not (isinstance(k, Integral) and 1 <= k <= MAX_TOP_K):
            raise InputError(f"k is {k!r}; Milvus returns from 1 to {MAX_TOP_K:,} rows a query")
        end = None if rerank is None else as_end(rerank)
        asked = host_vectors(queries, "queries")
        unit = self._unit(asked, len(asked))
        where = _filter(cameras, between)
        block = max(BLOCK_BYTES // (4 * self.dimension * int(k)), 1)
        with self._reporting():
            return [
                hits
                for part in slices(len(unit), block)
                for hits in self._search(unit[part], int(k), end, where)
            ]

    def close(self) -> None:
        """Drops the connection. Milvus Lite keeps its folder locked until the process ends."""
        self._closed = True
        self._client.close()

    def __len__(self) -> int:
        with self._reporting():
            return self._rows.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, card: "ModelCard | Archive | None", index_type: str) -> None:
        if not self._client.has_collection(self.collection):
            if card is None:
                raise GalleryError(
                    f"{self.collection}: no such collection; give a model to make it"
                )
            if not 2 <= card.dimension <= MAX_DIMENSION:
                raise InputError(
                    f"the model has {card.dimension:,} dimensions, and Milvus takes from 2 to "
                    f"{MAX_DIMENSION:,}"
                )
            Collection(self._client, self.collection, card.dimension).create(
                index_type,
                {
                    "format_version": FORMAT_VERSION,
                    "fingerprint": card.fingerprint,
                    "dimension": card.dimension,
                    "index_type": index_type,
                },
            )
        header = read_header(self._client, self.collection)
        if not header:
            raise GalleryError(f"{self.collection}: reidsdk did not make it; name another")
        if header["format_version"] != FORMAT_VERSION:
            raise GalleryError(
                f"{self.collection}: its format version is {header['format_version']}, and this "
                f"reidsdk reads version {FORMAT_VERSION}; upgrade reidsdk"
            )
        self.fingerprint: str = header["fingerprint"]
        self.dimension: int = header["dimension"]
        self.index_type: str = header["index_type"]
        if card is not None:
            self._check_model(card.fingerprint)
        self._rows = Collection(self._client, self.collection, self.dimension)
        self._terms = EndTerms(self._rows)
        self._client.load_collection(self.collection)

    def _check_model(self, fingerprint: str) -> None:
        if fingerprint != self.fingerprint:
            raise ModelError(
                f"{self.collection}: its vectors are from the model {self.fingerprint[:12]}, not "
                f"{fingerprint[:12]}; use that model, or name another collection"
            )

    def _unit(self, vectors: ArrayLike, count: int) -> NDArray[np.float32]:
        return Index(as_storable(vectors, count, self.dimension)).vectors()

    def _search(
        self, queries: NDArray[np.float32], k: int, end: END | None, where: str
    ) -> Iterator[list[Hit]]:
        if end is None:
            found, biases = self._rows.search(queries, k, where), [1.0] * len(queries)
        else:
            found, biases = self._terms.search(end, queries, k, where)
        fields = LABELS if end is None else [*LABELS, "vector"]
        rows = self._rows.get((each.id for best in found for each in best), fields)
        for query, best, bias in zip(queries, found, biases, strict=True):
            yield [
                Hit(
                    key=row["key"],
                    similarity=product if end is None else float(row["vector"] @ query),
                    distance=max(bias - product, 0.0),
                    person=None,
                    camera=row["camera"],
                    time=row["time"],
                    track=None,
                )
                for name, product in best
                if (row := rows.get(name))  # Another client may have removed it meanwhile.
            ]

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """END's terms go first in case the change fails midway, and again if begun during it."""
        with self._reporting():
            self._terms.drop()
            yield
            self._terms.drop()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        if self._closed:
            raise GalleryError(f"{self.collection}: it is closed; open it again")
        try:
            yield
        except MilvusException as error:
            raise GalleryError(f"{self.collection}: Milvus says: {error.message}") from error
        except RpcError as error:
            raise GalleryError(f"{self.collection}: Milvus did not answer: {error}") from error


def _make_lite_folder(path: Path, *, create: bool) -> None:
    if path.suffix != ".db" or path.is_file():
        raise InputError(
            f"{path}: give a cluster's http://host:port or, for Milvus Lite, a folder whose name "
            "ends in .db (a Gallery's file is not one)"
        )
    if create:
        path.mkdir(0o700, parents=True, exist_ok=True)
    elif not path.exists():
        raise GalleryError(f"{path}: no such Milvus Lite folder; give a model to make it")


def _filter(cameras: Names, between: Between | None) -> str:
    terms = [] if cameras is None else [one_of("camera", as_names(cameras, "camera"))]
    if between is not None:
        limits = zip((">=", "<"), as_window(between), strict=True)
        terms += [f"time {sign} {limit!r}" for sign, limit in limits if np.isfinite(limit)]
    return " and ".join(terms)
