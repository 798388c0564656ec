"""From a video to its tracks: decoding, detection and embedding, at the same time."""

import logging
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reidsdk.embedding import Embedder
from reidsdk.errors import InputError, NotInstalledError
from reidsdk.files import StrPath
from reidsdk.progress import Progress
from reidsdk.threads import map_ahead
from reidsdk.video.boxes import Floats, within
from reidsdk.video.decoding import Frame, Video, tick
from reidsdk.video.detection import Detect, Detector, detect
from reidsdk.video.joining import MAX_GAP, join
from reidsdk.video.mot import MotBoxes
from reidsdk.video.motion import camera_shift, spectrum
from reidsdk.video.pieces import Follower, Piece
from reidsdk.video.track import Track, make_tracks

# In a fifth of a second a walker moves half their own width, so motion still tells who is who.
LOOKS_A_SECOND = 5
# A stretch of video is worked through on its own, which bounds memory and lets a run resume. It
# ends when nobody is in view, or at the latest after the second number of seconds.
_STRETCH = (30.0, 120.0)
_GLIMPSE = 0.3  # A piece of fewer seconds is not worth a pass through the network.
_BATCH = 16  # crops
_MAX_WORKERS = 8


class DamagedVideoWarning(UserWarning):
    """A video is cut short or damaged, and gave the tracks of what could be read."""


class Stretch(NamedTuple):
    """The tracks of a part of a video, and the second at which the next part starts, if any."""

    tracks: list[Track]
    next: float | None


class _Look(NamedTuple):
    number: int
    time: float
    pixels: NDArray[np.uint8]
    found: Floats
    spectrum: NDArray[np.complex128]


def tracks(
    video: StrPath,
    embedder: Embedder,
    detector: Detect | None = None,
    *,
    boxes: StrPath | None = None,
    progress: Progress | None = None,
) -> Generator[Track, None, None]:
    """Yields a `Track` for each stay of a person in a video file, in order of their start.

    Memory does not grow with the video's length. A track is cut rather than risk changing person,
    and after two minutes at most; `reidsdk.group` joins one person's tracks.

    Args:
        video: The file.
        embedder: Gives the vectors. Its device and threads are also the detector's and decoder's.
        detector: A callable from an (H, W, 3) uint8 RGB frame to (N, 4) left, top, right and
            bottom in pixels, or (N, 5) with scores from 0 to 1. It is given about five frames of
            each second, in order, on the caller's thread. None is Intel's, downloaded on first use.
        boxes: A MOT text file to use instead of a detector. If it numbers its tracks, they stand.
        progress: Called with the whole seconds of video done, and their total.

    Raises:
        VideoError: The file is missing, or holds no video that can be decoded. One that is cut
            short or damaged gives what it has, and then a `DamagedVideoWarning`.
        InputError: The detector's answer or the file of boxes is not as described.
        ModelError: Intel's detector is not on this machine, and cannot be downloaded.
    """
    with Video(video, embedder.cores) as opened:
        finder = choose_finder(embedder, detector, boxes)
        with closing(stretches(opened, embedder, finder, progress=progress)) as parts:
            for part in parts:
                yield from part.tracks
    if opened.damage:
        warnings.warn(opened.damage, DamagedVideoWarning, stacklevel=2)


def choose_finder(
    embedder: Embedder, detector: Detect | None, boxes: StrPath | None, zoom: int = 1
) -> Detect | MotBoxes:
    """What will say where the people are."""
    if boxes is not None and detector is not None:
        raise InputError("both a detector and a file of boxes are given; keep one")
    if boxes is not None:
        return MotBoxes(boxes)
    if detector is not None and not callable(detector):
        raise InputError(
            f"detector is {detector!r:.80}; give a callable, or a file of boxes as boxes="
        )
    if detector is not None:
        return detector
    try:
        return Detector(device=embedder.device, zoom=zoom)
    except NotInstalledError:  # An engine's user may have TensorRT alone.
        logging.getLogger("reidsdk.video").warning(
            "the detector runs on the CPU; install reidsdk's [cuda] extra, or give its engine"
        )
        return Detector(zoom=zoom)


