"""A video as a source of a gallery's entries: how far it is indexed, and adding its crops."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.errors import GalleryError, InputError
from reidsdk.files import StrPath
from reidsdk.gallery.entries import KEY, ORIGIN, label_table
from reidsdk.gallery.erasure import admit
from reidsdk.gallery.gallery import Gallery
from reidsdk.gallery.origins import Place, digest_of, place_of, video_origin
from reidsdk.gallery.storage.replica import Edit
from reidsdk.gallery.storage.segments import Segment
from reidsdk.labels import Names, Times
from reidsdk.ranking.arrays import as_storable

_SAMPLES = 32
_SAMPLE_BYTES = 2**16


def video_digest(path: StrPath) -> str:
    """A digest of a video's size and of pieces from all through it. Raises `InputError`."""
    try:
        if not Path(path).is_file():
            raise InputError(f"{path}: no such video file")
        with Path(path).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            digest = hashlib.sha256(b"%d" % size)
            for piece in range(_SAMPLES):
                file.seek(max(0, size - _SAMPLE_BYTES) * piece // (_SAMPLES - 1))
                digest.update(file.read(_SAMPLE_BYTES))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    return digest.hexdigest()[:32]


class VideoSource:
    """One video in one gallery. A video is known by its content, so its entries follow a move.

    `finished` and `state` are as the last `add` left them, in any process. `moved` counts the
    entries that followed the video to `path`. With `readmit` the video starts again, and its
    erased crops may return. Raises `InputError` if the file cannot be read.
    """

    def __init__(self, gallery: Gallery, path: StrPath, *, readmit: bool = False) -> None:
        self.path = str(Path(path).parent.resolve() / Path(path).name)
        self._gallery, self._readmit = gallery, readmit
        self.digest = video_digest(path)
        with gallery._replica.editing() as edit:
            self._record = edit.store.ledger.record("video", self.digest)
            self.moved = self._follow(edit)
        self.finished: bool = bool(self._record and self._record["finished"] and not readmit)
        self.state: Any = self._record["state"] if self._record and not readmit else None

    def add(
        self,
        places: Sequence[Place],
        vectors: ArrayLike,
        time: Times,
        person: Names = None,
        camera: Names = None,
        track: Names = None,
        *,
        state: object = None,
        finished: bool = False,
    ) -> int:
        """Adds crops and notes the progress, both or neither. Returns how many were not erased.

        `vectors` is (len(places), D), and the labels are as for `Gallery.add`. Each place's `file`
        is set to `path`. `state` is any JSON value, free of personal data, from which a later run
        can go on. The first call drops the entries of a video that this one has overwritten.
        Raises `GalleryError` if another run has meanwhile noted progress in the same video.
        """
        places = [self._checked(place) for place in places]
        names, times = label_table([p.key for p in places], person, camera, time, track, None)
        names[:, ORIGIN] = [video_origin(self.digest, place) for place in places]
        new = Segment.new(names, times, as_storable(vectors, len(places), self._gallery.dimension))
        with self._gallery._replica.editing() as edit:
            ledger = edit.store.ledger
            if ledger.record("video", self.digest) != self._record:
                raise GalleryError(
                    f"{self.path}: another run is adding it to {self._gallery.path}, or the "
                    "gallery was restored; index it again"
                )
            new = new.take(admit(edit, new.names, readmit=self._readmit))
            replaced = [] if self._record else _live_rows(edit, self._has_overwritten)
            forget_videos(edit, np.array(replaced, np.intp))
            edit.put(new, replaced)
            ledger.write_record("video", self.digest, {"state": state, "finished": finished})
            record = ledger.record("video", self.digest)
        self._record, self.state, self.finished = record, record["state"], finished
        return len(new.serials)

    def _checked(self, place: Place) -> Place:
        left, top, right, bottom = map(float, place.box)
        times = float(place.seconds), float(place.start), float(place.end)
        return Place(self.path, int(place.frame), (left, top, right, bottom), *times)

    def _has_overwritten(self, digest: str | None, file: str) -> bool:
        return file == self.path and digest != self.digest

    def _has_left(self, digest: str | None, file: str) -> bool:
        if digest != self.digest or file == self.path:
            return False
        with suppress(InputError):
            return video_digest(file) != self.digest
        return True

    def _follow(self, edit: Edit) -> int:
        if rows := _live_rows(edit, self._has_left):
            moved = edit.fetch(np.array(rows, np.intp))
            for names in moved.names:
                if place := place_of(names[ORIGIN]):
                    place = place._replace(file=self.path)
                    names[KEY], names[ORIGIN] = place.key, video_origin(self.digest, place)
            edit.put(moved, rows)
        return len(rows)


def forget_videos(edit: Edit, rows: NDArray[np.intp]) -> None:
    """Drops the progress of these rows' videos, so that one that comes back is indexed again."""
    origins = edit.table.names[rows, ORIGIN].tolist()
    for digest in {digest_of(origin) for origin in origins if place_of(origin)}:
        edit.store.ledger.write_record("video", digest or "", None)


def _live_rows(edit: Edit, chosen: Callable[[str | None, str], bool]) -> list[int]:
    """The rows of the videos that are chosen by their digest and file."""
    videos = (rows for video, rows in edit.table.videos().items() if chosen(*video))
    return [row for rows in videos for row in rows if edit.table.alive[row]]
