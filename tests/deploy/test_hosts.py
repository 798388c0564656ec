"""The DeepStream and Triton exports, fed as their own configuration files say.

The keys below are those of DeepStream 9's parser, `gstnvinfer_property_parser.h`, and of Triton's
ONNX Runtime back end, `onnxruntime.cc`. The tracker's parser is not public, so its keys are those
of NVIDIA's reference for it. Triton's file is parsed with its own schema.
"""

import configparser
import json
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from google.protobuf import text_format

from reidsdk import Embedder
from reidsdk.calibration.cards import store_threshold
from reidsdk.cli import main
from reidsdk.datasets import SAMPLES
from reidsdk.deploy.export import export
from reidsdk.embedding.backends.onnx_runtime import onnxruntime, session_options
from reidsdk.embedding.backends.tensorrt_library import load_library
from reidsdk.embedding.images import load_crops
from reidsdk.errors import InputError
from reidsdk.folders import find_images
from reidsdk.models.card import Threshold
from reidsdk.models.named import STARTER
from reidsdk.models.onnx_file import read_card
from reidsdk.models.onnx_package import with_card
from tiny_model import tiny_model

NVINFER_KEYS = """batch-size gie-unique-id gpu-id infer-dims maintain-aspect-ratio mean-file
model-color-format model-engine-file net-scale-factor network-input-order network-mode network-type
offsets onnx-file operate-on-class-ids output-tensor-meta process-mode scaling-compute-hw
scaling-filter strongly-typed symmetric-padding workspace-size"""
TRACKER_KEYS = {
    "BaseConfig": "minDetectorConfidence",
    "TargetManagement": """maxTargetsPerStream minIouDiff4NewTarget minTrackerConfidence
        probationAge maxShadowTrackingAge earlyTerminationAge""",
    "TrajectoryManagement": "useUniqueID enableReAssoc",
    "DataAssociator": """dataAssociatorType associationMatcherType checkClassMatch
        thresholdMahalanobis minMatchingScore4Overall minMatchingScore4Iou
        minMatchingScore4ReidSimilarity matchingScoreWeight4Iou matchingScoreWeight4ReidSimilarity
        tentativeDetectorConfidence minMatchingScore4TentativeIou""",
    "StateEstimator": "stateEstimatorType noiseWeightVar4Loc noiseWeightVar4Vel useAspectRatio",
    "ReID": """reidType batchSize workspaceSize reidFeatureSize reidHistorySize inferDims
        networkMode inputOrder colorFormat offsets netScaleFactor keepAspc useVPICropScaler
        addFeatureNormalization outputReidTensor onnxFile modelEngineFile""",
}
ACCELERATOR_KEYS = """precision_mode max_workspace_size_bytes trt_profile_min_shapes
trt_profile_opt_shapes trt_profile_max_shapes"""
PICTURES = find_images(SAMPLES)[::10]


@pytest.fixture(scope="module", params=["starter", "tiny fp16", "tiny int8"])
def case(request, tmp_path_factory):
    """A model, options for its export, and the vectors that the embedder gives with those."""
    options, model, plain = {}, STARTER, STARTER
    if request.param != "starter":
        folder = tmp_path_factory.mktemp("models")
        options = {"precision": request.param[-4:], "crops": SAMPLES, "max_loss": 1}
        model, plain = tiny_model(folder / "site.onnx"), folder / "plain.onnx"
        export(model, plain, target="tensorrt", **options)
    return model, options, Embedder(plain).embed(PICTURES)


def run(path, batch):
    options = session_options(1)
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    [source] = session.get_inputs()
    assert not isinstance(source.shape[0], int)
    [vectors] = session.run(None, {source.name: batch})
    return vectors


def as_deepstream_does(path, sides, bgr, channels_last, offsets, scale):
    """DeepStream writes floats, scale * (pixel - offset), whatever type the model takes."""
    crops = load_crops(PICTURES, *(sides[:2] if channels_last else sides[1:]))
    pixels = np.float32(scale * ((crops[..., ::-1] if bgr else crops) - np.array(offsets)))
    return run(path, pixels if channels_last else pixels.transpose(0, 3, 1, 2))


def assert_alike(found, expected):
    assert np.einsum("nd,nd->n", found, expected).min() >= 0.999
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1, atol=1e-3)


