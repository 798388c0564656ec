import gc
import io
import itertools
import pickle
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from PIL import Image

from reidsdk import Embedder
from reidsdk.errors import DeviceError, ImageError, InputError, ModelError
from reidsdk.models.onnx_file import read_card, write_card
from tiny_model import tiny_model

FRAME = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8).repeat(10, 0).repeat(10, 1)
BOXES = [[left, left // 3, left + 30, left // 3 + 70] for left in range(100)]
PEOPLE = [FRAME[top:bottom, left:right] for left, top, right, bottom in BOXES]


def assert_same(actual, expected):
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.fixture
def model(tmp_path):
    return tiny_model(tmp_path / "tiny.onnx")


@pytest.fixture
def embedder(model):
    return Embedder(model, threads=2)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    for number, person in enumerate(PEOPLE):
        Image.fromarray(person).save(folder / f"{number:03}.png")
    return sorted(folder.iterdir())


def test_vectors_are_those_of_pillow_and_the_reference_evaluator(model, embedder):
    resized = [Image.fromarray(p).resize((16, 32), Image.Resampling.BILINEAR) for p in PEOPLE[:3]]
    (expected,) = ReferenceEvaluator(str(model)).run(None, {"crops": np.stack(resized)})
    assert_same(embedder.embed_crops(np.stack(resized), color="rgb"), expected)
    np.testing.assert_allclose(embedder.embed(PEOPLE[:3], color="rgb"), expected, atol=5e-3)


def test_every_way_in_gives_the_same_vectors(embedder, files):
    expected = embedder.embed(PEOPLE, color="rgb")
    assert np.abs(embedder.embed(PEOPLE, color="bgr") - expected).max(axis=1).min() > 0.01
    sizes = [[left, top, 30, 70] for left, top, _, _ in BOXES]
    for vectors in (
        embedder.embed(files),
        embedder.embed([file.read_bytes() for file in files]),
        embedder.embed(map(str, files), color="bgr"),
        embedder.embed(np.array(files, str)),
        embedder.embed(map(Image.fromarray, PEOPLE), color="bgr"),
        embedder.embed(np.stack(PEOPLE)[..., ::-1].copy(), color="bgr"),
        embedder.embed([*PEOPLE[:20], *files[20:50], *PEOPLE[50:]], color="rgb"),
        np.concatenate([batch.vectors for batch in embedder.embed_files(files)]),
        embedder.embed_boxes(FRAME, BOXES, color="rgb").vectors,
        embedder.embed_boxes(Image.fromarray(FRAME), np.asfortranarray(BOXES)).vectors,
        embedder.embed_boxes(FRAME[..., ::-1].copy(), sizes, "bgr", "xywh").vectors,
    ):
        assert_same(vectors, expected)


def test_a_colour_array_has_no_default_order(embedder):
    crops = np.stack([person[:32, :16] for person in PEOPLE[:3]])
    for call in (
        lambda: embedder.embed(PEOPLE[0]),
        lambda: embedder.embed([Image.fromarray(PEOPLE[0]), PEOPLE[1]]),
        lambda: embedder.embed_boxes(FRAME, BOXES),
        lambda: embedder.embed_boxes(FRAME, []),
        lambda: embedder.embed_crops(crops),
    ):
        with pytest.raises(InputError, match="color='bgr' if it comes from OpenCV"):
            call()
    expected = embedder.embed(map(Image.fromarray, crops))
    assert_same(embedder.embed_crops(crops[..., ::-1], color="bgr"), expected)
    grey = PEOPLE[0][..., 0]
    assert_same(embedder.embed(grey), embedder.embed(Image.fromarray(grey)))


def test_one_picture_or_none(embedder, files):
    data = files[0].read_bytes()
    for one in (
        files[0],
        str(files[0]),
        data,
        io.BytesIO(data),
        PEOPLE[0],
        Image.fromarray(PEOPLE[0]),
    ):
        assert_same(embedder.embed(one, color="rgb"), embedder.embed(PEOPLE[:1], color="rgb"))
    assert_same(
        embedder.embed_boxes(FRAME, BOXES[0], color="rgb").vectors,
        embedder.embed(PEOPLE[:1], color="rgb"),
    )
    assert embedder.embed([]).shape == (0, 24)
    for none in ([], np.empty((0, 4)), np.empty((0, 6))):
        found = embedder.embed_boxes(FRAME, none, color="rgb")
        assert (found.vectors.shape, found.valid.shape) == ((0, 24), (0,))


def test_a_reader_may_reuse_its_array(embedder):
    def reader(buffer):
        for person in PEOPLE:
            buffer[:] = person
            yield buffer

    assert_same(
        embedder.embed(reader(PEOPLE[0].copy()), color="rgb"), embedder.embed(PEOPLE, color="rgb")
    )


def test_invalid_boxes_keep_their_rows(embedder):
    empty, backwards, outside = [9, 9, 9, 50], [50, 60, 10, 20], [160, 0, 200, 50]
    boxes = [empty, [-9, -9, 30, 70], backwards, outside, [np.nan, 0, 9, 9], [0, 0, np.inf, 9]]
    found = embedder.embed_boxes(FRAME, boxes, color="rgb")
    assert found.valid.tolist() == [False, True, False, False, False, False]
    assert not found.vectors[~found.valid].any()
    assert_same(found.vectors[found.valid], embedder.embed(PEOPLE[0], color="rgb"))
    assert not embedder.embed_boxes(
        FRAME, [[np.inf, 0, -np.inf, 9]], box_format="xywh", color="rgb"
    ).valid.any()


def test_the_callers_boxes_are_left_alone(embedder):
    boxes = np.array([[5.0, 5, 30, 70]])
    embedder.embed_boxes(FRAME, boxes, box_format="xywh", color="rgb")
    assert boxes.tolist() == [[5, 5, 30, 70]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FRAME / 255, BOXES), "the frame is float64"),
        ((None, BOXES), "cv2.imread"),
        ((FRAME, np.ones((2, 6))), r"boxes\[:, :4\]"),
        ((FRAME, [[1, 2, 3, 4], [1]]), r"\(N, 4\)"),
        ((FRAME, [[0.1, 0.2, 0.4, 0.9]]), "fractions"),
        ((FRAME, [[0.1, 0.2, 0.4, 0.9], [0.5, -0.02, 0.7, 1.01]]), "fractions"),
        ((FRAME, [[0.1, 0.2, 0.4, 0.9], [0, 0, 0, 0], [np.nan] * 4]), "fractions"),
        ((FRAME, [[0.5, 0.5, 0.1, 0.4]]), "fractions"),
        ((FRAME, [[0, 0, 1, 1]], "rgb", "xywh"), "fractions"),
        ((FRAME, [[5, 5, 20, 50], [90, 40, 20, 50], [60, 60, 20, 50]]), "box_format='xywh'"),
        ((FRAME, BOXES, "BGR2RGB"), "color"),
        ((FRAME, BOXES, "rgb", "cxcywh"), "box_format"),
    ],
)
def test_bad_frames_and_boxes(embedder, arguments, message):
    with pytest.raises(InputError, match=message):
        embedder.embed_boxes(*arguments)


