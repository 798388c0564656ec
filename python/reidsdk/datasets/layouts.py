"""Reads a data set, telling its layout from its folders."""

import os
import re
from pathlib import Path

from reidsdk.datasets.dataset import Crop, Dataset
from reidsdk.errors import DatasetError
from reidsdk.folders import find_images


def read_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Reads the data set at `path`."""
    root = Path(path)
    names = ("bounding_box_train", "query", "bounding_box_test")
    return Dataset("Market-1501", *(_market_split(root / name) for name in names))


def _market_split(folder: Path) -> tuple[Crop, ...]:
    crops = []
    for path in find_images(folder):
        if not (name := re.match(r"(-?\d+)_c(\d+)", path.name)):
            raise DatasetError(f"{path}: expected a name like 0002_c1s1_000451_03.jpg")
        if name[1] != "-1":
            crops.append(Crop(path, name[1], name[2]))
    return tuple(crops)
