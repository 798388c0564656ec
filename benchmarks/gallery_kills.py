"""Kills a gallery's writer at random moments, and checks the file after each (POSIX only).

python benchmarks/gallery_kills.py --kills 200
"""

import argparse
import itertools
import json
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reidsdk import Gallery, ModelCard

CARD = ModelCard("generated", "generated", 128, 64, 512)
KEYS = 1500
Contents = dict[str, NDArray[np.float32]]


def change(step: int) -> tuple[list[str], NDArray[np.float32] | None]:
    """A step's keys, and their vectors unless it removes them. Most adds replace some keys."""
    random = np.random.default_rng(step)
    keys = [str(key) for key in random.choice(KEYS, random.choice([1, 7, 60, 400]), replace=False)]
    if random.random() < 0.25:
        return keys, None
    return keys, random.standard_normal((len(keys), CARD.dimension), np.float32)


def write(path: Path, first: int, pipe: Connection) -> None:
    """Makes changes until killed, acknowledging each."""
    gallery = Gallery(path, CARD, threads=1)
    pipe.send(first)
    for step in itertools.count(first):
        keys, vectors = change(step)
        if vectors is None:
            gallery.remove(keys)
        else:
            gallery.add(keys, vectors)
        pipe.send(step + 1)


def after(contents: Contents, step: int, erased: list[NDArray[np.float32]]) -> Contents:
    """What a step makes of the contents. The vectors that it ends are put in `erased`."""
    keys, vectors = change(step)
    contents = dict(contents)
    erased += [contents.pop(key) for key in keys if key in contents]
    return contents if vectors is None else contents | dict(zip(keys, vectors, strict=True))


def holds(gallery: Gallery, contents: Contents) -> bool:
    """Whether the gallery has just these keys, in this order, with these vectors."""
    if [entry.key for entry in gallery.entries()] != list(contents):
        return False
    vectors = np.array(list(contents.values())).reshape(-1, CARD.dimension)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.allclose(gallery.vectors(), units, atol=1e-6)


def traces(folder: Path, erased: list[NDArray[np.float32]]) -> int:
    """How many 8-byte samples of the erased vectors are in any file of the folder."""
    if not erased:
        return 0
    samples = np.unique(np.array(erased).view(np.uint64)[:, ::32])
    sieve = np.zeros(2**22, np.bool_)
    sieve[samples % 2**22] = True
    data = b"".join(path.read_bytes() for path in folder.iterdir())
    found = 0
    for offset in range(8):
        words = np.frombuffer(data, np.uint64, (len(data) - offset) // 8, offset)
        found += int(np.isin(words[sieve[words % 2**22]], samples).sum())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    kills = parser.parse_args().kills
    processes, random = multiprocessing.get_context("fork"), np.random.default_rng(0)
    counts = Counter(kills=0, changes=0, killed_mid_write=0, wrong_contents=0, erased_traces=0)
    contents: Contents = {}
    step = 0
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "site.db"
        for _ in range(kills):
            ours, theirs = processes.Pipe(duplex=False)
            writer = processes.Process(target=write, args=(path, step, theirs))
            writer.start()
            theirs.close()
            ours.recv()
            # The moment is drawn from about two changes' time, however quick the disk is.
            start = time.perf_counter()
            acknowledged = ours.recv()
            time.sleep(random.uniform(0, 2 * (time.perf_counter() - start)))
            writer.kill()
            writer.join()
            try:
                while True:
                    acknowledged = ours.recv()
            except EOFError:
                ours.close()
            counts["kills"] += 1
            counts["killed_mid_write"] += Path(f"{path}-journal").exists()

            erased: list[NDArray[np.float32]] = []
            for each in range(step, acknowledged):
                contents = after(contents, each, erased)
            step = acknowledged
            with Gallery(path, threads=1) as gallery:
                if not holds(gallery, contents):  # The change under way may be there, but whole.
                    contents, step = after(contents, step, erased), step + 1
                    if not holds(gallery, contents):
                        counts["wrong_contents"] += 1
                        break
                # Whatever the killed write had copied must not outlive a later removal either.
                doomed = list(contents)[-40:]
                gallery.remove(doomed)
                erased += [contents.pop(key) for key in doomed]
            counts["erased_traces"] += traces(Path(name), erased)
    counts["changes"] = step
    print(json.dumps(counts, indent=2))
    sys.exit(bool(counts["wrong_contents"] or counts["erased_traces"]))


if __name__ == "__main__":
    main()
