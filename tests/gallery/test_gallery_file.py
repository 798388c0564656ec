"""The file: its format, its mode, erasure, damage, a full disk and a killed writer."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from gallery_support import bytes_in, card, has_trace, keys, vectors
from reidsdk import END, Gallery, Index
from reidsdk.errors import GalleryError, InputError
from reidsdk.gallery.storage.mirror import Mirror

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, limits and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "site.db"


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_file_of_format_1_opens(path):
    """The file holds the rows of an 8 x 8 matrix of ones plus 3 on its diagonal, less row 5."""
    shutil.copy(Path(__file__).with_name("format-1.db"), path)
    rows = np.ones((8, 8)) + 3 * np.eye(8)
    live = [0, 1, 2, 3, 4, 6, 7]
    with Gallery(path, card(8, "format-1")) as gallery:
        assert gallery.entries() == [
            (f"crop-{i}", ["007", "Zoë", None][i % 3], f"c{i % 2}", 1.7e9 + i, str(i // 2), None)
            for i in live
        ]
        np.testing.assert_allclose(gallery.vectors(), rows[live] / 23**0.5, atol=1e-6)
        expected = Index(rows[live]).search(rows, 7, END(2, 2, 1)).distances.tolist()
        found = gallery.search(rows, 7, END(2, 2, 1))
        assert [[hit.distance for hit in hits] for hits in found] == expected
        assert gallery.new_numbers(1) == range(4, 5)
        gallery.add("crop-5", rows[5])
        assert len(gallery) == 8


def test_a_later_format_and_another_model_are_refused(path):
    Gallery(path, card()).close()
    with pytest.raises(GalleryError, match=r"\(generated\).*\(other\)"):
        Gallery(path, card(fingerprint="other"))
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(GalleryError, match=r"version is 3.*upgrade"):
        Gallery(path)


def test_other_files_are_left_as_they_are(path, tmp_path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE accounts (name)")
    (tmp_path / "notes.txt").write_text("not a database at all")
    for other in (path, tmp_path / "notes.txt"):
        before = other.read_bytes(), other.stat().st_mode
        with pytest.raises(GalleryError, match="not a gallery"):
            Gallery(other, card())
        assert (other.read_bytes(), other.stat().st_mode) == before
    with pytest.raises(GalleryError, match="unable to open"):
        Gallery(tmp_path, card())


def test_a_failed_open_creates_nothing(path):
    with pytest.raises(GalleryError, match="no such gallery"):
        Gallery(path)
    with pytest.raises(InputError, match="Embedder"):
        Gallery(path, "site.onnx")
    with pytest.raises(InputError, match="tpu"):
        Gallery(path, card(), device="tpu")
    assert not path.exists()


@posix
@pytest.mark.parametrize("touched", [False, True])
def test_the_file_and_its_journal_are_the_owners_alone(path, monkeypatch, touched):
    modes = {}
    before = os.umask(0)
    try:
        if touched:
            path.touch()
        with Gallery(path, card()) as gallery:
            store = gallery._replica.store
            finish = store.write_header

            def look():
                modes.update(
                    {each.name: each.stat().st_mode & 0o777 for each in path.parent.iterdir()}
                )
                finish()

            monkeypatch.setattr(store, "write_header", look)
            gallery.add("a", vectors(1))
    finally:
        os.umask(before)
    assert modes == {"site.db": 0o600, "site.db-journal": 0o600}
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("dimension", [16, 960, 7680])
def test_erased_vectors_and_names_are_not_in_the_file_or_beside_it(path, dimension):
    rows, random = vectors(150, dimension), np.random.default_rng(0)
    with Gallery(path, card(dimension)) as gallery:
        for part in np.array_split(np.arange(150), [1, 2, 3, 5, 40, 41, 90, 147, 149]):
            gallery.add(
                [f"key-{i}." for i in part], rows[part], [f"name-{i}." for i in part], time=part
            )
        gallery.prepare(END(2, 2, 1))
        chosen = random.permutation(np.arange(20, 150))
        gallery.expire(before=20)
        for row in chosen[:10]:
            gallery.remove(f"key-{row}.")
        gallery.remove(person=[f"name-{row}." for row in chosen[10:40]])
        gallery.add([f"key-{row}." for row in chosen[40:50]], vectors(10, dimension, seed=1))
        data = bytes_in(path.parent)
        assert {row for row in range(150) if has_trace(data, rows[row])} == set(chosen[50:])
        assert {row for row in range(150) if b"name-%d." % row in data} <= set(chosen[50:])
        assert {row for row in range(150) if b"key-%d." % row in data} <= set(chosen[40:])


def test_no_copy_stays_where_sqlite_has_rebalanced_its_tree(path):
    """With no padding before each segment, this history leaves stray copies."""
    random, live, added = np.random.default_rng(2), set(), 0
    with Gallery(path, card()) as gallery:
        gallery._replica._database.execute("PRAGMA synchronous = OFF")
        for step in range(300):
            count, gallery._replica.store._capacity = (int(random.integers(1, 30)) for _ in "ab")
            gallery.add([f"key-{i}." for i in range(added, added + count)], vectors(count))
            live |= set(range(added, added := added + count))
            if step > 60:
                gone = random.choice(sorted(live), 15, replace=False).tolist()
                gallery.remove([f"key-{i}." for i in gone])
                live -= set(gone)
            if step % 10 == 0:
                assert set(map(int, re.findall(rb"key-(\d+)\.", bytes_in(path.parent)))) <= live


def test_an_add_that_is_rolled_back_leaves_no_copy(path, monkeypatch):
    rows = vectors(2000, 512, seed=1)  # more than SQLite's cache holds
    with Gallery(path, card(512)) as gallery:
        gallery.add(range(2000), vectors(2000, 512))
        gallery.remove(range(1990))
        monkeypatch.setattr(gallery._replica.store, "write_header", lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            gallery.add(range(2000), rows)
        assert len(gallery) == 10
    data = bytes_in(path.parent)
    assert not any(has_trace(data, row) for row in rows[::50])


@pytest.mark.parametrize("where", ["site.db", "site.db-journal"])
def test_a_removal_tried_again_clears_what_the_killed_one_left(path, where):
    with Gallery(path, card()) as gallery:
        gallery.add("kept", vectors(1))
    left = vectors(1, seed=1)[0]
    with (path.parent / where).open("ab") as file:  # past the end, or in a journal not yet valid
        file.write(bytes(8192 - left.nbytes) + left.tobytes())
    with Gallery(path) as gallery:
        assert gallery.remove("gone") == 0
    assert not has_trace(bytes_in(path.parent), left)


def test_damage_anywhere_gives_an_error_or_the_right_answer(path):
    rows = vectors(60, 64)
    with Gallery(path, card(64)) as gallery:
        gallery.add(range(50), rows[:50], person="a")
        gallery.add(range(50, 60), rows[50:], person="b")
        gallery.prepare(END(2, 3, 1))
        expected = gallery.search(rows[:3], 60, END(2, 3, 1))
    whole, random = path.read_bytes(), np.random.default_rng(0)
    written = np.flatnonzero(np.frombuffer(whole, np.uint8))
    near_starts = written[(written % 8192 < 120) | (written % 8192 > 7500)]
    files = [whole[:size] for size in range(1000, len(whole) - 4096, 8192)]
    files += [whole[:at] + bytes(8192) + whole[at + 8192 :] for at in range(0, len(whole), 8192)]
    for at in [*random.choice(written, 50), *random.choice(near_starts, 300), *range(100)]:
        files.append(whole[:at] + bytes([whole[at] ^ 1 << random.integers(8)]) + whole[at + 1 :])
    refused = 0
    for data in files:
        path.write_bytes(data)
        try:
            with Gallery(path, card(64), threads=1) as gallery:
                assert gallery.search(rows[:3], 60, END(2, 3, 1)) == expected
        except GalleryError as error:
            refused += "site.db" in str(error)
            assert path.read_bytes() == data
    assert refused > 100


def test_a_full_disk_refuses_the_whole_change(path):
    with Gallery(path, card(512)) as gallery:
        gallery.add(range(20), vectors(20, 512))
        before = gallery.entries()
        limit = gallery._replica._database.execute
        limit("PRAGMA max_page_count = 40")
        with pytest.raises(GalleryError, match="free some space"):
            gallery.add(range(10, 500), vectors(490, 512, seed=1))
        assert gallery.entries() == before
        limit("PRAGMA max_page_count = 4000")
        gallery.add("later", vectors(1, 512, seed=2))
    with Gallery(path) as gallery:
        assert gallery.entries()[:-1] == before


@posix
def test_a_write_that_the_system_refuses_loses_nothing(path):
    Gallery(path, card(512)).close()
    result = python(
        """
