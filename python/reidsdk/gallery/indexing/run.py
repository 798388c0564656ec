"""One run of `index_folder`: its plan, and the commits that carry it out."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reidsdk.chunks import chunks
from reidsdk.embedding import Embedder
from reidsdk.errors import ImageError, InputError
from reidsdk.folders import VIDEO_SUFFIXES, Listing, list_files
from reidsdk.gallery.entries import ORIGIN, Entry, label_table, unlabelled
from reidsdk.gallery.erasure import admit, barred_people
from reidsdk.gallery.gallery import Gallery
from reidsdk.gallery.indexing.naming import Naming, Sources, folder_of, inside, relative, upwards
from reidsdk.gallery.indexing.survey import Known, Picture, Survey, known_entries
from reidsdk.gallery.indexing.video_source import forget_videos
from reidsdk.gallery.indexing.witnesses import Witnesses
from reidsdk.gallery.storage.replica import Edit
from reidsdk.gallery.storage.segments import Segment
from reidsdk.progress import Progress

_COMMIT_SECONDS = 1.0
_COMMIT_ENTRIES = 4096


class _Change(NamedTuple):
    """An entry to write, the one that it replaces, and what it counts as."""

    entry: Entry
    origin: str
    old: Known | None
    counted: str


class Run:
    """Plans everything when it is made, so that a refusal changes nothing.

    Each commit looks again at what it changes, since another process may have erased it.
    """

    def __init__(
        self, gallery: Gallery, root: str, naming: Naming, prune: bool, readmit: bool
    ) -> None:
        self._replica, self._root, self._readmit = gallery._replica, root, readmit
        self.counts: Counter[str] = Counter()
        self.missing: Counter[Path] = Counter()
        with self._replica.reading() as mirror:
            known = known_entries(mirror.table)
        start = inside(root)
        held = sum((old.file or "").startswith(start) for old in known.values())
        self.survey = survey = Survey(pictures_of(root, held, prune), known)
        with self._replica.consulting() as view:
            self._any_erased = bool(view.store.ledger.erasures())
        survey.follow(self._may_follow)
        files = [*survey.pictures, *(old.entry.key for old in survey.moved.values())]
        with self._replica.consulting() as view:
            self.sources = Sources(view.store.ledger, [root, *map(folder_of, files)])
        self._name_folders(naming)
        self._rewrites = self._plan_rewrites(naming)
        self._embeds, self._stale = self._plan_embeds(naming)

    def clear_gone(self, edit: Edit, prune: bool) -> None:
        """Erases the entries of deleted pictures, and counts those of vanished folders.

        A picture was deleted, not unmounted, if another in its folder is still there. Pictures
        that came after the folder was found empty are no such evidence.
        """
        ledger, doomed = edit.store.ledger, []
        for folder, gone in self._gone.items():
            oldest = self._oldest.get(folder, math.inf)
            if prune or oldest == math.inf:
                ledger.write_record("empty", folder, None if prune else edit.store.header.serials)
            emptied = ledger.record("empty", folder) or 0
            for old in gone:
                # A link to a picture on an unmounted drive is still there, and a video may have
                # moved to a folder that is yet to be indexed.
                alone = not old.is_picture or os.path.lexists(old.entry.key)
                if not prune and (alone or old.serial < emptied <= oldest):
                    self.missing[Path(old.file or "") if alone else self._vanished(folder)] += 1
                else:
                    doomed.append(old)
        self._drop(edit, doomed)

    def rewrite(self) -> None:
        """Gives entries their new keys and labels, and erases any that gets an erased person."""
        # Entries that take each other's places must move at once, and before those places fill.
        taken = {c.entry.key for c in self._rewrites if c.counted == "moved"} & {*self.survey.known}
        tangled, plain = list[_Change](), list[_Change]()
        for change in self._rewrites:
            (tangled if change.entry.key in taken else plain).append(change)
        for changes in filter(None, [*chunks(plain, _COMMIT_ENTRIES), tangled]):
            with self._replica.editing() as edit:
                named = [c for c in changes if c.old and c.entry.person != c.old.entry.person]
                barred = barred_people(edit, {c.entry.person for c in named}, readmit=self._readmit)
                erased = {c.entry.key for c in named if c.entry.person in barred}
                live = [(c, row) for c in changes for row in _rows(edit, [c.old])]
                if live:
                    rows = [row for _, row in live]
                    vectors = edit.fetch(np.array(rows, np.intp)).vectors
                    kept = np.array([c.entry.key not in erased for c, _ in live])
                    edit.put(_segment([change for change, _ in live], vectors).take(kept), rows)
                self.counts.update(
                    "erased" if c.entry.key in erased else c.counted for c, _ in live
                )

    def embed(self, embedder: Embedder, progress: Progress | None) -> None:
        """Adds the pictures that arrived, and erases the entries whose pictures were spoiled."""
        changes: list[_Change] = []
        vectors = [np.empty((0, embedder.card.dimension), np.float32)]
        committed = time.monotonic()

        def commit() -> None:
            with self._replica.editing() as edit:
                new = _segment(changes, np.concatenate(vectors))
                admitted = admit(edit, new.names, readmit=self._readmit)
                edit.put(new.take(admitted))
            outcomes = zip(changes, admitted, strict=True)
            self.counts.update(change.counted if ok else "erased" for change, ok in outcomes)
            del changes[:], vectors[1:]

        for batch in embedder.embed_files(list(self._embeds), progress=progress):
            self.survey.unreadable |= batch.unreadable
            changes += [self._embeds[path] for path in batch.paths]
            vectors.append(batch.vectors)
            if time.monotonic() - committed >= _COMMIT_SECONDS:
                commit()
                committed = time.monotonic()
        if changes:
            commit()
        if self._stale:
            with self._replica.editing() as edit:
                self._drop(edit, self._stale)

    def _may_follow(self, old: Known, picture: Picture) -> bool:
        """An erased copy of a picture must not take over the entry of a copy that was kept."""
        if self._readmit or not self._any_erased:
            return True
        with self._replica.consulting() as view:
            ledger = view.store.ledger
            return not ledger.bars([ledger.mark("content", picture.contents[0])]) or (
                Path(old.entry.key).name == Path(picture.key).name
                and not ledger.bars([ledger.mark("key", picture.key)])
            )

    def _name_folders(self, naming: Naming) -> None:
        survey, sources, root = self.survey, self.sources, self._root
        unnamed = [
            old.entry._replace(key=key)
            for key, old in (survey.stayed | survey.moved).items()
            if old.origin is None and not any(sources.over(old.entry.key))
        ]
        self._roots = [root, *survey.carry(sources, root)]
        newest = sorted(survey.pictures.values(), key=lambda picture: -picture.time)
        self.witnesses = Witnesses("pictures", {each.key: each.contents[0] for each in newest})
        with self._replica.consulting() as view:
            self.witnesses.recall(view.store.ledger, sources, naming)
        if unnamed:
            sources.infer(root, unnamed)
        sources.add(root, naming)
        self._gone = survey.gone(self._roots)
        self._oldest: dict[str, float] = {}
        for key, old in sorted(survey.stayed.items(), key=lambda pair: pair[1].serial):
            if folder_of(key) not in self._oldest:
                for above in upwards(folder_of(key)):
                    self._oldest.setdefault(above, old.serial)

    def _plan_rewrites(self, naming: Naming) -> list[_Change]:
        changes = []
        for key, old in (self.survey.stayed | self.survey.moved).items():
            picture, was = self.survey.pictures[key], old.entry
            entry = was._replace(key=key, stamp=picture.stamp)
            # Writing the same bytes again must not make an old picture new, and spare it expiry.
            if key == was.key and picture.stamp != was.stamp and picture.dated:
                entry = entry._replace(time=picture.time)
            with suppress(InputError):  # It keeps its labels where the folder's rules give none.
                if entry != was and (key == was.key or self._is_relabelled(was.key, key)):
                    entry = self.sources.label(entry)
            own = {name: getattr(entry, name) for name in self.sources.given_below(self._root, key)}
            entry = naming.label(entry, relative(key, self._root))._replace(**own)
            same = entry[:-1] == was[:-1]
            counted = "moved" if key != was.key else "unchanged" if same else "updated"
            if (entry, picture.origin) == (was, old.origin):
                self.counts[counted] += 1
            else:
                changes.append(_Change(entry, picture.origin, old, counted))
        return sorted(changes, key=lambda change: change.old.serial if change.old else 0)

    def _is_relabelled(self, was: str, key: str) -> bool:
        new = self.sources.label(unlabelled(key))
        with suppress(InputError):
            return self.sources.label(unlabelled(was))[1:] != new[1:]
        return True

    def _plan_embeds(self, naming: Naming) -> tuple[dict[Path, _Change], list[Known]]:
        survey, changes, stale = self.survey, [], []
        left = {old.entry.key for old in survey.moved.values()}
        for key, picture in survey.arrived.items():
            old = None if key in left else survey.known.get(key)
            stale += [old] if old and old.is_picture else []
            entry = (old.entry if old else unlabelled(key))._replace(
                time=picture.time, stamp=picture.stamp
            )
            naming.label(entry, relative(key, self._root))
            try:
                entry = self.sources.label(entry)
            except InputError as error:
                survey.unreadable[Path(key)] = str(error)
            else:
                changes.append(_Change(entry, picture.origin, old, "updated" if old else "added"))
        wanted: dict[Path, _Change] = {}
        for some in chunks(changes, _COMMIT_ENTRIES):
            admitted: Iterable[bool] = [True] * len(some)
            names = _names(some)[0]
            if self._any_erased and not self._readmit:
                with self._replica.consulting() as view:
                    admitted = admit(view, names, readmit=False).tolist()
            wanted |= {Path(c.entry.key): c for c, ok in zip(some, admitted, strict=True) if ok}
        self.counts["erased"] += len(changes) - len(wanted)
        return wanted, stale

    def _vanished(self, folder: str) -> Path:
        """The highest folder at or above this one that has lost every picture."""
        while folder not in self._roots and folder_of(folder) not in (folder, *self._oldest):
            folder = folder_of(folder)
        return Path(folder)

    def _drop(self, edit: Edit, doomed: Sequence[Known]) -> None:
        rows = np.array(_rows(edit, doomed), np.intp)
        forget_videos(edit, rows)
        edit.replace(rows)
        self.counts["removed"] += len(rows)


def pictures_of(root: str, held: int, prune: bool) -> Listing:
    """The folder's pictures. `held` entries came from it, so an empty one may be unmounted."""
    try:
        listing = list_files(root)
        if not (listing.files or list_files(root, VIDEO_SUFFIXES).files):
            raise ImageError(next(iter(listing.unreadable.values()), f"{root}: holds no pictures"))
    except ImageError as error:
        if not held:
            raise
        if not prune:
            raise ImageError(
                f"{error}. Its {held:,} entries are kept: index the folder where it is now, or "
                "erase them with --prune"
            ) from None
        return Listing([], {})
    return listing


def _rows(edit: Edit, olds: Iterable[Known | None]) -> list[int]:
    """The rows of those entries that are still as the run found them."""
    table = edit.table
    return [
        row
        for old in filter(None, olds)
        for row in table.find([old.entry.key]).tolist()
        if (table.serials[row], table.names[row, ORIGIN]) == (old.serial, old.origin)
    ]


def _names(changes: Sequence[_Change]) -> tuple[NDArray[np.object_], NDArray[np.float64]]:
    names, times = label_table(
        *([c.entry[at] for c in changes] for at in range(len(Entry._fields)))
    )
    names[:, ORIGIN] = [change.origin for change in changes]
    return names, times


def _segment(changes: Sequence[_Change], vectors: NDArray[np.float32]) -> Segment:
    return Segment.new(*_names(changes), vectors)
