"""How a long call says how far it has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Progress: TypeAlias = Callable[[int, int], None]
"""Called with the units done so far and their total."""


@contextmanager
def progress_bar(description: str, *, at_once: bool = True) -> Iterator[Progress]:
    """Yields a `(done, total)` callback that drives a bar, when standard error is a terminal.

    Unless `at_once`, the bar waits for the first call, so that a question can be asked before it.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    bar = Bar(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(description, total=None)

    def update(done: int, total: int | None) -> None:
        bar.start()
        bar.update(task, completed=done, total=total)

    try:
        if at_once:
            update(0, None)
        yield update
    finally:
        bar.stop()
