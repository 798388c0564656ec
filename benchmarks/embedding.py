"""Embedding speed, with each peer in the same run.

    python benchmarks/embedding.py MARKET [--only resize,runtime,pytorch,accuracy,memory]

MARKET is the Market-1501 folder. Needs the `train` and `bench` extras. The `paper` preset has
random weights, which changes no timing. Rivals take turns, so that a busy spell slows them alike.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import reidsdk
from reidsdk import _core
from reidsdk.datasets import SAMPLES, Dataset, read_dataset
from reidsdk.deploy.precision import convert
from reidsdk.embedding.backends.onnx_runtime import onnxruntime
from reidsdk.embedding.images import load_crops, read_image
from reidsdk.folders import find_images
from reidsdk.models.card import INPUT_NAME
from reidsdk.models.named import STARTER

PARTS = ("resize", "runtime", "pytorch", "accuracy", "memory")
CORES = len(os.sched_getaffinity(0))


def take_turns(
    rivals: Mapping[str, Callable[[], object]], seconds: float, turn: int = 1, rest: float = 0.0
) -> dict[str, NDArray[np.float64]]:
    """All of each rival's times, `turn` at a go. In `rest`, the last one's workers stop."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for work in rivals.values():
        work()
    end = time.perf_counter() + seconds
    while min(map(len, times.values())) < 3 or time.perf_counter() < end:
        for name, work in rivals.items():
            time.sleep(rest)
            for _ in range(turn):
                start = time.perf_counter()
                work()
                times[name].append(time.perf_counter() - start)
    return {name: np.array(each) for name, each in times.items()}


def scene(count: int, low: int = 60, high: int = 400) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """A 1080p BGR frame of real crops, and boxes whose heights are log-uniform in low..high."""
    random = np.random.default_rng(count)
    frame = random.integers(0, 256, (1080, 1920, 3), np.uint8)
    heights = np.geomspace(low, high, 2 * count + 1)[1::2].astype(int)
    widths = heights * 2 // 5
    lefts, tops = random.integers(0, 1920 - widths), random.integers(0, 1080 - heights)
    boxes = np.stack([lefts, tops, lefts + widths, tops + heights], axis=1)
    for (left, top, right, bottom), path in zip(boxes, find_images(SAMPLES), strict=False):
        person = cv2.resize(read_image(path), (right - left, bottom - top))
        frame[top:bottom, left:right] = person[..., ::-1]
    return frame, boxes


def resize(height: int, width: int, low: int, high: int, seconds: float) -> None:
    """OpenCV is spared the colour swap and the stacking that a real host would also need."""
    frame, boxes = scene(50, low, high)
    rgb, edges = frame[..., ::-1], boxes.astype(float)
    parts = [
        (slice(top, bottom), slice(left, right)) for left, top, right, bottom in boxes.tolist()
    ]

    def opencv(method: int) -> object:
        return [cv2.resize(frame[part], (width, height), interpolation=method) for part in parts]

    rivals = {
        "ours": partial(_core.crop_boxes, rgb, edges, height, width, 1),
        "linear": partial(opencv, cv2.INTER_LINEAR),
        "area": partial(opencv, cv2.INTER_AREA),
    }
    ours, linear, area = (np.median(each) for each in take_turns(rivals, seconds / 10).values())
    pillow = [
        Image.fromarray(rgb[p]).resize((width, height), Image.Resampling.BILINEAR) for p in parts
    ]
    error = np.abs(
        np.stack(pillow).astype(int) - _core.crop_boxes(rgb, edges, height, width)[0]
    ).max()
    print(
        f"boxes {low}-{high} high to {height}x{width}, one thread: {ours / 50 * 1e6:.1f} us a box, "
        f"{linear / ours:.2f}x INTER_LINEAR, {area / ours:.2f}x INTER_AREA, "
        f"at most {error} from Pillow"
    )


