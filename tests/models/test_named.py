"""Models by name, with downloads from a server on loopback."""

import hashlib
import json
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reidsdk import Embedder
from reidsdk.cli import main
from reidsdk.datasets import SAMPLES
from reidsdk.embedding import find_images
from reidsdk.embedding.vectors import save_vectors
from reidsdk.errors import ModelError
from reidsdk.models.download import Published, fetch
from reidsdk.models.named import MODELS, locate, name_of

BYTES = bytes(range(256)) * 1000
FILE = Published("unused", "a.bin", len(BYTES), hashlib.sha256(BYTES).hexdigest())


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("REIDSDK_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Serves its `files`, claiming `extra` more bytes than it sends, and lists what is `asked`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path[1:])
            if (body := server.files.get(self.path[1:])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body) + server.extra))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.extra = {}, [], 0
        monkeypatch.setenv("REIDSDK_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_file_is_downloaded_once_with_progress(server, home):
    server.files["a.bin"], seen = BYTES, []
    for _ in range(2):
        fetch("a", (FILE,), lambda *step: seen.append(step))
    assert (home / "a.bin").read_bytes() == BYTES and server.asked == ["a.bin"]
    assert len(seen) > 1 and seen[-1] == (len(BYTES), len(BYTES))


@pytest.mark.parametrize(
    ("body", "extra"), [(None, 0), (BYTES[:999], 0), (BYTES[:999], 5000), (BYTES[::-1], 0)]
)
def test_a_broken_download_is_never_kept(server, home, body, extra):
    server.files["a.bin"], server.extra = body, extra
    with pytest.raises(ModelError) as refused:
        fetch("a", (FILE,))
    assert FILE.address in str(refused.value) and str(home / "a.bin") in str(refused.value)
    assert not list(home.iterdir())


def test_a_damaged_file_is_named_and_then_replaced(server, home):
    home.mkdir()
    (home / "a.bin").write_bytes(BYTES[:-1])
    with pytest.raises(ModelError, match="in place of the damaged file"):
        fetch("a", (FILE,))
    server.files["a.bin"] = BYTES
    fetch("a", (FILE,))
    assert (home / "a.bin").read_bytes() == BYTES


def test_with_no_server_the_error_says_where_to_put_both_files(server, home):
    server.socket.close()
    with pytest.raises(ModelError) as refused:
        Embedder("intel-0277")
    for file in MODELS["intel-0277"].files:
        assert f"{file.address}\n    as {home / file.name}" in str(refused.value)


def test_two_processes_may_ask_at_once(server, home, published):
    files = MODELS["intel-0277"].files
    server.files = {file.name: (published / file.name).read_bytes() for file in files}
    code = "import reidsdk, sys; print(reidsdk.Embedder('intel-0277').embed(sys.argv[1])[0, :9])"
    command = [sys.executable, "-c", code, find_images(SAMPLES)[0]]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (process.communicate()[0] for process in both)
    assert first == second and [process.returncode for process in both] == [0, 0]
    assert {path.name for path in home.iterdir()} == {*server.files, "intel-0277.onnx"}


def test_files_put_in_place_need_no_network(server, home, published, capsys):
    def here():
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["models", "--json"])
        return [
            each["name"] for each in json.loads(capsys.readouterr().out)["models"] if each["here"]
        ]

    assert here() == ["starter", "starter-fp32", "market"]
    home.mkdir()
    for file in MODELS["intel-0277"].files:
        file.path.write_bytes((published / file.name).read_bytes())
    assert here() == ["starter", "starter-fp32", "market", "intel-0277"]
    assert name_of(Embedder("intel-0277").card.fingerprint) == "intel-0277"
    assert not server.asked


def test_names_and_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Embedder("market").card.fingerprint == "c215b54fc4ee76c2b1c0bde5ca4eec2a"
    assert name_of(Embedder().card.fingerprint) == "starter" and name_of("0" * 32) is None
    with pytest.raises(ModelError, match=r"none of the names starter, .*, intel-0277"):
        Embedder("intel-277")
    (tmp_path / "market").mkdir()  # a data set, say
    assert locate("market") == MODELS["market"].path
    (tmp_path / "intel-0277").touch()
    assert locate("intel-0277").samefile(tmp_path / "intel-0277")


def test_the_starter_runs_in_int8_and_its_vectors_mix_with_fp32s(tmp_path):
    quick, exact = Embedder(), Embedder("starter-fp32")
    assert (quick.card.precision, exact.card.precision) == ("int8", "fp32")
    assert pickle.loads(pickle.dumps(quick)).card.precision == "int8"
    assert quick.path == exact.path == locate("starter")
    assert quick.card.summary() | {"precision": "fp32", "target": None} == exact.card.summary()
    paths = find_images(SAMPLES / "queries")
    vectors = quick.embed(paths)
    assert (vectors * exact.embed(paths)).sum(1).min() > 0.99
    assert vectors[3] == pytest.approx(Embedder(threads=1).embed(paths[3])[0], abs=1e-6)
    save_vectors(tmp_path / "exact.npz", exact.card, exact.embed_files(paths))
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["search", str(paths[0]), str(tmp_path / "exact.npz")])