def read_nvinfer(folder):
    parser = configparser.ConfigParser(delimiters="=", comment_prefixes="#")
    parser.read_string((folder / "nvinfer.txt").read_text().replace("#operate", "operate"))
    assert parser.sections() == ["property"]
    return parser["property"]


def read_tracker(folder):
    first, rest = (folder / "tracker.yml").read_text(encoding="utf-8").split("\n", 1)
    assert first == "%YAML:1.0"
    return yaml.safe_load(rest)


def read_triton(folder):
    if (client := find_spec("tritonclient")) is None:
        pytest.skip("tritonclient is not installed")
    schema = runpy.run_path(str(Path(client.origin).parent / "grpc" / "model_config_pb2.py"))
    return schema, text_format.Parse((folder / "config.pbtxt").read_text(), schema["ModelConfig"]())


def test_nvinfer_gives_the_embedders_vectors(case, tmp_path):
    model, options, expected = case
    export(model, tmp_path / "out", host="deepstream", **options)
    keys = read_nvinfer(tmp_path / "out")
    assert set(keys) <= set(NVINFER_KEYS.split())
    found = as_deepstream_does(
        tmp_path / "out" / keys["onnx-file"],
        [int(side) for side in keys["infer-dims"].split(";")],
        keys.getint("model-color-format"),
        keys.getint("network-input-order", 0),
        [float(offset) for offset in keys["offsets"].split(";")],
        keys.getfloat("net-scale-factor"),
    )
    assert_alike(found, expected)
    # Its default filter is the nearest pixel, and a typed network refuses the FP16 flag.
    assert (keys["scaling-filter"], keys["maintain-aspect-ratio"]) == ("1", "0")
    assert (keys.get("strongly-typed"), keys["network-mode"]) == ("1" if options else None, "0")
    engine = f"{keys['onnx-file']}_b{keys['batch-size']}_gpu{keys['gpu-id']}_fp32.engine"
    assert keys["model-engine-file"] == engine  # where nvinfer saves what it builds


def test_the_tracker_gives_the_embedders_vectors(case, tmp_path):
    model, options, _ = case
    folder = tmp_path / "caméra #2"
    export(model, folder, host="deepstream", **options)
    sections = read_tracker(folder)
    for name, keys in sections.items():
        assert set(keys) <= set(TRACKER_KEYS[name].split())
    keys = sections["ReID"]
    names = ["onnxFile", "inferDims", "colorFormat", "inputOrder", "offsets", "netScaleFactor"]
    found = as_deepstream_does(*(keys[name] for name in names))
    assert_alike(found, Embedder(model).embed(PICTURES))
    assert (keys["reidFeatureSize"], keys["keepAspc"]) == (found.shape[1], 0)
    assert keys["networkMode"] == bool(options)


def test_triton_gives_the_embedders_vectors(case, tmp_path):
    model, options, expected = case
    export(model, tmp_path / "out", host="triton", **options)
    [folder] = (tmp_path / "out").iterdir()
    schema, settings = read_triton(folder)
    [source], [target] = settings.input, settings.output
    assert (source.data_type, target.data_type) == (schema["TYPE_UINT8"], schema["TYPE_FP32"])
    graph = onnx.load(folder / "1" / "model.onnx").graph
    assert (graph.input[0].name, graph.output[0].name) == (source.name, target.name)
    found = run(folder / "1" / "model.onnx", load_crops(PICTURES, *source.dims[:2]))
    assert_alike(found, expected)
    assert list(target.dims) == [found.shape[1]]
    [accelerator] = settings.optimization.execution_accelerators.gpu_execution_accelerator
    assert set(accelerator.parameters) <= set(ACCELERATOR_KEYS.split())
    assert accelerator.parameters["precision_mode"] == options.get("precision", "fp32").upper()
    largest = "x".join(map(str, [settings.max_batch_size, *source.dims]))
    assert accelerator.parameters["trt_profile_max_shapes"] == f"{source.name}:{largest}"


