"""Pictures in batches of crops, with files decoded ahead while the caller runs the network."""

import os
from collections import deque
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

    def decode(self) -> "Batch":
        """Fills the rows that wait for a file."""
        for row, path in self.files.items():
            try:
                load_crop(path, row, "rgb", self.crops[row])
            except ImageError as error:
                self.errors[row] = ImageError(*error.args)  # the traceback holds the picture
        return self


def crop_batches(
    pictures: Iterable[Picture], color: Color, shape: tuple[int, int, int], decoders: int
) -> Generator[Batch, None, None]:
    """Yields batches of at most `shape` (count, height, width) in order, holding only a few."""
    numbered = enumerate(pictures)
    ahead: deque[Future[Batch]] = deque()
    pool = None
    try:
        while True:
            batch = Batch(np.empty((*shape, 3), np.uint8))
            count = 0
            for number, picture in islice(numbered, shape[0]):
                if isinstance(picture, str | os.PathLike):
                    batch.files[count] = picture
                else:  # resized at once, as a video reader may reuse the array for its next frame
                    load_crop(picture, number, color, batch.crops[count])
                count += 1
            batch.crops = batch.crops[:count]
            last = count < shape[0]
            if count and (ahead or (batch.files and not last)):
                pool = pool or ThreadPoolExecutor(decoders, "reidsdk-decode")
                ahead.append(pool.submit(batch.decode))
            elif count:
                yield batch.decode()
            while len(ahead) > (0 if last else decoders):
                yield ahead.popleft().result()
            if last:
                return
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)
