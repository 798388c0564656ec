"""A finished archive of given vectors, written without Ray."""

import numpy as np
import pyarrow as pa

from reidsdk.integrations.archive import LABELS, Archive, write_part


def tiny_archive(folder, card, keys, vectors, times):
    rows = [{"key": str(key), "time": float(time)} for key, time in zip(keys, times, strict=True)]
    folder.mkdir(exist_ok=True)
    name = "part-000000-0.parquet"
    write_part(folder / name, pa.Table.from_pylist(rows, LABELS), np.float32(vectors), {})
    archive = Archive(folder, card.fingerprint, card.dimension, len(rows), [name])
    archive.save()
    return archive
