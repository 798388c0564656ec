"""The pictures to embed: a folder's, or those that a CSV or Parquet manifest lists."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from reidsdk.datasets.columns import HEADINGS, Header
from reidsdk.datasets.table import read_records
from reidsdk.errors import DatasetError, InputError
from reidsdk.folders import list_files
from reidsdk.integrations.archive import LABELS
from reidsdk.labels import as_name, as_seconds, is_moment

_HEADINGS = {
    "path": HEADINGS["path"],
    "camera": HEADINGS["camera"],
    "time": {
        event + word
        for event in ("", "capture", "captured", "created", "recorded", "taken", "unix")
        for word in ("time", "timestamp", "ts", "date", "datetime", "at")
    },
    "key": set(),
}
_BATCH = 65536

# Where a row stands, for error messages, and its cells by column.
_Records: TypeAlias = Iterator[tuple[str, Mapping[str, Any]]]


def list_source(source: Path) -> tuple[pa.Table, dict[str, str]]:
    """A table of LABELS, where only camera and time may be null, and the files left out of it."""
    unreadable: dict[str, str] = {}
    records: _Records
    if source.is_dir():
        records = _folder_records(source, unreadable)
    elif not source.exists():
        raise DatasetError(f"{source}: no such folder or manifest")
    elif source.suffix.lower() == ".parquet":
        records = _parquet_records(source)
    else:
        records = _csv_records(source)
    rows = (_row(source.parent, where, cells) for where, cells in records)
    batches = iter(lambda: list(islice(rows, _BATCH)), [])
    table = pa.Table.from_batches((pa.RecordBatch.from_pylist(b, LABELS) for b in batches), LABELS)
    if not len(table):
        raise DatasetError(f"{source}: it has no pictures")
    counts = pc.value_counts(table["key"].cast(pa.large_string()))
    if len(counts) < len(table):
        twice = counts.filter(pc.greater(counts.field("counts"), 1))[0]["values"].as_py()
        raise DatasetError(f"{source}: {twice!r} is listed twice; give each row its own key")
    return table, unreadable


def _folder_records(folder: Path, unreadable: dict[str, str]) -> _Records:
    files, locked = list_files(folder)
    unreadable |= {str(path): why for path, why in locked.items()}
    for path in map(str, files):
        if (text := path.encode(errors="backslashreplace").decode()) == path:
            yield path, {"path": path}
        else:
            unreadable[text] = f"{text}: its name is not UTF-8, which Parquet needs; rename it"


def _csv_records(path: Path) -> _Records:
    """Spreadsheets bring Windows's slashes and no-break spaces."""
    for where, cells in read_records(path, _HEADINGS, {"path"}):
        camera = " ".join(cells.get("camera", "").split())
        yield where, cells | {"path": cells["path"].replace("\\", "/"), "camera": camera}


def _parquet_records(path: Path) -> _Records:
    try:
        with pq.ParquetFile(path) as file:
            names = file.schema_arrow.names
            header = Header(path, names, lambda at: file.read([names[at]])[0].to_pylist(), None)
            columns = {column: names[at] for column, at in header.places(_HEADINGS).items()}
            if "path" not in columns:
                raise DatasetError(f"{path}: its columns are {names}; call one of them path")
            batches = file.iter_batches(_BATCH, columns=list(columns.values()))
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                yield f"{path}, row {number}", {each: row[name] for each, name in columns.items()}
    except pa.ArrowException as error:
        raise DatasetError(f"{path}: not a whole Parquet file ({error})") from error


def _row(folder: Path, where: str, cells: Mapping[str, Any]) -> dict[str, Any]:
    given = {column: cell for column, cell in cells.items() if cell not in (None, "")}
    if not isinstance(given.get("path"), str):
        raise DatasetError(f"{where}: no path is given; fill it in, or delete the row")
    path = str(folder / given["path"])
    try:
        return {
            "key": as_name(given.get("key", path), "key"),
            "path": path,
            "camera": as_name(given["camera"], "camera") if "camera" in given else None,
            "time": _seconds(given["time"]) if "time" in given else None,
        }
    except InputError as error:
        raise DatasetError(f"{where}: {error}") from error


def _seconds(time: Any) -> float:
    if isinstance(time, str):
        with suppress(ValueError):
            time = (
                float(time) if time.replace(".", "", 1).isdigit() else datetime.fromisoformat(time)
            )
    if isinstance(time, str) or not is_moment(seconds := as_seconds(time, "the time")):
        raise InputError(
            f"the time is {time!s:.80}; give the moment of the picture, as Unix seconds or in "
            "ISO 8601 with a time zone, such as 2026-05-01T14:30:00+02:00"
        )
    return seconds
