"""`reidsdk search`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from reidsdk.cli.console import JsonFlag, print_json, progress_bar
from reidsdk.cli.matches import print_matches
from reidsdk.cli.options import DeviceOption, ModelOption, ThreadsOption, exit_if_unreadable
from reidsdk.cli.reranking import RERANK, parse_rerank
from reidsdk.cli.video import PersonOption, ask_who
from reidsdk.reports.tables import printable

_GALLERY = "With a gallery file"
_PATHS = typer.Argument(
    metavar="QUERY... AMONG...",
    help="Pictures or moments (hall.mp4@1:23) to look for, or one folder of pictures; then the "
    "folders or .npz files to search, or one gallery file.",
)
_RATE = typer.Option(help="The share of searches for a stranger that may return a match: 0.01.")
_CAMERA = typer.Option(help="Only this camera; repeatable.", rich_help_panel=_GALLERY)
_FROM = typer.Option(help="The camera that took the queries.", rich_help_panel=_GALLERY)
_SINCE = typer.Option(help="From this time: 2026-05-01T09:30.", rich_help_panel=_GALLERY)
_UNTIL = typer.Option(help="Up to, but not at, this time.", rich_help_panel=_GALLERY)
_GROUP_BY = typer.Option(help="Keep each group's best match.", rich_help_panel=_GALLERY)


def command(
    paths: Annotated[list[Path], _PATHS],
    person: PersonOption = None,
    k: Annotated[int, typer.Option("--top", "-k", min=1, help="Matches for each query.")] = 10,
    rerank: Annotated[str, RERANK] = "none",
    threshold: Annotated[
        float | None, typer.Option(min=-1, max=1, help="The least cosine of a match.")
    ] = None,
    false_match_rate: Annotated[float | None, _RATE] = None,
    sheet: Annotated[Path | None, typer.Option(help="Also draw this contact sheet (.png).")] = None,
    csv: Annotated[Path | None, typer.Option(help="Also write this .csv file.")] = None,
    camera: Annotated[list[str] | None, _CAMERA] = None,
    since: Annotated[str | None, _SINCE] = None,
    until: Annotated[str | None, _UNTIL] = None,
    group_by: Annotated[Literal["person", "track"] | None, _GROUP_BY] = None,
    query_camera: Annotated[str | None, _FROM] = None,
    model: ModelOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank pictures by how much they look like the person in each query."""
    from reidsdk.labels import as_moment
    from reidsdk.search import find, open_embedder
    from reidsdk.search.sources import split_arguments

    queries, among = split_arguments(paths)
    start = as_moment(since, "--since") if since else None
    end = as_moment(until, "--until") if until else None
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
    if as_json:
        print_json(found.summary())
    else:
        print_matches(found)
    if sheet:
        typer.echo(f"The contact sheet is in {printable(sheet)}", err=True)
    exit_if_unreadable(found.unreadable)