def test_crops_must_be_ready(embedder):
    for crops in (np.stack(PEOPLE), np.zeros((1, 32, 16, 3))):
        with pytest.raises(ImageError, match=r"not uint8 \(N, 32, 16, 3\)"):
            embedder.embed_crops(crops, color="rgb")


def test_bad_files_raise_or_are_listed(embedder, files, tmp_path):
    missing = [tmp_path / f"gone{number}.jpg" for number in range(70)]
    paths = [*files[:40], *missing, *files[40:]]
    threads = threading.active_count()
    with pytest.raises(ImageError, match=r"gone0\.jpg"):
        embedder.embed(paths)
    assert threading.active_count() == threads

    steps = []
    batches = list(embedder.embed_files(paths, lambda *step: steps.append(step)))
    assert [path for batch in batches for path in batch.paths] == files
    assert [path for batch in batches for path in batch.unreadable] == missing
    assert_same(
        np.concatenate([batch.vectors for batch in batches]), embedder.embed(PEOPLE, color="rgb")
    )
    assert steps == sorted(set(steps))
    assert steps[-1] == (170, 170)


def test_files_are_read_only_a_little_ahead(embedder, files):
    taken = itertools.count()
    batches = embedder.embed_files(files[next(taken) % 100] for _ in itertools.count())
    done = sum(len(batch.paths) for batch in itertools.islice(batches, 10))
    batches.close()
    assert next(taken) - done <= 100


def test_four_threads_give_the_serial_results(embedder, files):
    def work(start):
        found = embedder.embed_boxes(FRAME, BOXES[start:], color="rgb")
        return np.concatenate([found.vectors, embedder.embed(files[start:])])

    starts = range(0, 100, 9)
    with ThreadPoolExecutor(4) as pool:
        for start, vectors in zip(starts, pool.map(work, starts), strict=True):
            np.testing.assert_array_equal(vectors, work(start))


