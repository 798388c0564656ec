"""How a command's process meets a closed pipe and Ctrl-C, so that its files are still right."""

import io
import signal
import sys
import threading
import time
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_TIME_TO_TIDY = 2  # Seconds after a Ctrl-C in which another is ignored.


class _Unheeded(io.FileIO):
    """Output whose reader may leave, as `head` does, without stopping the command's work."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return memoryview(data).nbytes


def prepare_process() -> None:
    """Does nothing to a host that has put its own streams or Ctrl-C handler in place."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
            if stream is getattr(sys, f"__{name}__") and not stream.isatty():
                raw = _Unheeded(stream.fileno(), "w", closefd=False)
                eager = stream.line_buffering or stream.write_through
                wrapper = io.TextIOWrapper(
                    io.BufferedWriter(raw), stream.encoding, stream.errors, line_buffering=eager
                )
                setattr(sys, name, wrapper)

    last = -float("inf")

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal last
        if time.monotonic() - last > _TIME_TO_TIDY:
            last = time.monotonic()
            raise KeyboardInterrupt

    untouched = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if untouched and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, interrupt)
