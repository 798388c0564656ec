"""Putting a video's tracks in a gallery, a stretch at a time, so that a run can resume."""

import os
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reidsdk.embedding import Embedder
from reidsdk.errors import InputError
from reidsdk.files import StrPath
from reidsdk.gallery.entries import KEY, ORIGIN, Entry
from reidsdk.gallery.gallery import Gallery
from reidsdk.gallery.indexing.video_source import VideoSource, video_digest
from reidsdk.gallery.model import check_model
from reidsdk.gallery.origins import Place, place_of
from reidsdk.labels import Time, as_name, as_seconds
from reidsdk.progress import Progress
from reidsdk.video import Detector, Track
from reidsdk.video.decoding import Video
from reidsdk.video.detection import Detect
from reidsdk.video.mot import MotBoxes
from reidsdk.video.pipeline import choose_finder, stretches


@dataclass(frozen=True)
class Recording:
    """What is known of a video beyond its file, and how to find its people.

    `camera` is by default the file's name, less its suffix. `start` is when the recording began,
    by default as its metadata says. `detector` and `boxes` are as for `reidsdk.video.tracks`.
    `zoom` is that of Intel's `Detector`.
    """

    camera: str | None = None
    start: Time | None = None
    detector: Detect | None = None
    boxes: StrPath | None = None
    zoom: int | None = None

    def __post_init__(self) -> None:
        if self.camera is not None:
            object.__setattr__(self, "camera", as_name(self.camera, "camera"))
        if self.start is not None:
            object.__setattr__(self, "start", as_seconds(self.start, "start"))
        if sum(each is not None for each in (self.detector, self.boxes, self.zoom)) > 1:
            raise InputError("give only one of a detector, --boxes and --zoom")

    def finder(self, embedder: Embedder) -> Detect | MotBoxes:
        """What will say where the people are. Raises as `reidsdk.video.tracks` does."""
        zoom = 1 if self.zoom is None else self.zoom
        return choose_finder(embedder, self.detector, self.boxes, zoom)

    @cached_property
    def way(self) -> dict[str, Any]:
        """How the people are found, as a gallery notes it. Empty for the default."""
        if self.boxes is not None:
            if not Path(self.boxes).is_file():
                raise InputError(f"{self.boxes}: no such file of boxes")
            return {"boxes": os.path.realpath(self.boxes), "digest": video_digest(self.boxes)}
        if self.detector is not None and not isinstance(self.detector, Detector):
            return {"detector": "own"}
        zoom = self.detector.zoom if self.detector else self.zoom
        return {} if zoom in (None, 1) else {"zoom": zoom}


class IndexedVideo(NamedTuple):
    """Entries by what became of them, as `Indexed` names it, and any damage to the file."""

    counts: Counter[str]
    damage: str | None


def index_video(
    gallery: Gallery,
    embedder: Embedder,
    video: StrPath,
    recording: Recording | None = None,
    *,
    person: str | None = None,
    readmit: bool = False,
    progress: Progress | None = None,
) -> IndexedVideo:
    """Adds an entry for each track of a video: its vector, and the place of its best crop.

    A run that was stopped goes on where it was, and gives the same entries. A finished video is
    skipped, also after a move; given another camera or start, its entries take those.

    Args:
        gallery, embedder: Of one model.
        video: The file.
        recording: Its camera and start, and how to find its people.
        person: Labels every track.
        readmit: Starts the video again, and lets erased entries return.
        progress: Called with the seconds of video done, and their total.

    Raises:
        VideoError: There is no video to read.
        InputError: The gallery has this video's people from other boxes or another detector.
    """
    with gallery._replica.consulting() as view:
        check_model(gallery.path, view.store.header, embedder.card)
    recording = recording or Recording()
    with Video(video, embedder.cores) as opened:
        source = VideoSource(gallery, video, readmit=readmit)
        begun = source.finished or (source.state and source.state["since"])
        state = (begun and source.state) or {
            "camera": opened.path.stem,
            "start": opened.start,
            "way": recording.way,
            "since": 0.0,
            "tracks": 0,
        }
        same = _essence(state["way"]) == _essence(recording.way)
        if not same and (recording.way or not source.finished):
            raise InputError(
                f"{video}: {gallery.path} has its people from other boxes, another detector or "
                "another --zoom; give the same again, or start the video again with --readmit"
            )
        given = {"camera": recording.camera, "start": recording.start}
        new: dict[str, Any] = state | {
            name: value for name, value in given.items() if value is not None
        }
        held = gallery.entries(video_keys(gallery).get(source.path, []))
        counts = Counter(moved=source.moved)
        if new != state and held:
            _relabel(gallery, source, held, new, new["start"] - state["start"])
            counts["updated"] = len(held)
        elif source.finished or new["since"]:
            counts["unchanged"] = max(len(held) - source.moved, 0)
        if source.finished:
            return IndexedVideo(counts, None)
        finder = recording.finder(embedder)
        if not new["since"]:  # What it has is from an earlier video of that name, or another run.
            source.add([], [], [], state=new)
            gallery.discard(video_keys(gallery).get(source.path, []))
            counts["removed"] = len(held)
        with closing(stretches(opened, embedder, finder, new["since"], progress)) as parts:
            for tracks, since in parts:
                counts += _add(source, tracks, person, new, since)
                new = source.state
        return IndexedVideo(counts, opened.damage)


