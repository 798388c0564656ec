"""What a data set is, whatever its layout on disk."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

JUNK = "-1"
"""The person of a crop that shows nobody in particular. The readers drop such crops."""


@dataclass(frozen=True, slots=True)
class Crop:
    """One picture of one person. Names are text, so `007` is not `7`."""

    path: Path
    person: str
    camera: str | None = None


@dataclass(frozen=True, repr=False)
class Dataset:
    """Crops to train on, and crops of other people to test on. Any split may be empty."""

    name: str
    train: tuple[Crop, ...] = ()
    query: tuple[Crop, ...] = ()
    gallery: tuple[Crop, ...] = ()

    def without(self, paths: Collection[Path]) -> "Dataset":
        """The same data set, less the crops at `paths`."""
        dropped = frozenset(paths)
        splits = (self.train, self.query, self.gallery)
        return Dataset(
            self.name, *(tuple(c for c in split if c.path not in dropped) for split in splits)
        )

    def sizes(self) -> dict[str, dict[str, int]]:
        """The number of pictures, people and cameras in each split that is not empty."""
        return {
            split: {
                "pictures": len(crops),
                "people": len({crop.person for crop in crops}),
                "cameras": len({crop.camera for crop in crops} - {None}),
            }
            for split in ("train", "query", "gallery")
            if (crops := getattr(self, split))
        }

    def __repr__(self) -> str:
        return (
            f"Dataset({self.name!r}, {len(self.train)} train, {len(self.query)} query, "
            f"{len(self.gallery)} gallery)"
        )
