"""Crops a second of the named models, beside Intel's 0277 in OpenVINO, in one run.

    python benchmarks/models.py FOLDER_OF_CROPS

reidsdk reads and resizes the files as it goes. OpenVINO is given its input ready in memory, and
runs one request for each core.
"""

import sys
from functools import partial

import numpy as np
import openvino
from timing import race

from reidsdk import Embedder
from reidsdk.embedding.images import load_crops
from reidsdk.folders import find_images
from reidsdk.models.named import MODELS


def in_openvino(precision, crops):
    settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "THROUGHPUT"}
    model = openvino.Core().compile_model(MODELS["intel-0277"].files[0].path, "CPU", settings)
    queue = openvino.AsyncInferQueue(model)
    planes = np.ascontiguousarray(crops[..., ::-1].transpose(0, 3, 1, 2), np.float32)

    def run():
        for each in planes:
            queue.start_async(each[None])
        queue.wait_all()

    return run


def main():
    paths = find_images(sys.argv[1])[:192]
    calls = {name: partial(Embedder(name).embed, paths) for name in MODELS if MODELS[name].card}
    crops = load_crops(paths, 256, 128)
    calls |= {f"0277 in OpenVINO, {each}": in_openvino(each, crops) for each in ("f32", "bf16")}
    for name, seconds in race(calls)[0].items():
        print(f"{name:<26}{len(paths) / seconds:6.0f}")


if __name__ == "__main__":
    main()
