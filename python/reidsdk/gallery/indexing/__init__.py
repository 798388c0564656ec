"""Keeps a gallery in step with folders of pictures, and with videos."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reidsdk.embedding import Embedder
from reidsdk.errors import InputError
from reidsdk.files import StrPath
from reidsdk.gallery.gallery import Gallery
from reidsdk.gallery.indexing.naming import Naming as Naming
from reidsdk.gallery.indexing.run import Run
from reidsdk.progress import Progress

COUNTS = ("added", "updated", "unchanged", "removed", "moved", "erased")


@dataclass(frozen=True)
class Indexed:
    """What indexing did, in pictures and tracks, and how many `entries` the gallery now has.

    `unreadable` maps each file or subfolder that was left out to the reason. `erased` counts the
    pictures left out because they or their people were erased. `missing` maps each folder or
    video that has vanished or emptied to the number of its entries, which were kept.
    `damaged` says what is wrong with each video that was only partly read.
    """

    added: int
    updated: int
    unchanged: int
    removed: int
    unreadable: Mapping[Path, str]
    moved: int = 0
    erased: int = 0
    missing: Mapping[Path, int] = field(default_factory=dict)
    entries: int = 0
    damaged: Mapping[Path, str] = field(default_factory=dict)


def index_folder(
    gallery: Gallery,
    embedder: Embedder,
    folder: StrPath,
    *,
    naming: Naming | None = None,
    keep_missing: bool = False,
    prune: bool = False,
    readmit: bool = False,
    progress: Progress | None = None,
) -> Indexed:
    """Embeds a folder's new and changed pictures, and makes entries follow those that moved.

    Work is committed as it goes, so a run that was stopped goes on from there.

    Args:
        gallery, embedder: Of one model.
        folder: A key is a picture's absolute path in it, and its time is the file's.
        naming: Gives the labels, and is remembered for the folder.
        keep_missing: Keeps the entry of a picture that was deleted from among others.
        prune: Also erases the entries of a folder that has vanished or emptied.
        readmit: Also adds pictures that were removed or expired, and those of removed people.
        progress: Called with the pictures embedded and their total.

    Raises:
        InputError: There are no pictures, the model is another, or `naming` does not fit a path.
            Nothing has changed.
    """
    if embedder.card.fingerprint != gallery.fingerprint:
        raise InputError(
            f"{gallery.path} holds vectors of the model {gallery.model_name!r}, not of this "
            f"{embedder.card.name!r}; give the embedder that made them"
        )
    if keep_missing and prune:
        raise InputError("give --keep-missing or --prune, not both")
    root = os.path.realpath(folder)
    run = Run(gallery, root, naming or Naming(), prune, readmit)
    with gallery._replica.editing() as edit:
        run.sources.store(edit.store.ledger)
        run.witnesses.store(edit.store.ledger, run.sources, root)
        if not keep_missing:
            run.clear_gone(edit, prune)
    run.rewrite()
    run.embed(embedder, progress)
    counts: dict[str, Any] = {name: run.counts[name] for name in COUNTS}
    unreadable = run.survey.unreadable
    return Indexed(**counts, unreadable=unreadable, missing=dict(run.missing), entries=len(gallery))
