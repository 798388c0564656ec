"""Queries that are not crops: whole photos, and moments of videos."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from reidsdk.embedding import Embedder
from reidsdk.errors import ImageError, InputError
from reidsdk.folders import find_images
from reidsdk.progress import Progress
from reidsdk.search.results import Sighting
from reidsdk.search.sources import Pool, gather, is_picture, is_sheet
from reidsdk.video import Moment, Scene, find_people
from reidsdk.video.detection import Detect

Choice: TypeAlias = int | Callable[[str, Scene], int] | None
"""Who is meant in a scene: a number from 1 at the left, or 0 for the whole picture; or a callable
that is given a query with several people and its scene, and returns such a number."""


def gather_queries(
    queries: Sequence[Path],
    embedder: Embedder,
    *,
    among_videos: bool,
    person: Choice,
    detector: Detect | None,
    skip: Path | None,
    progress: Progress | None,
) -> Pool:
    """As `gather`, but a query that shows more than a crop gives the person in it.

    Intel's detector is a download, so photos are looked into only where videos are involved, or a
    number or a detector is given.
    """
    look = (among_videos or isinstance(person, int) or detector is not None) and person != 0
    plain: list[Path] = []
    cut: list[Sighting] = []
    for query in queries:
        listed = (find_images(query) if look and query.is_dir() else []) or [query]
        for path in listed:
            moment = None if path.is_dir() else Moment.parse(path)
            try:
                wanted = moment or (look and is_picture(path) and not is_sheet(path, skip))
                scene = find_people(moment or path, detector) if wanted else None
            except ImageError:  # `gather` lists it.
                scene = None
            if scene is None or (not moment and scene.is_crop):
                plain.append(path)
            else:
                cut.append(Sighting(str(path), pixels=_choose(str(path), scene, person)))
    if not cut:
        return gather(queries, embedder, skip=skip, progress=progress)
    vectors = embedder.embed([each.pixels for each in cut if each.pixels is not None], color="rgb")
    try:
        rest = gather(plain, embedder, skip=skip, progress=progress) if plain else None
    except ImageError as error:
        return Pool(cut, vectors, dict.fromkeys(plain, str(error)))
    if rest is None:
        return Pool(cut, vectors, {})
    return Pool(cut + rest.sightings, np.concatenate([vectors, rest.vectors]), rest.unreadable)


def _choose(query: str, scene: Scene, person: Choice) -> np.ndarray:
    count = len(scene.boxes)
    if not count and person != 0:
        raise InputError(
            f"{query}: nobody is found in it; crop the person out, or give --person 0 if the whole "
            "picture is the person"
        )
    if person is None and count > 1:
        raise InputError(
            f"{query} shows {count} people; give person=1 to {count}, counted from the left. "
            "reidsdk.video.find_people shows them"
        )
    if callable(person) or person is None:
        person = person(query, scene) if person and count > 1 else 1
    if not 0 <= person <= count:
        raise InputError(f"{query}: there is no person {person}; give 1 to {count}")
    return scene.crops()[person - 1] if person else scene.pixels
