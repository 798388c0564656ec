"""`reidsdk people`: how many people a folder or a gallery shows, and where each went."""

from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, print_table, progress_bar
from reidsdk.cli.options import DeviceOption, ModelOption, ThreadsOption, exit_if_unreadable
from reidsdk.reports.tables import printable


def command(
    source: Annotated[list[Path], typer.Argument(help="A gallery file, or folders and videos.")],
    report: Annotated[
        Path | None, typer.Option(help="An .html page to write, with crops and a timeline.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="A .csv file to write, a row a visit.")] = None,
    video: Annotated[
        Path | None, typer.Option(help="An .mp4 file to write: the footage, with people's numbers.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            help="The cosine down to which people are merged; a higher one finds more people.",
            show_default="chosen from the data",
        ),
    ] = None,
    camera: Annotated[str | None, typer.Option(help="The camera of every picture.")] = None,
    subfolders: Annotated[
        str, typer.Option(help="What each level of folders names: camera, or camera/track.")
    ] = "",
    pattern: Annotated[
        str | None,
        typer.Option(
            help="A regular expression on each path, with groups named camera, track or time "
            "(Unix seconds; otherwise the file's own time is used)."
        ),
    ] = None,
    model: ModelOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Count the people in a gallery, folders or videos, and list their visits, with no labels."""
    from reidsdk.gallery.indexing import Naming
    from reidsdk.people import count_people
    from reidsdk.people.times import describe

    with progress_bar("Looking") as progress:
        census = count_people(
            source,
            model,
            naming=Naming(tuple(filter(None, subfolders.split("/"))), pattern, camera),
            threshold=threshold,
            csv=csv,
            report=report,
            video=video,
            device=device,
            threads=threads,
            progress=progress,
        )
    if as_json:
        print_json(census.summary())
    else:
        rows = [
            (person.number, *describe(visit), len(visit.keys), "doubtful" * visit.doubtful)
            for person, visit in census.visits()
        ]
        if rows:
            headings = ("Person", "Camera", "First seen", "Last seen", "Crops", "")
            print_table([headings, *rows], "><<<><")
        print(f"People: {census.count:,}. Visits: {len(rows):,}. Threshold: {census.threshold:g}.")
        if census.file_times:
            print("Times are those of the pictures' files; --pattern reads them from the names.")
        for written in filter(None, (csv, report, video)):
            print(f"Wrote {printable(written)}.")
    exit_if_unreadable(census.unreadable)
