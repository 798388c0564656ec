"""Tracks people in MOTChallenge sequences, encoded as H.264, beside BoxMOT on the same detector.

python benchmarks/video.py SEQUENCES VIDEOS [--model MODEL] [--osnet osnet_x0_25_market1501.pt]

SEQUENCES has a folder for each, with img1/, gt/gt.txt and seqinfo.ini. Their videos are made in
VIDEOS, unless they are there. `--osnet` names weights on this machine, and needs `boxmot` 25.
Times are from opening the video to the last track, with the models already loaded.
"""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np
from gallery_identities import SAME_PERSON
from video_truth import Boxes, Scores, Truth

from reidsdk import Embedder, Gallery
from reidsdk.embedding.backends.onnx_runtime import open_session, session_options
from reidsdk.gallery import index_video
from reidsdk.people import count_people
from reidsdk.video import Detector, Track, tracks
from reidsdk.video.decoding import Video
from reidsdk.video.pipeline import LOOKS_A_SECOND


def encode(folder: Path, rate: int, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(folder / "img1/%06d.jpg")) as pictures, av.open(str(path), "w") as video:
        stream = video.add_stream("libx264", rate, options={"preset": "veryfast", "crf": "23"})
        for picture in pictures.decode(video=0):
            stream.codec_context.width, stream.codec_context.height = picture.width, picture.height
            pixels = picture.to_ndarray(format="rgb24")
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())


def boxmot(name: str, weights: Path, cores: int) -> Callable[[Path], list[Boxes]]:
    """One of its trackers with its own defaults, which are for a detection on every frame."""
    from boxmot import create_tracker
    from boxmot.reid.core import ReID
    from boxmot.trackers.specs import TrackerSpec

    tracker, detector = create_tracker(TrackerSpec(name)), Detector()
    tracker._reid_model = ReID(weights=weights.resolve(strict=True)).model
    detector._session = open_session(detector.path, session_options(cores))

    def run(path: Path) -> list[Boxes]:
        found: dict[int, Boxes] = defaultdict(dict)
        with Video(path, cores) as video:
            for frame in video.frames():
                pixels = frame.picture.to_ndarray(format="bgr24")
                rows = np.pad(detector(pixels[..., ::-1]), ((0, 0), (0, 1))).astype(np.float32)
                for row in tracker.update(rows, pixels):
                    found[int(row[4])][frame.number] = row[:4]
        return list(found.values())

    return run


def general(name: str, path: Path, detector: Detector) -> list[Boxes]:
    """A tracker of the `trackers` package, on the frames that reidsdk looks at."""
    import supervision
    import trackers

    tracker = getattr(trackers, name)(frame_rate=LOOKS_A_SECOND)
    found: dict[int, Boxes] = defaultdict(dict)
    with Video(path) as video:
        for frame in video.frames(0, LOOKS_A_SECOND):
            rows = detector(frame.pixels())
            seen = tracker.update(supervision.Detections(rows[:, :4], confidence=rows[:, 4]))
            for box, number in zip(seen.xyxy, seen.tracker_id, strict=True):
                if number >= 0:
                    found[number][frame.number] = box
    return list(found.values())


def show(name: str, scores: Scores, seconds: float, length: float, note: str = "") -> None:
    print(
        f"  {name:<18}{len(scores.shown):4} tracks, found {scores.found} of {scores.visible}, "
        f"one person {scores.purity:.1%}, IDF1 {scores.idf1:.1%}, "
        f"{seconds:.2f} s, {length / seconds:.1f}x real time{note}",
        flush=True,
    )


def returns(
    path: Path, truth: Truth, embedder: Embedder, found: list[Track], shown: list[Counter[int]]
) -> None:
    """Counts the people, and asks for other visits by each track and by single true boxes."""
    with Gallery(":memory:", embedder) as gallery:
        index_video(gallery, embedder, path)
        print(f"  people counts {count_people(gallery).count}, of 10")
    visits = [each.most_common(1)[0][0] if each else 0 for each in shown]
    people = np.array([SAME_PERSON.get(visit, visit) for visit in visits])
    vectors = np.array([track.vector for track in found])
    rows = truth.rows[(truth.rows[:, 6] > 0) & (truth.rows[:, 0] % (2 * truth.rate) == 0)]
    crops = []
    with Video(path) as video:
        for seconds, pixels, _ in video.at(rows[:, 0] / truth.rate):
            now = rows[rows[:, 0] == round(seconds * truth.rate)]
            cut = embedder.embed_boxes(pixels, now[:, 2:6], color="rgb")
            crops += zip(now[cut.valid, 1].astype(int), cut.vectors[cut.valid], strict=True)
    for kind, queries in {"tracks": zip(visits, vectors, strict=True), "true boxes": crops}.items():
        right = []
        for visit, vector in queries:
            own = [each[visit] >= truth.rate for each in shown] | np.equal(visits, visit)
            same = people == SAME_PERSON.get(visit, visit)
            if visit and (same & ~own).any():
                right.append(same[np.where(own, -2, vectors @ vector).argmax()])
        print(f"  another visit first: {np.mean(right):.1%} of {len(right)} {kind}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("videos", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--osnet", type=Path)
    parser.add_argument("--trackers", nargs="+", default=["botsort"], help="BoxMOT's")
    parser.add_argument("--general", action="store_true", help="also the `trackers` package")
    parser.add_argument("--only", default="", help="the start of the sequences' names")
    given = parser.parse_args()
    embedder, detector = Embedder(given.model, threads=given.threads), Detector()
    for settings in sorted(given.sequences.glob(f"{given.only}*/seqinfo.ini")):
        folder = settings.parent
        truth, path = Truth(folder), given.videos / f"{folder.name}.mp4"
        if not path.exists():
            encode(folder, truth.rate, path)
        print(folder.name)
        length, start = truth.length / truth.rate, time.perf_counter()
        found = list(tracks(path, embedder, detector))
        ours = time.perf_counter() - start
        scores = truth.score([dict(zip(t.frames.tolist(), t.boxes, strict=True)) for t in found])
        show("reidsdk", scores, ours, length)
        for name in given.trackers if given.osnet else ():
            run, start = boxmot(name, given.osnet, embedder.cores), time.perf_counter()
            theirs, taken = run(path), time.perf_counter() - start
            note = f"; reidsdk is {taken / ours:.1f}x as fast"
            show(f"BoxMOT {name}", truth.score(theirs), taken, length, note)
        for name in ("ByteTrackTracker", "OCSORTTracker") if given.general else ():
            purity = truth.score(general(name, path, detector)).purity
            print(f"  {name:<18} one person {purity:.1%}")
        if folder.name == "PETS09-S2L1":
            returns(path, truth, embedder, found, scores.shown)


if __name__ == "__main__":
    main()
