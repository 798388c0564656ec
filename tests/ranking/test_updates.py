"""An index that has changed equals a fresh one, also under threads and interrupts."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reference import people_vectors
from reidsdk import END, Index, KReciprocal, Mahalanobis
from reidsdk.errors import InputError

VECTORS, PEOPLE = people_vectors(np.random.default_rng(0), 60, 10, 20)
QUERIES = VECTORS[:6] + 0.1
RERANKS = [
    None,
    END(3, 8, 2),
    END(2, 3, 1, Mahalanobis.fit(VECTORS, PEOPLE, rank=5)),
    END(2, 4, 1, pool_queries=True),
    KReciprocal(6, 3),
    "auto",
]


def assert_equals_fresh(index, vectors, live, rerank):
    fresh, live = Index(vectors[live]), np.flatnonzero(live)
    found, expected = index.search(QUERIES, 8, rerank), fresh.search(QUERIES, 8, rerank)
    np.testing.assert_array_equal(found.indices, live[expected.indices])
    np.testing.assert_array_equal(found[1:], expected[1:])
    distances = np.full((len(QUERIES), len(vectors)), np.inf, np.float32)
    distances[:, live] = fresh.distances(QUERIES, rerank)
    np.testing.assert_array_equal(index.distances(QUERIES, rerank), distances)
    assert (len(index), index.rows) == (len(live), len(vectors))


@pytest.mark.parametrize("rerank", RERANKS, ids=str)
@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    distinct=st.sampled_from([4, 600]),
    steps=st.lists(st.sampled_from([1, 2, 30, 200, 0, -1, -3, -40, -999]), max_size=12),
)
def test_any_adds_and_removes_equal_a_fresh_index(device, rerank, seed, distinct, steps):
    rng = np.random.default_rng(seed)
    index = Index(dimension=20, device=device)
    vectors, live = VECTORS[:0], np.zeros(0, bool)
    for step in steps:
        if step >= 0:
            added = VECTORS[rng.integers(0, distinct, step)]
            assert index.add(added).tolist() == list(range(len(live), len(live) + step))
            vectors, live = np.vstack([vectors, added]), np.r_[live, np.ones(step, bool)]
        else:
            gone = rng.permutation(np.flatnonzero(live))[:-step]
            index.remove(gone)
            live[gone] = False
            assert not index.vectors(gone).any()
        if rng.random() < 0.7:
            assert_equals_fresh(index, vectors, live, rerank)
    assert_equals_fresh(index, vectors, live, rerank)


@pytest.mark.parametrize("distinct", [7, 3000])
def test_a_graph_of_many_blocks_holds_each_rows_nearest(device, distinct):
    vectors = people_vectors(np.random.default_rng(2), 300, 10, 40)[0][np.arange(3000) % distinct]
    index = Index(vectors, device=device, threads=3)
    index.prepare(END(3, 8, 2))
    distances = index.distances(vectors)
    np.fill_diagonal(distances, np.inf)
    np.testing.assert_array_equal(index.graph(), np.argsort(distances, kind="stable")[:, :8])


@pytest.mark.parametrize("rerank", [RERANKS[2], KReciprocal(6, 3)], ids=str)
def test_changes_go_on_during_a_build_and_are_all_taken_in(rerank):
    vectors = np.random.default_rng(3).standard_normal((30_000, 20), np.float32)
    index, live = Index(vectors[:25_000], threads=1), np.ones(len(vectors), bool)
    partial = set()
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(index.prepare, rerank)
        while not build.done() and index.rows < len(vectors):
            if 0 < (joined := len(index.graph())) < 25_000:
                partial.add(joined)
                live[index.add(vectors[index.rows])[0] - 25_000] = False
                index.remove(index.rows - 25_001)
    assert len(partial) > 2
    assert_equals_fresh(index, vectors[: index.rows], live[: index.rows], rerank)


def test_a_refused_change_leaves_the_index_as_it_was(device):
    index = Index(VECTORS[:50], device=device)
    with pytest.raises(InputError, match="row 70"):
        index.add(np.vstack([VECTORS[100:170], np.full(20, np.nan)]))
    with pytest.raises(InputError, match="no row 50"):
        index.remove([0, 50])
    index.add(VECTORS[50:60])
    assert_equals_fresh(index, VECTORS[:60], np.ones(60, bool), RERANKS[1])


@pytest.mark.parametrize("rerank", [END(3, 8, 2), KReciprocal(6, 3)])
def test_a_restored_graph_is_repaired(device, rerank):
    first = Index(VECTORS[:500], device=device)
    first.prepare(rerank)
    saved = first.graph()
    saved[::7, 2] = -1
    index, live = Index(VECTORS, device=device), np.arange(600) % 50 != 0
    index.remove(np.flatnonzero(~live))
    index.restore_graph(saved)
    assert_equals_fresh(index, VECTORS, live, rerank)


def test_a_restored_graph_is_used_and_not_rebuilt():
    index = Index(VECTORS)
    invented = (np.arange(600)[:, None] + [1, 2]) % 600
    index.restore_graph(invented)
    index.prepare(END(1, 2))
    np.testing.assert_array_equal(index.graph(), invented)
    with pytest.raises(InputError, match="cannot have 600"):
        index.restore_graph(invented + 1)


def test_searches_beside_a_writer_see_whole_batches(device):
    index, end = Index(VECTORS[:100], device=device), END(3, 8, 2)
    states = [Index(VECTORS[:n]).search(QUERIES, 600, end) for n in range(100, 601, 50)]
    done = threading.Event()

    def read():
        seen = [index.search(QUERIES, 600, end)]
        while not done.is_set():
            seen.append(index.search(QUERIES, 600, end))
        return seen

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read) for _ in range(3)]
        for n in range(100, 600, 50):
            index.add(VECTORS[n : n + 50])
            index.prepare(end)
        done.set()
    for found in (each for reader in readers for each in reader.result()):
        np.testing.assert_array_equal(found, states[found.indices.shape[1] // 50 - 2])


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_ctrl_c_ends_a_long_call_and_leaves_the_index_whole():
    vectors = np.random.default_rng(1).standard_normal((400_000, 20), np.float32)
    index = Index(vectors, threads=2)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            index.prepare(END(3, 8, 2))
    finally:
        signal.signal(signal.SIGALRM, previous)
    index.remove(np.arange(300, len(vectors)))
    assert_equals_fresh(index, vectors, np.arange(len(vectors)) < 300, END(3, 8, 2))


def run_python(code):
    prelude = "import numpy as np, reidsdk, signal, threading, time\n"
    prelude += "vectors = np.random.default_rng(0).standard_normal((400_000, 16), np.float32)\n"
    return subprocess.check_output([sys.executable, "-c", prelude + code], text=True, timeout=120)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_a_long_build_neither_blocks_searches_nor_adds_nor_interrupts_nor_the_exit():
    printed = run_python("""
