"""Choosing the crops that show a person, and fetching them for the report."""

import base64
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count, zip_longest
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from reidsdk.errors import ReidError
from reidsdk.folders import names_a_picture
from reidsdk.gallery import Place
from reidsdk.people.census import Person, Visit
from reidsdk.progress import Progress
from reidsdk.reports.sheet import thumbnail

VideoCrops: TypeAlias = Callable[[str, Sequence[Place]], Iterable[NDArray[np.uint8]]]
"""Yields the RGB crop of each of a video's places, which are sorted by frame."""

_CROP_SIZE = (56, 112)


def best_crops(person: Person, most: int) -> list[tuple[Visit, int]]:
    """Each visit's best crop and then its next best, with sure and doubtful visits in turn."""
    longest = sorted(person.visits, key=lambda visit: -len(visit.keys))
    sure, doubtful = ([v for v in longest if v.doubtful == kind] for kind in (False, True))
    visits = [visit for pair in zip_longest(sure, doubtful) for visit in pair if visit][:most]
    crops = [(visit, at) for at in range(most) for visit in visits if at < len(visit.keys)]
    return sorted(crops[:most], key=lambda crop: crop[0].first)


def crop_pictures(
    crops: Sequence[tuple[Visit, int]], video_crops: VideoCrops | None, progress: Progress | None
) -> dict[str, str]:
    """The HTML of each crop, by its key. One that cannot be had is an empty frame."""
    found = {visit.keys[at]: "<span>no picture</span>" for visit, at in crops}
    videos: dict[str, list[tuple[Place, str]]] = defaultdict(list)
    done = count(1)

    def keep(key: str, picture: Image.Image) -> None:
        picture.save(file := io.BytesIO(), "JPEG", quality=75, optimize=True)
        data = base64.b64encode(file.getvalue()).decode()
        found[key] = f'<img alt="" loading="lazy" src="data:image/jpeg;base64,{data}">'
        if progress:
            progress(next(done), len(found))

    for visit, at in crops:
        key, place = visit.keys[at], visit.places[at]
        if place:
            videos[place.file].append((place, key))
        elif names_a_picture(key):
            keep(key, thumbnail(Path(key), *_CROP_SIZE))
    for file, wanted in videos.items():
        if video_crops is not None:
            wanted.sort(key=lambda pair: pair[0].frame)
            with suppress(ReidError, OSError):  # A video that has gone still has its visits.
                pixels = video_crops(file, [place for place, _ in wanted])
                for (_, key), crop in zip(wanted, pixels, strict=False):
                    keep(key, ImageOps.pad(Image.fromarray(crop), _CROP_SIZE, color="#dde1e8"))
    return found
