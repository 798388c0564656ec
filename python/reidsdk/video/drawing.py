"""Drawing people's numbers on pictures, and on a copy of the footage."""

import colorsys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from reidsdk.errors import InputError, VideoError
from reidsdk.files import StrPath, check_suffix, replacing
from reidsdk.progress import Progress
from reidsdk.reports.sheet import font
from reidsdk.video.decoding import Video, clock
from reidsdk.video.track import Track

_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
_COMMENT = "People numbered by reidsdk"
_LARGEST = 1920  # pixels a side
_TICKS = 90_000  # a second
_GOLDEN = 0.618  # Steps of this much round the colour wheel keep neighbouring numbers apart.


class Footage(NamedTuple):
    """A video, and its tracks in order of their start, each with the number to draw on it."""

    file: StrPath
    numbered: Iterable[tuple[int, Track]]


def marked(pixels: NDArray[np.uint8], boxes: Iterable[tuple[int, Sequence[float]]]) -> Image.Image:
    """An RGB picture with each (number, box) drawn on it, in that number's own colour."""
    picture = Image.fromarray(pixels)
    pen, size = ImageDraw.Draw(picture), _text_size(picture)
    for number, (left, top, right, bottom) in boxes:
        red, green, blue = (int(255 * v) for v in colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.7, 1))
        pen.rectangle((left, top, right, bottom), outline=(red, green, blue), width=size // 8)
        _label(pen, (left, max(top - size, 0)), str(number), size, (red, green, blue))
    return picture


def check_output(output: StrPath) -> None:
    """Raises `InputError` for a name that `write_footage` would refuse."""
    check_suffix(output, "a video", *_CONTAINERS)
    if Path(output).exists():  # It is named beside recordings, so a slip could overwrite one.
        with suppress(VideoError), Video(output) as earlier:
            if earlier.tags.get("comment") == _COMMENT:
                return
        raise InputError(f"{output}: exists, and reidsdk did not draw it; choose another name")


def write_footage(
    output: StrPath, videos: Sequence[Footage], progress: Progress | None = None
) -> None:
    """Writes the videos one after another, with their numbers, as one silent H.264 file.

    It has the first video's shape and each one's own timing, and only its owner can read it.
    """
    import av

    check_output(output)
    form = _CONTAINERS[Path(output).suffix.lower()]
    try:
        with replacing(output) as partial, av.open(str(partial), "w", form) as container:
            container.metadata["comment"] = _COMMENT
            stream: Any = None
            stamp = -_TICKS
            for time, picture, aspect in _pictures(videos, progress):
                if stream is None:
                    stream = container.add_stream("h264", options={"preset": "veryfast"})
                    codec = stream.codec_context
                    codec.time_base = Fraction(1, _TICKS)
                    codec.width, codec.height = size = _output_size(picture, aspect)
                if picture.size != size:
                    square = picture.resize((round(picture.width * aspect), picture.height))
                    picture = ImageOps.pad(square, size, Image.Resampling.BILINEAR)
                frame = av.VideoFrame.from_image(picture)
                frame.pts = stamp = max(round(time * _TICKS), stamp + _TICKS // 1000)
                frame.time_base = Fraction(1, _TICKS)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise VideoError(f"{output}: it cannot be written: {error}") from error


def _pictures(
    videos: Sequence[Footage], progress: Progress | None
) -> Iterator[tuple[float, Image.Image, float]]:
    """Each frame's time in the output, its marked picture and the shape of its pixels."""
    offset = 0.0
    for file, numbered in videos:
        with Video(file) as video:
            coming = iter(numbered)
            live: list[tuple[int, Track]] = []
            following = next(coming, None)
            for frame in video.frames():
                while following and following[1].frames[0] <= frame.number:
                    live.append(following)
                    following = next(coming, None)
                live = [each for each in live if each[1].frames[-1] >= frame.number]
                boxes = [
                    (number, box)
                    for number, track in live
                    for box in track.boxes[track.frames == frame.number].tolist()
                ]
                if progress:
                    progress(int(frame.time), round(max(frame.time, video.duration)))
                picture = marked(frame.pixels(), boxes)
                caption = (
                    f"{video.path.name.encode(errors='replace').decode()}   {clock(frame.time)}"
                )
                _label(ImageDraw.Draw(picture), (0, 0), caption, _text_size(picture), (255,) * 3)
                yield offset + frame.time, picture, video.pixel_aspect(frame)
            offset += frame.time + 1 / video.rate


def _output_size(picture: Image.Image, aspect: float) -> tuple[int, int]:
    """Square pixels, and even sides, as players expect of H.264."""
    width, height = picture.width * aspect, picture.height
    scale = min(_LARGEST / max(width, height), 1)
    return max(2 * round(width * scale / 2), 2), max(2 * round(height * scale / 2), 2)


def _text_size(picture: Image.Image) -> int:
    return max(min(picture.size) // 28, 16)


def _label(
    pen: ImageDraw.ImageDraw, at: tuple[float, float], text: str, size: int, color: tuple[int, ...]
) -> None:
    pen.rectangle((*at, at[0] + font(size).getlength(text) + 4, at[1] + size), color)
    pen.text((at[0] + 2, at[1] + size / 2), text, "black", font(size), anchor="lm")
