"""`reidsdk index`: videos, and folders of crops, into a gallery file."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, progress_bar
from reidsdk.cli.options import (
    SOME_UNREADABLE,
    DeviceOption,
    ModelOption,
    ThreadsOption,
    exit_if_unreadable,
    unreadable_as_json,
)
from reidsdk.cli.video import BoxesOption, StartOption, ZoomOption, recording
from reidsdk.reports.tables import printable


def command(
    sources: Annotated[list[Path], typer.Argument(help="Videos, and folders of crops or videos.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The gallery file to create or bring up to date.")
    ] = Path("gallery.db"),
    camera: Annotated[str | None, typer.Option(help="The camera of all that is given.")] = None,
    subfolders: Annotated[
        str, typer.Option(help="What each level of folders names: person, or camera/track, say.")
    ] = "",
    pattern: Annotated[
        str | None,
        typer.Option(
            help="A regular expression on each path, with groups named person, camera, track or "
            "time (Unix seconds; otherwise the file's own time is used)."
        ),
    ] = None,
    start: StartOption = None,
    boxes: BoxesOption = None,
    zoom: ZoomOption = None,
    keep_missing: Annotated[
        bool, typer.Option("--keep-missing", help="Keep the entries of deleted pictures.")
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Erase the entries of vanished or emptied folders.")
    ] = False,
    readmit: Annotated[
        bool, typer.Option("--readmit", help="Add erased pictures and people again.")
    ] = False,
    model: ModelOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Put videos and crops in a gallery file. Run it again to resume, or to take in changes."""
    from reidsdk.gallery.indexing import Naming
    from reidsdk.gallery.inputs import index_into

    with progress_bar("Indexing") as progress:
        done = index_into(
            output,
            sources,
            model,
            device=device,
            threads=threads,
            naming=Naming(tuple(filter(None, subfolders.split("/"))), pattern, camera),
            recording=recording(start, boxes, zoom),
            keep_missing=keep_missing,
            prune=prune,
            readmit=readmit,
            progress=progress,
        )
    if as_json:
        missing = {str(path): count for path, count in done.missing.items()}
        files = {name: unreadable_as_json(vars(done)[name]) for name in ("unreadable", "damaged")}
        print_json({"gallery": output, **vars(done), "missing": missing, **files})
    else:
        names = ["added", "updated", "unchanged", "removed", *["moved"] * bool(done.moved)]
        changes = ", ".join(f"{getattr(done, name):,} {name}" for name in names)
        print(f"{printable(output)} holds {done.entries:,} entries: {changes}.")
        if done.erased:
            print(f"Left out {done.erased:,} that were removed or expired; --readmit adds them.")
    for path, count in done.missing.items():
        kept = f"its {count:,} entries are kept until --prune"
        print(f"missing: {printable(path)} has vanished or emptied; {kept}", file=sys.stderr)
    for message in done.damaged.values():
        print(f"damaged: {printable(message)}", file=sys.stderr)
    exit_if_unreadable(done.unreadable)
    if done.missing or done.damaged:
        raise typer.Exit(SOME_UNREADABLE)
