"""END in Milvus: a second collection holds each row's terms, ranked by one inner product.

A row there is [END.row_terms, -row_bias] and a query is [END.query_terms, 1], so the distance is
query_bias less their product. Milvus finds the neighbours; the client holds one block at a time.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from reidsdk.chunks import slices
from reidsdk.errors import GalleryError, InputError
from reidsdk.integrations.milvus import collection as milvus
from reidsdk.integrations.milvus.collection import LABELS, Collection, Filter, Found, Row
from reidsdk.progress import Progress
from reidsdk.ranking import END

SUFFIX = "__end"


def as_end(rerank: object) -> END:
    """The one re-ranker whose terms an inner-product engine can store."""
    if not isinstance(rerank, END) or rerank.pool_queries:
        raise InputError(
            f"rerank is {rerank!r}; Milvus can run END(t, m) without pool_queries, and "
            "'auto', which needs no preparing. For the others there are Index and Gallery"
        )
    if max(rerank.t, rerank.m) >= milvus.MAX_TOP_K:
        raise InputError(f"{rerank!r}: Milvus finds at most {milvus.MAX_TOP_K:,} neighbours")
    return rerank


class EndTerms:
    """The terms of every row of `rows`, for one END."""

    def __init__(self, rows: Collection) -> None:
        self._rows = rows
        self._terms = Collection(rows.client, rows.name + SUFFIX, 2 * rows.dimension + 1)

    def drop(self) -> None:
        """Forgets them. They hold copies and means of the rows' vectors."""
        if self._terms.exists():
            self._terms.client.drop_collection(self._terms.name)

    def prepare(self, end: END, index_type: str, progress: Progress | None) -> None:
        """Builds them, unless they are there. The header is written last, and marks them whole."""
        if self._terms.dimension > milvus.MAX_DIMENSION:
            raise InputError(
                f"END needs vectors of {self._terms.dimension:,} values, and Milvus takes "
                f"{milvus.MAX_DIMENSION:,}; use a model with under half as many dimensions"
            )
        if self._terms.header() == _header_for(end):
            return
        probe = np.ones((1, self._rows.dimension), np.float32)
        end.row_terms(probe, probe)  # Refuses a metric of another dimension before terms are lost.
        self.drop()
        self._terms.create({})
        self._terms.load(index_type)
        self._rows.client.flush(self._rows.name)  # Only flushed rows are indexed.
        done, total = 0, self._rows.count()
        for page in self._rows.ids():
            for part in slices(len(page), self._block(end)):
                rows = self._rows.get(page[part], [*LABELS, "vector"])
                vectors = np.array([row["vector"] for row in rows.values()])
                terms, bias = end.row_terms(vectors, self._means(end, vectors, list(rows)))
                self._terms.upsert(list(rows.values()), np.column_stack([terms, -bias]))
                done += len(rows)
                if progress:
                    progress(done, max(done, total))
        self._terms.client.flush(self._terms.name)
        self._terms.set_header(_header_for(end))

    def search(
        self, end: END, queries: NDArray[np.float32], k: int, where: Filter
    ) -> tuple[list[list[Found]], list[float]]:
        """Each query's best rows, and the bias that their products are taken from."""
        held, wanted = self._terms.header(), _header_for(end)
        # Terms made with a metric also serve END alone, whose queries give the bias no weight.
        if held != wanted and not (end.mahalanobis is None and held.get("end") == wanted["end"]):
            raise GalleryError(
                f"{self._rows.name}: not prepared for {end!r} since its last change; call prepare"
            )
        self._terms.client.load_collection(self._terms.name)
        found, biases = [], []
        for part in slices(len(queries), self._block(end)):
            terms, bias = end.query_terms(queries[part], self._means(end, queries[part], None))
            weight = np.full(len(terms), end.mahalanobis is not None, np.float32)
            found += self._terms.search(np.column_stack([terms, weight]), k, where)
            biases += bias.tolist()
        return found, biases

    def _block(self, end: END) -> int:
        return max(milvus.BLOCK_BYTES // (4 * self._rows.dimension * end.t * (end.m + 1)), 1)

    def _means(
        self, end: END, vectors: NDArray[np.float32], ids: Sequence[str] | None
    ) -> NDArray[np.float32]:
        """The means of the expanded neighbourhoods of rows with these `ids`, or of queries."""
        degree = max(end.t, end.m)
        known = {} if ids is None else dict(zip(ids, vectors, strict=True))
        nearest = self._neighbours(vectors, ids, end.t if ids is None else degree)
        lists = {} if ids is None else dict(zip(ids, nearest, strict=True))

        firsts = list({row for rows in nearest for row in rows[: end.t]} - lists.keys())
        known |= self._vectors(firsts)
        further = self._neighbours(np.array([known[row] for row in firsts]), firsts, degree)
        lists |= dict(zip(firsts, further, strict=True))

        expansions = [
            [
                member
                for j, row in enumerate(rows[: end.t])
                for member in (row, *lists[row][: end.m - j * end.c])
            ]
            for rows in nearest
        ]
        known |= self._vectors(list({row for rows in expansions for row in rows} - known.keys()))
        means = vectors.copy()  # With no neighbours, a vector stands for itself.
        for mean, rows in zip(means, expansions, strict=True):
            if rows:
                np.mean([known[row] for row in rows], axis=0, out=mean)
        return means

    def _neighbours(
        self, vectors: NDArray[np.float32], ids: Sequence[str] | None, degree: int
    ) -> list[list[str]]:
        found = self._rows.search(vectors, degree + (ids is not None), Filter())
        return [
            [row.id for row in rows if ids is None or row.id != ids[i]][:degree]
            for i, rows in enumerate(found)
        ]

    def _vectors(self, ids: list[str]) -> dict[str, NDArray[np.float32]]:
        rows = self._rows.get(ids, ["vector"])
        if len(rows) < len(ids):
            raise GalleryError(f"{self._rows.name}: rows were removed meanwhile; prepare it again")
        return {name: row["vector"] for name, row in rows.items()}


def _header_for(end: END) -> Row:
    header: Row = {"end": [int(end.t), int(end.m), int(end.c)]}
    if end.mahalanobis is not None:
        digest = hashlib.sha256(end.mahalanobis.factor.tobytes()).hexdigest()
        header["metric"] = [digest, float(end.end_weight)]
    return header
