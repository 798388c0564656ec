"""Reads a data set. A layout that its folders and names do not make certain must be stated."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from reidsdk.datasets import published
from reidsdk.datasets.dataset import JUNK, Crop, Dataset
from reidsdk.datasets.manifest import read_manifest
from reidsdk.datasets.names import (
    CAMERA,
    DATE,
    NOBODY,
    Spellings,
    is_camera_or_day,
    is_no_person,
    split_in,
)
from reidsdk.datasets.patterns import compile_layout
from reidsdk.errors import DatasetError, UnlabelledError
from reidsdk.files import StrPath
from reidsdk.folders import find_images, is_clutter

# The names that each split's folder goes by, the preferred one first.
_SPLIT_FOLDERS = {
    "train": ("bounding_box_train", "train", "image_train"),
    "query": ("query", "queries", "image_query", "probe"),
    "gallery": ("bounding_box_test", "gallery", "test", "image_test"),
}
# 0002_c1_0451.jpg. A number of eight digits or more is a date or a time, not a person.
_LABELLED_NAME = re.compile(r"(?P<person>-?\d{1,7})_c(?P<camera>\d+)", re.IGNORECASE)
# ann_cam2_7.jpg, and MARS's 0002C1T0001F001.jpg.
_CAMERA_IN_NAME = re.compile(
    r"(?:(?<![a-z])cam(?:era)?(?=\d)|^\d{4}c(?=\dt\d{4}f))(?P<camera>\d{1,3})(?!\d)", re.IGNORECASE
)


def read_dataset(path: StrPath, *, layout: str | None = None, seed: int = 0) -> Dataset:
    """Reads labelled crops from the folder or CSV file at `path`. No picture is opened.

    `layout` says where the labels are, when that is not certain. For a folder it is how each
    picture's path starts, such as "{camera}/{person}/" or "{split}/{person}_". For a CSV file it
    names columns, such as "person=who,camera=place". `seed` chooses CUHK01's 100 test people.

    A set with no splits of its own is all `train`; `hold_out` makes a test split of it. Raises
    `UnlabelledError` if nothing says whose the pictures are, and `DatasetError`, its base, if
    the labels are uncertain or malformed.
    """
    root = Path(path)
    if root.is_file():
        return read_manifest(root, layout)
    if not root.is_dir():
        raise DatasetError(f"{root}: no such folder or CSV file")
    dataset = _read_folder(root, seed) if layout is None else _read_as_stated(root, layout)
    if not (dataset.train or dataset.query or dataset.gallery):
        raise DatasetError(f"{root}: holds no pictures; give a data set's folder or CSV file")
    return dataset


def _read_as_stated(root: Path, layout: str) -> Dataset:
    pattern = compile_layout(layout)
    splits: dict[str, list[Crop]] = defaultdict(list)
    for path in find_images(root):
        if not (match := pattern.match("/".join(path.parts[len(root.parts) :]))):
            raise DatasetError(
                f"{path}: its path below {root} does not fit the layout {layout!r}; change the "
                "layout, or move the picture out"
            )
        fields = match.groupdict()
        if not (split := split_in(fields.get("split", "train"))):
            raise DatasetError(
                f"{path}: its split is {fields['split']!r}; use train, query, gallery or test"
            )
        splits[split].append(Crop(path, fields["person"], fields.get("camera", _camera(path))))
    return _dataset(root, splits)


def _read_folder(root: Path, seed: int, above: str = "") -> Dataset:
    """`above` is the part of a layout that leads to `root` from the folder that was given."""
    if (root / "list_train.txt").is_file():
        return published.read_msmt17(root)
    folders = [each for each in root.iterdir() if not is_clutter(each.name) and each.is_dir()]
    if splits := _split_folders(folders):
        crops = {
            split: _label(folder, find_images(folder), above + "{split}/")
            for split, folder in splits.items()
        }
        return published.named(_dataset(root, crops), root)

    paths = find_images(root)
    tops = {path.parts[len(root.parts)] for path in paths}
    # Archives unpack into a folder of their own: CUHK01/campus, msmt17/MSMT17_V1.
    if len(tops) == 1 and (only := root / tops.pop()).is_dir():
        loose = [path for path in paths if path.parent == only]
        if cuhk01 := published.read_cuhk01(only, paths, seed):
            return cuhk01
        if 2 * len(loose) < len(paths) or all(_LABELLED_NAME.match(path.name) for path in loose):
            return _read_folder(only, seed, above + "*/")
    return published.read_cuhk01(root, paths, seed) or published.named(
        _dataset(root, {"train": _label(root, paths, above)}), root
    )


def _split_folders(folders: Sequence[Path]) -> dict[str, Path]:
    """The folder of each split, or none unless all the folders that matter have a usual name."""
    named = {folder.name.lower(): folder for folder in folders}
    splits = {
        split: found
        for split, names in _SPLIT_FOLDERS.items()
        if (found := next((named[name] for name in names if name in named), None))
    }
    if {"query", "gallery"} <= splits.keys():
        others = [f for f in folders if split_in(f.name) == "train" and "train" not in splits]
    elif "train" in splits:
        others = [f for f in folders if f not in splits.values() and split_in(f.name) != "val"]
    else:
        return {}
    if unexplained := next(filter(find_images, others), None):
        raise DatasetError(
            f"{unexplained}: cannot tell what this folder is, beside "
            f"{', '.join(f'{folder.name}/' for folder in splits.values())}; move it out, or say "
            "where the labels are, as in --layout '{split}/{person}/'"
        )
    return splits


def _label(folder: Path, paths: Sequence[Path], above: str) -> list[Crop]:
    """A picture's person is the folder that it is in, or else the start of its name."""
    depth = len(folder.parts)
    below = [path.parts[depth:] for path in paths]
    _check_folders_are_people(folder, [parts for parts in below if len(parts) > 1], above)
    crops = []
    for path, parts in zip(paths, below, strict=True):
        if len(parts) > 1:
            camera = parts[1] if len(parts) > 2 and CAMERA.fullmatch(parts[1]) else _camera(path)
            crops.append(Crop(path, parts[0], camera))
        elif name := _LABELLED_NAME.match(path.name):
            crops.append(Crop(path, name["person"], _camera(path)))
        elif path.is_dir():  # A locked folder, which is reported when it is opened.
            crops.append(Crop(path, path.name))
        else:
            some = any(len(each) > 1 or _LABELLED_NAME.match(each[0]) for each in below)
            raise (DatasetError if some else UnlabelledError)(
                f"{path}: cannot tell whose picture this is; put it in a folder named after the "
                "person, give a CSV file, or say where the person is in its name, as in "
                f"--layout '{above}{{person}}_'"
            )
    return crops


