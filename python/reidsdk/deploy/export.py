"""From a trained network to the one-file ONNX model, checked against PyTorch."""

import copy
import io
import json
import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import torch

from reidsdk.datasets import SAMPLES, Crop, Dataset, audit, read_dataset
from reidsdk.deploy.agreement import Agreement, compare
from reidsdk.embedding import Embedder
from reidsdk.embedding.images import load_crops, read_image
from reidsdk.errors import DatasetError, ModelError
from reidsdk.files import replacing
from reidsdk.folders import find_images
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME, ModelCard
from reidsdk.models.onnx_package import with_card
from reidsdk.progress import Progress
from reidsdk.training.checkpoint import METADATA_KEY, Checkpoint, Provenance, describe
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.pictures import embed
from reidsdk.training.processes import choose_device
from reidsdk.training.sources import trained_part
from reidsdk.training.tuning import fit_metric

OPSET = 17
_NEIGHBOURS_KEPT = 0.99


@dataclass(frozen=True)
class Exported:
    """The model's card, and how closely ONNX Runtime matches PyTorch on real crops."""

    card: ModelCard
    agreement: Agreement


def export(
    checkpoint: Checkpoint | str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    metric: bool = True,
    name: str | None = None,
    compact: bool = False,
    device: str | None = None,
    progress: Progress | None = None,
) -> Exported:
    """Writes an FP32 model with its card, or nothing if its output differs from PyTorch's.

    With `metric`, the Mahalanobis metric is fitted on `device` to the training pictures of `data`,
    by default the data set that was trained on. `compact` stores weights as float16, which halves
    the file; it still computes in float32. The model can be fine-tuned like a checkpoint.
    """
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

    card = replace(
        Checkpoint(network, provenance).card(name or Path(output).stem), mahalanobis=factor
    )
    model = _graph(network)
    _store_as_half(model.graph, set(halved))
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(describe(network))})
    with replacing(output, personal=False) as partial:
        partial.write_bytes(with_card(model, card).SerializeToString())
        return Exported(card, _check(network, partial))


def _training_crops(
    data: str | os.PathLike[str] | None, provenance: Provenance
) -> tuple[Crop, ...]:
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
    written = io.BytesIO()
    # The tracing exporter is twenty times as fast as the one built on torch.export. Its warnings
    # say that it is the older one, and that it takes shapes as fixed, which they are.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (example,),
            written,  # type: ignore[arg-type]
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            dynamic_axes={INPUT_NAME: {0: "batch"}, OUTPUT_NAME: {0: "batch"}},
            opset_version=OPSET,
            dynamo=False,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,  # or equal weights would be merged under one name
        )
    model = onnx.load_model_from_string(written.getvalue())
    del model.graph.input[1:]
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = network.dimension
    return model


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
