"""`count_people`: from a folder or a gallery file to its people, and the files that show them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from reidsdk.devices import core_device
from reidsdk.embedding import Embedder
from reidsdk.errors import InputError
from reidsdk.files import Paths, StrPath, as_paths, check_suffix
from reidsdk.folders import is_video
from reidsdk.gallery import Gallery, embedder_for
from reidsdk.gallery.indexing import Naming
from reidsdk.gallery.indexing.inputs import Inputs
from reidsdk.models.card import as_cosine
from reidsdk.people.census import Census, take_census
from reidsdk.people.footage import write_video
from reidsdk.people.report import write_report
from reidsdk.people.times import moment
from reidsdk.progress import Progress
from reidsdk.reports.tables import check_csv_path, write_csv
from reidsdk.video.drawing import check_output


def count_people(
    source: Gallery | Paths,
    model: StrPath | None = None,
    *,
    naming: Naming | None = None,
    threshold: float | None = None,
    csv: StrPath | None = None,
    report: StrPath | None = None,
    video: StrPath | None = None,
    device: str | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Census:
    """Finds the people in a gallery, or in folders and videos, and each one's visits.

    Args:
        source: Folders and videos, a gallery's file or an open `Gallery`. None is changed.
        model: The model that embeds pictures and videos.
        device, threads: Where to embed and to group, and on how many threads.
        naming: How a folder's paths give cameras, tracks and times.
        threshold: As for `group`; left out, it is chosen from the data.
        csv: A `.csv` file to write, with a row for each visit.
        report: An `.html` file to write, which needs no other.
        video: An `.mp4` file to write: the footage, with each person's number drawn on it.
        progress: Called with the work done and its total, from zero again in each stage.

    Raises:
        InputError: There is no such source, no picture or video can be read, or a gallery is
            given with a model or a naming.
    """
    check_csv_path(csv)
    check_suffix(report, "a report", ".html", ".htm")
    least = None if threshold is None else as_cosine(threshold)
    if video is not None:
        check_output(video)
    with ExitStack() as stack:
        given = source if isinstance(source, Gallery) else _gallery_or_inputs(source)
        embedder = None
        if isinstance(given, list):
            embedder = stack.enter_context(Embedder(model, device=device, threads=threads))
            gallery = stack.enter_context(Gallery(":memory:", embedder, threads=threads))
            done = Inputs(given).index(gallery, embedder, naming, progress)
            name = os.path.commonpath(map(os.path.abspath, given)) if given[1:] else str(given[0])
            if done.unreadable and not len(gallery):
                first = next(iter(done.unreadable.values()))
                raise InputError(f"{name}: no picture can be read; the first is {first}")
            census = take_census(gallery, least, threads, core_device(embedder.device))
            census = replace(census, source=name, unreadable={**done.unreadable, **done.damaged})
        elif (model is not None and video is None) or naming not in (None, Naming()):
            raise InputError(
                "a gallery has its vectors and labels already; leave out --model, --subfolders, "
                "--pattern and --camera, or give them to `reidsdk index`"
            )
        else:
            if not isinstance(given, Gallery):
                given = stack.enter_context(Gallery(given, threads=threads))
            gallery = given
            census = take_census(gallery, least, threads, core_device(device))
        if csv is not None:
            write_csv(csv, _rows(census))
        if report is not None:
            write_report(report, census, progress=progress)
        if video is not None:
            embedder = embedder or stack.enter_context(
                embedder_for(gallery.path, model, device, threads)
            )
            write_video(video, census, gallery, embedder, progress=progress)
    return census


def _gallery_or_inputs(source: Paths) -> Path | list[Path]:
    paths = as_paths(source, "source")
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such folder or gallery, and no such video")
    return paths[0] if len(paths) == 1 and paths[0].is_file() and not is_video(paths[0]) else paths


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
