"""Embedding a large archive with Ray Data, into Parquet."""

from reidsdk.extras import require

require("ray", "embedding with Ray", "ray", "pyarrow")

from reidsdk.integrations.archive import Archive  # noqa: E402
from reidsdk.integrations.ray.embedding import embed_archive  # noqa: E402

__all__ = ["Archive", "embed_archive"]
