"""Reading the frames of a video file, with their numbers and the file's own times."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.closeable import Closeable
from reidsdk.errors import VideoError
from reidsdk.extras import require
from reidsdk.files import StrPath
from reidsdk.video.containers import ends_midway, recorded, why_unreadable

MAX_PIXELS = 8192 * 4352

# FFmpeg's other readers stay out: playlists and scripts make it open files and addresses.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,dhav,ivf,nut,"
    "h264,hevc,m4v,mpegvideo,mjpeg,yuv4mpegpipe"
)
# In these, each packet says when it is shown. Elsewhere it may only say when it is decoded.
_STAMPED = ("mov", "matroska", "mpegts", "flv")
_INDEXED = ("mov", "matroska")  # These also have one clock throughout, and an index by it.
_REORDER = 16  # No codec shows a frame further than this from its place in the file.
_MAX_HELD = 1000  # Packets kept undecoded in the hope of a later key frame.
_WORTH_A_JUMP = 10.0  # seconds


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded frame. `number` counts from 0, and `time` is in seconds into the video."""

    number: int
    time: float
    picture: Any

    def pixels(self) -> NDArray[np.uint8]:
        """The frame, upright, as (H, W, 3) RGB."""
        import av

        # The pixels go in NumPy's memory: FFmpeg's aligned blocks, if kept, fragment glibc's heap.
        height, width = self.picture.height, self.picture.width
        stored = np.empty((height + 1, width, 3), np.uint8)[:height]  # Vector code may overshoot.
        if width % 16:  # PyAV converts only other widths in place.
            stored[:] = self.picture.to_ndarray(format="rgb24", threads=1)
        else:
            self.picture.reformat_to(av.VideoFrame.from_numpy_buffer(stored, "rgb24"), threads=1)
        return np.rot90(stored, self.turns)

    @property
    def turns(self) -> int:
        """The quarter turns, anticlockwise, that bring the stored picture upright."""
        return round(int(self.picture.rotation) / 90) % 4


