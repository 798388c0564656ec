"""Whatever the host program does, embedding neither crashes it nor hangs it."""

import itertools
import signal
import subprocess
import sys
import threading
import time
from subprocess import PIPE

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reidsdk.threads import map_ahead
from tiny_model import tiny_model

# The model is large enough that its threads are nearly always inside the runtime.
START = """
import atexit, os, signal, sys, threading, time, numpy, reidsdk
from reidsdk.datasets import SAMPLES
signal.alarm(200)
last = []
atexit.register(lambda: [call() for call in last])
embedder = reidsdk.Embedder(sys.argv[1], threads=2)
files = sorted(SAMPLES.rglob("*.jpg"))
frame = numpy.random.default_rng(0).integers(0, 256, (400, 400, 3), "uint8")
def boxes():
    return embedder.embed_boxes(frame, [[n, n, 300, 390] for n in range(8)], "bgr").vectors
expected, of_files = boxes(), embedder.embed(files)
def check():
    assert numpy.allclose(boxes(), expected, atol=1e-5)
    assert numpy.allclose(embedder.embed(files), of_files, atol=1e-5)
def camera():
    while True:
        boxes()
def fork(child):
    if os.fork():
        assert os.wait()[1] == 0
    else:
        signal.alarm(100)
        child()
        embedder.close()
        sys.exit()
"""
PROGRAMS = {
    "a thread outlives the main one": """
def late():
    threading.main_thread().join()
    check()
    found = reidsdk.find(files[0], SAMPLES / "gallery", reidsdk.Embedder(sys.argv[1], threads=2))
    assert found.results[0].matches[0].key == str(files[0])
    print("done")
threading.Thread(target=late).start()
""",
    "daemon threads run into the exit": """
for _ in range(3):
    threading.Thread(target=camera, daemon=True).start()
time.sleep(0.1)
print("done")
""",
    "an exit handler joins a daemon thread and embeds": """
thread = threading.Thread(target=camera, daemon=True)
thread.start()
last += [thread.join, check, lambda: print("done")]
""",
    "a generator is abandoned": """
batches = embedder.embed_files(files * 100)
next(batches)
print("done")
""",
    "forks while a thread embeds": """
threading.Thread(target=camera, daemon=True).start()
for _ in range(3):
    fork(check)
print("done")
""",
    "a child finishes its parent's generator": """
batches = embedder.embed_files(files * 2)
first = next(batches).vectors
def rest():
    vectors = numpy.concatenate([first, *(batch.vectors for batch in batches)])
    assert numpy.allclose(vectors, numpy.tile(of_files, (2, 1)), atol=1e-5)
fork(rest)
print("done")
""",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model") / "m.onnx", height=256, width=128)


@pytest.mark.skipif(sys.platform != "linux", reason="forks and signals")
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_program_ends_cleanly(model, name):
    command = [sys.executable, "-Wignore", "-c", START + PROGRAMS[name], model]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="signals")
@pytest.mark.parametrize("gap", [0.005, 0.02])
def test_ctrl_c_twice_does_not_abort(gap):
    program = """
import signal, reidsdk
from reidsdk.datasets import SAMPLES
signal.signal(signal.SIGINT, signal.default_int_handler)
files = sorted(SAMPLES.rglob("*.jpg")) * 1000
reidsdk.Embedder(threads=2).embed(files, progress=lambda *_: print(flush=True))
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=PIPE, stderr=PIPE) as process:
        process.stdout.readline()
        for _ in range(2):
            time.sleep(gap)
            process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=200)[1]
    assert process.returncode in (-signal.SIGINT, 1)


@given(st.lists(st.integers(), max_size=40), st.integers(1, 4), st.integers(0, 5))
def test_map_ahead_is_map(items, threads, ahead):
    assert list(map_ahead(str, items, threads, ahead)) == list(map(str, items))


def test_map_ahead_works_on_every_thread_at_once():
    barrier = threading.Barrier(3, timeout=20)
    assert sorted(map_ahead(lambda _: barrier.wait(), range(3), 3)) == [0, 1, 2]


def test_map_ahead_raises_in_order_and_leaves_no_thread():
    before = threading.active_count()
    results = map_ahead(lambda n: time.sleep(0.001) or 6 // (3 - n), itertools.count(), 4)
    assert list(itertools.islice(results, 3)) == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert threading.active_count() == before


def test_map_ahead_needs_no_other_thread(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert list(map_ahead(abs, range(-20, 0), 4)) == list(range(20, 0, -1))
