"""One Milvus collection of labelled vectors, used within Milvus's documented limits."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pymilvus import DataType, MilvusClient

from reidsdk.chunks import chunks, slices
from reidsdk.errors import GalleryError, InputError
from reidsdk.integrations.milvus.connection import Connection
from reidsdk.labels import MAX_NAME_LENGTH

MAX_DIMENSION = 32_768
MAX_TOP_K = 16_384
# The most vectors that the client fetches and holds at once.
BLOCK_BYTES = 512 << 20
# Half of the 64 MB that one request or reply may hold.
_MESSAGE_BYTES = 32 << 20
_NAME_BYTES = 4 * MAX_NAME_LENGTH
_LABEL_BYTES = 2 * _NAME_BYTES + 128
_ID_BYTES = 32
# Milvus takes 16,384 queries at once, but Milvus Lite holds all their distances.
_QUERIES = 1024
_HEADER = "reidsdk.header"
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"})

LABELS = ["key", "camera", "time"]
Row: TypeAlias = dict[str, Any]


class Found(NamedTuple):
    """A row's id, and its inner product with a query."""

    id: str
    product: float


class Filter(NamedTuple):
    """The conditions that a row must pass, and the values of the {names} in them."""

    conditions: tuple[str, ...] = ()
    values: Row | None = None


def as_text(name: str) -> str:
    """Refuses the stray bytes that a file's name may carry, since Milvus stores UTF-8."""
    try:
        name.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{name!r:.80} is not UTF-8 text, which Milvus needs; rename it"
        ) from error
    return name


def row_id(key: str) -> str:
    """A key's primary key. The client pastes primary keys into filters, so they are plain hex."""
    return hashlib.blake2b(as_text(key).encode(), digest_size=_ID_BYTES // 2).hexdigest()


def one_of(field: str, names: Iterable[str]) -> str:
    """The filter that `field` is one of `names`, which stay text whatever they hold."""
    quoted = ", ".join(f'"{as_text(name).translate(_ESCAPES)}"' for name in names)
    return f"{field} in [{quoted}]"


class Collection:
    """Rows of id, vector, key, camera and time, ranked by inner product."""

    def __init__(self, client: Connection, name: str, dimension: int) -> None:
        self.client, self.name, self.dimension = client, name, dimension
        self._batch = _MESSAGE_BYTES // (4 * dimension + _LABEL_BYTES)

    def exists(self) -> bool:
        """Whether Milvus has it."""
        return bool(self.client.has_collection(self.name))

    def header(self) -> Row:
        """What it was created with, or last given; empty if it is absent or not ours."""
        properties = (
            self.client.describe_collection(self.name)["properties"] if self.exists() else {}
        )
        return dict(json.loads(properties.get(_HEADER, "{}")))

    def set_header(self, header: Row) -> None:
        """Replaces the header."""
        self.client.alter_collection_properties(self.name, {_HEADER: json.dumps(header)})

    def create(self, header: Row) -> None:
        """Makes it, if it is absent. Strong consistency lets a search see every earlier write."""
        schema = MilvusClient.create_schema(enable_dynamic_field=False)
        schema.add_field("id", DataType.VARCHAR, is_primary=True, max_length=_ID_BYTES)
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=self.dimension)
        schema.add_field("key", DataType.VARCHAR, max_length=_NAME_BYTES)
        schema.add_field("camera", DataType.VARCHAR, max_length=_NAME_BYTES, nullable=True)
        schema.add_field("time", DataType.DOUBLE)
        settings = {"consistency_level": "Strong", "properties": {_HEADER: json.dumps(header)}}
        self._ensure(self.exists, self.client.create_collection, schema=schema, **settings)

    def load(self, index_type: str) -> None:
        """Makes it searchable. Any client may do so, since the one that made it may have died."""
        index = MilvusClient.prepare_index_params()
        settings = {"M": 32, "efConstruction": 200} if index_type == "HNSW" else {}
        index.add_index("vector", index_type=index_type, metric_type="IP", params=settings)
        indexes = partial(self.client.list_indexes, self.name, "vector")
        self._ensure(indexes, self.client.create_index, index_params=index)
        self.client.load_collection(self.name)

    def _ensure(self, done: Callable[[], object], step: Callable[..., Any], **options: Any) -> None:
        """Takes a step, unless another client has taken it or does so meanwhile."""
        try:
            if not done():
                step(self.name, **options)
        except GalleryError:
            if not done():
                raise

    def count(self, where: str = "") -> int:
        """The number of rows that pass a filter."""
        return int(self.client.query(self.name, where, ["count(*)"])[0]["count(*)"])

    def upsert(self, labels: Sequence[Row], vectors: NDArray[np.float32]) -> None:
        """Writes rows, in place of any with the same ids."""
        for part in slices(len(labels), self._batch):
            rows = zip(labels[part], vectors[part], strict=True)
            self.client.upsert(self.name, [row | {"vector": vector} for row, vector in rows])

    def delete(self, ids: Sequence[str]) -> None:
        """Removes the rows with these ids."""
        for some in chunks(ids, MAX_TOP_K):
            self.client.delete(self.name, filter=one_of("id", some))

    def get(self, ids: Iterable[str], fields: list[str]) -> dict[str, Row]:
        """The rows that exist, by id."""
        wanted, found = list(set(ids)), {}
        for part in slices(len(wanted), self._batch):
            for row in self.client.query(self.name, one_of("id", wanted[part]), fields):
                if "vector" in row:  # A list of floats takes eight times the memory.
                    row["vector"] = np.array(row["vector"], np.float32)
                found[row["id"]] = row
        return found

    def ids(self, where: str = "") -> Iterator[list[str]]:
        """Yields the ids of the rows that pass a filter, a page at a time."""
        pages = self.client.query_iterator(self.name, MAX_TOP_K, filter=where, output_fields=["id"])
        with closing(pages):
            while page := self.client.run(pages.next):
                yield [row["id"] for row in page]

    def search(self, queries: NDArray[np.float32], k: int, where: Filter) -> list[list[Found]]:
        """Each query's k largest inner products among the rows that pass a filter."""
        most = min(_MESSAGE_BYTES // max(4 * self.dimension, 2 * _ID_BYTES * k), _QUERIES)
        options = {
            "filter": " and ".join(where.conditions),
            "filter_params": where.values or {},
            "output_fields": ["id"],  # Naming none would make Milvus Lite send them all.
            "search_params": {"metric_type": "IP", "params": {"ef": max(2 * k, 128)}},
            "anns_field": "vector",
        }
        return [
            [Found(hit["id"], hit["distance"]) for hit in hits]
            for part in slices(len(queries), most)
            for hits in self.client.search(self.name, list(queries[part]), limit=k, **options)
        ]

    def within(self, query: NDArray[np.float32], least: float, where: Filter) -> Filter:
        """Narrows a filter to the rows whose product reaches `least`, or their top MAX_TOP_K."""
        for depth in (MAX_TOP_K // 64, MAX_TOP_K // 8, MAX_TOP_K):
            ids = [
                row.id for row in self.search(query[None], depth, where)[0] if row.product >= least
            ]
            if len(ids) < depth:
                break
        return Filter((one_of("id", ids),))
