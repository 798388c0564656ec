"""A data set as a CSV file of path, person, and optionally camera and split."""

import unicodedata
from pathlib import Path

from reidsdk.datasets.dataset import JUNK, Crop, Dataset
from reidsdk.datasets.table import HEADINGS, read_records
from reidsdk.errors import DatasetError
from reidsdk.folders import IMAGE_SUFFIXES

_SPLITS = {"": 0, "train": 0, "query": 1, "gallery": 2, "test": 2}


def read_manifest(path: Path) -> Dataset:
    """Reads the CSV file at `path`. Pictures' paths count from the file's own folder."""
    splits: list[dict[Path, Crop]] = [{}, {}, {}]
    people: dict[str, str] = {}
    cameras: dict[str, str] = {}
    for where, cells in read_records(path, HEADINGS, ("path", "person")):
        if not cells["path"].lower().endswith(IMAGE_SUFFIXES):
            raise DatasetError(f"{where}: {cells['path'][:80]!r} is not the path of a picture")
        if not cells["person"]:
            raise DatasetError(f"{where}: no person is given; fill it in, or delete the row")
        if (split := cells.get("split", "").lower()) not in _SPLITS:
            raise DatasetError(f"{where}: the split is {split!r}; use train, query or gallery")
        crop = Crop(
            path.parent / cells["path"].replace("\\", "/"),
            _name(cells["person"], people, where),
            _name(cells.get("camera", ""), cameras, where) or None,
        )
        if crop.person != JUNK and splits[_SPLITS[split]].setdefault(crop.path, crop) != crop:
            raise DatasetError(
                f"{where}: {cells['path']} is already listed with another person or camera; "
                "keep one of the rows"
            )
    if not any(splits):
        raise DatasetError(f"{path}: lists no pictures")
    return Dataset(path.stem, *(tuple(split.values()) for split in splits))


def _name(cell: str, spellings: dict[str, str], where: str) -> str:
    """Names that look the same are the same. Two that differ only in case may be a slip or not."""
    name = " ".join(unicodedata.normalize("NFKC", cell).split())
    if (earlier := spellings.setdefault(name.casefold(), name)) != name:
        raise DatasetError(
            f"{where}: {name!r} differs from the earlier {earlier!r} only in letter case; spell "
            "them alike, or tell them further apart"
        )
    return name
