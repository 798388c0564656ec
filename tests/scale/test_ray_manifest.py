import os
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reidsdk.errors import DatasetError
from reidsdk.integrations.ray.manifest import list_source

NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)


def rows(source):
    return [tuple(row.values()) for row in list_source(source)[0].to_pylist()]


@pytest.mark.parametrize(
    "text",
    [
        "path,camera,time\nday/a.jpg,007,1777636800\nb.jpg,,\n",
        "\ufeffExport\r\n\r\nTimestamp;File;CAM\r\n2026-05-01T14:00+02:00;day\\a.jpg;007\r\n;b.jpg\r\n",
        "day/a.jpg\t007\t2026-05-01 12:00:00Z\nb.jpg\n",
    ],
)
def test_csv(tmp_path, text):
    (tmp_path / "list.csv").write_text(text, "utf-8")
    a, b = str(tmp_path / "day/a.jpg"), str(tmp_path / "b.jpg")
    assert rows(tmp_path / "list.csv") == [(a, a, "007", NOON.timestamp()), (b, b, None, None)]


@pytest.mark.parametrize(
    "names", [["Path", "camera", "time", "key"], ["file_name", "camera_no", "captured_at", "KEY"]]
)
def test_parquet(tmp_path, names):
    table = pa.table([["a.jpg"], [0], [NOON], [7], [1]], names=[*names, "other"])
    pq.write_table(table, tmp_path / "list.parquet")
    assert rows(tmp_path / "list.parquet") == [
        ("7", str(tmp_path / "a.jpg"), "0", NOON.timestamp())
    ]


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("list.csv", "path\n", "no pictures"),
        ("list.csv", "path\na.jpg\n./a.jpg\n", "a.jpg' is listed twice"),
        ("list.csv", "path,camera\n,1\n", "line 2: no path"),
        ("list.csv", "path,time\na.jpg,2026-05-01 12:00\n", "line 2: .*no time zone"),
        ("list.csv", "path,time\na.jpg,1777636800000\n", "milliseconds"),
        ("list.csv", "path,time\na.jpg,01/05/2026\n", "ISO 8601"),
        ("list.csv", "path,time\na.jpg,20260501\n", "20260501.0; give the moment"),
        ("list.csv", "path,time\na.jpg,202605011430\n", "give the moment"),
        ("list.csv", "path,time\na.jpg,46143.5\n", "give the moment"),
        ("list.csv", "path,date\na.jpg,2026-05-01\n", "no time zone"),
        ("list.csv", "path,channel\na.jpg,1\nb.jpg,2\n", "'channel' may be the camera"),
        ("list.csv", "path,Frame time (s)\na.jpg,1\nb.jpg,2\n", "may be the time"),
        ("list.csv", "path,Zeit\na.jpg,2026-05-01T12:00Z\n", "'Zeit' may be the time"),
        ("list.csv", "path,seen\na.jpg,1777636800\nb.jpg,\n", "'seen' may be the time"),
        ("list.csv", "path,hora\na.jpg,01/05/2026 12:00\n", "'hora' may be the time"),
        ("list.parquet", "path\na.jpg\n", "not a whole Parquet file"),
    ],
)
def test_bad_manifests(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(DatasetError, match=message):
        list_source(tmp_path / name)


def test_a_parquet_time_under_another_name_is_not_passed_over(tmp_path):
    columns = {"path": ["a.jpg", "b.jpg"], "width": [64, 65], "box": [[1, 2], [3, 4]]}
    pq.write_table(pa.table(columns), tmp_path / "plain.parquet")
    assert [row[3] for row in rows(tmp_path / "plain.parquet")] == [None, None]
    pq.write_table(pa.table(columns | {"seen": [NOON, NOON]}), tmp_path / "list.parquet")
    with pytest.raises(DatasetError, match="'seen' may be the time"):
        list_source(tmp_path / "list.parquet")


def test_a_pipe_is_listed_and_not_read(tmp_path):
    (tmp_path / "good.jpg").touch()
    os.mkfifo(tmp_path / "pipe.jpg")
    table, unreadable = list_source(tmp_path)
    assert len(table) == 1 and list(unreadable) == [str(tmp_path / "pipe.jpg")]


def test_a_name_that_parquet_cannot_hold_is_listed(tmp_path):
    (tmp_path / "good.jpg").touch()
    (tmp_path / os.fsdecode(b"caf\xe9.jpg")).touch()
    table, unreadable = list_source(tmp_path)
    assert table["path"].to_pylist() == [str(tmp_path / "good.jpg")]
    assert ["not UTF-8" in why for why in unreadable.values()] == [True]
