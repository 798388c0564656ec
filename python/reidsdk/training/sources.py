"""The data sets and folders that a run learns from, and their shares of it."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reidsdk.datasets import Crop, Dataset, hold_out, read_dataset
from reidsdk.datasets.dataset import JUNK
from reidsdk.errors import DatasetError, InputError, UnlabelledError
from reidsdk.files import StrPath
from reidsdk.folders import find_images

_RESEARCH_ONLY = ("Market-1501", "DukeMTMC-reID", "MSMT17", "CUHK01")


@dataclass(frozen=True)
class Source:
    """A data set, or with `labelled=False` any folder of crops, which only a teacher can explain.

    `share` is its weight among the run's sources; without one, every picture counts alike.
    `layout` is `read_dataset`'s. `name` and `terms` go into the model's card. `crops`,
    if given, are trained on in place of what `path` holds.
    """

    path: StrPath
    share: float | None = None
    labelled: bool = True
    layout: str | None = None
    name: str = ""
    terms: str = ""
    crops: tuple[Crop, ...] = ()

    def __post_init__(self) -> None:
        if self.share is not None and not 0 < self.share < math.inf:
            raise InputError(f"the share of {self.path} is {self.share}; give a number above 0")


@dataclass(frozen=True)
class Mixture:
    """Several sources as one data set. `origins` says which of `sources` each picture is from."""

    sources: tuple[Source, ...]
    dataset: Dataset
    origins: dict[Path, int]

    @classmethod
    def read(cls, sources: Sequence[Source], seed: int, taught: bool) -> "Mixture":
        """The test split is the first source's. Two sources never have a person in common."""
        if len({each.share is None for each in sources}) != 1:
            raise InputError("give at least one data set, and a share for each of them or for none")
        named, train, origins, sets = [], [], {}, [_read(each, seed, taught) for each in sources]
        for number, (source, dataset) in enumerate(zip(sources, sets, strict=True)):
            name = source.name or dataset.name
            terms = f"{name} is for research use only" if name in _RESEARCH_ONLY else ""
            labelled = dataset.train[0].person != JUNK
            named.append(replace(source, labelled=labelled, name=name, terms=source.terms or terms))
            for crop in dataset.train:
                apart = number and crop.person != JUNK
                train.append(replace(crop, person=f"{number}/{crop.person}") if apart else crop)
                origins[crop.path] = number
        name = "; ".join(each.name for each in named)
        return cls(tuple(named), replace(sets[0], name=name, train=tuple(train)), origins)

    @property
    def shares(self) -> list[float] | None:
        """Each source's weight, if they were stated."""
        return [each.share for each in self.sources if each.share] or None


def _read(source: Source, seed: int, taught: bool) -> Dataset:
    if source.crops:
        return Dataset(Path(source.path).name, source.crops)
    try:
        if not source.labelled:
            raise UnlabelledError(f"{source.path}: pictures with no labels need --teacher")
        dataset = read_dataset(source.path, layout=source.layout, seed=seed)
    except UnlabelledError:
        if not (taught and Path(source.path).is_dir()):
            raise
        crops = tuple(Crop(path, JUNK) for path in find_images(source.path))
        dataset = Dataset(Path(source.path).resolve().name, crops)
    if not dataset.train:
        raise DatasetError(f"{source.path}: holds no pictures to train on")
    return dataset


def trained_part(dataset: Dataset, held_out: float, seed: int) -> Dataset:
    """The training crops, with the `held_out` share of their people as its query and gallery."""
    if not held_out:
        return Dataset(dataset.name, dataset.train)
    labelled = [crop for crop in dataset.train if crop.person != JUNK]
    part = hold_out(labelled, float(held_out), seed=seed, name=dataset.name)
    return replace(part, train=part.train + tuple(c for c in dataset.train if c.person == JUNK))


def content_of(crops: Sequence[Crop]) -> str:
    """Changes if any of the pictures does."""
    digest = hashlib.sha256()
    for crop in crops:
        digest.update(crop.path.read_bytes())
    return digest.hexdigest()[:12]
