"""embed_archive on a real, private Ray."""

import ipaddress
import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import ray
from PIL import Image

from reidsdk import Embedder
from reidsdk.errors import DatasetError, DeviceError, InputError, ModelError
from reidsdk.integrations.milvus import MilvusGallery
from reidsdk.integrations.ray import Archive, embed_archive
from reidsdk.integrations.ray import embedding as adapter
from reidsdk.integrations.ray.session import ray_session
from tiny_archive import tiny_archive
from tiny_model import tiny_model

# Ray trips its own deprecation warnings.
pytestmark = pytest.mark.filterwarnings(r"ignore::DeprecationWarning:ray\.")

PICTURES = 600


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model") / "model.onnx")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    paths = [folder / f"{number:04}.png" for number in range(PICTURES)]
    for path in paths:
        Image.fromarray(rng.integers(0, 256, (40, 20, 3), np.uint8)).save(path)
    (folder / "0300-broken.jpg").write_text("not a picture")
    return paths


@pytest.fixture(scope="module")
def expected(model, pictures):
    return Embedder(model).embed(pictures)


def contents(folder):
    """Read as any other Parquet tool would."""
    table = pq.read_table(folder).to_pydict()
    return table, np.array(table["vector"], np.float32)


def manifest_of(path, pictures, times):
    rows = [f"{picture},{number}" for number, picture in enumerate(pictures * times)]
    path.write_text("\n".join(["path,key", *rows]))
    return path


def ray_processes():
    return psutil.Process().children(recursive=True)


# Runs in each of Ray's Python processes. It notes where they look up or connect to.
WATCHER = """
import sys
def note(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    with open({log!r}, "a") as log:
        print(host, file=log)
sys.addaudithook(note)
__import__("socket").getaddrinfo("127.0.0.2", 0)
"""


def test_starts_and_stops_a_private_ray(tmp_path, model, pictures, expected, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(WATCHER.format(log=str(tmp_path / "hosts")))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    environment, sockets, commands, steps = dict(os.environ), [], [], []

    def look(done, total):
        steps.append((done, total))
        for process in [psutil.Process(), *ray_processes()] if len(steps) == 1 else []:
            commands.append(" ".join(process.cmdline()))
            sockets.extend(process.net_connections())

    archive = embed_archive(pictures[0].parent, tmp_path / "out", model, workers=2, progress=look)

    table, vectors = contents(tmp_path / "out")
    assert table["key"] == table["path"] == [str(path) for path in pictures]
    np.testing.assert_allclose(vectors, expected, atol=1e-6)
    assert table["camera"] == [None] * PICTURES
    assert table["time"] == [path.stat().st_mtime for path in pictures]
    assert list(archive.unreadable) == [str(pictures[0].parent / "0300-broken.jpg")]
    assert archive == Archive.open(tmp_path / "out") and archive.rows == PICTURES
    assert steps[-1] == (PICTURES + 1, PICTURES + 1)

    ends = {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
    assert ends and all(ipaddress.ip_address(end).is_loopback for end in ends)
    assert any("raylet" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)
    assert not ray.is_initialized() and dict(os.environ) == environment
    hosts = (tmp_path / "hosts").read_text().split()
    assert hosts.count("127.0.0.2") > 2, "the watcher ran in the workers and in Ray's own processes"
    assert set(hosts) <= {"127.0.0.1", "127.0.0.2", "::1", "localhost"}
    assert {
        path.stat().st_mode & 0o077 for path in [archive.folder, *archive.folder.iterdir()]
    } == {0}
    assert ray._raylet.get_authentication_mode() == ray._raylet.AuthenticationMode.TOKEN


@pytest.mark.parametrize("folder, file", [(0o755, 0o600), (0o2770, 0o640), (0o777, 0o644)])
def test_an_archive_is_readable_by_those_who_may_write_it(tmp_path, model, expected, folder, file):
    tmp_path.chmod(folder)
    tiny_archive(tmp_path, Embedder(model).card, ["a"], expected[:1], [0])
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [file, file]


@pytest.fixture
def never_starts(monkeypatch):
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))


@pytest.mark.parametrize(
    "name, replacement",
    [
        ("node.Node.start_api_server", None),
        ("node.Node.start_head_processes", lambda self: self.start_dashboard()),
        ("ray_constants.ENABLE_RAY_CLUSTER", None),
        ("services.get_node_ip_address", lambda: "another way"),
        ("accelerators.tpu._get_tpu_metadata", None),
    ],
)
@pytest.mark.parametrize("address, variable", [(None, ""), ("auto", "local")])
def test_refuses_a_ray_that_the_patch_does_not_fit(
    never_starts, monkeypatch, name, replacement, address, variable
):
    monkeypatch.setenv("RAY_ADDRESS", variable)
    if replacement:
        monkeypatch.setattr(f"ray._private.{name}", replacement)
    else:
        monkeypatch.delattr(f"ray._private.{name}")
    with pytest.raises(DeviceError, match="cannot be held to this machine"), ray_session(address):
        pass