index, end = reidsdk.Index(vectors, threads=1), reidsdk.END(3, 8, 2)
builder = threading.Thread(target=index.prepare, args=[end], daemon=True)
builder.start()
searches = (index.search(vectors[0]) for _ in iter(int, 1))
threading.Thread(target=all, args=[searches], daemon=True).start()
time.sleep(0.2)
print(index.search(vectors[5], 1).indices[0, 0], *index.add(vectors[0]))
for handler in (signal.default_int_handler, lambda *_: index.search(vectors[0])):
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        index.search(vectors[0], rerank=end)
    except (KeyboardInterrupt, reidsdk.ReidError) as error:
        print(type(error).__name__)
print(builder.is_alive())
""")
    assert printed.split() == ["5", "400000", "KeyboardInterrupt", "InputError", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_add_that_runs_out_of_memory_loses_nothing():
    printed = run_python("""
import resource
outcomes = set()
for spare in range(4, 64):
    index = reidsdk.Index(vectors[:2000], threads=1)
    expected = index.search(vectors[:20]).indices
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare * 2**20, -1))
    try:
        index.add(vectors)
    except MemoryError:
        pass
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    whole = len(index) > 2000 or (index.search(vectors[:20]).indices == expected).all()
    outcomes.add((len(index), bool(whole)))
print(sorted(outcomes))
""")
    assert printed.strip() == "[(2000, True), (402000, True)]"
