"""From a trained network to the one-file ONNX model, checked against PyTorch."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import ir, optimizer

from reidsdk.datasets import SAMPLES, Crop, Dataset, audit, read_dataset
from reidsdk.deploy.agreement import Agreement, compare
from reidsdk.embedding import Embedder
from reidsdk.embedding.images import load_crops, read_image
from reidsdk.errors import DatasetError, ModelError
from reidsdk.files import StrPath
from reidsdk.folders import find_images
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME
from reidsdk.models.onnx_package import with_card
from reidsdk.progress import Progress
from reidsdk.training.checkpoint import METADATA_KEY, Checkpoint, Provenance, describe
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.pictures import embed
from reidsdk.training.processes import choose_device
from reidsdk.training.sources import trained_part
from reidsdk.training.tuning import fit_metric

_OPSET = 18  # the oldest that PyTorch's exporter writes
_IR_VERSION = 8  # the oldest for that opset, so that older runtimes load the file
_NEIGHBOURS_KEPT = 0.99


def write_network(
    checkpoint: Checkpoint | Path,
    output: Path,
    *,
    name: str,
    data: StrPath | None,
    metric: bool,
    compact: bool,
    device: str | None,
    progress: Progress | None,
) -> Agreement:
    """Writes an FP32 model with its card, and raises if its output differs from PyTorch's."""
    if not isinstance(checkpoint, Checkpoint):
        checkpoint = Checkpoint.load(checkpoint)
    network, provenance = copy.deepcopy(checkpoint.network).eval(), checkpoint.provenance
    halved = {key: each for key, each in network.named_parameters() if compact and each.ndim > 1}
    for weight in halved.values():
        weight.data = weight.data.half().float()

    factor = None
    if metric and (data or provenance.source != ""):
        crops = _training_crops(data, provenance)
        factor = fit_metric(network.to(choose_device(device)), crops, progress).factor
    network.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]

    card = replace(Checkpoint(network, provenance).card(name), mahalanobis=factor)
    model = _graph(network)
    _store_as_half(model.graph, set(halved))
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(describe(network))})
    output.write_bytes(with_card(model, card).SerializeToString())
    return _check(network, output)


def _training_crops(data: StrPath | None, provenance: Provenance) -> tuple[Crop, ...]:
    source = data or provenance.source
    if source is None or not (data or Path(source).exists()):
        place = f"is no longer at {source}" if source else "this file does not name"
        raise DatasetError(
            f"the metric is fitted to the training data, which {place}; give --data, or --no-metric"
        )
    dataset = read_dataset(source, layout=None if data else provenance.layout, seed=provenance.seed)
    usable = audit(Dataset(dataset.name, dataset.train), read_image).usable
    if not usable.train:
        raise DatasetError(f"{source}: has no training pictures to fit the metric to")
    return trained_part(usable, provenance.held_out, provenance.seed).train


def _graph(network: DualPyramidNetwork) -> onnx.ModelProto:
    """Batch norms stay apart and weights keep their names, so that training can read them back.

    Every runtime folds the batch norms as it loads.
    """
    shape = network.architecture
    example = torch.zeros(2, shape.height, shape.width, 3, dtype=torch.uint8)
    with _quietly():
        program = torch.onnx.export(
            network,
            (example,),
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=_OPSET,
            dynamo=True,
            optimize=False,  # it would fold the batch norms, and merge equal weights
            verbose=False,
        )
    assert program is not None
    weights = set(program.model.graph.initializers.values())

    def may_fold(node: ir.Node) -> bool | None:
        return False if node.op_type != "Shape" and weights.intersection(node.inputs) else None

    # The exporter computes even a convolution's missing bias from the weights' shape.
    optimizer.fold_constants(program.model, onnx_shape_inference=True, should_fold=may_fold)
    optimizer.remove_unused_nodes(program.model)
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")  # stack traces, with this machine's paths
    graph.ClearField("value_info")
    model.ir_version = _IR_VERSION
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own deprecations, and logs each optional package that it lacks."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _store_as_half(graph: onnx.GraphProto, names: set[str]) -> None:
    """Stores the named weights as float16, each behind a cast that runtimes fold as they load."""
    for node in graph.node:
        node.input[:] = [f"{name}.float" if name in names else name for name in node.input]
    for tensor in graph.initializer:
        if tensor.name in names:
            half = onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(half, tensor.name))
            ends = [tensor.name], [f"{tensor.name}.float"]
            cast = onnx.helper.make_node("Cast", *ends, ends[1][0], to=onnx.TensorProto.FLOAT)
            graph.node.insert(1, cast)


def _check(network: DualPyramidNetwork, path: Path) -> Agreement:
    shape = network.architecture
    crops = load_crops(find_images(SAMPLES)[::2], shape.height, shape.width)
    wanted = embed(network, [crops]).numpy()
    if not np.ptp(wanted, axis=0).max() > 1e-6:
        raise ModelError("the network gives every crop the same vector, or NaN; train it again")
    embedder = Embedder(path, threads=torch.get_num_threads())
    agreement = compare(wanted, embedder.embed_crops(crops, color="rgb"))
    embedder.close()
    # Vectors that all but coincide pass any test of cosines, so rankings are compared too.
    if not agreement.within("fp32") or agreement.neighbours_kept < _NEIGHBOURS_KEPT:
        raise ModelError(
            f"the exported model differs from PyTorch, so none is written: {agreement}"
        )
    return agreement
