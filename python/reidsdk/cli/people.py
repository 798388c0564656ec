"""`reidsdk people`: how many people a folder or a gallery shows, and where each went."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reidsdk.cli import options
from reidsdk.cli.console import show, table
from reidsdk.progress import progress_bar

_REPORT = "An .html page to write, with crops and a timeline."
_VIDEO = "An .mp4 file to write: the footage, with people's numbers."
_THRESHOLD = Option(
    help="The cosine down to which people are merged; a higher one finds more people.",
    show_default="chosen from the data",
)
_HEADINGS = ("Person", "Camera", "First seen", "Last seen", "Crops", "")
_FILE_TIMES = "Times are those of the pictures' files; --pattern reads them from the names."
_VIDEO_TIMES = "Times in a video count from its start; --csv also gives the time of day."


def command(
    source: Annotated[list[Path], Argument(help="A gallery file, or folders and videos.")],
    report: Annotated[Path | None, Option(help=_REPORT)] = None,
    csv: Annotated[Path | None, Option(help="A .csv file to write, a row a visit.")] = None,
    video: Annotated[Path | None, Option(help=_VIDEO)] = None,
    threshold: Annotated[float | None, _THRESHOLD] = None,
    camera: options.Camera = None,
    subfolders: options.Subfolders = "",
    pattern: options.Pattern = None,
    model: options.Model = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Count the people in a gallery, folders or videos, and list their visits, with no labels."""
    from reidsdk.gallery.indexing import Naming
    from reidsdk.people import count_people
    from reidsdk.people.times import describe

    with progress_bar("Looking") as progress:
        census = count_people(
            source,
            model,
            naming=Naming(subfolders, pattern, camera),
            threshold=threshold,
            csv=csv,
            report=report,
            video=video,
            device=device,
            threads=threads,
            progress=progress,
        )
    rows = [
        (person.number, *describe(visit), len(visit.keys), "doubtful" * visit.doubtful)
        for person, visit in census.visits()
    ]
    in_videos = any(visit.places[0] for _, visit in census.visits())
    show(
        as_json,
        census.summary(),
        *table([_HEADINGS, *rows] if rows else [], "><<<><"),
        f"People: {census.count:,}. Visits: {len(rows):,}. Threshold: {census.threshold:g}.",
        census.file_times and _FILE_TIMES,
        in_videos and _VIDEO_TIMES,
        *(f"Wrote {written}." for written in (csv, report, video) if written),
        unreadable=census.unreadable,
    )
