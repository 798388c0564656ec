"""Seeded splits by person.

The order comes from a hash of the seed and the names, not from a random generator, so a split is
the same on every machine and release, and wherever the data set's folder is moved.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from reidsdk.datasets.dataset import Crop, Dataset
from reidsdk.errors import DatasetError


def shuffled(people: Iterable[str], seed: int) -> list[str]:
    """The distinct `people`, in the order that `seed` gives them."""
    return sorted(set(people), key=lambda person: _draw(seed, person))


def hold_out(
    crops: Iterable[Crop], people: int | float = 0.1, *, seed: int = 0, name: str = "held out"
) -> Dataset:
    """Makes a data set `name` of `crops`, with people whom `seed` picks as its query and gallery.

    `people` is a count or a share; 1.0 takes everybody who can be matched. A person can be matched
    if two cameras saw them. Where fewer than two people were, two pictures are enough and the
    held-out crops lose their cameras, since the camera rule would leave nothing to score.
    Raises `DatasetError` if too few people can be matched.
    """
    crops = tuple(crops)
    pictures: dict[str, list[Crop]] = defaultdict(list)
    for crop in crops:
        pictures[crop.person].append(crop)
    eligible = [person for person, own in pictures.items() if len({c.camera for c in own}) > 1]
    if len(eligible) < 2:
        eligible = [person for person, own in pictures.items() if len(own) > 1]
        pictures = {p: [replace(crop, camera=None) for crop in pictures[p]] for p in eligible}

    if isinstance(people, float):
        if not 0 < people <= 1:
            raise DatasetError(f"the share of people to hold out must be in (0, 1], not {people}")
        people = max(2, round(people * len(eligible)))
    if people < 2:
        raise DatasetError(f"hold out at least 2 people, not {people}")
    if people > len(eligible):
        raise DatasetError(
            f"cannot hold out {people} people: only {len(eligible)} have a second picture to be "
            "matched with; add pictures"
        )

    held = set(shuffled(eligible, seed)[:people])
    query: list[Crop] = []
    gallery: list[Crop] = []
    for person in sorted(held):
        asked = _queries(pictures[person], seed)
        for crop in pictures[person]:
            (query if crop in asked else gallery).append(crop)
    train = tuple(crop for crop in crops if crop.person not in held)
    return Dataset(name, train, tuple(query), tuple(gallery))


def _queries(own: list[Crop], seed: int) -> set[Crop]:
    """One crop from each camera that has another to leave in the gallery, and at least one."""
    drawn = sorted(own, key=lambda c: (_draw(seed, f"{c.person}/{c.path.name}"), c.path))
    by_camera: dict[str | None, list[Crop]] = defaultdict(list)
    for crop in drawn:
        by_camera[crop.camera].append(crop)
    return {seen[0] for seen in by_camera.values() if len(seen) > 1} or {drawn[0]}


def _draw(seed: int, name: str) -> bytes:
    return hashlib.sha256(f"{seed}:{name}".encode(errors="surrogateescape")).digest()
