"""`reidsdk search`."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from reidsdk.cli.console import JsonFlag, print_json, print_table, progress_bar
from reidsdk.cli.options import (
    DeviceOption,
    ModelOption,
    ThreadsOption,
    exit_if_unreadable,
    pictures_in,
    unreadable_as_json,
)
from reidsdk.cli.reranking import RERANK, parse_rerank
from reidsdk.errors import ImageError, InputError
from reidsdk.folders import IMAGE_SUFFIXES
from reidsdk.reports.tables import printable, write_csv

if TYPE_CHECKING:
    from reidsdk.embedding import Embedder, FileVectors
    from reidsdk.ranking import Matches

Record = dict[str, Any]

_FILTERS = "With a gallery file"
_LABELS = ("person", "camera", "time", "track")


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="QUERY... AMONG",
            help="Pictures to look for, or folders of them; then the folder, gallery file or .npz "
            "file to search.",
        ),
    ],
    k: Annotated[int, typer.Option("--top", "-k", min=1, help="Matches for each query.")] = 10,
    rerank: Annotated[str, RERANK] = "none",
    threshold: Annotated[
        float | None, typer.Option(min=-1, max=1, help="Drop matches of a lower cosine.")
    ] = None,
    false_match_rate: Annotated[
        float | None, typer.Option(help="Use the model card's threshold for this rate a search.")
    ] = None,
    sheet: Annotated[Path | None, typer.Option(help="Also draw this contact sheet (.png).")] = None,
    csv: Annotated[Path | None, typer.Option(help="Also write this .csv file.")] = None,
    camera: Annotated[
        list[str] | None,
        typer.Option(help="Only this camera; repeatable.", rich_help_panel=_FILTERS),
    ] = None,
    since: Annotated[
        str | None, typer.Option(help="From this time: 2026-05-01T09:30.", rich_help_panel=_FILTERS)
    ] = None,
    until: Annotated[
        str | None, typer.Option(help="Up to, but not at, this time.", rich_help_panel=_FILTERS)
    ] = None,
    group_by: Annotated[
        Literal["person", "track"] | None,
        typer.Option(help="Keep each group's best match.", rich_help_panel=_FILTERS),
    ] = None,
    model: ModelOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank pictures by how much they look like the person in each query."""
    from reidsdk.embedding import Embedder
    from reidsdk.embedding.vectors import load_vectors
    from reidsdk.gallery import Gallery, threshold_for
    from reidsdk.ranking import Index
    from reidsdk.reports.sheet import Tile, check_sheet_path, write_sheet

    *queries, among = paths
    if not queries or (among.is_file() and among.suffix.lower() in IMAGE_SUFFIXES):
        raise InputError("name the query, then what to search, as in: search query.jpg FOLDER")
    if not among.exists():
        raise InputError(f"{among}: no such folder or file")
    if among.is_file() and not among.stat().st_size:  # A Gallery would start a new file in it.
        raise InputError(f"{among}: the file is empty")
    is_gallery = among.is_file() and among.suffix.lower() != ".npz"
    if not is_gallery and (camera or since or until or group_by):
        raise InputError(
            f"{among} has no cameras, times or people to filter or group by; search the gallery "
            "file that `reidsdk index` makes"
        )
    if csv and csv.suffix.lower() != ".csv":
        raise InputError(f"--csv {csv}: give the name of the file to write, ending in .csv")
    if threshold is not None and false_match_rate is not None:
        raise InputError("give --threshold or --false-match-rate, not both")
    if sheet:
        check_sheet_path(sheet)
    between = (_moment("--since", since), _moment("--until", until)) if since or until else None

    with Embedder(model, device, threads=threads) as embedder:
        card, method = embedder.card, parse_rerank(rerank, embedder.card)

        def lowest(size: int) -> float | None:
            if false_match_rate is None:
                return threshold
            return threshold_for(card, size, false_match_rate).similarity

        asked = _embed(embedder, queries, sheet)
        unreadable = asked.unreadable
        if is_gallery:
            with progress_bar("Searching"), Gallery(among, embedder, threads=threads) as gallery:
                size = len(gallery)
                if unknown := sorted(set(camera or ()) - set(gallery.cameras())):
                    known = ", ".join(gallery.cameras()) or "none"
                    raise InputError(f"{among} has no camera {unknown[0]!r}; it has {known}")
                hits = gallery.search(
                    asked.vectors, k, method, camera or None, between, group_by, lowest(size)
                )
            ranked = [[_record(**hit._asdict()) for hit in found] for found in hits]
        else:
            pool = _embed(embedder, [among], sheet) if among.is_dir() else load_vectors(among, card)
            size, unreadable = len(pool.paths), unreadable | pool.unreadable
            with progress_bar("Searching"):
                matches = Index(pool.vectors, threads=threads).search(asked.vectors, k, method)
            ranked = _of_files(matches, pool.paths, lowest(size))

    records = dict(zip(asked.paths, ranked, strict=True))
    if as_json:
        listed = [{"query": query, "matches": found} for query, found in records.items()]
        print_json({"results": listed, "unreadable": unreadable_as_json(unreadable)})
    else:
        _print_text(records)
    if csv:
        write_csv(csv, _flat(records))
    if sheet:
        rows = [
            (Tile(query), [Tile(Path(m["key"]), m["person"] or "", m["similarity"]) for m in found])
            for query, found in records.items()
        ]
        subtitle = f"Among {size:,} pictures in {among}. Model: {card.name}. Re-ranking: {rerank}."
        write_sheet(sheet, rows, subtitle=subtitle)
        typer.echo(f"The contact sheet is in {printable(sheet)}", err=True)
    exit_if_unreadable(unreadable)


