"""`reidsdk gallery backup`, `restore` and `reembed`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reidsdk.cli import options
from reidsdk.cli.console import show
from reidsdk.progress import progress_bar

_READMIT = Option("--readmit", help="Also bring back what was removed or expired.")


def backup(
    path: options.Gallery,
    copy: Annotated[Path, Argument(metavar="BACKUP", help="The file to write.")],
    as_json: options.Json = False,
) -> None:
    """Copy a gallery, even while it is in use, to a file that only you can read."""
    from reidsdk.gallery import Gallery

    with Gallery(path, threads=1) as gallery:
        entries = gallery.backup(copy)
    result = {"gallery": path, "backup": copy, "entries": entries}
    show(as_json, result, f"{copy} holds {entries:,} entries.")


def restore(
    path: options.Gallery,
    copy: Annotated[Path, Option("--from", metavar="BACKUP", help="The backup to put back.")],
    readmit: Annotated[bool, _READMIT] = False,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Put a backup's entries in place of a gallery's. What was erased since stays erased."""
    from reidsdk.gallery import backups

    done = backups.restore(path, copy, readmit=readmit, dry_run=dry_run)
    show(
        as_json,
        {"gallery": path, "backup": copy, **done._asdict(), "dry_run": dry_run},
        f"{path} {'would hold' if dry_run else 'holds'} {done.entries:,} entries in place of "
        f"{done.before:,}. {done.erased:,} of the backup's stay erased.",
    )


def reembed(
    path: options.Gallery,
    model: options.Model = None,
    prune: Annotated[bool, Option("--prune", help="Erase entries that have no picture.")] = False,
    dry_run: options.DryRun = False,
    device: options.Device = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Move a gallery to another model, by embedding its pictures again. The labels stay."""
    from reidsdk.embedding import Embedder
    from reidsdk.gallery import reembedding

    with Embedder(model, device, threads=threads) as embedder, progress_bar("Embedding") as bar:
        done = reembedding.reembed(path, embedder, prune=prune, dry_run=dry_run, progress=bar)
    name, lacking = embedder.card.name, done.without_picture
    erased = f" The {len(lacking):,} with no picture are erased." if lacking else ""
    show(
        as_json,
        {"gallery": path, "model": name, **vars(done), "dry_run": dry_run},
        *(f"no picture: {key}: {reason}" for key, reason in lacking.items()),
        f"{done.entries:,} entries have a picture, and {len(lacking):,} have none."
        if dry_run
        else f"{path} holds {done.entries:,} entries of the model {name}.{erased}",
    )
