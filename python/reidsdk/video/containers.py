"""What a video file's own bytes and tags say, where FFmpeg does not."""

import struct
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

_EARLIEST = datetime(1971, 1, 2, tzinfo=UTC)  # A clock that was never set reads 1904 or 1970.
_TS_PACKETS = (188, 192, 204)  # bytes


def recorded(tags: dict[str, str]) -> float | None:
    """When the recording began, in Unix seconds, if the lower-case tags say."""
    for name in ("com.apple.quicktime.creationdate", "creation_time"):
        with suppress(KeyError, ValueError):
            moment = datetime.fromisoformat(tags[name])
            if (moment := moment.replace(tzinfo=moment.tzinfo or UTC)) > _EARLIEST:
                return moment.timestamp()
    return None


def ends_midway(path: Path, form: str) -> bool:
    """Whether the file stops inside a packet or a fragment. Such files state no length."""
    size = path.stat().st_size
    if form == "mpegts":
        return all(size % packet for packet in _TS_PACKETS)
    at = 0
    with path.open("rb") as file:
        while form.startswith("mov") and at < size:
            file.seek(at)
            length, kind, long = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
            if (length := long if length == 1 else length) < 8:
                break
            if (at := at + length) > size:  # Phones append data of their own, which is no box.
                return kind in (b"mdat", b"moof")
    return False


def why_unreadable(path: Path) -> str:
    """What to tell the user of a file that FFmpeg refuses."""
    with path.open("rb") as file:
        head = file.read(12)
    if head[4:8] == b"ftyp":
        return (
            "an MP4 without its index, which is written last: the recording or the copy was cut "
            "short. Copy it again, or rebuild the index with a tool such as untrunc"
        )
    if not head:
        return "the file is empty"
    return "not a video file such as MP4, MOV, MKV, WebM, AVI or MPEG-TS; playlists are not opened"
