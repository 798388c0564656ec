"""The peak memory of `index` on a video that is repeated to ten minutes and to two hours.

python benchmarks/video_memory.py VIDEO [--minutes 10 120] [--plain]

Each length runs in a process of its own. `--plain` finds people by their not being the background
of examples/make_videos.py, which takes a tenth of the time of Intel's detector.
"""

import argparse
import math
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import av
import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.gallery import Recording, index_into
from reidsdk.video import Detector


def repeat(source: Path, path: Path, minutes: float) -> None:
    with av.open(str(source)) as short, av.open(str(path), "w") as long:
        stream = short.streams.video[0]
        copy = long.add_stream_from_template(stream)
        for turn in range(math.ceil(60 * minutes / float(stream.duration * stream.time_base))):
            short.seek(0)
            for packet in short.demux(stream):
                if packet.size:
                    packet.pts += turn * stream.duration
                    packet.dts += turn * stream.duration
                    packet.stream = copy
                    long.mux(packet)


class Plain(Detector):
    """Runs on the same threads as Intel's."""

    def __call__(self, frame: ArrayLike, pixel_aspect: float = 1.0) -> NDArray[np.float64]:
        def runs(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
            return 4 * np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)

        dark = np.asarray(frame)[::4, ::4, 1] < 90
        found = [
            (left, top, right, bottom, 1)
            for top, bottom in runs(dark.any(axis=1))
            for left, right in runs(dark[top // 4 : bottom // 4].any(axis=0))
            if bottom - top > 60
        ]
        return np.array(found, np.float64).reshape(-1, 5)


def index(video: Path, plain: bool) -> tuple[int, int]:
    recording = Recording(detector=Plain() if plain else None)
    done = index_into(video.with_suffix(".db"), video, recording=recording)
    return done.entries, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--minutes", type=float, nargs="+", default=[10, 120])
    parser.add_argument("--plain", action="store_true")
    given = parser.parse_args()
    for minutes in given.minutes:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as apart,
        ):
            long = Path(folder, "long.mp4")
            apart.submit(repeat, given.video, long, minutes).result()
            entries, peak = apart.submit(index, long, given.plain).result()
        print(f"{minutes:g} minutes: {entries:,} entries, peak {peak / 1024:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
