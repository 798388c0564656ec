"""`reidsdk gallery backup`, `restore` and `reembed`."""

from pathlib import Path
from typing import Annotated

import typer

from reidsdk.cli.console import JsonFlag, print_json, progress_bar
from reidsdk.cli.gallery_erase import DryRunFlag
from reidsdk.cli.gallery_list import GalleryArgument
from reidsdk.cli.options import DeviceOption, ModelOption, ThreadsOption
from reidsdk.reports.tables import printable


def backup(
    path: GalleryArgument,
    copy: Annotated[Path, typer.Argument(metavar="BACKUP", help="The file to write.")],
    as_json: JsonFlag = False,
) -> None:
    """Copy a gallery, even while it is in use, to a file that only you can read."""
    from reidsdk.gallery import Gallery

    with Gallery(path, threads=1) as gallery:
        entries = gallery.backup(copy)
    if as_json:
        print_json({"gallery": path, "backup": copy, "entries": entries})
    else:
        print(f"{printable(copy)} holds {entries:,} entries.")


def restore(
    path: GalleryArgument,
    copy: Annotated[Path, typer.Option("--from", metavar="BACKUP", help="The backup to put back.")],
    readmit: Annotated[
        bool, typer.Option("--readmit", help="Also bring back what was removed or expired.")
    ] = False,
    dry_run: DryRunFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Put a backup's entries in place of a gallery's. What was erased since stays erased."""
    from reidsdk.gallery import backups

    done = backups.restore(path, copy, readmit=readmit, dry_run=dry_run)
    if as_json:
        print_json({"gallery": path, "backup": copy, **done._asdict(), "dry_run": dry_run})
    else:
        print(
            f"{printable(path)} {'would hold' if dry_run else 'holds'} {done.entries:,} entries in "
            f"place of {done.before:,}. {done.erased:,} of the backup's stay erased."
        )


def reembed(
    path: GalleryArgument,
    model: ModelOption = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Erase the entries that have no picture.")
    ] = False,
    dry_run: DryRunFlag = False,
    device: DeviceOption = None,
    threads: ThreadsOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Move a gallery to another model, by embedding its pictures again. The labels stay."""
    from reidsdk.embedding import Embedder
    from reidsdk.gallery import reembedding

    with Embedder(model, device, threads=threads) as embedder, progress_bar("Embedding") as bar:
        done = reembedding.reembed(path, embedder, prune=prune, dry_run=dry_run, progress=bar)
    name, lacking = embedder.card.name, done.without_picture
    if as_json:
        print_json({"gallery": path, "model": name, **vars(done), "dry_run": dry_run})
        return
    for key, reason in lacking.items():
        print(printable(f"no picture: {key}: {reason}"))
    if dry_run:
        print(f"{done.entries:,} entries have a picture, and {len(lacking):,} have none.")
    else:
        erased = f" The {len(lacking):,} with no picture are erased." if lacking else ""
        print(printable(f"{path} holds {done.entries:,} entries of the model {name}.{erased}"))
