"""Reads a data set, telling its layout from its folders and file names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from reidsdk.datasets.dataset import JUNK, Crop, Dataset
from reidsdk.datasets.manifest import read_manifest
from reidsdk.datasets.splits import shuffled
from reidsdk.errors import DatasetError
from reidsdk.folders import find_images, is_clutter

CUHK01_TEST_PEOPLE = 100

# The names that the training, query and gallery folders go by, the preferred one first.
_SPLIT_FOLDERS = (
    ("bounding_box_train", "train"),
    ("query", "queries"),
    ("bounding_box_test", "gallery", "test"),
)
# Market-1501 has 0002_c1s1_000451_03.jpg, and DukeMTMC-reID 0005_c2_f0046985.jpg.
_LABELLED_NAME = re.compile(r"(?P<person>-?\d+)_c(?P<camera>\d+)(?P<style>s\d|_f)?", re.IGNORECASE)
_DISTRACTOR = "0000"
_CUHK01_NAME = re.compile(r"(?P<person>\d{4})00(?P<picture>[1-4])\.\w+")
_MSMT17_LINE = re.compile(r"(?P<path>\S*?\d+_\d+_(?P<camera>\d+)_\S+)\s+(?P<person>\d+)")


def read_dataset(path: str | os.PathLike[str], *, seed: int = 0) -> Dataset:
    """Reads a CSV file, or a folder in any of the layouts of docs/datasets.md.

    A set with no splits of its own is all `train`; `hold_out` makes a test split of it. `seed`
    chooses CUHK01's 100 test people, and matters to no other layout. No picture is opened.
    """
    root = Path(path)
    if root.is_file():
        return read_manifest(root)
    if not root.is_dir():
        raise DatasetError(f"{root}: no such folder or CSV file")
    dataset = _read_folder(root, seed)
    if not (dataset.train or dataset.query or dataset.gallery):
        raise DatasetError(f"{root}: holds no pictures; give a data set's folder or CSV file")
    return dataset


def _read_folder(root: Path, seed: int) -> Dataset:
    folders = [each for each in root.iterdir() if each.is_dir() and not is_clutter(each.name)]
    named = {folder.name.lower(): folder for folder in folders}
    if (root / "list_train.txt").is_file():
        return _read_msmt17(root)

    name = root.resolve().name
    train, query, gallery = (
        next((named[each] for each in names if each in named), None) for names in _SPLIT_FOLDERS
    )
    if train or (query and gallery):
        splits = [_label(f, find_images(f)) if f else () for f in (train, query, gallery)]
        return _named_by_style(name, *splits)

    paths = find_images(root)
    unlabelled = {path.parent for path in paths if not _says_whose(path.name)}
    if len(folders) == 1 and folders[0] not in unlabelled and all(p.parent != root for p in paths):
        # Archives unpack into a folder of their own: CUHK01/campus, msmt17/MSMT17_V1.
        return _read_folder(folders[0], seed)
    strays = [p for p in paths if not (p.parent == root and _CUHK01_NAME.fullmatch(p.name))]
    if 2 * len(strays) < len(paths):
        if strays:
            raise DatasetError(
                f"{strays[0]}: the other pictures are CUHK01's, named like 0001001.png in one "
                "folder, and this is not; move it out"
            )
        return _read_cuhk01(paths, seed)
    return _named_by_style(name, _label(root, paths), (), ())


def _says_whose(name: str) -> bool:
    return bool(_LABELLED_NAME.match(name) or _CUHK01_NAME.fullmatch(name))


def _label(folder: Path, paths: Sequence[Path]) -> tuple[Crop, ...]:
    """A picture's person is the folder that it is in, or else the start of its name."""
    depth = len(folder.parts)
    crops = []
    for path in paths:
        name = _LABELLED_NAME.match(path.name)
        if len(path.parts) > depth + 1:
            person = path.parts[depth]
        elif name:
            person = name["person"]
        else:
            raise DatasetError(
                f"{path}: cannot tell whose picture this is; put it in a folder named after the "
                "person, name it like 0002_c1_0451.jpg (person 0002, camera 1), or give a CSV file"
            )
        if person != JUNK:
            crops.append(Crop(path, person, str(int(name["camera"])) if name else None))
    return tuple(crops)


def _named_by_style(
    name: str, train: tuple[Crop, ...], query: tuple[Crop, ...], gallery: tuple[Crop, ...]
) -> Dataset:
    first = next((_LABELLED_NAME.match(crop.path.name) for crop in train + gallery), None)
    style = (first["style"] or "").lower() if first else ""
    if style.startswith("s"):
        # Distractors are many different things under one label: fit for a gallery only.
        people = tuple(crop for crop in train if crop.person != _DISTRACTOR)
        return Dataset("Market-1501", people, query, gallery)
    return Dataset("DukeMTMC-reID" if style else name, train, query, gallery)


def _read_cuhk01(paths: Sequence[Path], seed: int) -> Dataset:
    crops = [Crop(path, path.name[:4], "1" if path.name[6] in "12" else "2") for path in paths]
    people = shuffled((crop.person for crop in crops), seed)
    if len(people) < CUHK01_TEST_PEOPLE:
        return Dataset("CUHK01", tuple(crops))
    tested = set(people[:CUHK01_TEST_PEOPLE])
    return Dataset(
        "CUHK01",
        tuple(crop for crop in crops if crop.person not in tested),
        tuple(crop for crop in crops if crop.person in tested and crop.camera == "1"),
        tuple(crop for crop in crops if crop.person in tested and crop.camera == "2"),
    )


def _read_msmt17(root: Path) -> Dataset:
    def split(listing: str, half: str) -> tuple[Crop, ...]:
        folder = root / half if (root / half).is_dir() else root / f"mask_{half}_v2"
        path = root / f"list_{listing}.txt"
        if not (path.is_file() and folder.is_dir()):
            raise DatasetError(f"{root}: MSMT17 needs {path.name}, and {half}/ or {folder.name}/")
        crops = []
        for number, text in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
            if line := _MSMT17_LINE.fullmatch(text.strip()):
                # Both halves number their people from 0, though nobody is in both.
                person = f"{half}-{int(line['person']):04}"
                crops.append(Crop(folder / line["path"], person, str(int(line["camera"]))))
            elif text.strip():
                raise DatasetError(
                    f"{path}, line {number}: expected a line like "
                    f"'0000/0000_000_01_0303morning_0015_0.jpg 0', not {text[:80]!r}"
                )
        return tuple(crops)

    # Published figures leave list_val.txt out of training.
    return Dataset(
        "MSMT17", split("train", "train"), split("query", "test"), split("gallery", "test")
    )
