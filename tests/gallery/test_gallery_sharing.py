"""Threads that share a gallery, and processes that share its file."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from gallery_support import card, keys, vectors
from reidsdk import END, Gallery, Index
from reidsdk.errors import GalleryError

ROWS = vectors(40)


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "site.db", card(), threads=1) as gallery:
        gallery.add(range(40), ROWS, time=0)
        yield gallery


def test_another_processs_changes_are_seen_at_once(gallery):
    code = """
import sys, reidsdk
gallery = reidsdk.Gallery(sys.argv[1])
gallery.add("theirs", gallery.vectors("3"))
gallery.remove("3")
"""
    assert keys(gallery.search(ROWS[3], 1)) == [["3"]]
    subprocess.run([sys.executable, "-c", code, gallery.path], check=True)
    assert keys(gallery.search(ROWS[3], 1)) == [["theirs"]]
    assert len(gallery) == 40


@pytest.mark.parametrize("shared", [True, False], ids=["one gallery", "one file"])
def test_searches_beside_writers_see_whole_batches_and_never_an_old_one(gallery, shared):
    acknowledged = [0]

    def write():
        for step in range(1, 60):  # enough for the index to be rebuilt on the way
            gallery.add(range(40), vectors(40, seed=step), time=step)
            acknowledged[0] = step

    def search(reader, rerank):
        while not writer.done():
            least = acknowledged[0]
            (hits,) = reader.search(ROWS[0], 99, rerank)
            assert len(hits) == 40
            assert len({hit.time for hit in hits}) == 1
            assert hits[0].time >= least

    with Gallery(gallery.path, threads=1) as other, ThreadPoolExecutor(3) as pool:
        writer = pool.submit(write)
        readers = [pool.submit(search, gallery if shared else other, r) for r in (None, END(2, 2))]
        for each in (writer, *readers):
            each.result()


def test_a_search_does_not_wait_for_a_commit(gallery, monkeypatch):
    store, writing, searched = gallery._replica.store, threading.Event(), threading.Event()
    finish = store.write_header

    def slowly():
        writing.set()
        assert searched.wait(60)
        finish()

    monkeypatch.setattr(store, "write_header", slowly)
    with ThreadPoolExecutor(1) as pool:
        removal = pool.submit(gallery.remove, "5")
        assert writing.wait(60)
        assert keys(gallery.search(ROWS[5], 1)) == [["5"]]
        searched.set()
        assert removal.result() == 1
    assert "5" not in gallery


def test_writers_that_race_to_create_a_file_all_get_in(tmp_path):
    def write(writer):
        with Gallery(tmp_path / "new.db", card(), threads=1) as gallery:
            for step in range(5):
                gallery.add(f"{writer}-{step}", ROWS[step], person=gallery.new_numbers(1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    with Gallery(tmp_path / "new.db") as gallery:
        assert sorted(int(entry.person) for entry in gallery.entries()) == list(range(1, 21))


def test_a_file_that_stays_locked_is_refused_clearly(gallery):
    with Gallery(gallery.path, timeout=0.01) as other:
        with closing(sqlite3.connect(gallery.path)) as holder:
            holder.execute("BEGIN EXCLUSIVE")
            for call in (lambda: other.search(ROWS[0]), lambda: other.remove("1")):
                with pytest.raises(GalleryError, match="another process kept it locked"):
                    call()
        assert other.remove("1") == 1


@pytest.mark.skipif(os.name != "posix", reason="an open file cannot be replaced")
def test_a_replaced_or_deleted_file_is_not_searched(gallery, tmp_path):
    shutil.copy(gallery.path, tmp_path / "copy.db")
    (tmp_path / "copy.db").replace(gallery.path)
    with pytest.raises(GalleryError, match="replaced"):
        gallery.search(ROWS[0])
    (tmp_path / "site.db").unlink()
    with pytest.raises(GalleryError, match="No such file"):
        gallery.add("a", ROWS[0])


def test_a_backup_restored_through_sqlite_is_seen(gallery):
    with closing(sqlite3.connect(gallery.path)) as file, closing(sqlite3.connect("")) as backup:
        file.backup(backup)
        gallery.remove(range(10))
        backup.backup(file)
    assert len(gallery) == 40


@pytest.mark.parametrize("how", ["sqlite", "cp"])
def test_a_restored_file_that_is_changed_as_often_again_is_seen_to_be_another(gallery, how):
    path = Path(gallery.path)
    shutil.copy(path, copy := path.with_name("copy.db"))
    gallery.add("a", ROWS[0], person="Ada")
    if how == "cp":
        path.write_bytes(copy.read_bytes())
    else:
        with closing(sqlite3.connect(path)) as file, closing(sqlite3.connect(copy)) as backup:
            backup.backup(file)
    with Gallery(path) as other:
        other.add("b", ROWS[1], person="Bo")
    assert gallery.remove(person="Ada") == 0
    assert ("a" in gallery, "b" in gallery) == (False, True)


def test_a_reader_that_is_further_behind_than_the_history_catches_up(gallery, monkeypatch):
    monkeypatch.setattr("reidsdk.gallery.storage.ledger._HISTORY", 2)
    with Gallery(gallery.path) as other:
        for key in range(5):
            other.remove(key)
        assert gallery.entries() == other.entries()


def test_a_gallery_opens_after_the_main_thread_has_returned(gallery):
    code = """
