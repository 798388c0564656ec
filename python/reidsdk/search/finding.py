"""`find`: from query pictures to their matches, and to the files that show them."""

from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path

from reidsdk.calibration.thresholds import threshold_for
from reidsdk.devices import core_device
from reidsdk.embedding import Embedder
from reidsdk.errors import InputError
from reidsdk.files import Paths, StrPath, as_paths
from reidsdk.gallery import Gallery
from reidsdk.gallery.indexing.video import find_places, video_keys
from reidsdk.gallery.search import GroupBy
from reidsdk.labels import Between, Names, as_names
from reidsdk.models.card import Threshold, as_cosine
from reidsdk.progress import Progress
from reidsdk.ranking import Index, Matches, Rerank
from reidsdk.reports.sheet import check_sheet_path, write_sheet
from reidsdk.reports.tables import check_csv_path, write_csv
from reidsdk.search.results import Findings, Match, Result
from reidsdk.search.scenes import Choice, gather_queries
from reidsdk.search.sources import Pool, check_places, gather, open_embedder
from reidsdk.video.detection import Detect


def find(
    queries: Paths,
    among: Paths,
    embedder: Embedder | None = None,
    *,
    k: int = 10,
    person: Choice = None,
    detector: Detect | None = None,
    rerank: Rerank = None,
    threshold: float | Threshold | None = None,
    false_match_rate: float | None = None,
    cameras: Names = None,
    between: Between | None = None,
    group_by: GroupBy | None = None,
    query_camera: str | None = None,
    sheet: StrPath | None = None,
    csv: StrPath | None = None,
    progress: Progress | None = None,
) -> Findings:
    """Ranks crops by how much they look like the person in each query.

    Args:
        queries: Pictures of one person each, or folders of them; or moments of videos, as
            `hall.mp4@1:23`. Against a gallery of videos, a picture may be an uncropped photo.
        among: Folders and `.npz` files of vectors, or one gallery file. Where there are several,
            a match's `camera` is the one that it is from.
        embedder: By default, the named model that made `among`'s vectors, or the starter.
            If it is on a GPU, so is the ranking.
        k: The most matches for a query.
        person: Who is meant where a query shows several: from 1 at the left, or a callable
            from the query and its `Scene` to that number. 0 takes the whole picture.
        detector: Finds the people in queries, as for `reidsdk.video.tracks`.
        rerank: As for `Index.search`.
        threshold: The least plain cosine of a match.
        false_match_rate: The share of searches for a stranger that may return a match. It takes
            the threshold from a calibrated gallery, or else from the model's card.
        cameras, between, group_by: As for `Gallery.search`; they need a gallery file.
        query_camera: The camera that took the queries, whose cast a calibrated gallery takes out.
        sheet: A contact sheet to draw, as PNG, JPEG or WebP.
        csv: A CSV file to write, with a row for each match.
        progress: Called with the pictures embedded and their total, for the queries and again
            for `among`.

    Returns:
        A result for each query that could be read, and the files that could not.

    Raises:
        InputError: An argument is bad, or no query or nothing to search could be read.
        GalleryError: The gallery file cannot be opened, or is another model's.
    """
    asking, places = as_paths(queries, "queries"), as_paths(among, "among")
    if not asking:
        raise InputError("queries is empty; name the query, as in find('query.jpg', FOLDER)")
    gallery_file = check_places(places)
    if not gallery_file and (cameras, between, group_by, query_camera) != (None,) * 4:
        raise InputError(
            f"{places[0]} has no cameras, times or people to filter or group by; search the "
            "gallery file that `reidsdk index` makes"
        )
    if threshold is not None and false_match_rate is not None:
        raise InputError("give a threshold or a false-match rate, not both")
    given = None if threshold is None else as_cosine(threshold)
    check_csv_path(csv)
    if sheet:
        check_sheet_path(sheet)
    skip = Path(sheet) if sheet else None  # An earlier run's sheet may lie among the pictures.

    with nullcontext(embedder) if embedder else open_embedder(places) as embedder:
        card, threads = embedder.card, embedder.threads
        device = core_device(embedder.device)

        def least(size: int) -> float | None:
            if false_match_rate is None:
                return given
            return threshold_for(card, size, false_match_rate).similarity

        if not gallery_file:
            least(1)  # A model with no such threshold is refused before anything is embedded.
        ask = partial(
            gather_queries,
            asking,
            embedder,
            person=person,
            detector=detector,
            skip=skip,
            progress=progress,
        )
        if gallery_file:
            with Gallery(gallery_file, card, device=device, threads=threads) as gallery:
                asked = ask(among_videos=bool(video_keys(gallery)))
                size, unreadable = len(gallery), asked.unreadable
                named = _known_cameras(gallery, cameras)
                _known_cameras(gallery, query_camera)
                if false_match_rate is not None:
                    given = gallery.threshold(false_match_rate).similarity
                hits = gallery.search(
                    asked.vectors, k, rerank, named, between, group_by, given, query_camera
                )
                where = find_places(gallery, [hit.key for found in hits for hit in found])
            matches = [
                [Match(**hit._asdict(), place=where.get(hit.key)) for hit in found]
                for found in hits
            ]
        else:
            asked = ask(among_videos=False)
            several = len(places) > 1
            pool = gather(places, embedder, as_cameras=several, skip=skip, progress=progress)
            size, unreadable = len(pool.sightings), asked.unreadable | pool.unreadable
            index = Index(pool.vectors, device=device, threads=threads)
            matches = _matches(pool, index.search(asked.vectors, k, rerank, threshold=least(size)))

    findings = Findings(list(map(Result, asked.sightings, matches)), size, unreadable)
    if csv:
        write_csv(csv, findings.table())
    if sheet:
        method = "none" if rerank is None else rerank if rerank == "auto" else type(rerank).__name__
        subtitle = f"Among {size:,} pictures in {', '.join(map(str, places))}. Model: {card.name}."
        write_sheet(sheet, findings.tiles(), subtitle=f"{subtitle} Re-ranking: {method}.")
    return findings


def _known_cameras(gallery: Gallery, cameras: Names) -> list[str] | None:
    """A misspelt camera would otherwise read as "nobody was there"."""
    if cameras is None:
        return None
    named, known = as_names(cameras, "camera"), gallery.cameras()
    if unknown := sorted(set(named) - set(known)):
        raise InputError(
            f"{gallery.path} has no camera {unknown[0]!r}; it has {', '.join(known) or 'none'}"
        )
    return named


def _matches(pool: Pool, found: Matches) -> list[list[Match]]:
    columns = found.indices.tolist(), found.similarities.tolist(), found.distances.tolist()
    return [
        [
            Match(**asdict(pool.sightings[row]), similarity=similarity, distance=distance)
            for row, similarity, distance in zip(*query, strict=True)
            if row >= 0
        ]
        for query in zip(*columns, strict=True)
    ]
