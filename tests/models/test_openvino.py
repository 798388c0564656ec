"""OpenVINO itself writes the small models here, and is the reference for every result."""

import numpy as np
import onnxruntime
import pytest

from reidsdk import Embedder
from reidsdk.cli import main
from reidsdk.datasets import SAMPLES
from reidsdk.deploy.precision import convert
from reidsdk.deploy.wrap import wrap
from reidsdk.embedding.images import load_crops
from reidsdk.errors import ModelError
from reidsdk.folders import find_images
from reidsdk.models.named import MODELS
from reidsdk.models.openvino import read_ir
from reidsdk.models.surround import PROJECTS

openvino = pytest.importorskip("openvino")
op = pytest.importorskip("openvino.opset1")
later = pytest.importorskip("openvino.opset8")


def reference(xml, planes):
    model = openvino.Core().compile_model(xml, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return np.concatenate([model(np.ascontiguousarray(each[None]))[0] for each in planes])


def planes(crops):
    return crops[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32)


def run(xml, pixels):
    model = read_ir(xml)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), None, ["CPUExecutionProvider"]
    )
    return session.run(None, {model.graph.input[0].name: pixels})


def small(path, last=op.relu, half=False, batch=1):
    random = np.random.default_rng(0)

    def weights(*shape):
        return op.constant(random.normal(size=shape).astype(np.float32))

    pixels = op.parameter([batch, 3, 16, 9], np.float32)
    maps = op.convolution(pixels, weights(4, 3, 3, 2), [2, 2], [0, 0], [0, 0], [1, 1], "same_upper")
    maps = later.mvn(op.add(maps, weights(1, 4, 1, 1)), np.array([2, 3]), True, 1e-5, "inside_sqrt")
    # The bias comes before the scale, and its result is read twice: neither may be merged.
    maps = op.multiply(op.add(maps, weights(1, 4, 1, 1)), weights(1, 4, 1, 1))
    plain = op.group_convolution(maps, weights(2, 2, 2, 3, 3), [1, 1], [2, 2], [2, 2], [2, 2])
    maps = op.concat([op.prelu(op.add(plain, weights(1, 4, 1, 1)), weights(4)), plain], 1)
    maps = op.avg_pool(maps, [2, 2], [1, 1], [1, 1], [3, 3], exclude_pad=False)
    flat = op.reshape(op.reduce_mean(maps, np.array([3]), False), np.array([0, -1]), True)
    vectors = last(op.matmul(flat, weights(12, 32), False, True))
    openvino.save_model(openvino.Model([vectors], [pixels]), path, compress_to_fp16=half)
    return path


@pytest.mark.parametrize(("half", "batch"), [(False, 1), (True, 1), (False, -1)])
def test_a_model_of_many_operators_runs_at_any_batch_size(tmp_path, half, batch):
    xml = small(tmp_path / "small.xml", half=half, batch=batch)
    pixels = np.random.default_rng(1).uniform(0, 255, (3, 3, 16, 9)).astype(np.float32)
    np.testing.assert_allclose(run(xml, pixels)[0], reference(xml, pixels), rtol=1e-3, atol=1e-3)


def test_what_cannot_be_read_is_named(tmp_path):
    with pytest.raises(ModelError, match="operator Tanh"):
        read_ir(small(tmp_path / "tanh.xml", op.tanh))
    xml = small(tmp_path / "small.xml")
    weights, text = xml.with_suffix(".bin"), xml.read_text()
    weights.write_bytes(weights.read_bytes()[:-40])
    with pytest.raises(ModelError, match="not a whole OpenVINO model"):
        read_ir(xml)
    weights.unlink()
    with pytest.raises(ModelError, match=r"small\.bin: No such file"):
        read_ir(xml)
    for damaged in (text[:900], "<html/>"):
        xml.write_text(damaged)
        with pytest.raises(ModelError, match="not a whole OpenVINO model"):
            read_ir(xml)


def test_intels_embedder_gives_openvinos_vectors_at_every_precision(published, tmp_path):
    xml, model = published / "person-reidentification-retail-0277.xml", tmp_path / "0277.onnx"
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["wrap", str(xml), "-o", str(model), "--like", "intel"])
    paths, embedder = find_images(SAMPLES / "queries"), Embedder(model)
    wanted = reference(xml, planes(load_crops(paths, 256, 128)))
    cosines = (embedder.embed(paths) * wanted).sum(1) / np.linalg.norm(wanted, axis=1)
    assert cosines.min() > 0.99999
    assert embedder.card.fingerprint == MODELS["intel-0277"].card.fingerprint
    for precision, target in (("fp16", None), ("int8", "cpu"), ("int8", "tensorrt")):
        options = {"precision": precision, "target": target, "crops": SAMPLES}
        assert convert(model, tmp_path / "less.onnx", **options).mean_cosine > 0.99


def test_intels_detector_gives_openvinos_boxes(published):
    xml = published / "person-detection-retail-0013.xml"
    frames = np.full((2, 320, 544, 3), 120, np.uint8)
    for number, crop in enumerate(load_crops(find_images(SAMPLES / "queries")[:6], 160, 64)):
        frames[number % 2, 80:240, 30 + 80 * number :][:, :64] = crop
    boxes, scores = run(xml, planes(frames))
    for frame, found in enumerate(reference(xml, planes(frames))[:, 0]):
        sure = found[found[:, 2] > 0.5]
        assert len(sure) >= 2
        for row in sure:
            prior = np.abs(scores[frame, :, 1] - row[2]).argmin()
            np.testing.assert_allclose(boxes[frame, prior], row[3:], atol=1e-4)
    with pytest.raises(ValueError, match="its outputs are"):
        wrap(xml, "detector.onnx", PROJECTS["intel"])
