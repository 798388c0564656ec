"""Small videos of the sample people, and a detector that finds them by their not being grey."""

from fractions import Fraction
from functools import cache

import av
import numpy as np
from PIL import Image

from reidsdk.datasets import SAMPLES

HEIGHT, WIDTH, RATE = 160, 256, 10
TALL, WIDE = 64, 24
GREY = 128


@cache
def person(number):
    """A sample crop in a black frame."""
    with Image.open(min(SAMPLES.glob(f"gallery/person-{number:02}/*"))) as crop:
        return np.pad(crop.resize((WIDE - 4, TALL - 4)), ((2, 2), (2, 2), (0, 0)))


def scene(people, size=(HEIGHT, WIDTH)):
    """A frame with each (person, left, top), later ones in front."""
    frame = np.full((*size, 3), GREY, np.uint8)
    for number, left, top in people:
        frame[top : top + TALL, left : left + WIDE] = person(number)
    return frame


def walk(number, top, begin, end, backwards=False):
    """Where a person is at each time, as a list of none or one."""

    def at(time):
        across = (time - begin) / (end - begin)
        left = round(4 + (1 - across if backwards else across) * (WIDTH - WIDE - 8))
        return [(number, left, top)] if 0 <= across <= 1 else []

    return at


def frames_of(walks, seconds):
    return [
        scene([each for one in walks for each in one(frame / RATE)])
        for frame in range(round(seconds * RATE))
    ]


def write(path, frames, times=None, codec="libx264", pixels="yuv420p", prepare=None, **muxing):
    """`times` are in milliseconds. Groups of 12 frames have B-frames, as most cameras' do."""
    with av.open(str(path), "w", options=muxing) as container:
        tuning = {"preset": "veryfast", "crf": "14", "x264-params": "b-adapt=0"}
        stream = container.add_stream(codec, RATE, options=tuning if codec == "libx264" else {})
        context = stream.codec_context
        context.gop_size, context.pix_fmt, context.thread_count = 12, pixels, 1
        if times is not None:
            context.time_base = Fraction(1, 1000)
        for number, frame in enumerate(frames):
            if not number:
                context.height, context.width = frame.shape[:2]
                if prepare:
                    prepare(container, stream)
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")
            picture.pts = number if times is None else times[number]
            picture.time_base = Fraction(1, RATE if times is None else 1000)
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def find(frame):
    """The boxes of the black frames, one for each band of rows."""

    def runs(mask):
        return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)

    dark = frame.max(axis=2) < 60
    return [
        (left, top, right, bottom)
        for top, bottom in runs(dark.any(axis=1))
        for left, right in runs(dark[top:bottom].any(axis=0))
    ]
