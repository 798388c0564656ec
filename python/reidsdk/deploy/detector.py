"""What building an engine needs to know of a detector, whose model file has no card."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reidsdk.deploy.crops import choose_pictures
from reidsdk.embedding.backends.onnx_runtime import cpu_session, open_session
from reidsdk.embedding.images import load_crops
from reidsdk.errors import ModelError
from reidsdk.models.engine_file import DetectorCard, Port

_OUTPUTS = ["boxes", "scores"]
_PEOPLE_ACROSS = (3, 4, 6, 8)
# How far FP16 may move a score, and an edge as a share of the frame.
_SCORE_TOLERANCE, _EDGE_TOLERANCE = 0.05, 0.01
_LIKELY = 0.1  # The boxes of lower scores are never used.


def detector_card(model: Path) -> DetectorCard | None:
    """Describes a graph from float planes to `boxes` and `scores`. Any other file gives None."""
    try:
        session = open_session(model)
    except ModelError:
        return None
    source, *others = session.get_inputs()
    if others or sorted(each.name for each in session.get_outputs()) != _OUTPUTS:
        return None
    shape = (1, *source.shape[1:])
    if source.type != "tensor(float)" or not all(isinstance(side, int) for side in shape):
        raise ModelError(f"{model}: it takes {source.type} {source.shape}, not floats of one size")
    results = session.run(_OUTPUTS, {source.name: np.zeros(shape, np.float32)})
    outputs = [
        Port(name, result.shape, result.dtype.name)
        for name, result in zip(_OUTPUTS, results, strict=True)
    ]
    return DetectorCard(model.stem, "fp32", (Port(source.name, shape), *outputs))


def halve_detector(model: Path, card: DetectorCard) -> bytes:
    """The detector's graph in FP16. Raises `ModelError` if that changes what it finds."""
    from reidsdk.deploy.graph import Graph
    from reidsdk.deploy.half import to_half
    from reidsdk.models.onnx_package import load_model

    source = card.ports[0]
    scenes = _scenes(*source.shape[2:])
    graph = Graph(load_model(model))
    to_half(graph, graph.measure(scenes[::2], None))
    half: bytes = graph.to_model().SerializeToString()

    def outputs(graph: Path | bytes) -> list[NDArray[Any]]:
        session = cpu_session(graph)
        runs = [session.run(_OUTPUTS, {source.name: scene[None]}) for scene in scenes[1::2]]
        return [np.concatenate(each) for each in zip(*runs, strict=True)]

    (boxes, scores), (half_boxes, half_scores) = outputs(model), outputs(half)
    score = np.abs(half_scores - scores).max()
    edge = np.abs(half_boxes - boxes)[scores[..., -1] >= _LIKELY].max(initial=0)
    if not (score <= _SCORE_TOLERANCE and edge <= _EDGE_TOLERANCE):
        raise ModelError(
            f"{model}: FP16 moves its scores by {score:.2g} and its boxes by {edge:.2g} of the "
            "frame; leave --precision out"
        )
    return half


def _scenes(height: int, width: int) -> NDArray[np.float32]:
    """BGR planes of the sample people, side by side at several sizes."""
    pictures = choose_pictures(None, sum(_PEOPLE_ACROSS), 1)
    scenes = np.full((len(_PEOPLE_ACROSS), height, width, 3), 128, np.float32)
    for scene, count in zip(scenes, _PEOPLE_ACROSS, strict=True):
        wide = width // count
        tall = min(height, 2 * wide)
        people, pictures = load_crops(pictures[:count], tall, wide), pictures[count:]
        scene[-tall:, : wide * count] = np.hstack(list(people))
    return np.ascontiguousarray(scenes[..., ::-1].transpose(0, 3, 1, 2))