@pytest.mark.parametrize("host", ["deepstream", "triton"])
def test_tensorrt_parses_what_the_host_is_given(case, tmp_path, monkeypatch, host):
    trt = pytest.importorskip("tensorrt_rtx")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    library = load_library()
    builder = library.start("Builder")
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, library.logger)
    written = export(case[0], tmp_path / "out", host=host, **case[1]).files[0]
    assert parser.parse(written.read_bytes())
    assert network.get_input(0).dtype == (trt.uint8 if host == "triton" else trt.float32)


def test_int8_for_the_cpu_is_served_on_the_cpu(tmp_path):
    options = {"precision": "int8", "target": "cpu", "crops": SAMPLES, "max_loss": 1}
    export(tiny_model(tmp_path / "a.onnx"), tmp_path, host="triton", **options)
    schema, settings = read_triton(tmp_path / "tiny")
    assert settings.instance_group[0].kind == schema["ModelInstanceGroup"].KIND_CPU
    assert not settings.HasField("optimization")


@pytest.mark.parametrize("host", ["deepstream", "triton"])
def test_a_long_raw_vector_does_not_overflow_a_hosts_fp16_mode(tmp_path, host):
    path = tiny_model(tmp_path / "a.onnx")
    model = onnx.load(path)
    head = next(each for each in model.graph.initializer if each.name == "head")
    head.CopyFrom(onnx.numpy_helper.from_array(100 * onnx.numpy_helper.to_array(head), "head"))
    onnx.save(with_card(model, read_card(path)), path)

    def squared_lengths(file, batch):
        model = onnx.load(file)
        model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name="length"))
        return run(model.SerializeToString(), batch) ** 2

    crops = load_crops(PICTURES, 32, 16)
    assert squared_lengths(path, crops).max() > 65_504
    batch = crops if host == "triton" else np.float32(crops.transpose(0, 3, 1, 2))
    assert squared_lengths(export(path, tmp_path / "out", host=host).files[0], batch).max() <= 24


def test_new_weights_are_not_served_by_the_old_engine(tmp_path):
    names = []
    for seed in (0, 0, 1):
        export(tiny_model(tmp_path / "a.onnx", seed=seed), tmp_path / "out", host="deepstream")
        tracker = read_tracker(tmp_path / "out")["ReID"]["modelEngineFile"]
        names.append({read_nvinfer(tmp_path / "out")["model-engine-file"], tracker})
    assert names[0] == names[1] and not names[0] & names[2]


def test_tritons_model_keeps_its_thresholds_and_stays_in_its_folder(tmp_path):
    model = tiny_model(tmp_path / "a.onnx", name="../my site\n")
    served, _ = export(model, tmp_path / "out", host="triton").files
    assert served == tmp_path / "out" / "my-site" / "1" / "model.onnx"
    store_threshold(served, fitted := Threshold(0.7, 0.01, 10, 0.9))
    export(model, tmp_path / "out", host="triton")
    assert read_card(served).thresholds == (fitted,)


@pytest.mark.parametrize("theirs", ["tracker.yml", "tiny/config.pbtxt", "tiny/1/model.onnx"])
def test_another_programs_files_are_not_overwritten(tmp_path, theirs):
    file, host = tmp_path / "out" / theirs, "triton" if "tiny" in theirs else "deepstream"
    file.parent.mkdir(parents=True)
    file.write_text("mine")
    with pytest.raises(InputError, match="give another folder"):
        export(tiny_model(tmp_path / "a.onnx"), tmp_path / "out", host=host)
    assert [each.read_text() for each in tmp_path.glob("out/**/*") if each.is_file()] == ["mine"]


def test_the_command_lists_its_files_and_refuses_what_cannot_work(tmp_path, monkeypatch, capsys):
    def command(line, *more):
        with pytest.raises(SystemExit) as stopped:
            main(["export", "a.onnx", "--json", *line.split(), *more])
        return stopped.value.code or json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    tiny_model(tmp_path / "a.onnx")
    files = command("--for deepstream -o out")["files"]
    assert sorted(map(Path, files)) == sorted(Path("out").iterdir()) and len(files) == 3
    assert "--for deepstream or --for triton" in command("--for tensorrt -o out")
    assert "to a folder" in command("--for triton -o b.onnx")
    line = "--for deepstream -o out --precision int8 --target cpu --crops"
    assert "leave --target cpu out" in command(line, str(SAMPLES))
