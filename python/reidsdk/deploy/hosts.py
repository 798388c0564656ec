"""The files that NVIDIA's DeepStream and Triton load.

Each is given ONNX and builds its own engine, since a plan loads only in the version of TensorRT
that made it.
"""

import json
import os
import re
import zlib
from pathlib import Path

from reidsdk.calibration.cards import inheriting
from reidsdk.errors import InputError, ModelError
from reidsdk.files import replacing
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME, ModelCard
from reidsdk.models.onnx_file import read_card
from reidsdk.models.onnx_package import load_model, onnx, with_card

_SIGNATURE = "# Written by reidsdk export"

_NVINFER = """\
{signature}
# A secondary nvinfer. It attaches each object's unit vector as tensor metadata.
[property]
gpu-id=0
gie-unique-id=2
process-mode=2
network-type=100
output-tensor-meta=1
# To embed people alone, give your detector's number for them:
#operate-on-class-ids=0

onnx-file={file}
model-engine-file={file}_b32_gpu0_fp32.engine
batch-size=32
# The precision is the graph's own, {card.precision}, so the builder is given none.
network-mode=0
{typing}
# The model takes RGB from 0 to 255, stretched to its size, and normalises for itself.
infer-dims=3;{card.height};{card.width}
model-color-format=0
net-scale-factor=1.0
offsets=0.0;0.0;0.0
maintain-aspect-ratio=0
scaling-filter=1
scaling-compute-hw=1
"""

# The motion settings are Deep SORT's (Wojke et al., 2017).
_TRACKER = """\
%YAML:1.0
{signature}
# An NvDeepSORT tracker, for nvtracker's ll-config-file. The ReID section describes the model, and
# can go into any other tracker's file. The sections before it are a starting point to tune.
BaseConfig:
  minDetectorConfidence: 0.3

TargetManagement:
  maxTargetsPerStream: 150
  minIouDiff4NewTarget: 0.7
  probationAge: 3
  maxShadowTrackingAge: 30
  earlyTerminationAge: 1

TrajectoryManagement:
  useUniqueID: 0

DataAssociator:
  dataAssociatorType: 0
  associationMatcherType: 1
  checkClassMatch: 1
  thresholdMahalanobis: 9.4877
  minMatchingScore4Iou: 0.3
  minMatchingScore4ReidSimilarity: 0.5
  matchingScoreWeight4Iou: 0.5
  matchingScoreWeight4ReidSimilarity: 0.5
  tentativeDetectorConfidence: 0.5
  minMatchingScore4TentativeIou: 0.3

StateEstimator:
  stateEstimatorType: 2
  noiseWeightVar4Loc: 0.05
  noiseWeightVar4Vel: 0.00625
  useAspectRatio: 1

ReID:
  reidType: 1
  batchSize: 100
  workspaceSize: 1000
  reidFeatureSize: {card.dimension}
  reidHistorySize: 100
  inferDims: [3, {card.height}, {card.width}]
  networkMode: {mode}
  inputOrder: 0
  colorFormat: 0
  offsets: [0.0, 0.0, 0.0]
  netScaleFactor: 1.0
  keepAspc: 0
  addFeatureNormalization: 1
  outputReidTensor: 1
  onnxFile: {path}
  modelEngineFile: {engine}
"""

_TRITON = """\
{signature}
# Send RGB crops, resized bilinearly to the size below. The vectors have unit length.
backend: "onnxruntime"
max_batch_size: {batch}
input [ {{ name: "{input}", data_type: TYPE_UINT8, dims: [ {card.height}, {card.width}, 3 ] }} ]
output [ {{ name: "{output}", data_type: TYPE_FP32, dims: [ {card.dimension} ] }} ]
dynamic_batching {{ }}
"""
_TRITON_BATCH = 64
_TRITON_ON_CPU = "instance_group [ { kind: KIND_CPU } ]\n"
# Without the profile, TensorRT builds again whenever a batch is larger or smaller than any so far.
_TRITON_ON_GPU = """\
optimization {{ execution_accelerators {{ gpu_execution_accelerator [ {{
  name: "tensorrt"
  parameters {{ key: "precision_mode" value: "{precision}" }}
  parameters {{ key: "trt_profile_min_shapes" value: "{input}:1x{crop}" }}
  parameters {{ key: "trt_profile_opt_shapes" value: "{input}:{batch}x{crop}" }}
  parameters {{ key: "trt_profile_max_shapes" value: "{input}:{batch}x{crop}" }}
}} ] }} }}
"""


