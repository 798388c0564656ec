"""An archive of vectors, format 1: a folder of Parquet parts and one JSON header.

Parquet readers pass over names that start with "_" or ".", so the folder opens as one table.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from reidsdk.errors import DatasetError
from reidsdk.files import StrPath, replacing
from reidsdk.formats import check_version, parsing

FORMAT_VERSION = 1
HEADER = "_archive.json"
LABELS = pa.schema(
    [("key", pa.string()), ("path", pa.string()), ("camera", pa.string()), ("time", pa.float64())]
)
_UNREADABLE = b"reidsdk.unreadable"


@dataclass(frozen=True)
class Archive:
    """What `embed_archive` wrote in `folder`: `rows` vectors from the model `fingerprint`.

    `parts` is None until all are there. `unreadable` says what is wrong with each file left out.
    """

    folder: Path
    fingerprint: str
    dimension: int
    rows: int = 0
    parts: list[str] | None = field(default=None, repr=False)
    unreadable: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def open(cls, folder: StrPath) -> "Archive":
        """Reads a folder's header. Raises `DatasetError` if it is missing, damaged or too new."""
        damaged = f"{folder}: not a folder that embed_archive wrote, or a damaged one"
        with parsing(DatasetError, damaged, OSError):
            values = json.loads((Path(folder) / HEADER).read_bytes())
            check_version(folder, values.pop("format_version"), FORMAT_VERSION, DatasetError)
            return cls(Path(folder), **values)

    def save(self) -> None:
        """Writes the header."""
        values = asdict(self) | {"format_version": FORMAT_VERSION}
        del values["folder"]
        with _writing(self.folder / HEADER) as partial:
            partial.write_text(json.dumps(values, indent=1))

    def read(self) -> Iterator[tuple[pa.Table, NDArray[np.float32]]]:
        """Yields each part's key, path, camera and time columns, and its (n, D) vectors."""
        if self.parts is None:
            raise DatasetError(f"{self.folder}: not finished; run the same embed_archive again")
        for name in self.parts:
            try:
                table = pq.read_table(self.folder / name, page_checksum_verification=True)
            except (OSError, pa.ArrowException) as error:
                raise DatasetError(
                    f"{self.folder / name}: missing or damaged ({error}); copy it again"
                ) from error
            values = table["vector"].combine_chunks().flatten().to_numpy()
            yield table.select(LABELS.names), values.reshape(-1, self.dimension)


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    """Only those who may write in the folder may read the file: a cluster's users can differ."""
    with replacing(path) as partial:
        partial.chmod(0o600 | (path.parent.stat().st_mode & 0o022) << 1)
        yield partial


def write_part(
    path: Path, labels: pa.Table, vectors: NDArray[np.float32], unreadable: Mapping[str, str]
) -> None:
    """Writes a part whole or not at all, with its bad files in its footer."""
    column = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
    table = labels.append_column("vector", column)
    with _writing(path) as partial:
        pq.write_table(
            table.replace_schema_metadata({_UNREADABLE: json.dumps(unreadable)}),
            partial,
            use_dictionary=["camera"],
            write_page_checksum=True,
        )


def read_footer(path: Path) -> tuple[int, dict[str, str]]:
    """A part's number of rows, and its bad files."""
    footer = pq.read_metadata(path)
    return footer.num_rows, json.loads(footer.metadata[_UNREADABLE])