def runtime(model: Path, files: list[Path], seconds: float) -> None:
    """The bare runtime gets ready tensors, and its best batch size and threading counts."""
    embedder = reidsdk.Embedder(model)
    height, width = embedder.card.height, embedder.card.width
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    options.intra_op_num_threads = 1
    serial = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    pool = ThreadPoolExecutor(CORES)

    def bare_apart(crops: NDArray[np.uint8]) -> None:
        parts = np.split(crops, range(8, len(crops), 8))
        list(pool.map(lambda part: serial.run(None, {INPUT_NAME: part}), parts))

    def bare(crops: NDArray[np.uint8], batch: int) -> None:
        for start in range(0, len(crops), batch):
            session.run(None, {INPUT_NAME: crops[start : start + batch]})

    def compare(label: str, ours: Callable[[], object], crops: NDArray[np.uint8]) -> None:
        sizes = {min(len(crops), size) for size in (8, 16, 64)}
        rivals = {"ours": ours} | {str(size): partial(bare, crops, size) for size in sizes}
        if len(crops) > 8:
            rivals["a thread a batch"] = partial(bare_apart, crops)
        times = take_turns(
            rivals, seconds * max(1, len(crops) / 32), turn=max(1, 20 // len(crops)), rest=0.12
        )
        own, peer = times.pop("ours"), min(times.values(), key=lambda each: float(np.median(each)))
        shared = min(float(np.median(times[str(size)])) for size in sizes) / np.median(own)
        p50, p99, bare50, bare99 = 1e3 * np.ravel([np.percentile(t, [50, 99]) for t in (own, peer)])
        print(
            f"  {label}: {bare50 / p50:.2f} of the bare rate ({shared:.2f} of one session's), "
            f"{len(crops) / p50 * 1e3:.0f}/s; "
            f"p50 {p50:.1f} ms, p99 {p99:.1f} ms (bare {bare50:.1f}, {bare99:.1f}; {len(own)} runs)"
        )

    compare(f"{len(files)} files", partial(embedder.embed, files), load_crops(files, height, width))
    for count in (1, 10, 50):
        frame, boxes = scene(count)
        crops, _ = _core.crop_boxes(frame[..., ::-1], boxes, height, width)
        compare(f"1080p, {count} boxes", partial(embedder.embed_boxes, frame, boxes, "bgr"), crops)


def pytorch(network: Any, models: Mapping[str, Path], files: list[Path], seconds: float) -> None:
    """The peer does what torchreid's FeatureExtractor does, at the better of two batch sizes."""
    import torch
    from torchvision import transforms

    shape = network.architecture
    prepare = transforms.Compose(
        [
            transforms.Resize((shape.height, shape.width)),
            transforms.ToTensor(),
            transforms.Normalize([0.0] * 3, [1 / 255] * 3),  # the network takes 0..255
        ]
    )

    @torch.no_grad()
    def peer(batch: int) -> Any:
        parts = []
        for start in range(0, len(files), batch):
            pictures = [Image.open(path).convert("RGB") for path in files[start : start + batch]]
            parts.append(network.features(torch.stack([prepare(each) for each in pictures])))
        return torch.nn.functional.normalize(torch.cat(parts)).numpy()

    ours = {name: partial(reidsdk.Embedder(path).embed, files) for name, path in models.items()}
    peers = {str(batch): partial(peer, batch) for batch in (8, 32)}
    times = {name: np.median(t) for name, t in take_turns(ours | peers, seconds, rest=0.12).items()}
    best, expected = min(times[name] for name in peers), peer(8)
    for name, work in ours.items():
        print(
            f"  {name}: {best / times[name]:.2f}x PyTorch ({len(files) / times[name]:.1f} and "
            f"{len(files) / best:.1f} a second), cosine {(work() * expected).sum(1).min():.4f}"
        )


def accuracy(models: Mapping[str, Path], market: Dataset) -> None:
    for name, path in models.items():
        embedder = reidsdk.Embedder(path)
        report = reidsdk.evaluate(
            embedder.embed([crop.path for crop in market.query]),
            embedder.embed([crop.path for crop in market.gallery]),
            query_ids=[crop.person for crop in market.query],
            gallery_ids=[crop.person for crop in market.gallery],
            query_cameras=[crop.camera for crop in market.query],
            gallery_cameras=[crop.camera for crop in market.gallery],
        )
        print(f"  {name}: Rank-1 {100 * report.cmc[0]:.2f}, mAP {100 * report.mean_ap:.2f}")


def memory(model: Path, folder: Path) -> None:
    """The calls use the tests' tiny model: what a call keeps does not depend on the network."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from tiny_model import tiny_model

    def watch(label: str, count: int, step: Callable[[int], object]) -> None:
        sizes = []
        for number in range(1, count + 1):
            step(number)
            if number % (count // 5) == 0:
                gc.collect()
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                sizes.append(f"{pages * os.sysconf('SC_PAGE_SIZE') / 2**20:.1f}")
        print(f"resident MiB after each fifth of {count:,} {label}: {', '.join(sizes)}")

    def reopen(_: int) -> None:
        with reidsdk.Embedder(model) as embedder:
            embedder.embed_boxes(frame, boxes[:2], color="rgb")

    frame, boxes = scene(5, 40, 120)
    tiny = reidsdk.Embedder(tiny_model(folder / "tiny.onnx"))
    watch(
        "calls", 100_000, lambda number: tiny.embed_boxes(frame, boxes[: number % 5], color="rgb")
    )
    watch("opens and closes", 100, reopen)
    timer = "import time; t = time.perf_counter(); import reidsdk; print(time.perf_counter() - t)"
    seconds = float(subprocess.check_output([sys.executable, "-c", timer]))
    print(f"import reidsdk: {seconds * 1e3:.1f} ms")


def preset(name: str, starter: Path, market: Dataset, folder: Path) -> tuple[Any, dict[str, Path]]:
    """A preset's network, and its FP32 and INT8 models. INT8 is calibrated on training pictures."""
    import torch

    from reidsdk.deploy.export import export
    from reidsdk.training import PRESETS, Checkpoint, DualPyramidNetwork

    models = {"FP32": folder / f"{name}.onnx", "INT8": folder / f"{name}-int8.onnx"}
    if name == "starter":
        network, models["FP32"] = Checkpoint.load(starter).network, starter
    else:
        torch.manual_seed(0)
        network = DualPyramidNetwork(PRESETS[name].architecture)
        shape = network.architecture
        with torch.no_grad():  # batch norms that have seen pictures keep the vectors apart
            crops = load_crops(
                [crop.path for crop in market.train[::800]], shape.height, shape.width
            )
            torch.optim.swa_utils.update_bn([torch.from_numpy(crops)], network)
        if not models["FP32"].exists():
            export(Checkpoint(network), models["FP32"], metric=False)
    if not models["INT8"].exists():
        pictures = market.train[0].path.parent if name == "starter" else SAMPLES
        # No loss is refused, since `accuracy` is there to measure it.
        convert(*models.values(), precision="int8", target="cpu", crops=pictures, max_loss=2)
    return network.eval(), models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("market", type=Path)
    parser.add_argument("--only", default=",".join(PARTS), help="parts to run, with commas between")
    parser.add_argument("--presets", default="starter,paper")
    parser.add_argument("--starter", type=Path, default=STARTER, help="a model to use in its place")
    parser.add_argument("--seconds", type=float, default=10, help="the least time for a comparison")
    parser.add_argument("--keep", type=Path, help="keep the exported models here, and reuse them")
    options = parser.parse_args()
    parts = set(options.only.split(","))
    if unknown := parts - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}; there are {', '.join(PARTS)}")
    print(f"{CORES} cores, {_core.simd_level()}, ONNX Runtime {onnxruntime.__version__}")

    with tempfile.TemporaryDirectory() as scratch:
        if "memory" in parts:
            memory(options.starter, Path(scratch))
        if "resize" in parts:
            cv2.setNumThreads(1)
            for size in ((128, 64), (256, 128), (384, 128)):
                for heights in ((60, 400), (60, 120), (360, 440), (640, 760)):
                    resize(*size, *heights, options.seconds)
        if not parts & {"runtime", "pytorch", "accuracy"}:
            return
        market = read_dataset(options.market)
        for name in options.presets.split(","):
            files = [crop.path for crop in market.query[: 128 if name == "starter" else 32]]
            if name == "starter" and not parts & {"pytorch", "accuracy"}:
                runtime(options.starter, files, options.seconds)  # It needs no export.
                continue
            network, models = preset(name, options.starter, market, options.keep or Path(scratch))
            print(f"{name}, {network.architecture.height}x{network.architecture.width}")
            if "runtime" in parts:
                runtime(models["FP32"], files, options.seconds)
            if "pytorch" in parts:
                pytorch(network, models, files, options.seconds)
            if "accuracy" in parts and name == "starter":
                accuracy(models, market)


if __name__ == "__main__":
    main()
