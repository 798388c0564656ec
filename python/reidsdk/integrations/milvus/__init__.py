"""A gallery in Milvus, for more vectors than one machine holds."""

from reidsdk.extras import require

require("milvus", "a gallery in Milvus", "pymilvus", "pyarrow")

from reidsdk.integrations.milvus.gallery import MilvusGallery  # noqa: E402

__all__ = ["MilvusGallery"]
