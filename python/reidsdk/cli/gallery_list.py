"""`reidsdk gallery list`."""

from collections.abc import Sequence
from typing import Annotated

from typer import Option

from reidsdk.cli import options
from reidsdk.cli.console import show, table


def command(
    path: options.Gallery,
    person: Annotated[list[str] | None, Option(help="Only this person; repeatable.")] = None,
    entries: Annotated[bool, Option("--entries", help="List every entry.")] = False,
    as_json: options.Json = False,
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
    span = f", from {oldest} to {newest}" if times else ""
    lines = [f"{path}: {len(times):,} entries of the model {held.model}{span}."]
    sources = [(s.entries, s.missing, s.path, " ".join(map(str, s.namings))) for s in held.sources]
    tables: list[tuple[Sequence[str], Sequence[Sequence[object]], str]] = [
        (["entries", "missing", "source", "labelled by"], sources, ">><<"),
        (["entries", "person"], [(n, name) for name, n in held.people.items()], "><"),
        (["entries", "camera"], [(n, name) for name, n in held.cameras.items()], "><"),
        (names, [list(row.values()) for row in listed], "<<<<<"),
    ]
    for heading, body, align in tables:
        lines += ["", *table([heading, *body], align, "  ")] if body else []
    told = {"entries": len(times), "listed": listed, "oldest": oldest, "newest": newest}
    show(as_json, {"gallery": path, **vars(held), **told}, *lines)
