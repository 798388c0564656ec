"""Choosing the crops that show a person, and fetching them for the report."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from PIL import Image, ImageOps

from reidsdk.folders import names_a_picture
from reidsdk.people.census import Person, Visit
from reidsdk.progress import Progress
from reidsdk.reports.sheet import data_address, thumbnail
from reidsdk.video.stills import available_crops

_CROP_SIZE = (56, 112)


def best_crops(person: Person, most: int) -> list[tuple[Visit, int]]:
    """Each visit's best crop and then its next best, with sure and doubtful visits in turn."""
    longest = sorted(person.visits, key=lambda visit: -len(visit.keys))
    sure, doubtful = ([v for v in longest if v.doubtful == kind] for kind in (False, True))
    visits = [visit for pair in zip_longest(sure, doubtful) for visit in pair if visit][:most]
    crops = [(visit, at) for at in range(most) for visit in visits if at < len(visit.keys)]
    return sorted(crops[:most], key=lambda crop: crop[0].first)


def crop_pictures(crops: Sequence[tuple[Visit, int]], progress: Progress | None) -> dict[str, str]:
    """The HTML of each crop, by its key. One that cannot be had is an empty frame."""
    places = {visit.keys[at]: visit.places[at] for visit, at in crops}
    in_videos = {place: key for key, place in places.items() if place}

    def pictures() -> Iterator[tuple[str, Image.Image]]:
        for key in places:
            if not places[key] and names_a_picture(key):
                yield key, thumbnail(Path(key), *_CROP_SIZE)
        for place, crop in available_crops(in_videos):
            yield in_videos[place], ImageOps.pad(Image.fromarray(crop), _CROP_SIZE, color="#dde1e8")

    found = dict.fromkeys(places, "<span>no picture</span>")
    for done, (key, picture) in enumerate(pictures(), 1):
        found[key] = f'<img alt="" loading="lazy" src="{data_address(picture, 75)}">'
        if progress:
            progress(done, len(found))
    return found
