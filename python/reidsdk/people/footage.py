"""A copy of a gallery's videos, with each person's number drawn on them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from reidsdk.embedding import Embedder
from reidsdk.errors import InputError
from reidsdk.files import StrPath
from reidsdk.gallery import Gallery, Place
from reidsdk.gallery.indexing.video import recording_of
from reidsdk.people.census import Census
from reidsdk.progress import Progress
from reidsdk.video import Track
from reidsdk.video.boxes import overlaps
from reidsdk.video.decoding import Video
from reidsdk.video.detection import Detect
from reidsdk.video.drawing import Footage, write_footage
from reidsdk.video.pipeline import stretches

_SAME_BOX = 0.7


def write_video(
    path: StrPath,
    census: Census,
    gallery: Gallery,
    embedder: Embedder,
    detector: Detect | None = None,
    progress: Progress | None = None,
) -> None:
    """Writes the videos of `gallery`'s `census` as one file, in the order they were recorded.

    A gallery keeps one box of a track, so the videos are tracked again, with the user's `detector`
    if they were indexed with it. A track that has no entry, having been erased, gets no number.
    `progress` is called with each video's seconds done, and their total.

    Raises `InputError` if the census has no video, or a video is gone or has changed.
    """
    people: dict[str, list[tuple[int, Place]]] = defaultdict(list)
    starts: dict[str, float] = {}
    for person, visit in census.visits():
        for place in filter(None, visit.places):
            people[place.file].append((person.number, place))
            starts.setdefault(place.file, visit.first - place.start)
    if not people:
        raise InputError(
            f"{census.source}: it has nobody from a video, so there is none to draw on"
        )
    recordings = {file: recording_of(gallery, file, detector) for file in people}

    def numbered(file: str) -> Iterator[tuple[int, Track]]:
        frames = np.array([place.frame for _, place in people[file]])
        with Video(file, embedder.cores) as video:
            finder = recordings[file].finder(embedder)
            for part in stretches(video, embedder, finder):
                for track in part.tracks:
                    during = (track.frames[0] <= frames) & (frames <= track.frames[-1])
                    near = [people[file][at] for at in np.flatnonzero(during).tolist()]
                    fits = [(_fit(track, place), number) for number, place in near]
                    if fits and max(fits)[0] >= _SAME_BOX:
                        yield max(fits)[1], track

    files = sorted(people, key=lambda file: (starts[file], file))
    write_footage(path, [Footage(file, numbered(file)) for file in files], progress)


def _fit(track: Track, place: Place) -> float:
    """How well the track's box in that frame matches the entry's."""
    boxes = track.boxes[track.frames == place.frame].astype(np.float64)
    return float(overlaps(boxes, np.array([place.box])).max(initial=0))