import itertools, resource, sys, numpy as np, reidsdk
resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, 900_000))
gallery = reidsdk.Gallery(sys.argv[1])
try:
    for batch in itertools.count():
        gallery.add(range(50 * batch, 50 * batch + 50), np.ones((50, 512)))
except reidsdk.ReidError as error:
    print(50 * batch, len(gallery), error)
""",
        path,
    )
    acknowledged, held, message = result.stdout.split(maxsplit=2)
    assert "space" in message
    with Gallery(path) as gallery:
        assert len(gallery) == int(acknowledged) == int(held) > 0


@pytest.mark.parametrize("method", ["add", "catch_up"])
def test_an_interrupt_after_the_commit_leaves_memory_equal_to_the_file(path, monkeypatch, method):
    def interrupted(mirror, *_):
        mirror.index.remove(0)
        raise KeyboardInterrupt

    with Gallery(path, card()) as gallery, Gallery(path) as other:
        gallery.add(["a", "b"], vectors(2))
        other.add("c", vectors(1, seed=1))
        if method == "add":
            len(gallery)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Mirror, method, interrupted)
            gallery.add("d", vectors(1, seed=2))
        assert gallery.search(vectors(3)) == other.search(vectors(3))
        assert len(gallery) == (4 if method == "add" else 3)


@posix
def test_a_killed_writer_loses_nothing_and_leaves_no_half_batch():
    command = [sys.executable, BENCHMARKS / "gallery_kills.py", "--kills", "20"]
    counts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert (counts["kills"], counts["wrong_contents"], counts["erased_traces"]) == (20, 0, 0)


def test_reopening_restores_the_graph_and_searches_only_the_lists_that_changed(path, monkeypatch):
    rows, rerank, restored = vectors(203), END(2, 4, 1), []
    with Gallery(path, card()) as gallery:
        gallery.add(range(200), rows[:200])
        gallery.search(rows[0], rerank=rerank)
    with Gallery(path) as gallery:
        gallery.remove(0)
        gallery.add(range(200, 203), rows[200:])
    restore = Index.restore_graph
    monkeypatch.setattr(Index, "restore_graph", lambda i, g: (restored.append(g), restore(i, g)))
    with Gallery(path) as gallery:
        found = gallery.search(rows[:9], rerank=rerank)
    assert (
        keys(found)
        == (Index(rows[1:]).search(rows[:9], 10, rerank).indices + 1).astype(str).tolist()
    )
    (lists,) = restored
    assert len(lists) == 199
    assert 0 < (lists < 0).any(axis=1).sum() < 30


@pytest.mark.parametrize("rerank", [None, END(2, 4, 1), "auto"], ids=repr)
def test_a_file_gives_the_same_hits_on_every_device(path, device, rerank):
    with Gallery(path, card()) as writer:
        writer.add(range(200), vectors(200), camera=np.arange(200) % 2)
        writer.prepare(rerank)
        with Gallery(path, device=device) as gallery:
            writer.remove(range(5))
            gallery.add("new", vectors(1, seed=1), camera=1)
            found = gallery.search(vectors(9), rerank=rerank, cameras=1)
        assert found == writer.search(vectors(9), rerank=rerank, cameras=1)


def test_a_gallery_too_large_for_one_batch_opens_whole(path, monkeypatch):
    monkeypatch.setattr("reidsdk.gallery.storage.mirror._BATCH_BYTES", 300_000)
    with Gallery(path, card(512)) as writer:
        writer.add(range(900), vectors(900, 512))
        with Gallery(path) as gallery:
            assert gallery.entries() == writer.entries()
            np.testing.assert_array_equal(gallery.vectors(), writer.vectors())


def test_updates_under_expiry_keep_rows_and_file_size_flat(path):
    sizes, slots = [], []
    with Gallery(path, card(32), threads=1) as gallery:
        for step in range(150):
            names = range(100 * step, 100 * step + 100)
            gallery.add(names, vectors(100, 32, step), person=names, time=step)
            gallery.expire(before=step - 9)
            gallery.search(vectors(1, 32), rerank=END(1, 1) if step % 20 == 0 else None)
            sizes.append(path.stat().st_size)
            slots.append(gallery._replica._mirror.index.rows)
        assert len(gallery) == 1000
        fresh = Index(np.concatenate([vectors(100, 32, step) for step in range(140, 150)]))
        expected = fresh.search(vectors(5, 32), 10, END(1, 1)).indices + 14000
        assert keys(gallery.search(vectors(5, 32), 10, END(1, 1))) == expected.astype(str).tolist()
    assert max(sizes[100:]) <= 1.1 * max(sizes[:50])
    assert max(slots) < 3000
