"""What is wrong with a data set, found before hours are spent on it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from reidsdk.datasets.dataset import Dataset
from reidsdk.errors import ImageError
from reidsdk.progress import Progress

_SHOWN = 20


@dataclass(frozen=True)
class Audit:
    """`usable` is the data set less its `unreadable` files, which map to their error messages.

    `single_picture` names the training people with one readable picture, and `in_both_splits`
    the people who are trained on and tested on, which inflates every score.
    """

    usable: Dataset
    unreadable: Mapping[Path, str]
    single_picture: tuple[str, ...]
    in_both_splits: tuple[str, ...]

    def __str__(self) -> str:
        data = self.usable
        sizes = [
            f"{split} {size['pictures']:,} pictures of {size['people']:,} people"
            for split, size in data.sizes().items()
        ]
        lines = [f"{data.name}: {'; '.join(sizes) or 'no readable pictures'}"]
        for title, items, separator in [
            ("Unreadable files, left out", self.unreadable.values(), "\n  "),
            ("People with a single picture", self.single_picture, ", "),
            ("People in both the training and the test split", self.in_both_splits, ", "),
        ]:
            if items:
                more = [f"and {len(items) - _SHOWN:,} more"] if len(items) > _SHOWN else []
                listed = separator.join(list(items)[:_SHOWN] + more)
                lines.append(f"{title} ({len(items):,}):\n  {listed}")
        return "\n".join(lines)


def audit(
    dataset: Dataset,
    read: Callable[[Path], object],
    *,
    progress: Progress | None = None,
) -> Audit:
    """Finds what is wrong with `dataset`, by trying `read` once on each of its pictures.

    `read` raises `ImageError` for one that cannot be used. `progress` counts them.
    """
    crops = dataset.train + dataset.query + dataset.gallery
    paths = dict.fromkeys(crop.path for crop in crops)
    unreadable = {}
    for done, path in enumerate(paths, 1):
        try:
            read(path)
        except ImageError as error:
            unreadable[path] = str(error)
        if progress:
            progress(done, len(paths))

    usable = dataset.without(unreadable)
    trained = Counter(crop.person for crop in usable.train)
    tested = {crop.person for crop in usable.query + usable.gallery}
    single = sorted(person for person, pictures in trained.items() if pictures == 1)
    return Audit(usable, unreadable, tuple(single), tuple(sorted(tested & trained.keys())))
