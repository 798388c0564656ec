"""Where an entry's crop came from: a picture's content, or a place in a video. Never its pixels.

The origin is stored as text. A picture's is its digest and the time of its file's last change of
any kind; a video crop's is a JSON list of the video's digest and the `Place`.
"""

import hashlib
import json
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reidsdk.files import StrPath
from reidsdk.folders import names_a_picture
from reidsdk.gallery.entries import KEY, ORIGIN, STAMP

_STAMP = "file "
_DIGEST_LENGTH = 32


class Place(NamedTuple):
    """A crop in a video: the frame's number from 0, an xyxy box in pixels, and times in seconds
    into the video, of that frame and of the `start` and `end` of its track."""

    file: str
    frame: int
    box: tuple[float, float, float, float]
    seconds: float
    start: float
    end: float

    @property
    def spot(self) -> str:
        """What tells the crop from the video's others."""
        return f"#{self.frame}:" + ",".join(f"{edge:.0f}" for edge in self.box)

    @property
    def key(self) -> str:
        """The key of the crop's entry."""
        return self.file + self.spot


def stamp_of(status: os.stat_result) -> str:
    """The stamp of an indexed picture's entry."""
    return f"{_STAMP}{status.st_size} {status.st_mtime_ns}"


def has_own_time(stamp: str | None, time: float) -> bool:
    """Whether an indexed picture's time is not just that of its file, which its stamp holds."""
    nanoseconds = (stamp or "").rpartition(" ")[2]
    return nanoseconds.isdecimal() and abs(time - int(nanoseconds) / 1e9) > 0.001


def is_indexed(names: Sequence[str | None]) -> bool:
    """Whether a row of names is that of a picture which `index_folder` added."""
    return (names[STAMP] or "").startswith(_STAMP) and place_of(names[ORIGIN]) is None


def file_digest(path: StrPath) -> str:
    """A digest of a file's bytes. Raises `OSError`, also for a pipe, which would never end."""
    if not stat.S_ISREG(Path(path).stat().st_mode):
        raise OSError(0, "not a file")
    with Path(path).open("rb", buffering=0) as file:
        digest = hashlib.sha256()
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:_DIGEST_LENGTH]


def picture_origin(digest: str, status: os.stat_result) -> str:
    """The origin of a picture."""
    return f"{digest} {status.st_ctime_ns}"


def video_origin(digest: str, place: Place) -> str:
    """The origin of a crop of a video."""
    return json.dumps([digest, *place], separators=(",", ":"))


def digest_of(origin: str | None) -> str | None:
    """The digest of the picture or the video."""
    return origin and origin.removeprefix('["')[:_DIGEST_LENGTH]


def place_of(origin: str | None) -> Place | None:
    """The place, if the crop is a video's."""
    if not (origin and origin.startswith("[")):
        return None
    _, file, frame, box, *times = json.loads(origin)
    return Place(file, frame, tuple(box), *times)


def file_of(names: Sequence[str | None]) -> str | None:
    """The picture or video that an entry was indexed from."""
    place = place_of(names[ORIGIN])
    return place.file if place else names[KEY] if is_indexed(names) else None


def likeness(key: str, stamp: str | None) -> str:
    """What stands for the content of a picture that was indexed with no digest, in format 1."""
    return f"{stamp} {Path(key).name}"


def content_of(names: Sequence[str | None]) -> str | None:
    """What recognises an entry's crop under any path. It may read the picture to find out."""
    key, origin = names[KEY] or "", names[ORIGIN]
    if digest := digest_of(origin):
        place = place_of(origin)
        return digest + place.spot if place else digest
    with suppress(OSError, ValueError):
        if names_a_picture(key) and (
            not is_indexed(names) or names[STAMP] == stamp_of(Path(key).stat())
        ):
            return file_digest(key)
    return likeness(key, names[STAMP]) if is_indexed(names) else None