@pytest.mark.parametrize("address", [None, "auto"])
def test_the_job_servers_address_is_explained(never_starts, monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:8265")
    with pytest.raises(InputError, match=r"RAY_ADDRESS.*as a Ray job"), ray_session(address):
        pass


@pytest.mark.parametrize(
    "nodes, workers, threads, device, private, size",
    [
        ([(6, 0), (6, 0)], None, 4, "cpu", False, 2),
        ([(2, 0), (2, 0)], None, 3, "cpu", False, None),
        ([(2, 0), (2, 0)], 1, 3, "cpu", False, None),
        ([(16, 0), (2, 4)], None, 2, "cuda", False, 1),
        ([(16, 0), (1, 4)], 1, 2, "cuda", False, None),
        ([(2, 0)], 8, 1, "cpu", False, 8),
        ([(2, 0)], 8, 1, "cpu", True, None),
    ],
)
def test_a_worker_must_fit_one_node(monkeypatch, nodes, workers, threads, device, private, size):
    listed = [{"Alive": True, "Resources": {"CPU": cpu, "GPU": gpu}} for cpu, gpu in nodes]
    dead = {"Alive": False, "Resources": {"CPU": 64.0, "GPU": 8.0}}
    monkeypatch.setattr(ray, "nodes", lambda: [*listed, dead])
    if size:
        assert adapter._pool_size(workers, threads, device, private) == size
    else:
        with pytest.raises(DeviceError, match=f"too few for {workers or 1} {device} workers"):
            adapter._pool_size(workers, threads, device, private)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"workers": 0}, "workers is 0"),
        ({"threads": 1.5}, "threads is 1.5"),
        ({"device": "cuda:1"}, "Ray picks"),
        ({"address": "ray://127.0.0.1:10001"}, "Ray Client"),
    ],
)
def test_bad_options(never_starts, tmp_path, model, pictures, options, message):
    with pytest.raises(InputError, match=message):
        embed_archive(pictures[0].parent, tmp_path, model, **options)


