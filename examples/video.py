"""Finds who came back: links each track in a video to the earlier track that looks most like it.

    python examples/video.py VIDEO TRACKS [--model MODEL] [--device cuda] [--every 5]

TRACKS is in MOT format, a line a box: frame, track, left, top, width, height, and then anything.
Reading the video needs OpenCV (`pip install opencv-python-headless`).
"""

import argparse
import re
import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

import reidsdk


def read_tracks(path: Path) -> dict[int, dict[int, list[float]]]:
    """The (left, top, width, height) of each track in each frame."""
    frames: dict[int, dict[int, list[float]]] = defaultdict(dict)
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not (line := line.replace('"', "").strip(",; \t")):
            continue
        separator = next((each for each in ";\t," if each in line), None)
        cells = [cell.replace(",", ".") for cell in line.split(separator)]
        if not frames and not re.match(r"[\d.]+\s*$", cells[0]):
            continue  # a title or header
        try:
            frame, track, left, top, width, height = map(float, cells[:6])
            if int(track) in frames[int(frame)]:
                sys.exit(f"{path}, line {number}: track {track:g} is in frame {frame:g} twice")
        except (ValueError, OverflowError):
            sys.exit(f"{path}, line {number}: not frame, track, left, top, width, height: {line!r}")
        frames[int(frame)][int(track)] = [left - 1, top - 1, width, height]  # MOT counts from 1
    return frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("video", type=Path)
    parser.add_argument("tracks", type=Path)
    parser.add_argument("--model", help="a model or engine; the starter model if left out")
    parser.add_argument("--device", help="cpu or cuda")
    parser.add_argument("--every", type=int, default=5, help="embed one frame in this many")
    options = parser.parse_args()
    if options.every < 1:
        parser.error("--every must be 1 or more")

    frames = read_tracks(options.tracks)
    embedder = reidsdk.Embedder(options.model, options.device)
    video = cv2.VideoCapture(str(options.video))
    sums: dict[int, NDArray[np.float32]] = {}
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    number = 0
    while number < max(frames, default=0) and video.grab():
        number += 1
        boxes = frames.get(number, {})
        for track in boxes:
            first.setdefault(track, number)
            last[track] = number
        due = [track for track in boxes if (number - first[track]) % options.every == 0]
        if due:
            frame = video.retrieve()[1]
            found = embedder.embed_boxes(
                frame, [boxes[track] for track in due], color="bgr", box_format="xywh"
            )
            for row in np.flatnonzero(found.valid):
                sums[due[row]] = sums.get(due[row], 0) + found.vectors[row]
    if not sums:
        sys.exit(f"no box in {options.tracks} lies in a frame that {options.video} gives")
    if number < max(frames):
        print(f"the video ends at frame {number}, before its tracks do", file=sys.stderr)

    tracks = sorted(sums, key=lambda track: (first[track], track))
    index = reidsdk.Index(np.stack([sums[track] for track in tracks]))
    ends = np.array([last[track] for track in tracks])
    for track in tracks:
        line = f"track {track}, frames {first[track]}-{last[track]}"
        if (ended := ends < first[track]).any():
            best = index.search(sums[track], k=1, allow=ended)
            line += f": most like track {tracks[best.indices.item()]}"
            line += f" (cosine {best.similarities.item():.2f})"
        print(line)


if __name__ == "__main__":
    try:
        main()
    except (reidsdk.ReidError, OSError) as error:
        sys.exit(f"error: {error}")
