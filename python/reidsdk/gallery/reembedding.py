"""Moves a gallery to another model, from the pictures that its entries came of."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reidsdk.chunks import chunks
from reidsdk.embedding import Embedder
from reidsdk.errors import GalleryError, InputError
from reidsdk.files import StrPath
from reidsdk.folders import names_a_picture
from reidsdk.gallery.entries import ORIGIN
from reidsdk.gallery.gallery import Gallery
from reidsdk.gallery.indexing.survey import Known, known_entries, look_at
from reidsdk.gallery.indexing.video_source import forget_videos, video_digest
from reidsdk.gallery.origins import Place, digest_of, place_of
from reidsdk.gallery.storage.replica import Edit
from reidsdk.gallery.storage.segments import Header, Segment
from reidsdk.progress import Progress
from reidsdk.video import read_crops

_SHOWN = 10
_WRITE_ENTRIES = 4096


@dataclass(frozen=True)
class Reembedded:
    """How many entries have the new model's vectors, and why each other key has no picture."""

    entries: int
    without_picture: Mapping[str, str]


class NoPictureError(GalleryError):
    """Some entries cannot be embedded again. `reasons` says why, for each key."""

    def __init__(self, message: str, reasons: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.reasons = reasons or {}


def reembed(
    path: StrPath,
    embedder: Embedder,
    *,
    prune: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Reembedded:
    """Gives every entry of a gallery the vector that another model makes of its picture.

    Keys, labels, order and erasures stay; a fitted site is dropped. The picture is the one that
    was indexed, or the file that the key names. Other processes may go on with the gallery until
    one commit at the end replaces all vectors, so a run that is killed has changed nothing.

    Args:
        path: The gallery file.
        embedder: The new model.
        prune: Erases the entries that have no picture.
        dry_run: Only looks for the pictures.
        progress: Called with the entries done and their total.

    Raises:
        NoPictureError: Some entries have no picture, and it lists them. Nothing is changed.
    """
    with Gallery(path, threads=1) as gallery:
        work = _Work(gallery.path, embedder, prune or dry_run)
        while True:
            with gallery._replica.reading() as mirror:
                known = known_entries(mirror.table)
            waiting = work.find_pictures(known.values())
            if dry_run:
                return Reembedded(len(waiting), dict(work.failed.values()))
            work.embed(waiting, progress)
            with gallery._replica.editing() as edit:
                if done := work.commit(edit):
                    return done


class _Work:
    """New vectors by serial. They stay in memory, out of which an erasure need not reach them."""

    def __init__(self, path: str, embedder: Embedder, prune: bool) -> None:
        self._path, self._embedder, self._prune = path, embedder, prune
        self._vectors: dict[int, NDArray[np.float32]] = {}
        self._origins: dict[int, str] = {}
        self._videos: dict[str, str] = {}
        self.failed: dict[int, tuple[str, str]] = {}

    def find_pictures(self, entries: Iterable[Known]) -> list[Known]:
        """The entries that are yet to be embedded, and can be."""
        found = []
        for known in entries:
            if known.serial not in self._vectors and known.serial not in self.failed:
                try:
                    self._check(known)
                    found.append(known)
                except (OSError, ValueError) as error:
                    self._fail([known], getattr(error, "strerror", None) or str(error))
        self._stop_if_failed()
        return found

    def embed(self, entries: list[Known], progress: Progress | None) -> None:
        """Embeds what `find_pictures` found."""
        pictures: dict[Path, list[Known]] = defaultdict(list)
        videos: dict[str, list[tuple[Place, Known]]] = defaultdict(list)
        for known in entries:
            if place := place_of(known.origin):
                videos[place.file].append((place, known))
            else:
                pictures[Path(known.entry.key)].append(known)
        total = len(self._vectors) + len(self.failed) + len(entries)

        def report() -> None:
            self._stop_if_failed()
            if progress:
                progress(len(self._vectors) + len(self.failed), total)

        for batch in self._embedder.embed_files(list(pictures)):
            for file, vector in zip(batch.paths, batch.vectors, strict=True):
                self._vectors |= {known.serial: vector for known in pictures[file]}
            for file, reason in batch.unreadable.items():
                self._fail(pictures[file], reason.removeprefix(f"{file}: "))
            report()
        for video, pairs in videos.items():
            places, olds = zip(*sorted(pairs, key=lambda pair: pair[0].seconds), strict=True)
            try:
                vectors = self._embedder.embed(read_crops(video, places), color="rgb")
                self._vectors |= {old.serial: v for old, v in zip(olds, vectors, strict=True)}
            except InputError as error:
                self._fail(olds, str(error))
            report()

    def commit(self, edit: Edit) -> Reembedded | None:
        """Replaces every vector, unless entries have come that are not embedded yet."""
        table, card = edit.table, self._embedder.card
        live = np.flatnonzero(table.alive)
        serials = table.serials[live].tolist()
        if not all(serial in self._vectors or serial in self.failed for serial in serials):
            return None
        embedded = np.array([serial in self._vectors for serial in serials], np.bool_)

        def segment(rows: NDArray[np.intp]) -> Segment:
            names, some = table.names[rows], table.serials[rows].tolist()
            names[:, ORIGIN] = list(map(self._origins.get, some, names[:, ORIGIN]))
            return Segment.new(names, table.times[rows], np.array([self._vectors[s] for s in some]))

        rows = live[embedded]
        forget_videos(edit, live[~embedded])
        model = Header(card.name, card.fingerprint, card.dimension)
        edit.store.rewrite(model, map(segment, chunks(rows, _WRITE_ENTRIES)), None)
        return Reembedded(len(rows), dict(self.failed[s] for s in serials if s in self.failed))

    def _check(self, known: Known) -> None:
        key = known.entry.key
        if place := place_of(known.origin):
            if place.file not in self._videos:
                self._videos[place.file] = video_digest(place.file)
            if self._videos[place.file] != digest_of(known.origin):
                raise InputError("its video has changed since it was indexed")
        elif known.is_picture or names_a_picture(key):
            picture = look_at(key, known)
            if picture.is_that_of(known):
                self._origins[known.serial] = picture.origin
            # Format 1 kept no digest, and a copy to another disk changes a file's time.
            elif known.origin or (
                known.is_picture and _size(known.entry.stamp) != _size(picture.stamp)
            ):
                raise InputError("its picture has changed since it was indexed")
        else:
            raise InputError("its key is not a picture's path")

    def _fail(self, entries: Iterable[Known], reason: str) -> None:
        self.failed |= {known.serial: (known.entry.key, reason) for known in entries}

    def _stop_if_failed(self) -> None:
        if self.failed and not self._prune:
            reasons = dict(self.failed.values())
            lines = [f"  {key}: {reason}" for key, reason in list(reasons.items())[:_SHOWN]]
            raise NoPictureError(
                f"{self._path}: nothing was changed, as there is no picture for {len(reasons):,} "
                "of its entries. Put the pictures back, or index them where they are now; "
                "--dry-run lists them all, and --prune erases these entries\n" + "\n".join(lines),
                reasons,
            )


def _size(stamp: str | None) -> list[str]:
    return (stamp or "").split()[1:2]
