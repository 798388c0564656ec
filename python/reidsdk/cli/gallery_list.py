"""`reidsdk gallery list`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, print_table
from reidsdk.reports.tables import printable

GalleryArgument = Annotated[Path, typer.Argument(metavar="GALLERY", help="The gallery file.")]


def command(
    path: GalleryArgument,
    person: Annotated[
        list[str] | None, typer.Option(help="List only this person's entries; repeatable.")
    ] = None,
    entries: Annotated[bool, typer.Option("--entries", help="List every entry.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a gallery's model, sources, people and cameras."""
    from reidsdk.gallery import Gallery
    from reidsdk.gallery.contents import describe
    from reidsdk.labels import local_time

    with Gallery(path, threads=1) as gallery:
        held = describe(gallery, person or None)
    times = [entry.time for entry in held.entries]
    oldest, newest = (local_time(end(times)) if times else None for end in (min, max))
    names = ("person", "camera", "time", "track", "key")
    listed = [
        {name: getattr(entry, name) for name in names} | {"time": local_time(entry.time)}
        for entry in (held.entries if entries or person else ())
    ]
    if as_json:
        summary = {"gallery": path, **vars(held), "entries": len(times), "listed": listed}
        sources = list(map(asdict, held.sources))
        print_json(summary | {"sources": sources, "oldest": oldest, "newest": newest})
        return
    span = f", from {oldest} to {newest}" if times else ""
    print(printable(f"{path}: {len(times):,} entries of the model {held.model}{span}."))
    rows = [[s.entries, s.missing, s.path, " ".join(map(str, s.namings))] for s in held.sources]
    tables: list[tuple[list[str], list[list[object]], str]] = [
        (["entries", "missing", "source", "labelled by"], rows, ">><<"),
        (["entries", "person"], [[n, name] for name, n in held.people.items()], "><"),
        (["entries", "camera"], [[n, name] for name, n in held.cameras.items()], "><"),
        (list(names), [[value or "" for value in row.values()] for row in listed], "<<<<<"),
    ]
    for heading, body, align in tables:
        if body:
            print()
            print_table([heading, *body], align, "  ")