@pytest.mark.parametrize("threads", [1, 3, 7])
def test_the_number_of_threads_and_of_crops_does_not_matter(model, embedder, threads):
    expected, other = embedder.embed(PEOPLE, color="rgb"), Embedder(model, threads=threads)
    for count in (1, 2, 3, 6, 7, 13, 47, 100):
        assert_same(other.embed(PEOPLE[:count], color="rgb"), expected[:count])


def test_calls_keep_nothing(embedder):
    tracemalloc.start()
    sizes = []
    for _ in range(2):
        for _ in range(2000):  # the first round also fills the interpreter's caches
            embedder.embed_boxes(FRAME, BOXES[:3], color="rgb")
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000


def test_a_pickle_never_opens_other_weights(model, embedder):
    pickled = pickle.dumps(embedder)
    tiny_model(model, seed=1)
    with pytest.raises(ModelError, match="same file"):
        pickle.loads(pickled)


def test_closing_frees_the_model(embedder):
    backend = weakref.ref(embedder._backend)
    with embedder:
        copy = pickle.loads(pickle.dumps(embedder))
        assert_same(copy.embed(PEOPLE[0], color="rgb"), embedder.embed(PEOPLE[0], color="rgb"))
    assert backend() is None
    with pytest.raises(InputError, match="closed"):
        embedder.embed(PEOPLE[0], color="rgb")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "device.*'gpu'"),
        ({"threads": 0}, "threads is 0"),
        ({"backend": "openvino"}, "backend is"),
        ({"backend": "tensorrt"}, "build-engine"),
        ({"model": "a.engine", "device": "cpu"}, "only on a GPU"),
        ({"model": "a.engine", "backend": "onnxruntime"}, "only TensorRT"),
        ({"model": "gone.onnx"}, "gone.onnx: No such file"),
    ],
)
def test_bad_settings(model, options, message):
    with pytest.raises(InputError, match=message):
        Embedder(**{"model": model} | options)


def test_a_model_cut_short_anywhere_is_refused(model):
    whole = model.read_bytes()
    for length in [*range(0, len(whole), 97), len(whole) - 1]:
        model.write_bytes(whole[:length])
        with pytest.raises(ModelError, match=r"tiny\.onnx"):
            Embedder(model)


def test_a_changed_weight_is_refused_until_the_card_is_written_again(model):
    data = bytearray(model.read_bytes())
    data[len(data) // 2] ^= 1
    model.write_bytes(data)
    with pytest.raises(ModelError, match="changed after"):
        Embedder(model)
    write_card(model, read_card(model, check=False))
    assert Embedder(model).card.dimension == 24


def test_writing_a_card_keeps_the_rest_of_the_file(model):
    before = onnx.load(model)
    before.metadata_props.add(key="author", value="é" * 200)
    onnx.save(before, model)
    card = replace(read_card(model), name="renamed", mahalanobis=np.ones((24, 200), np.float32))
    write_card(model, card)
    after = onnx.load(model)
    assert (after.graph, after.opset_import) == (before.graph, before.opset_import)
    entries = {entry.key: entry.value for entry in after.metadata_props}
    assert len(entries) == len(after.metadata_props) == 3
    assert (entries["author"], entries["reidsdk.card"]) == ("é" * 200, card.to_json())
    assert read_card(model).name == "renamed"


@pytest.mark.parametrize("change", [{"height": 64}, {"dimension": 9}, {"resize": "lanczos"}])
def test_a_card_must_fit_its_graph(model, change):
    write_card(model, replace(read_card(model), **change))
    with pytest.raises(ModelError, match=r"tiny\.onnx"):
        Embedder(model).embed(PEOPLE[0], color="rgb")


def test_nan_never_leaves(model):
    card, graph = read_card(model), onnx.load(model)
    graph.graph.initializer[0].raw_data = np.float32("nan").tobytes()
    graph.graph.node[5].op_type = "Identity"
    onnx.save(graph, model)
    write_card(model, card)
    with pytest.raises(ModelError, match="length nan"):
        Embedder(model).embed_boxes(FRAME, BOXES, color="rgb")


def test_a_gpu_frame_needs_a_gpu_embedder(embedder):
    class GpuArray:
        def __dlpack_device__(self):
            return 2, 0

    with pytest.raises(DeviceError, match="device='cuda'"):
        embedder.embed_boxes(GpuArray(), BOXES, color="rgb")


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_importing_is_light_and_inference_needs_no_training_package(model):
    program = f"""
import os, sys, reidsdk
assert len(os.listdir("/proc/self/task")) == 1 and "numpy" not in sys.modules
import numpy
reidsdk.Embedder({str(model)!r}).embed(numpy.ones((9, 9), "uint8"))
assert not {{"torch", "onnx", "cv2"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
