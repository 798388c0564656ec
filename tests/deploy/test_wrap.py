import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from reidsdk import Embedder
from reidsdk.cli import main
from reidsdk.deploy.wrap import wrap
from reidsdk.errors import InputError, ModelError
from reidsdk.gallery import store_threshold
from reidsdk.models.card import Threshold
from reidsdk.models.named import STARTER
from reidsdk.models.surround import PROJECTS, Preprocessing

WEIGHTS = np.random.default_rng(0).normal(size=(3 * 16 * 8, 12)) / 100
CROPS = np.random.default_rng(1).integers(0, 256, (5, 16, 8, 3), np.uint8)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
ACROSS_THE_BATCH = helper.make_node("Softmax", ["crops"], ["pixels"], axis=0)
TORCHREID = PROJECTS["torchreid"]


def foreign(
    path,
    shape=("batch", 3, 16, 8),
    opset=12,
    dtype=np.float32,
    first=None,
    weights=WEIGHTS,
    outputs=("vectors",),
):
    """A linear model that uses our own tensor names, with any fixed batch baked into a reshape."""
    constants = {
        "shape": np.array([shape[0] if isinstance(shape[0], int) else 0, -1]),
        "weights": weights.astype(dtype),
        "mean": (MEAN * 255).reshape(3, 1, 1).astype(dtype),
    }
    nodes = [
        first or helper.make_node("Identity", ["crops"], ["pixels"]),
        helper.make_node("Reshape", ["pixels", "shape"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["vectors"]),
    ]
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [helper.make_tensor_value_info("crops", kind, shape)]
    if opset < 10:  # exporters of that age list the weights as inputs
        for name, value in constants.items():
            element = TensorProto.INT64 if name == "shape" else kind
            inputs.append(helper.make_tensor_value_info(name, element, value.shape))
    graph = helper.make_graph(
        nodes,
        "foreign",
        inputs,
        [helper.make_tensor_value_info(name, kind, [shape[0], None]) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=min(opset - 6, 9)), path)
    return path


def assert_gives(path, pixels, tolerance=1e-5):
    onnx.checker.check_model(path, full_check=True)
    expected = pixels.reshape(len(pixels), -1) @ WEIGHTS
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(
        Embedder(path, threads=1).embed(CROPS, color="rgb"), expected, atol=tolerance
    )


@pytest.fixture
def paths(tmp_path):
    return tmp_path / "theirs.onnx", tmp_path / "ours.onnx"


@pytest.mark.parametrize(("batch", "opset"), [("batch", 12), (1, 9), (4, 17), ("n", 20), (32, 18)])
def test_torchreid_models_of_any_batch_and_age(paths, batch, opset):
    card = wrap(foreign(paths[0], (batch, 3, 16, 8), opset), paths[1], TORCHREID)
    assert (card.height, card.width, card.dimension) == (16, 8, 12)
    assert_gives(paths[1], ((CROPS / 255 - MEAN) / STD).transpose(0, 3, 1, 2))


def test_fast_reid_models_are_normalised_once(paths):
    subtract = helper.make_node("Sub", ["crops", "mean"], ["pixels"])
    foreign(paths[0], (1, 3, 16, 8), 9, first=subtract)
    with pytest.raises(InputError, match="normalised twice"):
        wrap(*paths, TORCHREID)
    wrap(*paths, PROJECTS["fast-reid"])
    assert_gives(paths[1], (CROPS - MEAN * 255).transpose(0, 3, 1, 2))


def test_channels_last_bgr_and_half_precision(paths):
    foreign(paths[0], ("n", 16, 8, 3), dtype=np.float16)
    card = wrap(*paths, Preprocessing(255, (100, 110, 120), (50, 60, 70), "bgr"))
    assert card.precision == "fp16"
    assert_gives(paths[1], (CROPS[..., ::-1] - [100, 110, 120]) / [50, 60, 70], 2e-3)


def test_the_fingerprint_covers_weights_and_preprocessing(paths):
    def fingerprint(declared, **model):
        return wrap(foreign(paths[0], **model), paths[1], declared).fingerprint

    usual = fingerprint(TORCHREID)
    assert usual == fingerprint(TORCHREID)
    assert usual != fingerprint(Preprocessing(1))
    assert usual != fingerprint(TORCHREID, weights=-WEIGHTS)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"shape": ("n", 3, "h", "w")}, {}, "give --size"),
        ({}, {"size": (8, 16)}, "leave --size out"),
        ({"shape": ("n", 384)}, {}, "must take floats as"),
        ({"outputs": ("vectors", "flat")}, {}, "--tensor"),
        ({}, {"tensor": "logits"}, "--tensor"),
        ({"weights": WEIGHTS * np.nan}, {}, "not finite"),
        ({"first": ACROSS_THE_BATCH, "shape": (4, 3, 16, 8), "opset": 17}, {}, "batch size"),
    ],
)
def test_what_cannot_be_wrapped_is_refused_and_nothing_written(paths, model, options, message):
    with pytest.raises(InputError, match=message):
        wrap(foreign(paths[0], **model), paths[1], TORCHREID, **options)
    assert not paths[1].exists()


