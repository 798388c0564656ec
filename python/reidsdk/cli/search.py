"""`reidsdk search`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from reidsdk.cli import options
from reidsdk.cli.console import exit_if_unreadable, show, warn
from reidsdk.cli.matches import ask_who, match_lines
from reidsdk.cli.reranking import parse_rerank
from reidsdk.progress import progress_bar

_PATHS = (
    "Pictures or moments (hall.mp4@1:23) to look for, or one folder of pictures; then the folders "
    "or .npz files to search, or one gallery file."
)
_PERSON = "Who is meant in an uncropped query, from the left; 0 is the whole picture."
_RATE = "The share of searches for a stranger that may return a match, such as 0.01."
_GROUP_BY = "Keep each group's best match."
_FILTER = partial(Option, rich_help_panel="With a gallery file")


def command(
    paths: Annotated[list[Path], Argument(metavar="QUERY... AMONG...", help=_PATHS)],
    person: Annotated[int | None, Option(min=0, help=_PERSON)] = None,
    k: Annotated[int, Option("--top", "-k", min=1, help="Matches for each query.")] = 10,
    rerank: Annotated[str, options.RERANK] = "none",
    threshold: Annotated[
        float | None, Option(min=-1, max=1, help="A match's least cosine.")
    ] = None,
    false_match_rate: Annotated[float | None, Option(help=_RATE)] = None,
    sheet: Annotated[Path | None, Option(help="Also draw this contact sheet (.png).")] = None,
    csv: Annotated[Path | None, Option(help="Also write this .csv file.")] = None,
    camera: Annotated[list[str] | None, _FILTER(help="Only this camera; repeatable.")] = None,
    since: Annotated[str | None, _FILTER(help="From this time: 2026-05-01T09:30.")] = None,
    until: Annotated[str | None, _FILTER(help="Up to, but not at, this time.")] = None,
    group_by: Annotated[Literal["person", "track"] | None, _FILTER(help=_GROUP_BY)] = None,
    query_camera: Annotated[str | None, _FILTER(help="The camera that took the queries.")] = None,
    model: options.Model = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Rank pictures by how much they look like the person in each query."""
    from reidsdk.labels import as_typed_time
    from reidsdk.search import find, open_embedder
    from reidsdk.search.sources import split_arguments

    queries, among = split_arguments(paths)
    start = as_typed_time(since, "--since") if since else None
    end = as_typed_time(until, "--until") if until else None
    with (
        open_embedder(among, model, device, threads) as embedder,
        progress_bar("Searching", at_once=False) as bar,
    ):
        found = find(
            queries,
            among,
            embedder,
            k=k,
            person=ask_who if person is None else person,
            rerank=parse_rerank(rerank, embedder.card),
            threshold=threshold,
            false_match_rate=false_match_rate,
            cameras=camera or None,
            between=(start, end) if start or end else None,
            group_by=group_by,
            query_camera=query_camera,
            sheet=sheet,
            csv=csv,
            progress=bar,
        )
    show(as_json, found.summary(), *match_lines(found))
    warn(sheet and f"The contact sheet is in {sheet}")
    exit_if_unreadable(found.unreadable)
