"""A lock for many readers or one writer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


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