def test_files_that_are_not_for_wrapping(paths):
    theirs, ours = paths
    with pytest.raises(ModelError, match=r"theirs\.onnx: No such file"):
        wrap(theirs, ours, TORCHREID)
    with pytest.raises(ModelError, match="reidsdk wrap"):
        Embedder(foreign(theirs))
    with pytest.raises(InputError, match="another file"):
        wrap(theirs, theirs, TORCHREID)
    wrap(theirs, ours, TORCHREID)
    with pytest.raises(ModelError, match="already"):
        wrap(ours, theirs, TORCHREID)
    theirs.write_bytes(theirs.read_bytes()[:999])
    with pytest.raises(ModelError, match="not a whole ONNX model"):
        wrap(theirs, ours, TORCHREID)


@pytest.mark.parametrize(
    "declared",
    [
        (1, (124, 116, 104)),
        (255, tuple(MEAN), tuple(STD)),
        (2,),
        (1, (0, 0)),
        (1, (0,) * 3, (0,) * 3),
    ],
)
def test_preprocessing_that_cannot_be_meant(declared):
    with pytest.raises(InputError):
        Preprocessing(*declared)


def test_the_command(paths, capsys):
    foreign(paths[0], ("n", 3, "h", "w"), outputs=("flat", "vectors"))
    words = ["wrap", str(paths[0]), "-o", str(paths[1]), "--size", "16x8", "--tensor", "vectors"]
    with pytest.raises(SystemExit, match="--like torchreid"):
        main(words)
    with pytest.raises(SystemExit, match="0"):
        main([*words, "--white", "1", "--mean", "[0.1, 0.2, 0.3]", "--std", "0.5", "--json"])
    assert json.loads(capsys.readouterr().out)["dimension"] == 12
    assert_gives(paths[1], ((CROPS / 255 - [0.1, 0.2, 0.3]) / 0.5).transpose(0, 3, 1, 2))


def test_a_graph_fed_the_wrong_range_is_refused(paths):
    foreign(paths[0], first=helper.make_node("Sub", ["crops", "mean"], ["pixels"]))
    with pytest.raises(ModelError, match=r"cannot tell the sample people apart.*--white 255"):
        wrap(*paths, Preprocessing(1))
    assert not paths[1].exists()


def test_a_graph_that_works_only_with_other_preprocessing_is_refused(paths):
    """The starter's network behind a float input that wants 0 to 1, and wraps round above it."""
    model = onnx.load(STARTER)
    model.ClearField("metadata_props")
    shape = ["n", 256, 128, 3]
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, shape))
    model.graph.initializer.append(numpy_helper.from_array(np.array(255, np.float32), "top"))
    model.graph.node.insert(0, helper.make_node("Sin", ["x"], ["waves"]))
    model.graph.node.insert(1, helper.make_node("Mul", ["waves", "top"], ["crops"]))
    onnx.save(model, paths[0])
    with pytest.raises(ModelError, match="nearly all of them with white 1"):
        wrap(*paths, Preprocessing(255))


def test_a_final_bare_squeeze(paths):
    model = onnx.load(foreign(paths[0], opset=17))
    model.graph.node[-1].output[0] = "wide"
    model.graph.node.append(helper.make_node("Squeeze", ["wide"], ["vectors"]))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, paths[0])
    wrap(*paths, TORCHREID)
    assert_gives(paths[1], ((CROPS / 255 - MEAN) / STD).transpose(0, 3, 1, 2))
    assert Embedder(paths[1]).embed(CROPS[0], color="rgb").shape == (1, 12)


@pytest.mark.filterwarnings("ignore")
def test_a_vision_transformer_exported_at_a_batch_of_one(paths):
    import timm
    import torch

    torch.manual_seed(0)
    sizes = {"img_size": (16, 8), "patch_size": 4, "embed_dim": 24, "depth": 1, "num_heads": 2}
    network = timm.models.VisionTransformer(num_classes=0, **sizes).eval()
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3 if weight.ndim in (2, 4) else 0.02)
    torch.nn.init.ones_(network.norm.weight)
    torch.nn.init.ones_(network.blocks[0].norm1.weight)
    pixels = torch.tensor((CROPS / 255 - MEAN) / STD).permute(0, 3, 1, 2).float()
    torch.onnx.export(network, (pixels[:1],), paths[0], dynamo=False)
    wrap(*paths, TORCHREID)
    wanted = torch.nn.functional.normalize(network(pixels)).detach()
    np.testing.assert_allclose(Embedder(paths[1]).embed(CROPS, color="rgb"), wanted, atol=1e-5)


def test_wrapping_again_keeps_the_thresholds(paths):
    wrap(foreign(paths[0]), paths[1], TORCHREID)
    store_threshold(paths[1], Threshold(0.5, 0.1, 100, 0.9))
    assert wrap(*paths, TORCHREID).thresholds == (Threshold(0.5, 0.1, 100, 0.9),)
