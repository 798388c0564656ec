"""From a data set's test split to its vectors."""

import os

from reidsdk.datasets import Dataset
from reidsdk.embedding import Embedder, FileVectors
from reidsdk.embedding.vectors import embed_paths
from reidsdk.progress import Progress

__all__ = ["embed_paths", "embed_test_split"]


def embed_test_split(
    embedder: Embedder,
    dataset: Dataset,
    *,
    saved: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> FileVectors:
    """The vectors of the queries and the gallery, for `Trial.of`."""
    paths = [crop.path for crop in dataset.query + dataset.gallery]
    return embed_paths(embedder, paths, saved=saved, progress=progress)
