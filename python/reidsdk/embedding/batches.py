"""Pictures in batches of crops, with files decoded ahead while the caller runs the network."""

import os
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from reidsdk.embedding.images import Color, Picture, load_crop
from reidsdk.errors import ImageError


@dataclass
class Batch:
    """Row i of `crops` is the i-th picture, unless that is a file with an entry in `errors`."""

    crops: NDArray[np.uint8]
    files: dict[int, str | os.PathLike[str]] = field(default_factory=dict)
    errors: dict[int, ImageError] = field(default_factory=dict)

    def decode(self, rows: Iterable[int]) -> None:
        """Fills some of the rows that wait for a file."""
        for row in rows:
            try:
                load_crop(self.files[row], row, None, self.crops[row])
            except ImageError as error:
                self.errors[row] = ImageError(*error.args)  # the traceback holds the picture


def crop_batches(
    pictures: Iterable[Picture], color: Color | None, shape: tuple[int, int, int], decoders: int
) -> Generator[Batch, None, None]:
    """Yields batches of at most `shape` (count, height, width) in order, decoding one ahead."""
    numbered = enumerate(pictures)
    pool = ThreadPoolExecutor(decoders, "reidsdk-decode")  # starts no thread until given work

    def start() -> tuple[Batch, list[Future[None]]]:
        batch = Batch(np.empty((*shape, 3), np.uint8))
        count = 0
        for count, (number, picture) in enumerate(islice(numbered, shape[0]), 1):
            if isinstance(picture, str | os.PathLike):
                batch.files[count - 1] = picture
            else:  # resized at once, as a video reader may reuse the array for its next frame
                load_crop(picture, number, color, batch.crops[count - 1])
        batch.crops, rows = batch.crops[:count], list(batch.files)
        if len(rows) <= 1:
            batch.decode(rows)
            return batch, []
        shares = range(min(decoders, len(rows)))
        return batch, [pool.submit(batch.decode, rows[first::decoders]) for first in shares]

    try:
        batch, tasks = start()
        while len(batch.crops):
            for task in tasks:
                task.result()
            ready, (batch, tasks) = batch, start()
            yield ready
    finally:
        pool.shutdown(cancel_futures=True)
