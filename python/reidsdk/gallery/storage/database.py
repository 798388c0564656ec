"""The SQLite connection under a gallery: private, durable, and erasing what it deletes."""

import os
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from reidsdk.errors import GalleryError
from reidsdk.gallery.storage.locks import FORKS
from reidsdk.gallery.storage.segments import checksum

IN_MEMORY = ":memory:"
PAGE_SIZE = 8192
_POLL_SECONDS = 0.0005

_ADVICE = {
    sqlite3.SQLITE_BUSY: "another process kept it locked; try again, or give a longer timeout",
    sqlite3.SQLITE_CANTOPEN: "check the path, and the permissions of the file and its folder",
    sqlite3.SQLITE_CORRUPT: "the file is damaged; restore it from a backup, or index again",
    sqlite3.SQLITE_FULL: "nothing was changed; free some space and try again",
    sqlite3.SQLITE_IOERR: "check the disk and its free space",
    sqlite3.SQLITE_NOTADB: "it is not a gallery, or it is damaged",
    sqlite3.SQLITE_READONLY: "changing it needs write access to the file and to its folder",
}


class DamagedError(GalleryError):
    """The file is not what was written."""


class Database:
    """One connection, for one thread at a time. Every failure is a `GalleryError`."""

    def __init__(self, path: str, *, create: bool, timeout: float) -> None:
        self.path = path
        self._timeout = timeout
        self._file = None if path == IN_MEMORY else Path(os.path.realpath(path))
        with self.reporting():
            if self._file and not self._file.exists():
                if not create:
                    raise GalleryError(
                        f"{path}: no such gallery; `reidsdk index` makes one, as does "
                        "Gallery(path, embedder)"
                    )
                self._file.parent.mkdir(parents=True, exist_ok=True)
                # SQLite would let everybody read it. The journal copies this mode.
                with suppress(FileExistsError):
                    os.close(os.open(self._file, os.O_CREAT | os.O_EXCL, 0o600))
            if self._file and not (self._file.is_file() or self._file.is_dir()):
                raise GalleryError(f"{path}: a pipe or a device, not a gallery")
            self._opened = opened = self._file.stat() if self._file else None
            # An empty file, as `touch` leaves it, is about to become a gallery.
            empty = opened and stat.S_ISREG(opened.st_mode) and not opened.st_size
            if create and self._file and opened and empty and opened.st_mode & stat.S_IRWXO:
                self._file.chmod(0o600)
            self._connection = sqlite3.connect(
                f"{self._file.as_uri()}?mode=rw" if self._file else IN_MEMORY,
                timeout=0,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )

    def close(self) -> None:
        """Lets go of the file."""
        with self.reporting():
            self._connection.close()

    def copy_to(self, path: Path) -> None:
        """Writes the whole file into an empty one. The caller holds a transaction."""
        with closing(sqlite3.connect(path)) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            self._connection.backup(copy)

    def execute(self, statement: str, parameters: tuple[object, ...] = ()) -> sqlite3.Cursor:
        """Runs a statement, waiting for another process's lock.

        SQLite's own waiting ignores Ctrl-C, and naps too long to get between a writer's commits.
        """
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return self._connection.execute(statement, parameters)
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                    raise
            time.sleep(_POLL_SECONDS)

    def value(self, statement: str, *parameters: object) -> Any:
        """The first value that a statement gives."""
        return self.execute(statement, parameters).fetchall()[0][0]

    def lay_out(self) -> None:
        """Settles what cannot change once a file has tables."""
        if self._file:
            self._file.chmod(0o600)
        self.execute(f"PRAGMA page_size = {PAGE_SIZE}")
        # A write that is rolled back leaves its bytes on the free pages that it took, out of
        # secure_delete's reach. With auto_vacuum, no commit leaves a free page.
        self.execute("PRAGMA auto_vacuum = FULL")

    def configure(self) -> None:
        """Sets what holds for this connection alone."""
        for setting in (
            # A write-ahead log would keep deleted pages until some later checkpoint.
            "journal_mode = DELETE",
            "synchronous = EXTRA",
            "fullfsync = ON",
            "secure_delete = ON",
            "temp_store = MEMORY",
            "trusted_schema = OFF",
            "cell_size_check = ON",
        ):
            self.execute(f"PRAGMA {setting}").fetchall()

    def version(self) -> tuple[int, ...]:
        """What changes when another connection commits, or the file is copied over."""
        with self.reporting():
            if not (self._file and self._opened):
                return ()
            if not os.path.samestat(status := self._file.stat(), self._opened):
                raise GalleryError(f"{self.path}: another file has replaced it; open it again")
            return self.value("PRAGMA data_version"), status.st_ctime_ns, status.st_size

    def _has_leftovers(self) -> bool:
        """Whether a killed writer left pages past the end of the file, or in a journal."""
        if self._file is None:
            return False
        size = self.value("PRAGMA page_count") * self.value("PRAGMA page_size")
        return bool(self._file.stat().st_size > size or Path(f"{self._file}-journal").exists())

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """Commits if the block succeeds, and otherwise changes nothing."""
        with self.reporting():
            try:
                # SQLite trusts its cache while a counter in the file is the same, as it may be
                # after a backup was copied over the file.
                self.execute("PRAGMA shrink_memory")
                self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                sweep = write and self._has_leftovers()
                yield
                if sweep:  # A commit that frees a page cuts the file to size and ends the journal.
                    self.execute("CREATE TABLE sweep (nothing_at_all)")
                    self.execute("DROP TABLE sweep")
                if write:
                    self.execute("COMMIT")
            finally:
                self._connection.rollback()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns SQLite's errors and the system's into ours."""
        try:
            with FORKS.passing():
                yield
        except sqlite3.Error as error:
            code = _code(error)
            if code not in _ADVICE or code == sqlite3.SQLITE_CORRUPT:
                raise self.damaged(str(error)) from error
            kind = DamagedError if code == sqlite3.SQLITE_NOTADB else GalleryError
            raise kind(f"{self.path}: {error}: {_ADVICE[code]}") from error
        except UnicodeDecodeError as error:  # SQLite's message quoted a damaged schema.
            raise self.damaged("its tables cannot be read") from error
        except OSError as error:
            raise GalleryError(f"{self.path}: {error.strerror}") from error

    def verified(self, row: tuple[Any, ...] | None, what: str) -> tuple[bytes, ...]:
        """The values of a row that starts with their checksum."""
        if not (row and all(type(v) is bytes for v in row[1:]) and checksum(*row[1:]) == row[0]):
            raise self.damaged(f"{what} fails its checksum")
        return row[1:]

    def damaged(self, how: str) -> GalleryError:
        """The error for a file that SQLite reads but that is not what was written."""
        return DamagedError(f"{self.path}: {how}: {_ADVICE[sqlite3.SQLITE_CORRUPT]}")


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