def for_deepstream(model: Path, full: Path, folder: Path) -> tuple[Path, ...]:
    """Writes `model` for nvinfer, and its FP32 source `full` for the tracker; returns the files.

    The tracker cannot keep to a graph's own types, so there TensorRT chooses what to lower.
    """
    card = read_card(model)
    lowered = card.precision != "fp32"
    graphs = [_taking_planes(each, card) for each in ([model, full] if lowered else [model])]
    # DeepStream reuses any engine that is named after the model, so a new graph needs a new name.
    files = [folder / f"{_plain(card.name)}-{zlib.crc32(each):08x}.onnx" for each in graphs]
    tracked = files[-1].resolve()  # the tracker does not look beside its configuration
    nvinfer = _NVINFER.format(
        signature=_signature(card),
        card=card,
        file=files[0].name,
        typing="strongly-typed=1\n" if lowered else "",
    )
    engine = f"{tracked}_b100_gpu0_{'fp16' if lowered else 'fp32'}.engine"
    tracker = _TRACKER.format(
        signature=_signature(card),
        card=card,
        mode=int(lowered),
        path=json.dumps(str(tracked), ensure_ascii=False),
        engine=json.dumps(engine, ensure_ascii=False),
    )
    configurations = {folder / "nvinfer.txt": nvinfer, folder / "tracker.yml": tracker}
    return _write(dict(zip(files, graphs, strict=True)), configurations)


def for_triton(model: Path, repository: Path) -> tuple[Path, ...]:
    """Adds `model` to a model repository under its card's name; returns it and its settings."""
    card = read_card(model)
    folder = repository / _plain(card.name)
    file, configuration = folder / "1" / "model.onnx", folder / "config.pbtxt"
    if file.exists() and not configuration.exists():
        raise InputError(f"{folder}: it holds another model; move it, or give another folder")
    values = {"input": INPUT_NAME, "batch": _TRITON_BATCH}
    text = _TRITON.format(signature=_signature(card), card=card, output=OUTPUT_NAME, **values)
    if card.target == "cpu":
        text += _TRITON_ON_CPU
    else:
        crop = f"{card.height}x{card.width}x3"
        text += _TRITON_ON_GPU.format(precision=card.precision.upper(), crop=crop, **values)
    graph = with_card(_safe_in_half(load_model(model)), inheriting(card, file))
    return _write({file: graph.SerializeToString()}, {configuration: text})


def _plain(name: str) -> str:
    """A card's name, fit for a file and for an address."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name)[:100].strip("-") or "reid"


def _signature(card: ModelCard) -> str:
    return f"{_SIGNATURE}, for {_plain(card.name)} with fingerprint {_plain(card.fingerprint)}."


def _write(graphs: dict[Path, bytes], configurations: dict[Path, str]) -> tuple[Path, ...]:
    for path in configurations:
        if path.exists() and _SIGNATURE.encode() not in path.read_bytes():
            raise InputError(f"{path}: reidsdk did not write it; move it, or give another folder")
    files = graphs | {path: os.fsencode(text) for path, text in configurations.items()}
    for path, content in files.items():
        with replacing(path, personal=False) as partial:
            partial.write_bytes(content)
    return tuple(files)


def _taking_planes(path: Path, card: ModelCard) -> bytes:
    """The model with a float (N, 3, height, width) input, since DeepStream writes only floats."""
    model = _safe_in_half(load_model(path))
    graph, make, float32 = model.graph, onnx.helper.make_node, onnx.TensorProto.FLOAT
    readers = [node for node in graph.node if INPUT_NAME in node.input]
    for node in readers:
        if node.op_type != "Cast" or node.attribute[-1].i != float32:
            raise ModelError(f"{path}: its graph does not start with a cast; wrap it again")
        # TensorRT cancels this against the graph's own transpose.
        node.CopyFrom(make("Transpose", [INPUT_NAME], node.output, perm=[0, 2, 3, 1]))
    shape: list[str | int] = ["batch", 3, card.height, card.width]
    graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info(INPUT_NAME, float32, shape))
    del model.metadata_props[:]  # the card would describe another input
    return bytes(model.SerializeToString())


def _safe_in_half(model: onnx.ModelProto) -> onnx.ModelProto:
    """Divides each raw vector by its largest value, ahead of the scaling to unit length.

    A host's FP16 mode may lower any layer, and a squared length overflows float16.
    """
    graph, make = model.graph, onnx.helper.make_node
    last = next(node for node in graph.node if OUTPUT_NAME in node.output)
    raw = last.input[0]
    readers = [place for place, node in enumerate(graph.node) if raw in node.input]
    if last.op_type != "Div" or graph.node[readers[0]].op_type != "ReduceL2":
        return model
    peak = make("ReduceMax", [f"{raw}/size", *graph.node[readers[0]].input[1:]], [f"{raw}/peak"])
    peak.attribute.extend(graph.node[readers[0]].attribute)  # the same axes, in this opset's form
    for place in readers:
        inputs = graph.node[place].input
        inputs[:] = [f"{raw}/scaled" if name == raw else name for name in inputs]
    size = make("Abs", [raw], [f"{raw}/size"])
    for node in (make("Div", [raw, f"{raw}/peak"], [f"{raw}/scaled"]), peak, size):
        graph.node.insert(readers[0], node)
    return model