def stretches(
    video: Video,
    embedder: Embedder,
    finder: Detect | MotBoxes,
    since: float = 0.0,
    progress: Progress | None = None,
) -> Generator[Stretch, None, None]:
    """Yields the video's stretches. From one's `next` as `since`, the later ones are the same."""
    work: _Work | None = None
    total = round(video.duration)
    with closing(_looks(video, finder, since, embedder.cores)) as looks:
        for look in looks:
            if work and work.ends_before(look.time):
                yield Stretch(work.finish(), look.time)
                work = None
            work = work or _Work(embedder, look)
            work.step(look)
            if progress:
                progress(int(look.time), max(total, int(look.time)))
    yield Stretch(work.finish() if work else [], None)


class _Work:
    """One stretch, under way."""

    def __init__(self, embedder: Embedder, first: _Look) -> None:
        self._embedder = embedder
        self._follower = Follower((embedder.card.height, embedder.card.width))
        self._pieces: list[Piece] = []
        self._waiting: list[Piece] = []
        self._start = self._occupied = first.time
        self._spectrum, self._shift = first.spectrum, np.zeros(2)

    def ends_before(self, time: float) -> bool:
        least, most = _STRETCH
        return time - self._start >= (least if time - self._occupied > MAX_GAP else most)

    def step(self, look: _Look) -> None:
        self._shift += camera_shift(self._spectrum, look.spectrum) * look.pixels.shape[1::-1]
        self._spectrum = look.spectrum
        if len(look.found):
            self._occupied = look.time
        self._take(
            self._follower.step(look.number, look.time, look.pixels, look.found, self._shift)
        )
        if sum(len(piece.crops) for piece in self._waiting) >= _BATCH:
            self._embed()

    def finish(self) -> list[Track]:
        self._take(self._follower.live)
        self._embed()
        given = any(piece.given is not None for piece in self._pieces)
        pieces = sorted(self._pieces, key=lambda piece: piece.sightings[0].time)
        return make_tracks([[piece] for piece in pieces] if given else join(pieces))

    def _take(self, ended: list[Piece]) -> None:
        self._pieces += ended
        for piece in ended:
            if piece.given is not None or sum(each.span for each in piece.sightings) >= _GLIMPSE:
                self._waiting.append(piece)
            else:
                piece.crops = []

    def _embed(self) -> None:
        if self._waiting:
            crops = np.stack([crop for piece in self._waiting for crop in piece.crops])
            vectors = self._embedder.embed_crops(crops, color="rgb")
            for piece in self._waiting:
                piece.vectors, vectors = np.split(vectors, [len(piece.crops)])
                piece.crops = []
            self._waiting = []


def _looks(
    video: Video, finder: Detect | MotBoxes, since: float, cores: int
) -> Generator[_Look, None, None]:
    """The frames that are looked at, in order, while other threads work on those that follow."""

    def look(item: tuple[Frame, float]) -> _Look:
        frame, pixel_aspect = item
        pixels = frame.pixels()
        if isinstance(finder, MotBoxes):
            found = within(finder.at(frame.number), *pixels.shape[:2])
        else:
            found = detect(finder, pixels, pixel_aspect)
        return _Look(frame.number, frame.time, pixels, found, spectrum(pixels))

    if isinstance(finder, MotBoxes):
        frames = _frames_with_boxes(video, finder, since)
    else:
        frames = video.frames(since, LOOKS_A_SECOND)
    workers = min(cores, _MAX_WORKERS) if isinstance(finder, Detector) else 1
    return map_ahead(look, ((frame, video.pixel_aspect(frame)) for frame in frames), workers)


def _frames_with_boxes(video: Video, boxes: MotBoxes, since: float) -> Iterator[Frame]:
    """Every frame that the user's tracks are in, or as many of their detections as we need."""
    last, number = -1, -1
    for frame in video.frames(since):
        number, slot = frame.number, tick(frame.time, LOOKS_A_SECOND)
        if len(boxes.at(number)) and (boxes.tracked or slot > last):
            last = slot
            yield frame
    if boxes.last > number and not video.damage:
        raise InputError(
            f"{boxes.path} has boxes up to frame {boxes.last + 1:,}, but {video.path} has only "
            f"{number + 1:,} frames; give the video that the boxes were found in"
        )
