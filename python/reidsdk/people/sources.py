"""`count_people`: from a folder or a gallery file to its people, and the files that show them."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reidsdk.embedding import Embedder
from reidsdk.embedding.placement import core_device
from reidsdk.errors import InputError
from reidsdk.gallery import Gallery
from reidsdk.gallery.indexing import Naming, index_folder
from reidsdk.models.card import as_cosine
from reidsdk.people.census import Census, take_census
from reidsdk.people.report import write_report
from reidsdk.people.times import moment
from reidsdk.progress import Progress
from reidsdk.reports.tables import write_csv


def count_people(
    source: Gallery | str | os.PathLike[str],
    model: str | os.PathLike[str] | None = None,
    *,
    naming: Naming | None = None,
    threshold: float | None = None,
    csv: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    device: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Census:
    """Finds the people in a folder of crops or a gallery, and each one's visits.

    Args:
        source: A folder, a gallery's file or an open `Gallery`. None of them is changed.
        model: The model that embeds a folder's pictures.
        device: Where to embed and to group.
        naming: How a folder's paths give cameras, tracks and times.
        threshold: As for `group`; left out, it is chosen from the data.
        csv: A `.csv` file to write, with a row for each visit.
        report: An `.html` file to write, which needs no other.

    Raises:
        InputError: There is no such source, a folder has no readable picture, or a gallery is
            given with a model or a naming.
    """
    for path, suffixes in ((csv, (".csv",)), (report, (".html", ".htm"))):
        if path is not None and Path(path).suffix.lower() not in suffixes:
            raise InputError(f"{path}: give that file a name that ends in {suffixes[0]}")
    least = None if threshold is None else as_cosine(threshold)
    if not (isinstance(source, Gallery) or Path(source).exists()):
        raise InputError(f"{source}: no such folder or gallery")
    if not isinstance(source, Gallery) and Path(source).is_dir():
        with (
            Embedder(model, device=device, threads=threads) as embedder,
            Gallery(":memory:", embedder, threads=threads) as gallery,
        ):
            done = index_folder(gallery, embedder, source, naming=naming, progress=progress)
            if done.unreadable and not len(gallery):
                first = next(iter(done.unreadable.values()))
                raise InputError(f"{source}: no picture can be read; the first is {first}")
            census = take_census(gallery, least, threads, core_device(embedder.device))
        census = replace(census, source=os.fspath(source), unreadable=done.unreadable)
    elif model is not None or naming not in (None, Naming()):
        raise InputError(
            "a gallery has its vectors and labels already; leave out --model, --subfolders, "
            "--pattern and --camera, or give them to `reidsdk index`"
        )
    elif isinstance(source, Gallery):
        census = take_census(source, least, threads, core_device(device))
    else:
        with Gallery(source, threads=threads) as gallery:
            census = take_census(gallery, least, threads, core_device(device))
    if csv is not None:
        write_csv(Path(csv), _rows(census))
    if report is not None:
        write_report(report, census, progress=progress)
    return census


def _rows(census: Census) -> Iterator[tuple[object, ...]]:
    headings = "person camera track first last crops doubtful best_crop video start end"
    yield tuple(headings.split())
    for person, visit in census.visits():
        place = visit.places[0]
        yield (
            *(person.number, visit.camera, visit.track, moment(visit.first), moment(visit.last)),
            *(len(visit.keys), int(visit.doubtful), visit.keys[0]),
            *((place.file, round(place.start, 2), round(place.end, 2)) if place else (None,) * 3),
        )
