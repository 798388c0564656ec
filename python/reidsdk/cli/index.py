"""`reidsdk index`: videos, and folders of crops, into a gallery file."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from reidsdk.cli import options
from reidsdk.cli.console import SOME_UNREADABLE, show, warn
from reidsdk.progress import progress_bar

_OUTPUT = options.output("The gallery file to create or bring up to date.")
_START = "When the recording began: 2026-05-01T09:30. By default, as its metadata says."
_BOXES = "Your own detections or tracks of one video, as MOT text."
_ZOOM = "2 also finds people half as tall, and is slower."
_FOR_VIDEOS = partial(Option, rich_help_panel="With videos")
_KEEP_MISSING = Option("--keep-missing", help="Keep the entries of deleted pictures.")
_PRUNE = Option("--prune", help="Erase the entries of vanished or emptied folders.")
_READMIT = Option("--readmit", help="Add erased pictures and people again.")


def command(
    sources: Annotated[list[Path], Argument(help="Videos, and folders of crops or videos.")],
    output: Annotated[Path, _OUTPUT] = Path("gallery.db"),
    camera: options.Camera = None,
    subfolders: options.Subfolders = "",
    pattern: options.Pattern = None,
    start: Annotated[str | None, _FOR_VIDEOS(help=_START)] = None,
    boxes: Annotated[Path | None, _FOR_VIDEOS(help=_BOXES)] = None,
    zoom: Annotated[int | None, _FOR_VIDEOS(min=1, max=4, help=_ZOOM)] = None,
    keep_missing: Annotated[bool, _KEEP_MISSING] = False,
    prune: Annotated[bool, _PRUNE] = False,
    readmit: Annotated[bool, _READMIT] = False,
    model: options.Model = None,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Put videos and crops in a gallery file. Run it again to resume, or to take in changes."""
    from reidsdk.gallery import Recording, index_into
    from reidsdk.gallery.indexing import Naming
    from reidsdk.labels import as_typed_time

    began = as_typed_time(start, "--start") if start else None
    with progress_bar("Indexing") as progress:
        done = index_into(
            output,
            sources,
            model,
            device=device,
            threads=threads,
            naming=Naming(subfolders, pattern, camera),
            recording=Recording(start=began, boxes=boxes, zoom=zoom),
            keep_missing=keep_missing,
            prune=prune,
            readmit=readmit,
            progress=progress,
        )
    for path, count in done.missing.items():
        kept = f"its {count:,} entries are kept until --prune"
        warn(f"missing: {path} has vanished or emptied; {kept}")
    warn(*(f"damaged: {message}" for message in done.damaged.values()))
    names = ["added", "updated", "unchanged", "removed", *["moved"] * bool(done.moved)]
    changes = ", ".join(f"{getattr(done, name):,} {name}" for name in names)
    left_out = f"Left out {done.erased:,} that were removed or expired; --readmit adds them."
    show(
        as_json,
        {"gallery": output, **vars(done)},
        f"{output} holds {done.entries:,} entries: {changes}.",
        done.erased and left_out,
        unreadable=done.unreadable,
    )
    if done.missing or done.damaged:
        raise typer.Exit(SOME_UNREADABLE)