import sys, threading
def camera():
    threading.main_thread().join()
    import reidsdk.gallery.storage.mirror as mirror
    mirror._BATCH_BYTES = 1
    from reidsdk import Gallery
    with Gallery(sys.argv[1]) as gallery:
        gallery.add("late", gallery.vectors("0"))
threading.Thread(target=camera).start()
"""
    subprocess.run([sys.executable, "-c", code, gallery.path], check=True, timeout=60)
    assert "late" in gallery


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_workers_forked_while_a_thread_adds_can_each_open_the_file(gallery):
    code = """
import multiprocessing, sys, threading, time, reidsdk
gallery, stop = reidsdk.Gallery(sys.argv[1], threads=1), threading.Event()
rows = gallery.vectors()
def add():
    while not stop.wait(0.002):
        gallery.add(range(40), rows)
def work(number):
    with reidsdk.Gallery(sys.argv[1], threads=1, timeout=20) as own:
        own.add(f"worker-{number}", rows[0])
(adder := threading.Thread(target=add)).start()
workers = [multiprocessing.get_context("fork").Process(target=work, args=(n,)) for n in range(16)]
for worker in workers:
    time.sleep(0.005)
    worker.start()
stop.set()
for each in (adder, *workers):
    each.join()
"""
    subprocess.run([sys.executable, "-c", code, gallery.path], check=True, timeout=120)
    assert len(gallery) == 40 + 16


def test_a_forked_child_is_told_to_open_the_file_again(gallery, monkeypatch):
    child = os.getpid() + 1
    with monkeypatch.context() as patch, pytest.raises(GalleryError, match="fork"):
        patch.setattr(os, "getpid", lambda: child)
        gallery.search(ROWS[0])


def test_adds_and_other_searches_go_on_while_end_builds_its_graph(gallery, monkeypatch):
    building, finished, prepare = threading.Event(), threading.Event(), Index.prepare

    def slowly(index, rerank):
        building.set()
        assert finished.wait(30)
        prepare(index, rerank)

    monkeypatch.setattr(Index, "prepare", slowly)
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(gallery.search, ROWS[3], 50, END(2, 3, 1))
        assert building.wait(30)
        gallery.add("late", ROWS[3])
        assert keys(gallery.search(ROWS[3], 2, "auto")) == [["3", "late"]]
        finished.set()
    assert "late" in keys(search.result())[0]
