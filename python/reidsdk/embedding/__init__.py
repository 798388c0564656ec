"""From pictures to unit vectors."""

from reidsdk.embedding.embedder import BoxVectors, Embedder, FileVectors
from reidsdk.folders import find_images

__all__ = ["BoxVectors", "Embedder", "FileVectors", "find_images"]
