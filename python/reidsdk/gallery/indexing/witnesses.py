"""Knowing a labelled folder in another place by a few of its files, when no entry can tell.

Entries show where a folder has moved, but not where it was copied, and it may have none left. So
the gallery also keeps each labelled folder's rules beside the marks of a few of its files.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import islice, zip_longest
from typing import Literal

from reidsdk.gallery.indexing.naming import Naming, Sources, folder_of, relative, upwards
from reidsdk.gallery.storage.ledger import Ledger

# Enough that some outlast the deletion of old files or of a few people's folders.
_WITNESSES = 64


class Witnesses:
    """A run's pictures or videos. `digests` maps each file to its content, the newest first."""

    def __init__(self, kind: Literal["pictures", "videos"], digests: Mapping[str, str]) -> None:
        self._kind, self._digests = kind, digests

    def recall(self, ledger: Ledger, sources: Sources, naming: Naming) -> None:
        """Gives each new folder that has a labelled folder's files that folder's rules.

        One file is evidence enough if it is in a subfolder of the same name. Loose files may be
        strays, so half must be there. A `naming` that reads the paths anew takes over no rules.
        """
        folders = ledger.record("witnesses", self._kind)
        if not folders or naming.subfolders or naming.pattern:
            return
        expected = defaultdict(list)
        for old, (_, marks) in folders.items():
            for content, depth, place in marks:
                expected[content].append((old, depth, place))
        votes: Counter[tuple[str, str]] = Counter()
        for file, digest in self._digests.items():
            for old, depth, place in expected.get(ledger.mark("content", digest), ()):
                new = next(islice(upwards(folder_of(file)), depth, None), None)
                if new and _place(ledger, file, new) == [depth, place]:
                    votes[old, new] += _WITNESSES if depth else 1
        taken = {}
        # Where several fit, the folder that was indexed last has the latest rules.
        age = {old: at for at, old in enumerate(folders)}
        for old, new in sorted(votes, key=lambda pair: age[pair[0]]):
            if new not in sources.rules and 2 * votes[old, new] >= len(folders[old][1]):
                taken[new] = folders[old][0]
        rules = [(rule, new) for new, each in taken.items() for rule in each]
        for (_, fields, unknown), new in sorted(rules, key=lambda pair: pair[0][0]):
            sources.add(new, Naming(*fields), unknown)

    def store(self, ledger: Ledger, sources: Sources, root: str) -> None:
        """Notes the labelled folders at and below `root`: first each subfolder's newest file."""
        subfolders = defaultdict(list)
        for file in self._digests:
            subfolders[folder_of(file)].append(file)
        groups = defaultdict(list)
        for files in subfolders.values():
            for folder in sources.over(files[0]):
                if sources.rules[folder] and root in upwards(folder):
                    groups[folder].append(files)
        if not groups:
            return
        folders = ledger.record("witnesses", self._kind) or {}
        for folder, lists in groups.items():
            turns = (file for turn in zip_longest(*lists) for file in turn if file)
            marks = [
                [ledger.mark("content", self._digests[file]), *_place(ledger, file, folder)]
                for file in islice(turns, _WITNESSES)
            ]
            folders.pop(name := str(ledger.mark("folder", folder)), None)
            folders[name] = [rule.stored() for rule in sources.rules[folder]], marks
        ledger.write_record("witnesses", self._kind, folders)


def _place(ledger: Ledger, file: str, folder: str) -> list[int]:
    """How many subfolders lead from `folder` to `file`, and the mark of their names."""
    path = relative(file, folder)
    return [path.count("/"), ledger.mark("folder", path.rpartition("/")[0])]
