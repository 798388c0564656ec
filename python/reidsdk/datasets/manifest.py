"""A data set as a CSV file of path, person, and optionally camera and split."""

import re
from pathlib import Path

from reidsdk.datasets.columns import HEADINGS, parse_columns
from reidsdk.datasets.dataset import JUNK, Crop, Dataset
from reidsdk.datasets.names import NOBODY, SPLITS, Spellings
from reidsdk.datasets.table import read_records
from reidsdk.errors import DatasetError
from reidsdk.folders import names_a_picture

# How pandas, R, databases, spreadsheets and people write an empty cell.
_EMPTY = re.compile(r"|nan|NaN|NA|<NA>|[nN]/[aA]|None|null|NULL|\\N|[-?]+|#N/A|#[A-Z/0]+[!?]")
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)


def read_manifest(path: Path, layout: str | None = None) -> Dataset:
    """Reads the CSV file at `path`. Pictures' paths count from the file's own folder."""
    stated = {} if layout is None else parse_columns(layout)
    splits: dict[str, dict[Path, Crop]] = {"train": {}, "query": {}, "gallery": {}}
    people, cameras, folder = Spellings(), Spellings(), path.parent
    for where, cells in read_records(path, HEADINGS, ("path", "person"), stated):
        person, camera = cells["person"], cells.get("camera", "")
        if not names_a_picture(cells["path"]):
            raise DatasetError(f"{where}: {cells['path'][:80]!r} is not the path of a picture")
        if _EMPTY.fullmatch(person) or NOBODY.fullmatch(person):
            raise DatasetError(
                f"{where}: no person is given{f' by {person!r}' if person else ''}; fill it in, "
                f"or write {JUNK} to leave the row out"
            )
        if rounded := next(filter(_ROUNDED.fullmatch, (person, camera)), None):
            raise DatasetError(
                f"{where}: {rounded!r} is a number that may have lost digits; format that column "
                "as text, and save the file again"
            )
        if (split := SPLITS.get(cells.get("split", "").lower() or "train", "")) not in splits:
            raise DatasetError(
                f"{where}: the split is {cells['split']!r}; use train, query or gallery, or "
                "ignore the column with --layout split="
            )
        crop = Crop(
            folder / cells["path"].replace("\\", "/"),
            people.of(person, where),
            None if _EMPTY.fullmatch(camera) else cameras.of(camera, where),
        )
        if crop.person != JUNK and splits[split].setdefault(crop.path, crop) != crop:
            raise DatasetError(
                f"{where}: {cells['path']} is already listed with another person or camera; "
                "keep one of the rows"
            )
    if not any(splits.values()):
        raise DatasetError(f"{path}: lists no pictures")
    return Dataset(path.stem, *(tuple(split.values()) for split in splits.values()))