def _check_folders_are_people(folder: Path, below: Sequence[tuple[str, ...]], above: str) -> None:
    """Raises unless the first part of each path in `below` is surely a person."""
    named: dict[str, set[int]] = defaultdict(set)  # The people that a folder's file names give.
    inner: dict[str, Counter[str]] = defaultdict(Counter)  # Its pictures, by subfolder.
    for top, *rest in below:
        inner[top][rest[0] if len(rest) > 1 else ""] += 1
        if name := _LABELLED_NAME.match(rest[-1]):
            named[top].add(int(name["person"]))
    doubtful = [
        top for top in inner if top != JUNK and not (top.isdecimal() and named[top] == {int(top)})
    ]

    def refuse(top: str, why: str, *layouts: str, kind: type[Exception] = DatasetError) -> None:
        options = " or ".join(f"--layout '{above}{layout}'" for layout in layouts)
        raise kind(f"{folder / top}: {why}. Say where the labels are, as in {options}")

    def holds_people(top: str) -> bool:
        unknown = sum(n for name, n in inner[top].items() if name and not is_camera_or_day(name))
        return 2 * unknown > inner[top].total()

    def level(top: str) -> str:
        return "{split}" if split_in(top) else "*" if DATE.fullmatch(top) else "{camera}"

    odd = [top for top in doubtful if is_no_person(top)]
    odd = odd if 2 * len(odd) >= len(inner) else []
    for top in doubtful:
        if holds_people(top):
            why = "cannot tell whether this folder or those inside it are the people"
            refuse(top, why, level(top) + "/{person}/", "{person}/{camera}/", "{person}/")
        if len(named[top]) > 1 or (named[top] and top in odd):
            why = "cannot tell whether this folder or its pictures' names give the person"
            refuse(top, why, ("{split}" if split_in(top) else "*") + "/{person}_", "{person}/")
        if NOBODY.fullmatch(top):
            why = f"this may hold many people; rename it {JUNK} to leave it out"
            refuse(top, why, "{person}/")
    if odd:
        why = "this does not look like a person's name, so the pictures have no labels"
        refuse(odd[0], why, level(odd[0]) + "/{person}_", "{person}/", kind=UnlabelledError)


def _camera(path: Path) -> str | None:
    name = _LABELLED_NAME.match(path.name) or _CAMERA_IN_NAME.search(path.name)
    return str(int(name["camera"])) if name else None


def _dataset(root: Path, splits: Mapping[str, Sequence[Crop]]) -> Dataset:
    people, cameras = Spellings(), Spellings()
    for crops in splits.values():
        for crop in crops:
            if crop.camera:
                cameras.of(crop.camera, crop.path)
    train, query, gallery = (
        tuple(
            Crop(crop.path, people.of(crop.person, crop.path), crop.camera)
            for crop in splits.get(split, ())
            if crop.person != JUNK
        )
        for split in _SPLIT_FOLDERS
    )
    return Dataset(root.resolve().name, train, query, gallery)
