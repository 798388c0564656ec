"""A lock for many readers or one writer, and one that keeps a fork out of a transaction."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class SharedLock:
    """A waiting writer goes before later readers, so steady searches cannot starve it."""

    def __init__(self) -> None:
        self._door = threading.Lock()
        self._left = threading.Condition()
        self._readers: set[int] = set()

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Held by any number of threads, once each."""
        reader = threading.get_ident()
        try:
            with self._door:
                self._readers.add(reader)
            yield
        finally:
            with self._left:
                self._readers.discard(reader)
                self._left.notify()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Held by one thread, with no readers."""
        with self._door:
            with self._left:
                self._left.wait_for(lambda: not self._readers)
            yield


class _ForkGate(threading.local):
    """Makes a fork wait until no other thread is inside SQLite or holds a lock on a file.

    SQLite notes its file locks in the process's memory. A child that inherited such a note would
    wait for ever for a thread that it does not have.
    """

    _lock = SharedLock()

    def __init__(self) -> None:
        self._inside = False
        self._forking = ExitStack()

    @contextmanager
    def passing(self) -> Iterator[None]:
        """Held round every use of a connection. It nests."""
        if self._inside:
            yield
            return
        with self._lock.shared():
            try:
                self._inside = True
                yield
            finally:
                self._inside = False

    def close(self) -> None:
        if not self._inside:
            self._forking.enter_context(self._lock.exclusive())

    def open(self) -> None:
        self._forking.close()

    def renew(self) -> None:
        self.open()
        type(self)._lock = SharedLock()


FORKS = _ForkGate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=FORKS.close, after_in_parent=FORKS.open, after_in_child=FORKS.renew)
