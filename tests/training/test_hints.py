import csv

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

from reidsdk import Embedder
from reidsdk.deploy.export import export
from reidsdk.errors import InputError
from reidsdk.training import Checkpoint, DualPyramidNetwork, Recipe, train
from reidsdk.training.hints import hint_loss, open_with_map
from reidsdk.training.objective import TERMS, Objective
from reidsdk.training.teacher import Teacher

PLAIN = ["branches=", "levels=1"]  # pooled straight from the backbone


@pytest.fixture(scope="module")
def path(people, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    train(people, folder, tiny, settings=PLAIN, start="scratch", device="cpu")
    export(folder, folder / "teacher.onnx", metric=False)
    return folder / "teacher.onnx"


def test_a_student_learns_to_predict_its_teachers_map(go, path, tmp_path):
    go("run", *PLAIN, "consistent=true", "hints=10", "epochs=10", teacher=path, start=path)
    with (tmp_path / "run" / "curves.csv").open() as file:
        first, *_, last = (float(row["hints"]) for row in csv.DictReader(file))
    assert first > 0.8 and last < 0.6


def test_an_onnx_teacher_gives_its_vectors_and_its_last_map(path):
    crops = torch.randint(256, (6, 64, 32, 3), dtype=torch.uint8)
    pixels = crops.permute(0, 3, 1, 2).float()
    teacher = Teacher.open(path, torch.device("cpu"), hints=True)
    vectors, maps = teacher.run(pixels)
    assert teacher.channels == maps.shape[1]
    expected = Embedder(path).embed_crops(crops.numpy(), color="rgb")
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
    expected = Checkpoint.load(path.parent).network.eval().maps(pixels)
    torch.testing.assert_close(maps.float(), expected, atol=1e-3, rtol=0.01)


def test_a_transformers_patches_and_attention_are_not_taken_for_its_last_map(tmp_path):
    crops = helper.make_tensor_value_info("crops", TensorProto.FLOAT, ["N", 64, 32, 3])
    vectors = helper.make_tensor_value_info("vectors", TensorProto.FLOAT, ["N", 6144])
    nodes = [
        helper.make_node("Transpose", ["crops"], ["patches"], perm=[0, 3, 1, 2]),
        helper.make_node("Reshape", ["patches", "shape"], ["heads"]),
        helper.make_node("Softmax", ["heads"], ["attention"]),
        helper.make_node("Flatten", ["attention"], ["vectors"]),
    ]
    shape = numpy_helper.from_array(np.array([0, 6, 32, 32]), "shape")
    graph = helper.make_graph(nodes, "transformer", [crops], [vectors], [shape])
    onnx.save(helper.make_model(graph), tmp_path / "transformer.onnx")
    assert open_with_map(tmp_path / "transformer.onnx", None) == (None, 0)


def test_the_loss_is_the_unexplained_share_of_what_differs_between_crops():
    theirs, border = torch.randn(9, 5, 8, 4), 100 * torch.randn(5, 8, 4)
    assert hint_loss(theirs, theirs / 30 + border) < 0.01
    assert hint_loss(theirs / 2, theirs + border) == pytest.approx(0.25, abs=0.05)
    assert hint_loss(2 * functional.avg_pool2d(theirs, 2), theirs) < 0.02


def test_a_crop_and_its_map_are_mirrored_together(tiny):
    network = DualPyramidNetwork(tiny.architecture)
    channels = network.backbone_channels
    objective = Objective(network, Recipe(consistent=True, hints=1), 2, 56, channels).eval()
    torch.nn.init.dirac_(objective.map_hint.weight)
    network.maps = lambda pixels: pixels[:, :1, ::16, ::16].repeat(1, channels, 1, 1) / 74
    crops = torch.randint(256, (32, 4, 2, 3), dtype=torch.uint8)
    crops = crops.repeat_interleave(16, 1).repeat_interleave(16, 2)
    maps = network.maps(crops.permute(0, 3, 1, 2).float())
    terms = objective(crops, torch.arange(32) % 2, torch.randn(32, 56), maps)
    assert terms[TERMS.index("hints")] < 0.02


def test_hints_need_the_teacher_to_see_what_the_student_sees():
    with pytest.raises(InputError, match="consistent=true"):
        Recipe(hints=1)
