"""Recognising the pictures that a model was trained on, whose scores say nothing of strangers.

A picture's mark is a hash of its coarse look: the signs of its lowest cosine coefficients, and its
mean colour. So a copy is known under any name, and most copies that were resized or saved again.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from reidsdk.calibration.thresholds import MIN_PEOPLE
from reidsdk.datasets import Crop, Dataset
from reidsdk.embedding.images import read_image
from reidsdk.errors import DatasetError, ImageError
from reidsdk.files import StrPath
from reidsdk.models.card import ModelCard
from reidsdk.models.picture_set import MARK_BITS, PictureSet
from reidsdk.progress import Progress

# These four define the marks that cards hold, and so can never change.
_HEIGHT, _WIDTH = 64, 32
_DOWN, _ACROSS = (
    np.cos(np.outer(np.arange(terms), np.arange(size) + 0.5) * np.pi / size) / size
    for terms, size in ((12, _HEIGHT), (6, _WIDTH))
)
_COLOUR_STEP = 32
_ZERO = 1e-3  # Above rounding error, so that a plain picture's coefficients have one sign.

# Saving a picture again may flip the signs nearest to zero, so those are tried both ways.
_DOUBTFUL_SIGNS = 2
# Single matches are believed once chance would give that many less often than this.
_CHANCE = 1e-3


def remember_pictures(paths: Iterable[StrPath], progress: Progress | None = None) -> PictureSet:
    """The set of the pictures in these files, for a card's `trained_on`.

    Files that cannot be read are left out, as they are from training.
    """
    return PictureSet.of([marks[0] for _, marks in _marked(list(map(Path, paths)), progress)])


def trained_people(
    card: ModelCard, crops: Sequence[Crop], progress: Progress | None = None
) -> set[str]:
    """The people among `crops` who have a picture that the model was trained on.

    Up to one picture in 100,000 matches by chance. So in a large set, a few people who match by
    one picture alone are not counted.
    """
    if not card.trained_on:
        return set()
    held = set(card.trained_on.marks().tolist())
    paths = list(dict.fromkeys(crop.path for crop in crops))
    matched = {path: held.intersection(marks) for path, marks in _marked(paths, progress)}
    found: dict[str, set[int]] = defaultdict(set)
    for crop in crops:
        found[crop.person].update(matched.get(crop.path, ()))
    certain = {person for person, marks in found.items() if len(marks) > 1}
    single = {person for person, marks in found.items() if len(marks) == 1}
    expected = len(paths) * 2**_DOUBTFUL_SIGNS * len(held) / 2**MARK_BITS
    return certain | single if _chance_of(len(single), expected) < _CHANCE else certain


def without_trained(
    card: ModelCard, dataset: Dataset, progress: Progress | None = None
) -> tuple[Dataset, tuple[str, ...]]:
    """The data set less the test people whom the model was trained on, and their names.

    Where there is no test split, everybody is a test person. Raises `DatasetError` if leaving
    them out leaves too few.
    """
    tested = {crop.person for crop in dataset.query + dataset.gallery or dataset.train}
    crops = [c for c in dataset.train + dataset.query + dataset.gallery if c.person in tested]
    trained = trained_people(card, crops, progress)
    asked = {crop.person for crop in dataset.query} or tested
    if trained and len(asked - trained) < MIN_PEOPLE:
        raise DatasetError(
            f"{dataset.name}: the model {card.name!r} was trained on {len(asked & trained):,} of "
            f"these {len(asked):,} people, and scores on them say nothing of strangers; give "
            f"pictures of at least {MIN_PEOPLE} people whom it has not seen"
        )
    return dataset.without({c.path for c in crops if c.person in trained}), tuple(sorted(trained))


def _chance_of(count: int, expected: float) -> float:
    """A bound on the chance of `count` rare events or more: expected^count / count!."""
    return math.exp(min(0, count * math.log(expected) - math.lgamma(count + 1))) if count else 1


def _marked(paths: Sequence[Path], progress: Progress | None) -> Iterator[tuple[Path, list[int]]]:
    for done, path in enumerate(paths, 1):
        try:
            picture = Image.fromarray(read_image(path))
        except ImageError:
            continue
        finally:
            if progress:
                progress(done, len(paths))
        yield path, _marks(picture)


def _marks(picture: Image.Image) -> list[int]:
    """The picture's mark, then those that it would have with its doubtful signs flipped."""
    small = np.asarray(picture.resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR))
    terms = _DOWN @ small.transpose(2, 0, 1).astype(np.float64) @ _ACROSS.T
    colour = bytes(int((mean + _ZERO) // _COLOUR_STEP) for mean in terms[:, 0, 0].tolist())
    shape = terms.sum(axis=0).ravel()[1:] - _ZERO
    signs = [int.from_bytes(np.packbits(shape > 0, bitorder="little").tobytes(), "little")]
    for place in np.argsort(np.abs(shape))[:_DOUBTFUL_SIGNS].tolist():
        signs += [each ^ 1 << place for each in signs]
    hashes = (hashlib.sha256(colour + each.to_bytes(9, "little")).digest() for each in signs)
    return [int.from_bytes(each[:8], "little") % 2**MARK_BITS for each in hashes]
