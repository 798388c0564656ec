"""A set of pictures that can say whether it holds one, and nothing more about them."""

import base64
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.errors import ModelError
from reidsdk.formats import parsing

MARK_BITS = 36
"""The size of a picture's mark: a hash, from which neither a name nor a pixel can be had."""


@dataclass(frozen=True, repr=False)
class PictureSet:
    """The marks of some pictures, at under four bytes each. `a | b` is the union of two sets.

    `reidsdk.calibration.trained.remember_pictures` makes one from files.
    """

    count: int = 0
    packed: str = ""

    @classmethod
    def of(cls, marks: ArrayLike) -> "PictureSet":
        """Packs the gaps between the sorted marks. Their high bytes, kept together, compress."""
        gaps = np.diff(np.unique(np.asarray(marks, np.int64)), prepend=0).astype("<i8")
        planes = gaps.view(np.uint8).reshape(-1, 8).T.tobytes()
        packer = zlib.compressobj(strategy=zlib.Z_RLE)
        packed = base64.b85encode(packer.compress(planes) + packer.flush()).decode()
        return cls(len(gaps), packed) if len(gaps) else cls()

    def marks(self) -> NDArray[np.int64]:
        """The marks, in rising order. Raises `ModelError` if their text is damaged."""
        damaged = "the model card's record of its training pictures is damaged; copy it again"
        with parsing(ModelError, damaged, OverflowError):
            raw = zlib.decompressobj().decompress(base64.b85decode(self.packed), 8 * self.count + 1)
            gaps = np.frombuffer(raw, np.uint8).reshape(8, self.count).T.copy().view("<i8")
        return np.cumsum(gaps, dtype=np.int64)

    def __or__(self, other: "PictureSet") -> "PictureSet":
        return PictureSet.of(np.concatenate([self.marks(), other.marks()]))

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"PictureSet({self.count:,} pictures)"
