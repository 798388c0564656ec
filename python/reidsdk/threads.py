"""Threads that are safe in another program: one that forks, is interrupted, or exits at any time.

`concurrent.futures` refuses work once the main thread has returned, so it is not used.
"""

import atexit
import ctypes
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_PATIENCE = 30  # Seconds. A call that takes longer is stuck, as on a dead network drive.
_JOBS_PER_THREAD = 3  # Enough that no helper runs dry while the caller does a job of its own.

_LIBC = ctypes.PyDLL(None) if sys.platform == "linux" else None

_door = threading.RLock()
_inside: set[int] = set()
_exiting_thread: int | None = None


@contextmanager
def native_call() -> Iterator[None]:
    """Marks a short call that releases the GIL and waits for no other Python thread.

    A fork waits for it, so that the child inherits none of its locks. So does the interpreter's
    exit, which would abort the process by ending a daemon thread inside C++. After that, a daemon
    thread that comes here ends quietly.
    """
    thread = threading.get_ident()
    if thread in _inside:
        yield
        return
    try:
        with _door:
            if _exiting_thread not in (None, thread):
                raise SystemExit
            _inside.add(thread)
        yield
    finally:
        _inside.discard(thread)


def _wait_for_native_calls() -> None:
    own, deadline = {threading.get_ident()}, time.monotonic() + _PATIENCE
    while _inside - own and time.monotonic() < deadline:
        time.sleep(0.001)


@atexit.register
def _before_exit() -> None:
    global _exiting_thread
    while True:
        with suppress(KeyboardInterrupt):  # The program is already on its way out.
            with _door:
                _exiting_thread = threading.get_ident()
            return _wait_for_native_calls()


def _before_fork() -> None:
    _door.acquire()
    _wait_for_native_calls()


def _in_child() -> None:
    _inside.intersection_update({threading.get_ident()})
    _door.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_door.release, after_in_child=_in_child
    )


def _processor() -> int | None:
    return int(_LIBC.sched_getcpu()) if _LIBC else None


def _leave_processor(taken: int | None) -> None:
    """Linux often leaves a helper queued behind its caller, for longer than a batch takes."""
    if sys.platform == "linux" and taken == _processor():
        with suppress(OSError):  # There may be no other processor to go to.
            allowed = os.sched_getaffinity(0)
            os.sched_setaffinity(0, {each for each in allowed if each != taken})
            os.sched_setaffinity(0, allowed)


class Job(Generic[Item, Result]):
    """`work(item)`, to be run by one thread and waited for by another."""

    def __init__(self, work: Callable[[Item], Result], item: Item) -> None:
        self._work, self._item, self._process = work, item, os.getpid()
        self._results: list[Result] = []
        self._error: Exception | None = None
        self.unfinished = threading.Lock()
        self.unfinished.acquire()

    def run(self) -> None:
        try:
            self._results.append(self._work(self._item))
        except Exception as error:
            self._error = error
        finally:
            self.unfinished.release()

    def start(self) -> Self:
        """Runs it on a thread of its own, or here if the system has none to spare."""
        try:
            threading.Thread(target=self.run, name="reidsdk").start()
        except RuntimeError:
            self.run()
        return self

    def wait(self) -> None:
        if self._process == os.getpid():
            with self.unfinished:
                pass

    def result(self) -> Result:
        """Does the work here if its helper was lost, to a fork or to the interpreter's exit."""
        self.wait()
        if self._error:
            raise self._error
        return self._results.pop() if self._results else self._work(self._item)


def map_ahead(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int = 0
) -> Generator[Result, None, None]:
    """Yields `work(item)` for each item, in order, working a little ahead on `threads` threads.

    The caller's thread is one of them, and the only one that reads `items`. It reads `ahead` more
    than it needs to keep them busy. A helper ends as soon as no job waits, so a generator that is
    abandoned leaves no thread behind.
    """
    jobs: deque[Job[Item, Result]] = deque()
    waiting: deque[Job[Item, Result]] = deque()
    helpers: list[threading.Thread] = []
    callers_processor = _processor()

    def run_one() -> None:
        try:
            job = waiting.popleft()
        except IndexError:  # Another thread took the last.
            return
        job.run()

    def help_out() -> None:
        with suppress(SystemExit):
            while waiting:
                time.sleep(0)  # Lets the caller, who is being woken, say where it now runs.
                _leave_processor(callers_processor)
                run_one()

    def first_result() -> Result:
        nonlocal callers_processor
        helpers[:] = [helper for helper in helpers if helper.is_alive()]
        wanted = min(threads, len(waiting)) - 1 if _exiting_thread is None else 0
        while len(helpers) < wanted:
            helper = threading.Thread(target=help_out, name="reidsdk", daemon=True)
            try:
                helper.start()
            except RuntimeError:  # The system has no thread to spare, so the caller does more.
                break
            helpers.append(helper)
        while jobs[0].unfinished.locked() and waiting:
            callers_processor = _processor()
            run_one()
        return jobs.popleft().result()

    try:
        for item in items:
            jobs.append(Job(work, item))
            waiting.append(jobs[-1])
            if len(jobs) >= ahead + _JOBS_PER_THREAD * threads:
                yield first_result()
        while jobs:
            yield first_result()
    finally:
        waiting.clear()
        for helper in helpers:
            if _exiting_thread is None and helper is not threading.current_thread():
                helper.join()
