"""A gallery in Milvus, for more vectors than one machine holds."""

from reidsdk.integrations.milvus.gallery import MilvusGallery

__all__ = ["MilvusGallery"]
