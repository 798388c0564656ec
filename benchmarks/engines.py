"""Times TensorRT engines beside the same network in PyTorch, and prints a Markdown table.

    python benchmarks/engines.py [MODEL.onnx] [--crops FOLDER]

MODEL is an FP32 model that `reidsdk export` wrote. Each time is the median of whole calls, from
uint8 crops in host memory to vectors in host memory. PyTorch runs in float16, channels last.
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from gpu import milliseconds
from numpy.typing import NDArray

from reidsdk import Embedder
from reidsdk.datasets import SAMPLES
from reidsdk.deploy.agreement import compare
from reidsdk.deploy.crops import choose_pictures
from reidsdk.deploy.engine import DEFAULT_MAX_BATCH, build_engine
from reidsdk.deploy.precision import convert
from reidsdk.embedding.images import load_crops
from reidsdk.models.named import STARTER
from reidsdk.training.checkpoint import Checkpoint

Run = Callable[[NDArray[np.uint8]], NDArray[np.float32]]
COUNTS = (1, 10, 64, 1024)


def in_pytorch(model: Path) -> Run:
    network = Checkpoint.load(model).network.to("cuda", memory_format=torch.channels_last).half()

    @torch.inference_mode()
    def run(crops: NDArray[np.uint8]) -> NDArray[np.float32]:
        parts = torch.from_numpy(crops).cuda().split(DEFAULT_MAX_BATCH)
        joined = torch.cat([network.features(part.half().permute(0, 3, 1, 2)) for part in parts])
        return torch.nn.functional.normalize(joined.float()).cpu().numpy()

    return run


def in_tensorrt(model: Path, precision: str, crops: Path, folder: Path) -> Run:
    if precision != "fp32":
        source, model = model, folder / f"{precision}.onnx"
        convert(
            source, model, precision=precision, target="tensorrt", crops=crops, max_loss=math.inf
        )
    build_engine(model, folder / f"{precision}.engine")
    return partial(Embedder(folder / f"{precision}.engine").embed_crops, color="rgb")


def row(name: str, run: Run, crops: NDArray[np.uint8], expected: NDArray[np.float32]) -> str:
    worst = compare(expected, run(crops)).min_cosine
    batches = [np.resize(crops, (count, *crops.shape[1:])) for count in COUNTS]
    times = [milliseconds(lambda batch=batch: run(batch)) for batch in batches]
    return f"| {name} | {' | '.join(f'{time:.2f}' for time in times)} | {worst:.6f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, default=STARTER)
    parser.add_argument("--crops", type=Path, default=SAMPLES)
    options = parser.parse_args()
    cpu = Embedder(options.model)
    crops = load_crops(choose_pictures(options.crops, 60, 1), cpu.card.height, cpu.card.width)
    expected = cpu.embed_crops(crops, color="rgb")
    print(f"{cpu.card.name} on {torch.cuda.get_device_name()}, milliseconds a call\n")
    print(f"| Crops | {' | '.join(map(str, COUNTS))} | Lowest cosine to the CPU |")
    print("|---" * (len(COUNTS) + 2) + "|")
    print(row("PyTorch FP16", in_pytorch(options.model), crops, expected))
    with tempfile.TemporaryDirectory() as folder:
        for precision in ("fp32", "fp16", "int8"):
            run = in_tensorrt(options.model, precision, options.crops, Path(folder))
            print(row(f"Engine {precision.upper()}", run, crops, expected))


if __name__ == "__main__":
    main()
