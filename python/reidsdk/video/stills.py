"""Single pictures: the crops that a gallery points to, and the people in a photo or a moment."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reidsdk.embedding.images import read_image
from reidsdk.errors import InputError, ReidError, VideoError
from reidsdk.files import StrPath
from reidsdk.folders import is_video
from reidsdk.video.boxes import Floats, areas, suppress
from reidsdk.video.decoding import Video, clock
from reidsdk.video.detection import SURE, Detect, Detector, detect
from reidsdk.video.drawing import marked

_FILLS = 0.5  # A picture is a crop already if one person's box covers this share of it,
_CROP_SHAPE = 1.9  # or if it is this many times as tall as it is wide; a phone's is 1.78 at most,
_SMALLEST_SCENE = 200  # or if it is narrower than this many pixels.
_SAME_PERSON = 0.3  # the overlap of boxes from two scales


class Spot(Protocol):
    """Where a crop is in a video, as a gallery's `Place` has it."""

    @property
    def file(self) -> str: ...

    @property
    def seconds(self) -> float: ...
    @property
    def box(self) -> Sequence[float]: ...


AnySpot = TypeVar("AnySpot", bound=Spot)


class Moment(NamedTuple):
    """A video, and seconds into it."""

    file: Path
    seconds: float

    @classmethod
    def parse(cls, text: StrPath) -> Self | None:
        """The moment that `hall.mp4@1:23` or `hall.mp4@83.5` names, or None for a picture's name.

        Raises `InputError` for a video with no time.
        """
        name = os.fspath(text)
        file, _, time = name.rpartition("@")
        if is_video(name):
            file, time = name, ""
        elif Path(name).exists() or not (is_video(file) or Path(file).is_file()):
            return None
        if not re.fullmatch(r"\d+(:[0-5]?\d){0,2}(\.\d+)?", time):
            raise InputError(f"{name}: say at which moment of the video, as in {file}@1:23")
        parts = reversed(time.split(":"))
        return cls(Path(file), sum(float(part) * 60**power for power, part in enumerate(parts)))

    def __str__(self) -> str:
        return f"{self.file}@{clock(self.seconds)}"


class Scene(NamedTuple):
    """An (H, W, 3) RGB picture, and the (N, 4) boxes of its people from left to right."""

    pixels: NDArray[np.uint8]
    boxes: Floats

    @property
    def is_crop(self) -> bool:
        """Whether the whole picture is one person's."""
        return np.array_equal(self.boxes, [[0, 0, *self.pixels.shape[1::-1]]])

    def picture(self) -> Image.Image:
        """The picture, with the people numbered from 1."""
        return marked(self.pixels, enumerate(self.boxes.tolist(), 1))

    def crops(self) -> list[NDArray[np.uint8]]:
        """Each person's part of the picture."""
        return [cut(self.pixels, box) for box in self.boxes.tolist()]


def find_people(source: StrPath | Moment, detector: Detect | None = None) -> Scene:
    """The people in `source`: a photo, or a `Moment` of a video, also as text like `a.mp4@1:23`.

    A picture that is a crop of one person already gives one box, round all of it. `detector` is as
    for `tracks`. Raises `ImageError` or `VideoError` if the picture cannot be read.
    """
    moment = source if isinstance(source, Moment) else Moment.parse(source)
    if moment:
        with Video(moment.file) as video:
            if not (shown := next(video.at([moment.seconds]), None)):
                raise VideoError(f"{moment}: the video ends before that")
        return Scene(shown[1], _people(detector, *shown[1:]))
    assert not isinstance(source, Moment)
    pixels = read_image(source)
    height, width = pixels.shape[:2]
    whole = Scene(pixels, np.array([[0.0, 0.0, width, height]]))
    if width < _SMALLEST_SCENE or (height >= _CROP_SHAPE * width and width < 3 * _SMALLEST_SCENE):
        return whole
    boxes = _people(detector, pixels, 1.0)
    filled = len(boxes) == 1 and areas(boxes)[0] >= _FILLS * height * width
    return whole if filled or (not len(boxes) and height >= 1.4 * width) else Scene(pixels, boxes)


def read_crops(file: StrPath, spots: Sequence[Spot]) -> Iterator[NDArray[np.uint8]]:
    """Yields the RGB crop of each of `spots`, such as a gallery's places, in order of time.

    Raises `VideoError` if the video `file` is gone, or is too short for them.
    """
    with Video(file) as video:
        frames = video.at(spot.seconds for spot in spots)
        shown = None
        for spot in spots:
            if shown is None or shown[0] != spot.seconds:
                shown = next(frames, None)
            if shown is None:
                raise VideoError(
                    f"{file}: it now ends before {clock(spot.seconds)}; index it again"
                )
            if shown[0] != spot.seconds:
                raise InputError("the spots are not in order of time; sort them")
            if not (crop := cut(shown[1], spot.box)).size:
                raise VideoError(f"{file}: its frames have changed size; index it again")
            yield crop


def available_crops(spots: Iterable[AnySpot]) -> Iterator[tuple[AnySpot, NDArray[np.uint8]]]:
    """Yields spots of any videos with their RGB crops, less those whose video has gone."""
    videos = defaultdict(list)
    for spot in sorted(set(spots), key=lambda spot: spot.seconds):
        videos[spot.file].append(spot)
    for file, wanted in videos.items():
        with contextlib.suppress(ReidError, OSError):
            yield from zip(wanted, read_crops(file, wanted), strict=True)


def cut(pixels: NDArray[np.uint8], box: Sequence[float]) -> NDArray[np.uint8]:
    """A copy of the whole pixels that a box touches."""
    (left, top), (right, bottom) = np.floor(box[:2]).clip(0), np.ceil(box[2:])
    return pixels[int(top) : int(bottom), int(left) : int(right)].copy()


def _people(detector: Detect | None, pixels: NDArray[np.uint8], pixel_aspect: float) -> Floats:
    if detector is None:  # Tiles find more things that are not people, so they come second.
        boxes = _people(Detector(), pixels, pixel_aspect)
        return boxes if len(boxes) else _people(Detector(zoom=2), pixels, pixel_aspect)
    found = detect(detector, pixels, pixel_aspect)
    if isinstance(detector, Detector):
        found = suppress(np.concatenate([found, detector.from_afar(pixels)]), _SAME_PERSON)
    found = found[found[:, 4] >= SURE]
    return found[np.argsort(found[:, 0] + found[:, 2], kind="stable"), :4]
