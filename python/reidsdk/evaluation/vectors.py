"""The vectors of a data set's pictures, embedded only where an earlier run has not saved them."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from reidsdk.datasets.dataset import Dataset
from reidsdk.embedding import Embedder, FileVectors
from reidsdk.embedding.vectors import load_unchanged
from reidsdk.files import StrPath
from reidsdk.progress import Progress


def embed_paths(
    embedder: Embedder,
    paths: Iterable[Path],
    *,
    saved: StrPath | None = None,
    progress: Progress | None = None,
) -> FileVectors:
    """`embedder`'s (N, D) vectors of the readable `paths`, each once and in their order.

    Those in the `.npz` file `saved` are taken from it, if their pictures have not changed since.
    `progress` counts the others. Raises `InputError` if `saved` is damaged, or another model's.
    """
    rows = {path: row for row, path in enumerate(dict.fromkeys(paths))}
    vectors = np.empty((len(rows), embedder.card.dimension), np.float32)
    wanted = dict(rows)
    for path, vector in load_unchanged(saved, embedder.card, rows) if saved else ():
        vectors[wanted.pop(path)] = vector
    unreadable: dict[Path, str] = {}
    for batch in embedder.embed_files(list(wanted), progress):
        vectors[[rows[path] for path in batch.paths]] = batch.vectors
        unreadable |= batch.unreadable
    if unreadable:
        vectors = np.delete(vectors, [rows[path] for path in unreadable], axis=0)
    return FileVectors([path for path in rows if path not in unreadable], vectors, unreadable)


def embed_test_split(
    embedder: Embedder,
    dataset: Dataset,
    saved: StrPath | None = None,
    progress: Progress | None = None,
) -> FileVectors:
    """As `embed_paths`, for the queries and the gallery."""
    paths = [crop.path for crop in dataset.query + dataset.gallery]
    return embed_paths(embedder, paths, saved=saved, progress=progress)
