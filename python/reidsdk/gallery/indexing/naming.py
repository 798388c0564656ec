"""How pictures' paths give their labels, and what a gallery remembers of that for each folder."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

from reidsdk.errors import InputError
from reidsdk.gallery.entries import Entry
from reidsdk.gallery.origins import has_own_time
from reidsdk.gallery.storage.ledger import Ledger
from reidsdk.labels import FIRST_DATE, as_name, as_names, as_seconds, is_moment

_LABELS = ("person", "camera", "track")
_DAY = re.compile(r"(19|20)\d\d(0[1-9]|1[012])[0-3]\d")


@dataclass(frozen=True)
class Naming:
    """How a picture's path under the folder gives its labels.

    `subfolders` names the label that each level of folders stands for. `pattern` is a regular
    expression, searched for in the path, with groups named person, camera, track or time (in Unix
    seconds). `camera` is every picture's. Raises `InputError` if they are malformed or overlap.
    """

    subfolders: Sequence[str] = ()
    pattern: str | None = None
    camera: str | None = None

    def __post_init__(self) -> None:
        levels = self.subfolders
        if isinstance(levels, str):
            levels = tuple(filter(None, levels.split("/")))
        object.__setattr__(self, "subfolders", tuple(as_names(levels, "level of subfolders")))
        if self.camera is not None:
            object.__setattr__(self, "camera", as_name(self.camera, "camera"))
        try:
            groups = list(re.compile(self.pattern or "").groupindex)
        except (re.error, TypeError) as error:
            raise InputError(f"the pattern '{self.pattern}' is not valid: {error}") from error
        if self.pattern is not None and not (groups and set(groups) <= {*_LABELS, "time"}):
            raise InputError(
                f"the pattern '{self.pattern}' must name its groups person, camera, track or time, "
                r"as in '(?P<person>\d+)_c(?P<camera>\d+)'"
            )
        if not set(self.subfolders) <= set(_LABELS):
            raise InputError(
                f"subfolders is {'/'.join(self.subfolders)!r}; name each level person, camera or "
                "track, as in camera/track"
            )
        if len(set(named := self.labels)) < len(named):
            raise InputError(f"{max(named, key=named.count)} is given in two ways; keep one")

    @property
    def labels(self) -> list[str]:
        """The labels that it gives."""
        groups = re.compile(self.pattern or "").groupindex
        return [*self.subfolders, *groups, *(["camera"] if self.camera is not None else [])]

    def __str__(self) -> str:
        """The options of `reidsdk index` that give it."""
        levels = "/".join(self.subfolders) or None
        given = {"--subfolders": levels, "--pattern": self.pattern, "--camera": self.camera}
        return shlex.join(
            word for pair in given.items() if pair[1] is not None for word in map(str, pair)
        )

    def label(self, entry: Entry, relative: str) -> Entry:
        """`entry`, with the labels that the path gives. Its parts are joined by /."""
        folders = relative.split("/")[:-1]
        if len(folders) < len(self.subfolders):
            raise InputError(f"{entry.key}: it is not in {'/'.join(self.subfolders)} folders")
        found = dict(zip(self.subfolders, folders, strict=False))
        if self.pattern is not None:
            if not (match := re.search(self.pattern, relative)):
                raise InputError(
                    f"{entry.key}: it does not match the pattern '{self.pattern}'; rename or move "
                    "it, or widen the pattern"
                )
            found |= {name: text for name, text in match.groupdict().items() if text}
        if self.camera is not None:
            found["camera"] = self.camera
        if not found:
            return entry
        try:
            seconds = as_seconds(float(found.get("time", entry.time)), "its time")
        except ValueError as error:
            raise InputError(f"{entry.key}: {error}") from error
        # Read as seconds, 20260501 would expire at once, and 202605011430 never.
        too_late = seconds > FIRST_DATE and not is_moment(seconds)
        if "time" in found and (too_late or _DAY.fullmatch(found["time"])):
            raise InputError(
                f"{entry.key}: its time is {found['time']}, which is not Unix seconds; leave the "
                "group time out of the pattern, and the file's own time is used"
            )
        person, camera, track = (found.get(name, getattr(entry, name)) for name in _LABELS)
        return Entry(entry.key, person, camera, seconds, track, entry.stamp)


class Rule(NamedTuple):
    """A naming that a folder was given. Of two that give one label, the later in `order` wins.

    `unknown` are labels that the folder's entries have by a naming that format 1 did not keep.
    """

    order: int
    naming: Naming
    unknown: tuple[str, ...] = ()

    @property
    def labels(self) -> set[str]:
        return {*self.naming.labels, *self.unknown}

    def stored(self) -> tuple[object, ...]:
        """The rule as JSON values."""
        return self.order, astuple(self.naming), self.unknown


class Sources:
    """The indexed folders at and above some `folders`, each with its rules.

    The gallery files them under the marks of their paths, so none can be read once its entries
    are erased, and a folder that has no entries left is still labelled as it was.
    """

    def __init__(self, ledger: Ledger, folders: Iterable[str]) -> None:
        self.rules: dict[str, list[Rule]] = {}
        self._changed: set[str] = set()
        self._applying: dict[str, list[tuple[str, Rule]]] = {}
        for folder in {above for each in set(folders) for above in upwards(each)}:
            if (record := ledger.record("folder", folder)) is not None:
                self.rules[folder] = [
                    Rule(order, Naming(*naming), tuple(unknown))
                    for order, naming, unknown in record
                ]

    def over(self, file: str) -> Iterator[str]:
        """The indexed folders that hold a file, nearest first."""
        return (folder for folder in upwards(folder_of(file)) if folder in self.rules)

    def given_below(self, root: str, file: str) -> set[str]:
        """The labels that a file has from indexed folders inside `root`."""
        nearer = (folder for folder in self.over(file) if len(folder) > len(root))
        return {label for folder in nearer for rule in self.rules[folder] for label in rule.labels}

    def add(self, folder: str, naming: Naming, unknown: Sequence[str] = ()) -> None:
        """Notes a folder, and a naming that overrides its earlier ones, but not its subfolders'."""
        last = max((rule.order for rules in self.rules.values() for rule in rules), default=0)
        new = Rule(last + 1, naming, tuple(unknown))
        if new.labels or folder not in self.rules:
            kept = [rule for rule in self.rules.get(folder, []) if not rule.labels <= new.labels]
            self.rules[folder] = [*kept, new] if new.labels else kept
            self._changed.add(folder)
            self._applying.clear()

    def store(self, ledger: Ledger) -> None:
        """Writes what `add` has noted."""
        for folder in self._changed:
            ledger.write_record("folder", folder, [rule.stored() for rule in self.rules[folder]])

    def label(self, entry: Entry) -> Entry:
        """`entry`, labelled by the rules of every folder above it. Raises if it fits one badly."""
        if (folder := folder_of(entry.key)) not in self._applying:
            rules = [(above, rule) for above in self.over(entry.key) for rule in self.rules[above]]
            self._applying[folder], given = [], set[str]()
            for above, rule in sorted(rules, key=lambda pair: (-len(pair[0]), -pair[1].order)):
                if not rule.labels <= given:
                    unknown = tuple(label for label in rule.unknown if label not in given)
                    self._applying[folder].insert(0, (above, rule._replace(unknown=unknown)))
                    given |= rule.labels
        for above, rule in self._applying[folder]:
            if rule.unknown:
                raise InputError(
                    f"{entry.key}: the entries of {above} have a {rule.unknown[0]}, and the "
                    "gallery was made before it kept how; give --subfolders, --pattern or "
                    "--camera once more"
                )
            entry = rule.naming.label(entry, relative(entry.key, above))
        return entry

    def infer(self, folder: str, entries: Sequence[Entry]) -> None:
        """Notes the naming that gave a folder's entries of format 1 their labels."""
        paths = [relative(entry.key, folder) for entry in entries]
        values = {label: [getattr(entry, label) for entry in entries] for label in _LABELS}
        left = [label for label in _LABELS if None not in values[label]]
        levels = []
        for names in zip(*(path.split("/")[:-1] for path in paths), strict=False):
            if not (label := next((x for x in left if values[x] == list(names)), None)):
                break
            levels.append(label)
            left.remove(label)
        camera = values["camera"][0] if len(set(values["camera"])) == 1 else None
        # A name that is in every path may have come from a pattern.
        if "camera" in left and camera is not None and not all(camera in path for path in paths):
            left.remove("camera")
        else:
            camera = None
        if all(has_own_time(entry.stamp, entry.time) for entry in entries):
            left.append("time")
        self.add(folder, Naming(tuple(levels), None, camera))
        self.add(folder, Naming(), left)


def folder_of(file: str) -> str:
    """The folder that holds a file. `Path` would take ten times as long."""
    return os.path.dirname(file)  # noqa: PTH120


def inside(folder: str) -> str:
    """What the paths in a folder start with."""
    return folder.rstrip(os.sep) + os.sep


def relative(file: str, folder: str) -> str:
    """A file's path under a folder, joined by /."""
    return file[len(inside(folder)) :].replace(os.sep, "/")


def upwards(folder: str) -> Iterator[str]:
    """A folder, and each one above it."""
    yield folder
    while (above := folder_of(folder)) != folder:
        yield (folder := above)
