"""The files that NVIDIA's DeepStream and Triton load.

Each is given ONNX and builds its own engine, since a plan loads only in the version of TensorRT
that made it. Their configurations are in `templates/`, as Python format strings.
"""

import json
import os
import re
import zlib
from pathlib import Path

from reidsdk.calibration.cards import inheriting
from reidsdk.errors import InputError, ModelError
from reidsdk.files import write_whole
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME, ModelCard
from reidsdk.models.onnx_file import read_card
from reidsdk.models.onnx_package import load_model, onnx, with_card

_SIGNATURE = "# Written by reidsdk export"


_TRITON_BATCH = 64
_TRITON_ON_CPU = "instance_group [ { kind: KIND_CPU } ]\n"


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
    typing = "strongly-typed=1\n" if lowered else ""
    nvinfer = _filled("nvinfer.txt", card, file=files[0].name, typing=typing)
    engine = f"{tracked}_b100_gpu0_{'fp16' if lowered else 'fp32'}.engine"
    tracker = _filled(
        "tracker.yml",
        card,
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
    text = _filled("triton.pbtxt", card, output=OUTPUT_NAME, **values)
    if card.target == "cpu":
        text += _TRITON_ON_CPU
    else:
        crop = f"{card.height}x{card.width}x3"
        text += _filled(
            "triton-gpu.pbtxt", card, precision=card.precision.upper(), crop=crop, **values
        )
    graph = with_card(_safe_in_half(load_model(model)), inheriting(card, file))
    return _write({file: graph.SerializeToString()}, {configuration: text})


def _plain(name: str) -> str:
    """A card's name, fit for a file and for an address."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name)[:100].strip("-") or "reid"


def _filled(template: str, card: ModelCard, **values: object) -> str:
    text = (Path(__file__).parent / "templates" / template).read_text("utf-8")
    signed = f"{_SIGNATURE}, for {_plain(card.name)} with fingerprint {_plain(card.fingerprint)}."
    return text.format(signature=signed, card=card, **values)


def _write(graphs: dict[Path, bytes], configurations: dict[Path, str]) -> tuple[Path, ...]:
    for path in configurations:
        if path.exists() and _SIGNATURE.encode() not in path.read_bytes():
            raise InputError(f"{path}: reidsdk did not write it; move it, or give another folder")
    files = graphs | {path: os.fsencode(text) for path, text in configurations.items()}
    for path, content in files.items():
        write_whole(path, content, personal=False)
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
