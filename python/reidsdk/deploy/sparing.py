"""Chooses the layers that INT8 leaves in floats, when rounding all of them loses too much."""

import copy

import numpy as np
from numpy.typing import NDArray

from reidsdk.deploy.agreement import compare
from reidsdk.deploy.graph import PRODUCTS, Graph, Levels
from reidsdk.deploy.quantize import to_int8

# The network is judged in this many runs of layers. Fewer changes between floats and integers
# are also faster.
_PARTS = 10
_TRIAL_CROPS = 16


def spared(
    graph: Graph, levels: dict[str, Levels], target: str, crops: NDArray[np.uint8], aim: float
) -> set[str]:
    """The tensors of the parts that lose most, until the loss is under `aim` or half are spared."""
    crops = crops[:_TRIAL_CROPS]
    reference = graph.run(crops)

    def loss(floats: set[str]) -> float:
        trial = copy.deepcopy(graph)
        to_int8(trial, dict(levels), target, floats)
        return compare(reference, trial.run(crops)).loss

    floats: set[str] = set()
    if loss(floats) <= aim:
        return floats
    products = np.cumsum([node.op_type in PRODUCTS for node in graph.nodes])
    parts: list[set[str]] = [set() for _ in range(_PARTS)]
    for node, count in zip(graph.nodes, products, strict=True):
        parts[max(count - 1, 0) * _PARTS // max(products[-1], 1)].update(node.output)
    everything = set().union(*parts)
    parts = sorted(filter(None, parts), key=lambda part: -loss(everything - part))
    for part in parts[: len(parts) // 2]:
        floats |= part
        if loss(floats) <= aim:
            break
    return floats