def test_leaves_a_folder_in_use_alone(never_starts, tmp_path, model, pictures):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="in use"):
        embed_archive(pictures[0].parent, tmp_path, model)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_refuses_a_later_format(tmp_path):
    (tmp_path / "_archive.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(DatasetError, match="upgrade reidsdk"):
        Archive.open(tmp_path)


@pytest.fixture(scope="class")
def cluster():
    with ray_session("local"):
        yield ray.get_runtime_context().gcs_address


@pytest.mark.usefixtures("cluster")
class TestOnARunningRay:
    def test_a_killed_worker_loses_and_repeats_no_row(self, tmp_path, model, pictures, expected):
        killed = []

        def kill_a_busy_worker(done, total):
            for process in ray_processes() if not killed and done < total / 2 else []:
                title = " ".join(process.cmdline()).strip()
                if not killed and "MapWorker" in title and title.endswith(".submit"):
                    process.kill()
                    killed.append(process.pid)

        source = manifest_of(tmp_path / "list.csv", pictures, 10)
        archive = embed_archive(
            source, tmp_path / "out", model, workers=2, progress=kill_a_busy_worker
        )

        assert killed
        table, vectors = contents(archive.folder)
        assert table["key"] == [str(number) for number in range(10 * PICTURES)]
        np.testing.assert_allclose(vectors, np.tile(expected, (10, 1)), atol=1e-6)
        assert {path.name for path in archive.folder.iterdir()} == {*archive.parts, "_archive.json"}

    def test_goes_on_from_the_finished_parts(self, tmp_path, model, pictures, expected):
        def stop(done, total):
            if done > 600:
                raise KeyboardInterrupt

        source, output = manifest_of(tmp_path / "list.csv", pictures, 4), tmp_path / "out"
        with pytest.raises(KeyboardInterrupt):
            embed_archive(source, output, model, workers=1, progress=stop)
        with pytest.raises(DatasetError, match="not finished"):
            next(Archive.open(output).read())
        with pytest.raises(InputError, match="another model"):
            embed_archive(source, output, tiny_model(tmp_path / "other.onnx", seed=1))
        first, second, *_ = sorted(output.glob("part-*"))
        kept = second.stat()

        source.write_text(source.read_text().replace(",0\n", ",renamed\n"))
        embed_archive(source, output, model)

        table, vectors = contents(output)
        assert table["key"] == ["renamed", *map(str, range(1, 4 * PICTURES))]
        np.testing.assert_allclose(vectors, np.tile(expected, (4, 1)), atol=1e-6)
        assert os.path.samestat(second.stat(), kept) and not first.exists()
        with pytest.raises(InputError, match="finished archive"):
            embed_archive(source, output, model)

    def test_joins_a_cluster_by_address(self, cluster, tmp_path, model, pictures, expected):
        program = (
            "import sys; from reidsdk.integrations.ray import embed_archive; "
            "embed_archive(*sys.argv[1:4], address=sys.argv[4])"
        )
        jobs = len(ray._private.state.jobs())
        arguments = [pictures[0].parent, tmp_path, model, cluster]
        subprocess.run([sys.executable, "-c", program, *arguments], check=True, timeout=200)
        assert len(ray._private.state.jobs()) == jobs + 1
        np.testing.assert_allclose(contents(tmp_path)[1], expected, atol=1e-6)

    def test_a_workers_error_reaches_the_caller(self, tmp_path, pictures, monkeypatch):
        path = tiny_model(tmp_path / "model.onnx")
        save = Archive.save
        monkeypatch.setattr(Archive, "save", lambda self: (save(self), tiny_model(path, seed=1)))
        with pytest.raises(ModelError, match="another model there"):
            embed_archive(pictures[0].parent, tmp_path / "out", path, workers=1)

    def test_gives_up_on_a_part_that_keeps_killing(self, tmp_path, model, pictures, monkeypatch):
        class Doomed(adapter._Worker):
            def _open(self):
                embedder = super()._open()
                embedder.embed_files = lambda paths: os._exit(1)
                return embedder

        monkeypatch.setattr(adapter, "_Worker", Doomed)
        source = manifest_of(tmp_path / "list.csv", pictures[:3], 1)
        with pytest.raises(DeviceError, match=r"5 workers died on .*0000.png to .*0002.png"):
            embed_archive(source, tmp_path / "out", model)

    def test_refuses_a_worker_that_no_node_fits(self, tmp_path, model, pictures):
        with pytest.raises(DeviceError, match="too few for 1 cpu workers of 1000 threads"):
            embed_archive(pictures[0].parent, tmp_path, model, workers=1, threads=1000)

    def test_does_not_wait_for_more_workers_than_fit(self, tmp_path, model, pictures):
        threads = int(ray.cluster_resources()["CPU"])
        archive = embed_archive(pictures[0].parent, tmp_path, model, workers=2, threads=threads)
        assert archive.rows == PICTURES

    def test_takes_a_models_name(self, tmp_path, pictures):
        source = manifest_of(tmp_path / "list.csv", pictures[:2], 1)
        archive = embed_archive(source, tmp_path / "out", "starter")
        np.testing.assert_allclose(
            contents(archive.folder)[1], Embedder().embed(pictures[:2]), atol=1e-5
        )

    def test_only_bad_files(self, tmp_path, model):
        (tmp_path / "list.csv").write_text("path\nabsent.jpg\n")
        archive = embed_archive(tmp_path / "list.csv", tmp_path / "out", model)
        assert archive.rows == 0 and list(archive.unreadable) == [str(tmp_path / "absent.jpg")]
        assert [vectors.shape for _, vectors in archive.read()] == [(0, archive.dimension)]
        assert not adapter._is_done(archive.folder / archive.parts[0])

    def test_from_a_manifest_to_a_milvus_search(self, tmp_path, model, pictures, expected):
        rows = [
            f"{path};00{n % 3};2026-05-01T00:00:{n:02}Z" for n, path in enumerate(pictures[:30])
        ]
        (tmp_path / "list.csv").write_text("\n".join(["File;Camera;Time", *rows]))
        archive = embed_archive(tmp_path / "list.csv", tmp_path / "out", model)

        with MilvusGallery(tmp_path / "milvus.db", archive) as gallery:
            assert gallery.load(archive) == gallery.load(archive.folder) == len(gallery) == 30
            hit = gallery.search(expected[7], cameras="001")[0][0]
            assert (hit.key, hit.camera) == (str(pictures[7]), "001")
            assert hit.time == datetime(2026, 5, 1, 0, 0, 7, tzinfo=UTC).timestamp()

            part = archive.folder / archive.parts[0]
            damaged = bytearray(part.read_bytes())
            damaged[damaged.index(expected[7, :1].tobytes()[2:])] ^= 1
            part.write_bytes(damaged)
            with pytest.raises(DatasetError, match="damaged"):
                gallery.load(archive)

        other = Embedder(tiny_model(tmp_path / "other.onnx", seed=1))
        with (
            MilvusGallery(tmp_path / "milvus.db", other, collection="other") as gallery,
            pytest.raises(ModelError, match="another collection"),
        ):
            gallery.load(archive)