def _moment(option: str, text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text).astimezone() if text else None
    except (ValueError, OverflowError):
        raise InputError(
            f"{option} {text}: write 2026-05-01, 2026-05-01T09:30 or 2026-05-01T09:30+02:00"
        ) from None


def _embed(embedder: "Embedder", inputs: list[Path], sheet: Path | None) -> "FileVectors":
    from reidsdk.embedding.vectors import embed_paths

    # An earlier run's sheet may lie among the pictures.
    paths = [
        path
        for path in pictures_in(inputs)
        if not (sheet and path.name == sheet.name and path.resolve() == sheet.resolve())
    ]
    with progress_bar("Embedding") as progress:
        found = embed_paths(embedder, paths, progress=progress)
    if not found.paths:
        raise ImageError(next(iter(found.unreadable.values()), f"{inputs[0]}: holds no pictures"))
    return found


def _of_files(matches: "Matches", paths: list[Path], lowest: float | None) -> list[list[Record]]:
    columns = (matches.indices.tolist(), matches.similarities.tolist(), matches.distances.tolist())
    return [
        [
            _record(str(paths[row]), similarity, distance)
            for row, similarity, distance in zip(*query, strict=True)
            if lowest is None or similarity >= lowest
        ]
        for query in zip(*columns, strict=True)
    ]


def _record(
    key: str, similarity: float, distance: float, time: float | None = None, **labels: str | None
) -> Record:
    record = {"key": key, "similarity": round(similarity, 6), "distance": round(distance, 6)}
    record |= {name: labels.get(name) for name in _LABELS}
    if time is not None:
        record["time"] = datetime.fromtimestamp(time).astimezone().isoformat("T", "milliseconds")
    return record


def _flat(records: dict[Path, list[Record]]) -> Iterator[tuple[object, ...]]:
    names = ("key", "similarity", "distance", *_LABELS)
    yield "query", "rank", *names
    for query, found in records.items():
        for rank, hit in enumerate(found, 1):
            yield str(query), rank, *(hit[name] for name in names)
        if not found:
            yield str(query), None, *(None for _ in names)


def _print_text(records: dict[Path, list[Record]]) -> None:
    for number, (query, found) in enumerate(records.items()):
        print("\n" * bool(number) + printable(query))
        if not found:
            print("  no match")
            continue
        names = [name for name in _LABELS if any(hit[name] for hit in found)] + ["key"]
        rows = [
            [rank, f"{hit['similarity']:.3f}", *(hit[name] or "" for name in names)]
            for rank, hit in enumerate(found, 1)
        ]
        print_table([["rank", "cosine", *names], *rows], ">>" + "<" * len(names), "  ")
