"""From pictures to vectors a batch at a time, with files decoded while the network runs."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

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
    """One thread's pictures, by their numbers: files still to be read, or crops already."""

    pictures: dict[int, Encoded | NDArray[np.uint8]]
    errors: dict[int, ImageError] = field(default_factory=dict)

    def crops(self, size: tuple[int, int]) -> NDArray[np.uint8]:
        """Those that can be read. Made only now, the array takes memory that is still warm."""
        crops, count = np.empty((len(self.pictures), *size, 3), np.uint8), 0
        for number, picture in self.pictures.items():
            try:
                if isinstance(picture, np.ndarray):
                    crops[count] = picture
                else:
                    load_crop(picture, number, None, crops[count])
                count += 1
            except ImageError as error:
                self.errors[number] = ImageError(*error.args)  # the traceback holds the picture
        return crops[:count]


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
        while size > 1 and count <= size * threads // 2:  # A few large photos still spread out.
            size //= 2

    def work(share: _Share) -> tuple[_Share, NDArray[Any]]:
        crops = share.crops(shape)
        return share, run(alone, crops) if alone else crops

    shape, per_batch = (backend.card.height, backend.card.width), backend.batch_size // size
    ahead = 0 if alone else per_batch  # A GPU's next batch is decoded whole while this one runs.
    with closing(map_ahead(work, _shares(pictures, color, size, shape), threads, ahead)) as done:
        while group := list(islice(done, per_batch)):
            rows = np.concatenate([part for _, part in group])
            yield Batch(
                rows if alone else run(backend.run, rows),
                {
                    number: picture
                    for share, _ in group
                    for number, picture in share.pictures.items()
                    if not isinstance(picture, np.ndarray)
                },
                {number: error for share, _ in group for number, error in share.errors.items()},
            )


def _shares(
    pictures: Iterable[Picture], color: Color | None, size: int, shape: tuple[int, int]
) -> Iterator[_Share]:
    def kept(picture: Picture, number: int) -> Encoded | NDArray[np.uint8]:
        if (file := as_encoded(picture, f"image {number}")) is not None:
            return file
        crop = np.empty((*shape, 3), np.uint8)
        load_crop(picture, number, color, crop)  # A video reader may reuse its array.
        return crop

    numbered = enumerate(pictures)
    while share := {number: kept(picture, number) for number, picture in islice(numbered, size)}:
        yield _Share(share)
