"""From pictures to unit vectors."""

from reidsdk.embedding.embedder import BoxVectors, Embedder, FileVectors

__all__ = ["BoxVectors", "Embedder", "FileVectors"]
