import collections
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from reidsdk import Embedder
from reidsdk.datasets import SAMPLES
from reidsdk.deploy.agreement import compare
from reidsdk.deploy.crops import choose_pictures
from reidsdk.deploy.graph import Graph
from reidsdk.deploy.integer_forms import to_integer_forms
from reidsdk.deploy.precision import convert
from reidsdk.embedding.backends.onnx_runtime import onnxruntime, session_options
from reidsdk.embedding.images import load_crops
from reidsdk.errors import ImageError, InputError, ModelError
from reidsdk.models.card import INPUT_NAME, OUTPUT_NAME, ModelCard
from reidsdk.models.named import STARTER
from reidsdk.models.onnx_file import read_card
from reidsdk.models.onnx_package import with_card
from tiny_model import tiny_model

PICTURES = choose_pictures(None, 100, 1)
CROPS = load_crops(PICTURES, 32, 16)
KINDS = [("fp16", None), ("int8", "cpu"), ("int8", "tensorrt")]


class Network:
    """Builds a model from 32x16 crops, one node a call. Arrays become constants."""

    def __init__(self, opset=17):
        self.nodes, self.constants, self.opset = [], [], opset
        self.random = np.random.default_rng(0)
        planes = self("Transpose", self("Cast", INPUT_NAME, to=1), perm=[0, 3, 1, 2])
        self.pixels = self("Div", self("Sub", planes, np.full((3, 1, 1), 120)), np.array(60))

    def __call__(self, kind, *inputs, **settings):
        name, inputs = f"{kind}{len(self.nodes)}", list(inputs)
        for place, value in enumerate(inputs):
            if not isinstance(value, str):
                inputs[place] = f"{name}.{place}"
                self.constants.append(numpy_helper.from_array(np.float32(value), inputs[place]))
        self.nodes.append(helper.make_node(kind, inputs, [name], **settings))
        return name

    def conv(self, source, inputs, outputs, size=1, group=1, gain=1, bias=True, **settings):
        kernel = self.random.normal(size=(outputs, inputs // group, size, size))
        kernel = (kernel.T * gain).T / np.sqrt(kernel[0].size)
        offsets = [self.random.normal(size=outputs) * gain / 10] * bias
        return self("Conv", source, kernel, *offsets, pads=[size // 2] * 4, group=group, **settings)

    def swish(self, source):
        return self("Mul", source, self("HardSigmoid", source, alpha=1 / 6))

    def save(self, path, last, channels):
        pooled = self("Flatten", self("AveragePool", last, kernel_shape=[4, 4], strides=[4, 4]))
        head = self.random.normal(size=(channels, 32, 24))
        raw = self("MatMul", pooled, (head - head.mean(axis=1, keepdims=True)).reshape(-1, 24))
        self.nodes.append(helper.make_node("LpNormalization", [raw], [OUTPUT_NAME], axis=1))
        crops = helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, ["N", 32, 16, 3])
        vectors = helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.FLOAT, ["N", 24])
        graph = helper.make_graph(self.nodes, "net", [crops], [vectors], self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        onnx.save(with_card(model, ModelCard("net", "f00d", 32, 16, 24)), path)
        return path


def mixed(path, opset=17):
    """Every pattern that has a rule of its own, with faint channels ahead of depthwise layers."""
    net, faint = Network(opset), np.geomspace(0.03, 3, 40)
    stem = net("Relu", net.conv(net.pixels, 3, 16, 3))
    wide = net.swish(net.conv(stem, 16, 40, gain=faint))
    deep = net.swish(net.conv(wide, 40, 40, 3, group=40, gain=1 / faint))
    gate = net("Sigmoid", net.conv(net("ReduceMean", deep, axes=[2, 3]), 40, 40))
    block = net.conv(net("Mul", deep, gate), 40, 40, bias=False)
    summed = net("Relu", net("Add", net.conv(block, 40, 40, 3, group=4), block))
    capped = net("Clip", net.conv(summed, 40, 40, gain=9), np.array(0), np.array(6))
    active = net("Relu", net.conv(capped, 40, 40, gain=faint))
    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    branches = [
        net.conv(active, 40, 40, 3, group=40, gain=1 / faint, bias=False),
        net("AveragePool", capped, count_include_pad=1, **window),
        net("AveragePool", capped, **window),
        net("MaxPool", capped, **window),
    ]
    return net.save(path, net("Concat", *branches, axis=1), 160)


def run(model, crops, optimised=False, save_to=""):
    """Unoptimised, each node computes what the ONNX standard says, in floats."""
    options, level = session_options(1), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = level.ORT_ENABLE_ALL if optimised else level.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(save_to)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return session.run(None, {INPUT_NAME: crops})[0]


def nodes_with_types(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    types = {each.name: each.type.tensor_type.elem_type for each in graph.value_info}
    return [(node.op_type, types.get(node.output[0])) for node in graph.node]


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(("precision", "target"), KINDS)
def test_a_converted_model_gives_nearly_the_same_vectors(tmp_path, precision, target, opset):
    source, output, reports = mixed(tmp_path / "a.onnx", opset), tmp_path / "b.onnx", []
    options = {"precision": precision, "target": target, "crops": SAMPLES}
    agreement = convert(source, output, **options, progress=lambda *each: reports.append(each))
    onnx.checker.check_model(output, full_check=True)
    found = compare(run(source, CROPS), Embedder(output).embed_crops(CROPS, color="rgb"))
    assert 0 < found.loss < (1e-5 if precision == "fp16" else 1e-2)
    assert agreement.crops == len(CROPS) // 2 and 0.3 < agreement.loss / found.loss < 3
    assert reports == sorted(reports) and reports[-1][0] == reports[-1][1]
    assert read_card(output).summary() == read_card(source).summary() | {
        "precision": precision,
        "target": target,
    }


def test_the_starter_in_cpu_int8_is_accepted_and_runs_in_integers(tmp_path):
    convert(STARTER, tmp_path / "a.onnx", precision="int8", target="cpu", crops=SAMPLES)
    before, after = read_card(STARTER), read_card(tmp_path / "a.onnx")
    assert after.fingerprint == before.fingerprint
    np.testing.assert_array_equal(after.mahalanobis, before.mahalanobis)
    crops = load_crops(PICTURES[:1], after.height, after.width)
    run(tmp_path / "a.onnx", crops, optimised=True, save_to=tmp_path / "fused.onnx")
    kinds = collections.Counter(n.op_type for n in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert kinds["QLinearConv"] > 60 and kinds["DequantizeLinear"] < 10


def test_integer_forms_change_no_result(tmp_path):
    graph = Graph(onnx.load(mixed(tmp_path / "a.onnx")))
    levels = graph.measure(CROPS[:8], None)
    to_integer_forms(graph, levels, set())
    kinds = collections.Counter(node.op_type for node in graph.nodes)
    assert (kinds["HardSigmoid"], kinds["ReduceMean"], kinds["AveragePool"]) == (0, 0, 1)
    assert sum(seen.shape[:2] == (1, 48) for seen in levels.values()) == 10
    found = run(graph.to_model().SerializeToString(), CROPS)
    np.testing.assert_allclose(found, run(tmp_path / "a.onnx", CROPS), atol=1e-5)
    for name, seen in graph.measure(CROPS[:8], None).items():
        if name in levels and not name.startswith(("Sigmoid", "HardSigmoid")):  # idle at 0.5
            np.testing.assert_allclose(levels[name].high, seen.high, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
def test_the_largest_products_do_not_saturate(tmp_path, target):
    net = Network()
    bright = net("Relu", net("Conv", net.pixels, np.full((64, 3, 1, 1), 0.1), np.ones(64)))
    total = net("Conv", bright, np.ones((64, 64, 1, 1)))
    source = net.save(tmp_path / "a.onnx", net.conv(total, 64, 64), 64)
    convert(source, tmp_path / "b.onnx", precision="int8", target=target, crops=SAMPLES)
    found = Embedder(tmp_path / "b.onnx").embed_crops(CROPS, color="rgb")
    assert compare(run(source, CROPS), found).loss < 1e-2


def test_tensorrt_gets_signed_symmetric_values_and_float_biases(tmp_path):
    path = mixed(tmp_path / "a.onnx")
    convert(path, path, precision="int8", target="tensorrt", crops=SAMPLES)
    graph = onnx.load(path).graph
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("izeLinear")]
    assert zeros and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    assert not any(each.dtype == np.int32 for each in constants.values())


@pytest.mark.parametrize("gain", [1, 1e5, 1e-6])
def test_fp16_leaves_what_it_cannot_hold_in_fp32(tmp_path, gain):
    net = Network()
    extreme = net("Relu", net.conv(net.conv(net.pixels, 3, 8), 8, 8, gain=gain))
    last = net.conv(net("Mul", extreme, np.array(1 / gain)), 8, 8)
    path = net.save(tmp_path / "a.onnx", last, 8)
    convert(path, path, precision="fp16")
    nodes = nodes_with_types(path)
    half, middle = TensorProto.FLOAT16, TensorProto.FLOAT16 if gain == 1 else TensorProto.FLOAT
    assert [kind for op, kind in nodes if op == "Conv"] == [half, middle, half]
    assert nodes[-2] == ("Cast", TensorProto.FLOAT)  # the norm is taken in float32


def test_a_model_that_loses_too_much_is_refused_and_nothing_is_written(tmp_path):
    net = Network()
    loud = net("Conv", net.pixels, net.random.normal(size=(8, 3, 1, 1)), np.full(8, 3000))
    for _ in range(4):  # more such layers than may be left in floats
        turn = np.linalg.qr(net.random.normal(size=(8, 8)))[0]
        loud = net("Conv", loud, turn[..., None, None], 3000 - 3000 * turn.sum(1))
    kernel = net.random.normal(size=(8, 8, 1, 1))
    path = net.save(
        tmp_path / "a.onnx", net("Conv", loud, kernel, -3000 * kernel.sum((1, 2, 3))), 8
    )
    before = path.read_bytes()
    with pytest.raises(ModelError, match=r"loses too much in int8.*--max-loss"):
        convert(path, path, precision="int8", target="tensorrt", crops=SAMPLES)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "'int4'"),
        ({"precision": "fp32"}, "nothing to do"),
        ({"precision": "int8", "crops": SAMPLES}, "--target cpu"),
        ({"precision": "int8", "target": "gpu", "crops": SAMPLES}, "'gpu'"),
        ({"precision": "int8", "target": "cpu"}, "--crops"),
        ({"precision": "fp16", "crops": PICTURES[0].parent}, "at least 32"),
        ({"precision": "fp16", "crops": SAMPLES / "absent"}, "absent"),
        ({"precision": "fp16", "max_loss": np.nan}, "max_loss is nan"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        convert(tiny_model(tmp_path / "a.onnx"), tmp_path / "b.onnx", **options)


def test_a_converted_model_is_not_converted_again(tmp_path):
    with pytest.raises(ModelError, match="fp16 already"):
        convert(tiny_model(tmp_path / "a.onnx", precision="fp16"), tmp_path / "b", precision="fp16")


def test_a_damaged_crop_is_named(tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "crops")
    (tmp_path / "crops" / "broken.jpg").write_text("no picture")
    with pytest.raises(ImageError, match="broken"):
        convert(mixed(tmp_path / "a"), tmp_path / "b", precision="fp16", crops=tmp_path / "crops")


def test_torch_is_not_needed(tmp_path):
    code = (
        "import sys; from reidsdk.deploy.precision import convert;"
        "convert(sys.argv[1], sys.argv[1], precision='fp16'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tiny_model(tmp_path / "a.onnx")], check=True)


@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
def test_one_layer_that_cannot_be_rounded_is_left_in_floats(tmp_path, target):
    net = Network()
    maps = net("Relu", net.conv(net.pixels, 3, 40))
    loud = net("Conv", maps, net.random.normal(size=(40, 40, 1, 1)) / 6, np.full(40, 300))
    kernel = net.random.normal(size=(40, 40, 1, 1)) / 6
    maps = net("Conv", loud, kernel, -300 * kernel.sum((1, 2, 3)))
    for _ in range(5):
        maps = net("Relu", net.conv(maps, 40, 40))
    path, output = net.save(tmp_path / "a.onnx", maps, 40), tmp_path / "b.onnx"
    options = {"precision": "int8", "target": target, "crops": SAMPLES}
    assert convert(path, output, **options, max_loss=9).loss > 0.05
    assert convert(path, output, **options).loss < 0.01
    assert [op for op, _ in nodes_with_types(output)].count("QuantizeLinear") >= 4
