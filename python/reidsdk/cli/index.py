"""`reidsdk index`: a folder of crops into a gallery file."""

from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, progress_bar
from reidsdk.cli.options import (
    DeviceOption,
    ModelOption,
    ThreadsOption,
    exit_if_unreadable,
    unreadable_as_json,
)
from reidsdk.errors import ImageError
from reidsdk.reports.tables import printable


def command(
    folder: Annotated[Path, typer.Argument(help="A folder of crops; subfolders count too.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The gallery file to create or bring up to date.")
    ] = Path("gallery.db"),
    camera: Annotated[str | None, typer.Option(help="The camera of every picture.")] = None,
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
    keep_missing: Annotated[
        bool, typer.Option("--keep-missing", help="Keep the entries of pictures that are gone.")
    ] = False,
    model: ModelOption = None,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Put a folder's pictures in a gallery file. Run it again to resume, or to take in changes."""
    from reidsdk.embedding import Embedder
    from reidsdk.gallery import Gallery
    from reidsdk.gallery.indexing import Naming, check_folder, index_folder

    naming = Naming(tuple(filter(None, subfolders.split("/"))), pattern, camera)
    if not folder.is_dir():
        raise ImageError(f"{folder}: {'not a folder' if folder.exists() else 'no such folder'}")
    if not output.exists():  # A refused run must leave no empty gallery, which matches nobody.
        check_folder(folder, naming)
    with (
        Embedder(model, device=device, threads=threads) as embedder,
        Gallery(output, embedder, threads=threads) as gallery,
        progress_bar("Indexing") as progress,
    ):
        done = index_folder(
            gallery, embedder, folder, naming=naming, keep_missing=keep_missing, progress=progress
        )
        entries = len(gallery)
    counts = {name: getattr(done, name) for name in ("added", "updated", "unchanged", "removed")}
    if as_json:
        unreadable = unreadable_as_json(done.unreadable)
        print_json({"gallery": output, "entries": entries, **counts, "unreadable": unreadable})
    else:
        changes = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        print(f"{printable(output)} holds {entries:,} entries: {changes}.")
    exit_if_unreadable(done.unreadable)
