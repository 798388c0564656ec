"""What a gallery remembers beside its entries: erasures, small records, and its latest commits.

Everything is filed under a *mark*: 64 bits of a hash, keyed by the file's own random salt, of a
key, a person, a path or a picture's content. A mark can be recognised, but not read back.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from reidsdk.gallery.storage.database import Database
from reidsdk.gallery.storage.segments import Header, checksum

Kind: TypeAlias = Literal["key", "person", "content", "folder", "empty", "video", "witnesses"]
Erasure: TypeAlias = tuple[int, int, int]
"""A mark; how many entries had ever been added when it was erased; 1 while it may not return."""

SCHEMA = (
    "CREATE TABLE erased (mark INTEGER PRIMARY KEY, serials INTEGER, barred INTEGER)",
    "CREATE TABLE records (mark INTEGER PRIMARY KEY, checksum INTEGER, data BLOB)",
    "CREATE TABLE history (revision INTEGER PRIMARY KEY, token INTEGER)",
)
# A reader that is further behind than this loads the file anew.
_HISTORY = 512
_SUM_BITS = 2**64 - 1


class Ledger:
    """The caller holds a transaction. A file of format 1 has no salt, and its ledger is empty."""

    def __init__(self, database: Database, header: Header) -> None:
        self._database = database
        self._execute = database.execute
        self._header = header

    def mark(self, kind: Kind, text: str) -> int:
        """The number under which this file knows a text."""
        data = f"{kind} {text}".encode(errors="surrogatepass")
        digest = hashlib.blake2b(data, digest_size=8, key=self._header.salt.encode()).digest()
        return int.from_bytes(digest, signed=True)

    def bars(self, marks: Iterable[int]) -> bool:
        """Whether any of these was erased, and not readmitted since."""
        return any(row[2] for row in map(self._erasure, marks) if row)

    def bar(self, marks: Iterable[int], *, from_backups_only: bool = False) -> None:
        """Notes that these are erased as of now."""
        serials, barred = self._header.serials, int(not from_backups_only)
        self.write_erasures((mark, serials, barred) for mark in sorted(set(marks)))

    def readmit(self, marks: Iterable[int]) -> None:
        """Lets these be added again. Their erased entries still stay out of a restored backup."""
        self.write_erasures((row[0], row[1], 0) for row in map(self._erasure, marks) if row)

    def note_expiry(self, before: float) -> None:
        """Notes that every entry so far with an earlier time is erased."""
        later = [expiry for expiry in self._header.expiries if expiry[0] > before]
        self._header.expiries = [*later, (before, self._header.serials)]

    def erasures(self) -> list[Erasure]:
        """Every erasure, checked against the header's sum of them."""
        rows = self._execute("SELECT * FROM erased").fetchall() if self._header.salt else []
        if sum(map(_weight, rows)) & _SUM_BITS != self._header.erased:
            raise self._database.damaged("its list of erasures fails its checksum")
        return rows

    def write_erasures(self, erasures: Iterable[Erasure]) -> None:
        """Stores erasures, in place of those with the same marks."""
        for row in erasures:
            old = self._erasure(row[0])
            self._execute("INSERT OR REPLACE INTO erased VALUES (?, ?, ?)", row)
            change = _weight(row) - (_weight(old) if old else 0)
            self._header.erased = (self._header.erased + change) & _SUM_BITS

    def record(self, kind: Kind, name: str) -> Any:
        """What `write_record` stored, or None."""
        query = "SELECT checksum, data FROM records WHERE mark = ?"
        row = self._header.salt and self._execute(query, (self.mark(kind, name),)).fetchone()
        return json.loads(*self._database.verified(row, f"a {kind}'s record")) if row else None

    def write_record(self, kind: Kind, name: str, value: object) -> None:
        """Stores a value as JSON, or drops it for None. It must hold no personal data."""
        mark, data = self.mark(kind, name), json.dumps(value).encode()
        self._execute("DELETE FROM records WHERE mark = ?", (mark,))
        if value is not None:
            self._execute("INSERT INTO records VALUES (?, ?, ?)", (mark, checksum(data), data))

    def copy_records(self, other: "Ledger") -> None:
        """Replaces every record with those of a ledger that has the same salt, or none."""
        self._execute("DELETE FROM records")
        for row in other._execute("SELECT * FROM records") if other._header.salt else ():
            other._database.verified(row[1:], "a record")
            self._execute("INSERT INTO records VALUES (?, ?, ?)", row)

    def advance(self, *, afresh: bool = False) -> None:
        """Starts a revision, with a random token. `afresh` makes every reader load it anew."""
        header = self._header
        header.revision, header.token = header.revision + 1, secrets.randbits(63)
        forgotten = header.revision - (0 if afresh else _HISTORY)
        self._execute("DELETE FROM history WHERE revision <= ?", (forgotten,))
        self._execute("INSERT INTO history VALUES (?, ?)", (header.revision, header.token))

    def descends_from(self, revision: int, token: int) -> bool:
        """Whether the file came of that revision, and not of a backup that was put in its place."""
        query = "SELECT count(*) FROM history WHERE revision = ? AND token = ?"
        return bool(self._header.salt and self._database.value(query, revision, token))

    def _erasure(self, mark: int) -> Erasure | None:
        if not self._header.erased:
            return None
        rows = self._execute("SELECT * FROM erased WHERE mark = ?", (mark,)).fetchall()
        return rows[0] if rows else None


def _weight(erasure: Erasure) -> int:
    return 1 + checksum(repr(erasure).encode())
