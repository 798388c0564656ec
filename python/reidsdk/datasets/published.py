"""The published data sets, each recognised only in the layout that its authors gave it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reidsdk.datasets.dataset import Crop, Dataset
from reidsdk.datasets.splits import shuffled
from reidsdk.errors import DatasetError

CUHK01_TEST_PEOPLE = 100

_FOLDERS = ("bounding_box_train", "query", "bounding_box_test")
_FILE_NAMES = {
    "Market-1501": re.compile(r"\d{4}_c[1-6]s\d_\d{6}_\d\d(\.jpg)+"),
    "DukeMTMC-reID": re.compile(r"\d{4}_c[1-8]_f\d{7}\.jpg"),
}
_DISTRACTOR = "0000"
_CUHK01_NAME = re.compile(r"\d{4}00[1-4]\.\w+")
_MSMT17_LINE = re.compile(r"(?P<path>\S*?\d+_\d+_(?P<camera>\d+)_\S+)\s+(?P<person>\d+)")


def named(dataset: Dataset, root: Path) -> Dataset:
    """`dataset` under its published name, if `root` is Market-1501, DukeMTMC-reID or a split."""
    root = root.resolve()
    home = root.parent if root.name in _FOLDERS else root
    crops = dataset.train + dataset.query + dataset.gallery
    # Market-1501's distractors are many different things under one label: fit for a gallery only.
    distractors = [
        crop.path
        for crop in dataset.train
        if crop.person == _DISTRACTOR and _FILE_NAMES["Market-1501"].fullmatch(crop.path.name)
    ]
    if all((home / folder).is_dir() for folder in _FOLDERS):
        for name, form in _FILE_NAMES.items():
            if 2 * sum(bool(form.fullmatch(crop.path.name)) for crop in crops) > len(crops):
                return replace(dataset, name=name).without(distractors)
    if distractors:
        raise DatasetError(
            f"{distractors[0]}: in Market-1501, 0000 marks distractors and is no person. Move "
            "those pictures out or, if 0000 is one person here, say where the labels are, as in "
            "--layout '{person}_'"
        )
    return dataset


def read_cuhk01(root: Path, paths: Sequence[Path], seed: int) -> Dataset | None:
    """CUHK01 with `seed`'s test people, or None if these pictures are something else."""
    strays = [p for p in paths if not (_CUHK01_NAME.fullmatch(p.name) and p.parent == root)]
    crops = [
        Crop(path, path.name[:4], "1" if path.name[6] in "12" else "2")
        for path in sorted(set(paths) - set(strays))
    ]
    pictures = Counter(crop.person for crop in crops)
    if 2 * len(strays) >= len(paths) or list(pictures.values()).count(4) < CUHK01_TEST_PEOPLE:
        return None
    if strays:
        raise DatasetError(
            f"{strays[0]}: the other pictures are CUHK01's, named like 0001001.png in one "
            "folder, and this is not; move it out"
        )
    tested = set(shuffled(pictures, seed)[:CUHK01_TEST_PEOPLE])
    return Dataset(
        "CUHK01",
        tuple(crop for crop in crops if crop.person not in tested),
        tuple(crop for crop in crops if crop.person in tested and crop.camera == "1"),
        tuple(crop for crop in crops if crop.person in tested and crop.camera == "2"),
    )


def read_msmt17(root: Path) -> Dataset:
    """MSMT17, V1 or V2, from its list files."""

    def split(listing: str, half: str) -> tuple[Crop, ...]:
        folder = root / half if (root / half).is_dir() else root / f"mask_{half}_v2"
        path = root / f"list_{listing}.txt"
        if not (path.is_file() and folder.is_dir()):
            raise DatasetError(
                f"{root}: MSMT17 needs {path.name}, and {half}/ or {folder.name}/. If this is "
                "another set, say where its labels are with --layout"
            )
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