def video_keys(gallery: Gallery) -> dict[str, list[str]]:
    """The keys of each video's entries, by its file."""
    keys: dict[str, list[str]] = {}
    with gallery._replica.reading() as mirror:
        table = mirror.table
        for (_, file), rows in table.videos().items():
            if live := [row for row in rows if table.alive[row]]:
                keys.setdefault(file, []).extend(table.names[live, KEY].tolist())
    return keys


def find_places(gallery: Gallery, keys: list[str]) -> dict[str, Place | None]:
    """As `Gallery.places`, less the keys that another process has erased meanwhile."""
    with gallery._replica.reading() as mirror:
        names = mirror.table.names[mirror.table.find(keys)]
        return {row[KEY]: place_of(row[ORIGIN]) for row in names}


def recording_of(gallery: Gallery, file: str, detector: Detect | None = None) -> Recording:
    """How an indexed video's people were found. `detector` is needed if it was the user's own."""
    with gallery._replica.consulting() as view:
        record = view.store.ledger.record("video", video_digest(file))
    if record is None:
        raise InputError(f"{file}: it has changed since it was indexed; index it again")
    way = (record["state"] or {}).get("way", {})
    recording = Recording(boxes=way.get("boxes"), zoom=way.get("zoom"))
    if "detector" in way:
        recording = replace(recording, detector=detector)
    if _essence(recording.way) != _essence(way):
        raise InputError(f"{file}: it was indexed with a detector or boxes that are not at hand")
    return recording


def _essence(way: dict[str, Any]) -> dict[str, Any]:
    """A file of boxes is known by its content."""
    return {name: value for name, value in way.items() if name != "boxes"}


def _add(
    source: VideoSource,
    tracks: list[Track],
    person: str | None,
    state: dict[str, Any],
    since: float | None,
) -> Counter[str]:
    rows = {}
    for count, track in enumerate(tracks, state["tracks"] + 1):
        left, top, right, bottom = track.boxes[track.best].tolist()
        frame, times = int(track.frames[track.best]), (track.best_time, track.start, track.end)
        place = Place(source.path, frame, (left, top, right, bottom), *times)
        name = f"{source.digest[:6]}-{count if track.number is None else track.number}"
        rows[place.key] = place, track.vector, name
    places, vectors, names = zip(*rows.values(), strict=True) if rows else ((), (), ())
    added = source.add(
        places,
        np.array(vectors),
        [state["start"] + place.seconds for place in places],
        person,
        state["camera"],
        names,
        state=state | {"since": since, "tracks": state["tracks"] + len(tracks)},
        finished=since is None,
    )
    return Counter(added=added, erased=len(places) - added)


def _relabel(
    gallery: Gallery, source: VideoSource, held: list[Entry], state: dict[str, Any], later: float
) -> None:
    keys = [entry.key for entry in held]
    source.add(
        [place for place in gallery.places(keys) if place],
        gallery.vectors(keys),
        [entry.time + later for entry in held],
        [entry.person for entry in held],
        state["camera"],
        [entry.track for entry in held],
        state=state,
        finished=source.finished,
    )
