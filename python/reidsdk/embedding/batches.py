"""From pictures to vectors a batch at a time, with files decoded while the network runs."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from reidsdk.embedding.backends.protocol import Backend, SharingBackend
from reidsdk.embedding.images import Color, Encoded, Picture, as_encoded, load_crop
from reidsdk.errors import ImageError
from reidsdk.threads import map_ahead

_SHARE = 8  # Pictures that a thread decodes at a time, for a back end that runs whole batches.
_MAX_DECODERS = 8  # Pillow reads headers in Python, so more would only queue for the GIL.

Run = Callable[[NDArray[np.uint8]], NDArray[np.float32]]


@dataclass
class Batch:
    """The `vectors` of consecutive pictures, less those in `errors`. Keys are their numbers."""

    vectors: NDArray[np.float32]
    files: dict[int, Encoded]
    errors: dict[int, ImageError]


@dataclass
class _Share:
    """One thread's pictures, from number `first` on. The rows of `files` are still to be filled."""

    first: int
    crops: NDArray[np.uint8]
    files: dict[int, Encoded] = field(default_factory=dict)
    errors: dict[int, ImageError] = field(default_factory=dict)
    vectors: NDArray[np.float32] | None = None

    def decode(self) -> NDArray[np.uint8]:
        """Fills the files' rows, and returns the crops of all that could be read."""
        for number, file in self.files.items():
            try:
                load_crop(file, number, None, self.crops[number - self.first])
            except ImageError as error:
                self.errors[number] = ImageError(*error.args)  # the traceback holds the picture
        bad = [number - self.first for number in self.errors]
        return np.delete(self.crops, bad, axis=0) if bad else self.crops


def embed_batches(
    backend: Backend,
    run: Callable[[Run, NDArray[np.uint8]], NDArray[np.float32]],
    pictures: Iterable[Picture],
    total: int,
    color: Color | None,
    threads: int,
) -> Generator[Batch, None, None]:
    """Yields batches in order. `run` calls a method of `backend` on crops, and checks the result.

    On the CPU, each thread takes its own few pictures from file to vector, and so never waits
    for another. Otherwise the threads only decode, and the back end is given whole batches.
    `total` is the number of pictures, or 0 if that is not known.
    """
    count = total or math.inf
    alone: Run | None = None
    if isinstance(backend, SharingBackend) and count > backend.batch_size:
        alone, size = backend.run_alone, backend.share
    else:
        threads = min(threads, _MAX_DECODERS)
        size = math.gcd(_SHARE, backend.batch_size)
        if count <= backend.batch_size:
            size = min(_SHARE, math.ceil(count / threads))

    def work(share: _Share) -> _Share:
        share.crops = share.decode()
        if alone:
            share.vectors = run(alone, share.crops)
        return share

    shape = (size, backend.card.height, backend.card.width, 3)
    # A GPU's next batch must be decoded whole while this one runs.
    per_batch = math.ceil(backend.batch_size / size)
    ahead = 0 if alone else per_batch
    with closing(map_ahead(work, _shares(pictures, color, shape), threads, ahead)) as shares:
        while group := list(islice(shares, per_batch)):
            if done := [share.vectors for share in group if share.vectors is not None]:
                vectors = np.concatenate(done)
            else:
                crops = np.concatenate([share.crops for share in group])
                parts = np.split(crops, range(backend.batch_size, len(crops), backend.batch_size))
                vectors = np.concatenate([run(backend.run, part) for part in parts])
            yield Batch(
                vectors,
                {number: file for share in group for number, file in share.files.items()},
                {number: error for share in group for number, error in share.errors.items()},
            )


def _shares(
    pictures: Iterable[Picture], color: Color | None, shape: tuple[int, ...]
) -> Iterator[_Share]:
    numbered, first = enumerate(pictures), 0
    while True:
        share, count = _Share(first, np.empty(shape, np.uint8)), 0
        for count, (number, picture) in enumerate(islice(numbered, shape[0]), 1):
            if (file := as_encoded(picture, f"image {number}")) is not None:
                share.files[number] = file
            else:  # resized at once, as a video reader may reuse the array for its next frame
                load_crop(picture, number, color, share.crops[count - 1])
        if not count:
            return
        share.crops, first = share.crops[:count], first + count
        yield share
