"""A real model file small enough to build in every test: a convolution, pooling and a product."""

import hashlib
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME, ModelCard
from reidsdk.models.onnx_package import with_card


def tiny_model(path, *, height=32, width=16, dimension=24, seed=0, **card_fields):
    """Writes a model whose vectors depend on colours and where they are; returns `path`.

    Sides are multiples of 8. Another `seed` gives other weights and another fingerprint.
    """
    random = np.random.default_rng(seed)
    features = 8 * (height // 8) * (width // 8)
    head = random.normal(size=(features, dimension))
    constants = {
        "mean": np.array(127.5),
        "scale": np.array(1 / 64),
        "kernel": random.normal(size=(8, 3, 3, 3)) / 5,
        "bias": random.normal(size=8) / 10,
        "head": head - head.mean(axis=0),
    }
    node = helper.make_node
    graph = helper.make_graph(
        [
            node("Cast", [INPUT_NAME], ["floats"], to=TensorProto.FLOAT),
            node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2]),
            node("Sub", ["planes", "mean"], ["centred"]),
            node("Mul", ["centred", "scale"], ["scaled"]),
            node("Conv", ["scaled", "kernel", "bias"], ["map"], pads=[1] * 4, strides=[2, 2]),
            node("Relu", ["map"], ["active"]),
            node("AveragePool", ["active"], ["pooled"], kernel_shape=[4, 4], strides=[4, 4]),
            node("Flatten", ["pooled"], ["flat"]),
            node("MatMul", ["flat", "head"], ["raw"]),
            node("ReduceL2", ["raw"], ["length"], axes=[1]),
            node("Div", ["raw", "length"], [OUTPUT_NAME]),
        ],
        "tiny",
        [helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, ["batch", height, width, 3])],
        [helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.FLOAT, ["batch", dimension])],
        [numpy_helper.from_array(v.astype(np.float32), name) for name, v in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    fingerprint = hashlib.sha256(graph.SerializeToString()).hexdigest()[:16]
    card = replace(ModelCard("tiny", fingerprint, height, width, dimension), **card_fields)
    path.write_bytes(with_card(model, card).SerializeToString())
    return path
