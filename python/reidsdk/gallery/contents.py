"""What a gallery holds, for the person who looks after it: a summary, and erasure by path."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from reidsdk.errors import InputError
from reidsdk.folders import names_a_picture
from reidsdk.gallery.entries import Entry
from reidsdk.gallery.gallery import Gallery
from reidsdk.gallery.indexing.naming import Naming, Sources, folder_of, upwards
from reidsdk.gallery.indexing.survey import is_gone, known_entries
from reidsdk.labels import Names, as_names
from reidsdk.models.named import name_of


@dataclass(frozen=True)
class Source:
    """An indexed folder or video. `missing` of its `entries` have no file now."""

    path: str
    entries: int
    missing: int
    namings: Sequence[Naming]


@dataclass(frozen=True)
class Contents:
    """A gallery's model and entries, their sources, and their number by person and by camera."""

    model: str
    fingerprint: str
    entries: Sequence[Entry]
    sources: Sequence[Source]
    people: Mapping[str, int]
    cameras: Mapping[str, int]


def describe(gallery: Gallery, person: Names = None) -> Contents:
    """Sums up the whole gallery, or the entries of these people, and looks for their files."""
    people = None if person is None else set(as_names(person, "person"))
    with gallery._replica.reading() as mirror:
        everything = known_entries(mirror.table).values()
    known = [each for each in everything if people is None or each.entry.person in people]
    pictures = [each.entry.key for each in known if each.is_picture]
    with gallery._replica.consulting() as view:
        sources = Sources(view.store.ledger, map(folder_of, pictures))
    files: dict[str, Counter[str]] = defaultdict(Counter)
    for each in known:
        if file := each.file:
            files[next(sources.over(file), folder_of(file)) if each.is_picture else file][file] += 1
    entries = [each.entry for each in known]
    return Contents(
        name_of(gallery.fingerprint) or gallery.model_name,
        gallery.fingerprint,
        entries,
        [
            Source(
                path,
                counts.total(),
                sum(count for file, count in counts.items() if is_gone(file)),
                [rule.naming for rule in sources.rules.get(path, []) if rule.naming.labels],
            )
            for path, counts in sorted(files.items())
        ],
        dict(sorted(Counter(e.person for e in entries if e.person is not None).items())),
        dict(sorted(Counter(e.camera for e in entries if e.camera is not None).items())),
    )


def erase(
    gallery: Gallery, paths: Names = None, *, person: Names = None, dry_run: bool = False
) -> int:
    """As `Gallery.remove`, for a request that was typed. Returns how many entries there were.

    Each of `paths` is a key, or a picture, video or folder that entries came from. One that names
    no entry, or a person who neither has entries nor was erased before, is likely a slip: it raises
    `InputError`, and nothing is erased.
    """
    if (paths is None) == (person is None):
        raise InputError("name either keys, files and folders, or --person")
    with gallery._replica.reading() as mirror:
        known = known_entries(mirror.table)
    if person is not None:
        people = as_names(person, "person")
        here = {each.entry.person for each in known.values()} | gallery.erased_people(people)
        if (unknown := next((name for name in people if name not in here), None)) is not None:
            raise InputError(
                f"{gallery.path} has no person {unknown!r}, so nothing was erased; "
                "`reidsdk gallery list` shows who it has"
            )
        return gallery.remove(person=people, dry_run=dry_run)

    names = as_names(paths, "key")
    forms = {name: _full_paths(name) for name in names if name and name not in known}
    wanted = {form for each in forms.values() for form in each}
    keys, found = [name for name in names if name in known], set[str]()
    for key, each in known.items() if wanted else ():
        file = each.file or (os.path.abspath(key) if names_a_picture(key) else "")  # noqa: PTH100
        if hits := wanted.intersection(upwards(file)):
            keys.append(key)
            found |= hits
    for name in names:
        if name not in known and found.isdisjoint(forms.get(name, ())):
            raise InputError(f"{gallery.path} has no entry of {name!r}, so nothing was erased")
    return gallery.remove(keys, dry_run=dry_run)


def _full_paths(name: str) -> set[str]:
    """A key starts with the indexed folder's real path, and may go on through links."""
    path = Path(os.path.abspath(name))  # noqa: PTH100
    return {str(Path(os.path.realpath(up), path.relative_to(up))) for up in (path, *path.parents)}