class Video(Closeable):
    """An open video file, for one pass over its frames.

    `duration` is in seconds, or 0 if the file does not say. `start` is when the recording began,
    in Unix seconds: from the metadata, or else the file's own time less its duration. After the
    pass, `damage` says what was wrong with the file, or is None.

    Raises `VideoError` if the file is missing or holds no video.
    """

    def __init__(self, path: StrPath, threads: int = 1) -> None:
        require("video", "reading a video", "av")
        import av

        self.path = Path(path)
        self.damage: str | None = None
        if not self.path.is_file():
            raise VideoError(f"{path}: {'not a file' if self.path.exists() else 'no such file'}")
        with ExitStack() as stack:
            try:  # FFmpeg gets an open file and no protocol, so it can open nothing itself.
                file = stack.enter_context(self.path.open("rb"))
                self._container: Any = av.open(
                    file,
                    "r",
                    options={"max_pixels": str(MAX_PIXELS)},
                    container_options={"format_whitelist": _FORMATS, "protocol_whitelist": "none"},
                )
            except PermissionError as error:
                raise VideoError(f"{path}: {error.strerror}") from error
            except (av.FFmpegError, OSError) as error:
                raise VideoError(f"{path}: {why_unreadable(self.path)}") from error
            stack.enter_context(self._container)
            self._stream = self._main_stream()
            self._stack = stack.pop_all()
        stream, codec = self._stream, self._stream.codec_context
        codec.thread_type, codec.thread_count = "AUTO", threads
        codec.options = {"max_pixels": str(MAX_PIXELS)}
        self._tick = float(stream.time_base)
        self._form: str = self._container.format.name
        self._stamped = self._form.startswith(_STAMPED)
        self._origin: int | None = stream.start_time if self._form.startswith(_INDEXED) else None
        self.rate = float(stream.guessed_rate or stream.average_rate or 25)
        self.duration = max((self._container.duration or 0) / av.time_base, 0.0)
        self.tags = {name.lower(): text for name, text in self._container.metadata.items()}
        self.start = recorded(self.tags) or (self.path.stat().st_mtime - self.duration)

    def pixel_aspect(self, frame: Frame) -> float:
        """A pixel's width over its height in the upright frame. Recorders often squeeze frames."""
        aspect = float(self._stream.sample_aspect_ratio or 1)
        return 1 / aspect if frame.turns % 2 else aspect

    def frames(self, since: float = 0.0, per_second: float | None = None) -> Iterator[Frame]:
        """The frames from `since` seconds on: all, or the first in each 1 / `per_second` s."""
        last = -1
        for frame in self._decode(lambda time: time < since, per_second):
            slot = tick(frame.time, per_second) if per_second else frame.number
            if frame.time >= since - 1e-6 and slot > last:
                last = slot
                yield frame

    def at(self, times: Iterable[float]) -> Iterator[tuple[float, NDArray[np.uint8], float]]:
        """Each of `times` that the video reaches, in order, with its frame and `pixel_aspect`.

        Only the frames since the key frame before each are decoded.
        """
        import av

        wanted = deque(sorted(set(times)))
        frames, reached = self._decode(lambda time: time < wanted[0], None), 0.0
        while wanted:
            if self._origin is not None and wanted[0] - reached > _WORTH_A_JUMP:
                with suppress(av.FFmpegError):  # A file that has lost its index is read through.
                    target = self._origin + round((wanted[0] - _WORTH_A_JUMP / 2) / self._tick)
                    self._container.seek(target, stream=self._stream)
                    frames = self._decode(lambda time: time < wanted[0], None)
            frame = next((each for each in frames if each.time >= wanted[0] - 1e-4), None)
            if frame is None:
                return
            reached, pixels = frame.time, frame.pixels()
            while wanted and wanted[0] - 1e-4 <= reached:
                yield wanted.popleft(), pixels, self.pixel_aspect(frame)

    def close(self) -> None:
        """Closes the file."""
        self._stack.close()

    def _main_stream(self) -> Any:
        from av.stream import Disposition

        streams = [
            stream
            for stream in self._container.streams.video
            if not stream.disposition & Disposition.attached_pic
        ]
        if not streams:
            raise VideoError(f"{self.path}: it holds no video, only sound or other data")
        if not (streams := [stream for stream in streams if stream.codec_context]):
            raise VideoError(f"{self.path}: FFmpeg lacks its codec; export it as H.264")
        stream = max(streams, key=lambda each: each.codec_context.width * each.codec_context.height)
        if not 0 < stream.codec_context.width * stream.codec_context.height <= MAX_PIXELS:
            raise VideoError(
                f"{self.path}: its frames are damaged, or larger than the limit of "
                f"{MAX_PIXELS:,} pixels (8K)"
            )
        return stream

    def _packets(self) -> Iterator[Any]:
        """The video's packets, stamped from 0 by a clock that never starts again."""
        import av

        stream = self._stream
        shift = None if self._origin is None else -self._origin
        recent: deque[int] = deque(maxlen=_REORDER)
        end, reached = 0, 0.0
        try:
            for packet in self._container.demux():
                if not packet.size:
                    continue
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None:
                    after = (stamp + (packet.duration or 0)) * float(packet.time_base)
                    reached = max(reached, after)
                if packet.stream_index != stream.index:
                    continue
                if packet.is_corrupt:
                    self._note(f"damaged at {clock(end * self._tick)}")
                if stamp is None:
                    packet.pts = end
                else:
                    if shift is None or (len(recent) == _REORDER and stamp + shift < min(recent)):
                        shift = end - stamp
                    packet.pts = stamp + shift
                packet.dts = None
                packet.duration = packet.duration or max(round(1 / self.rate / self._tick), 1)
                recent.append(packet.pts)
                end = max(end, packet.pts + packet.duration)
                yield packet
        except (av.FFmpegError, OSError):
            self._note(f"unreadable after {clock(end * self._tick)}")
        promised = self.duration
        if self._form == "avi":  # FFmpeg fits an AVI's duration to its size.
            promised = stream.frames * self._tick
        if max(reached, end * self._tick) < promised - max(0.5, 2 / self.rate):
            self.damage = None
            self._note(f"cut short at {clock(end * self._tick)} of {clock(promised)}")
        elif ends_midway(self.path, self._form):
            self.damage = None
            self._note(f"cut short at {clock(end * self._tick)}")

    def _decode(self, early: Callable[[float], bool], per_second: float | None) -> Iterator[Frame]:
        """Decodes the packets, less the groups that lie wholly before what the caller wants.

        `early(time)` says whether a packet comes before that. A frame's number is its
        place among all packets by time, so skipping or losing a frame renumbers no other.
        """
        codec = self._stream.codec_context
        unshown: list[int] = []  # a heap of the stamps of packets that have no number yet
        held: list[Any] = []
        number, decoded = 0, False
        # A key frame may be followed by frames that are shown before it, and need the last group.
        # With no stamps, nothing would say how many of them a skip had lost.
        may_skip = self._stamped or not codec.has_b_frames

        def pass_over(stamp: int) -> None:
            nonlocal number
            while unshown and unshown[0] < stamp:
                heapq.heappop(unshown)
                number += 1

        def show(packets: list[Any]) -> Iterator[Frame]:
            nonlocal number, decoded
            for packet in packets:
                for picture in self._pictures(packet, per_second):
                    if picture.pts is not None and (self._stamped or picture.key_frame):
                        pass_over(picture.pts)
                    if unshown:
                        time = max(heapq.heappop(unshown) * self._tick, 0.0)
                        number, decoded = number + 1, True
                        if picture.is_corrupt:
                            self._note(f"damaged at {clock(time)}")
                        yield Frame(number - 1, time, picture)

        for packet in self._packets():
            if not packet.is_discard:
                heapq.heappush(unshown, packet.pts)
            before = may_skip and early(packet.pts * self._tick)
            if before and packet.is_keyframe:
                codec.flush_buffers()
                pass_over(packet.pts)
                held = [packet]
            elif before and 0 < len(held) < _MAX_HELD:
                held.append(packet)
            else:
                yield from show([*held, packet])
                held = []
        yield from show([*held, None])
        if not decoded:
            raise VideoError(f"{self.path}: none of its frames can be decoded")

    def _pictures(self, packet: Any, per_second: float | None) -> list[Any]:
        import av

        codec = self._stream.codec_context
        if packet is not None and per_second and self._form.startswith(_INDEXED):
            time, length = packet.pts * self._tick, packet.duration * self._tick
            wanted = tick(time, per_second) != tick(time - length, per_second)
            codec.skip_frame = "DEFAULT" if wanted else "NONREF"  # unless others depend on it
        try:
            return list(codec.decode(packet))
        except av.FFmpegError:
            self._note(f"damaged at {clock(packet.pts * self._tick) if packet else 'its end'}")
            return []

    def _note(self, what: str) -> None:
        self.damage = self.damage or f"{self.path}: {what}; what could be read of it was used"


def tick(time: float, per_second: float) -> int:
    """Which of the intervals of 1 / `per_second` seconds holds `time`, despite rounding."""
    return math.floor((time + 1e-6) * per_second)


def clock(seconds: float) -> str:
    """Seconds into a video as a player shows them: 1:02.5, or 1:01:02.5."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    lead = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else str(minutes)
    return f"{lead}:{tenths / 10:04.1f}"
