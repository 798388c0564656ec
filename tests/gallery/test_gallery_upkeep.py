"""`reidsdk gallery`, and the calls under it: backups, restoring, and moving to another model."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from gallery_support import bytes_in, card, has_trace, picture, vectors
from reidsdk import Embedder, Gallery
from reidsdk.cli import main
from reidsdk.errors import GalleryError, InputError
from reidsdk.gallery import Place, reembed, restore
from reidsdk.gallery.indexing.video_source import VideoSource
from reidsdk.models import named
from tiny_model import tiny_model

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and signals")
DB = "store/site.db"


@pytest.fixture
def run(capsys):
    """Gives a command's JSON result, or its error message; with `text`, what it printed."""

    def run(line, status=0, text=False):
        with pytest.raises(SystemExit) as stop:
            main(line.split() + ([] if text else ["--json"]))
        if isinstance(stop.value.code, str):
            return stop.value.code
        assert stop.value.code == status
        out, err = capsys.readouterr()
        return out + err if text else json.loads(out)

    return run


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    path = tiny_model(tmp_path_factory.mktemp("other") / "other.onnx", dimension=8, seed=1)
    with Embedder(path, threads=1) as embedder:
        yield embedder


def test_list_shows_sources_people_and_what_is_missing(shop, run):
    shop.index()
    shutil.rmtree("shop/cyd")
    held = run(f"gallery list {DB}")
    assert (held["entries"], held["people"]) == (9, {"ann": 3, "bob": 3, "cyd": 3})
    (source,) = held["sources"]
    assert (source["path"], source["entries"], source["missing"]) == (str(shop.home / "shop"), 9, 3)
    assert "--subfolders person --camera door" in run(f"gallery list {DB}", text=True)
    listed = run(f"gallery list {DB} --person bob")["listed"]
    assert [entry["key"] for entry in listed] == list(map(str, shop.files[3:6]))
    index = f"index shop -o {DB} -m {shop.embedder.path}"
    assert "cyd has vanished or emptied; its 3 entries are kept" in run(index, 3, text=True)
    assert run(f"{index} --prune")["removed"] == 3


def test_remove_takes_people_files_and_folders_and_refuses_a_slip(shop, run):
    assert run(f"gallery remove {DB} --person ann --dry-run")["erased"] == 3
    assert "no person 'Ann'" in run(f"gallery remove {DB} --person bob --person Ann")
    assert "no entry of 'shop/an'" in run(f"gallery remove {DB} shop/bob shop/an")
    assert "either" in run(f"gallery remove {DB}")
    assert len(shop.labels()) == 9
    assert run(f"gallery remove {DB} --person ann")["erased"] == 3
    assert run(f"gallery remove {DB} --person ann")["erased"] == 0
    assert run(f"gallery remove {DB} shop/bob/ shop/cyd/0.bmp")["erased"] == 4
    assert list(shop.labels()) == ["shop/cyd/1.bmp", "shop/cyd/2.bmp"]
    assert "no such gallery" in run("gallery remove absent.db --person ann")


def test_expire_takes_an_age_or_a_past_time(shop, run):
    picture(Path("shop/ann/new.bmp"), 99)
    shop.index()
    assert run(f"gallery expire {DB} --older-than 30d --dry-run")["erased"] == 9
    for bad in ("--older-than 30", "--older-than 6m", "--before 2999-01-01", "--before soon", ""):
        assert run(f"gallery expire {DB} {bad}").startswith("error")
    assert run(f"gallery expire {DB} --before 2023-11-17T00:00Z")["erased"] == 3
    assert run(f"gallery expire {DB} --older-than 30d")["erased"] == 6
    assert list(shop.labels()) == ["shop/ann/new.bmp"]


@posix
def test_a_backup_is_whole_and_the_owners_alone_and_replaces_no_other_file(shop, run):
    before = os.umask(0)
    try:
        for _ in range(2):
            assert run(f"gallery backup {DB} copy.db")["entries"] == 9
    finally:
        os.umask(before)
    assert Path("copy.db").stat().st_mode & 0o777 == 0o600
    with Gallery("copy.db") as copy, shop.open() as gallery:
        assert copy.entries() == gallery.entries()
    Gallery("another.db", card()).close()
    for name in (DB, "another.db", "shop/ann/0.bmp"):
        data = Path(name).read_bytes()
        assert run(f"gallery backup {DB} {name}").startswith("error")
        assert Path(name).read_bytes() == data


def test_a_restore_undoes_everything_but_erasures(shop, run):
    with shop.open() as gallery:
        gallery.add(str(shop.home / "badge"), vectors(1, 24), time=1e9)
        before = shop.labels()
        gallery.backup("copy.db")
        shutil.rmtree("shop/cyd")
        shop.index(prune=True)
        gallery.remove(person=["ann", "cyd"])
        gallery.expire(1.1e9)
        gallery.add("later", vectors(1, 24))
        numbers = gallery.new_numbers(2)
        line = f"gallery restore {DB} --from copy.db"
        assert run(f"{line} --dry-run")["erased"] == 7
        assert "later" in gallery
        for _ in range(2):
            assert run(line)["entries"] == 3
            assert shop.labels() == {key: before[key] for key in before if "bob" in key}
        assert [entry.person for entry in gallery.entries()] == ["bob"] * 3
        assert gallery.new_numbers(1)[0] > numbers[-1]
        assert b'"ann"' not in bytes_in(shop.path.parent)
        assert shop.index().erased == 3
        run(f"{line} --readmit")
        assert shop.labels() == before
        gallery.backup("again.db")
    assert restore(shop.path, "again.db").entries == 10


def test_a_restore_keeps_the_copy_of_an_erased_picture_that_was_itself_kept(shop):
    shutil.copyfile(shop.files[0], "shop/bob/twin.bmp")
    shop.index()
    with shop.open() as gallery:
        gallery.backup("copy.db")
        gallery.remove(shop.files[0])
    before = shop.labels()
    restore(shop.path, "copy.db")
    assert shop.labels() == before


def test_a_backup_of_format_1_does_not_bring_back_a_picture_that_moved_and_was_removed(unindexed):
    unindexed.index_as_format_1()
    shutil.copy(unindexed.path, "copy.db")
    Path("shop").rename("shop2")
    unindexed.index("shop2")
    with unindexed.open() as gallery:
        gallery.remove(unindexed.home / "shop2/ann/0.bmp")
    assert restore(unindexed.path, "copy.db")[:2] == (8, 1)


@pytest.mark.parametrize("damage", ["an entry", "a table", "the start", "lost"])
def test_a_damaged_gallery_is_restored_with_its_erasures_or_says_that_it_cannot(shop, damage):
    shop.index()
    with shop.open() as gallery:
        gallery.backup("copy.db")
        gallery.remove(person="ann")
    data = bytearray(shop.path.read_bytes())
    with closing(sqlite3.connect(shop.path)) as file:
        ((page,),) = file.execute("SELECT rootpage FROM sqlite_master WHERE name = 'segments'")
    at = {"an entry": data.index(b"bob"), "a table": 8192 * (page - 1)}.get(damage, 0)
    data[at : at + 3] = b"???"
    shop.path.write_bytes(data)
    if damage == "the start":
        with pytest.raises(GalleryError, match="repeat those erasures"):
            restore(shop.path, "copy.db")
        assert shop.path.read_bytes() == data
        return
    if damage == "lost":
        shop.path.unlink()
    restore(shop.path, "copy.db")
    shop.index()
    assert len(shop.labels()) == (9 if damage == "lost" else 6)


def test_a_damaged_backup_or_another_gallerys_is_not_restored(shop):
    with shop.open() as gallery, Gallery("another.db", card()):
        gallery.backup("copy.db")
    Path("copy.db").write_bytes(Path("copy.db").read_bytes().replace(b"bob", b"rob"))
    for name, message in (("copy.db", "damaged"), ("another.db", "another gallery")):
        with pytest.raises(GalleryError, match=message):
            restore(shop.path, name)
    with pytest.raises(InputError, match="itself"):
        restore(shop.path, shop.path)
    assert len(shop.labels()) == 9


def test_a_site_is_seen_by_every_reader_is_backed_up_and_leaves_no_trace(shop):
    with shop.open() as gallery, shop.open() as reader:
        assert reader.stored_site() is None
        data = gallery.calibrate().to_bytes()
        gallery.backup("copy.db")
        assert data in shop.path.read_bytes()
        gallery.store_site(None)
        assert (reader.stored_site(), len(reader)) == (None, 9)
        assert data not in shop.path.read_bytes()
        restore(shop.path, "copy.db")
        assert reader.stored_site().to_bytes() == data


def test_reembed_keeps_labels_order_and_erasures_and_drops_the_old_vectors(shop, other, run):
    with shop.open() as gallery:
        gallery.add("shop/bob/0.bmp", old := vectors(1, 24), person="from Python")
        gallery.remove(shop.files[0])
        gallery.calibrate()
        before = gallery.entries()
        assert run(f"gallery reembed {DB} -m {other.path}")["entries"] == 9
        with pytest.raises(GalleryError, match="another model"):
            gallery.add("stale", old)
    with Gallery(shop.path, other) as gallery:
        assert (gallery.entries(), gallery.stored_site()) == (before, None)
        expected = other.embed([entry.key for entry in before])
        np.testing.assert_allclose(gallery.vectors(), expected, atol=1e-5)
    assert not has_trace(bytes_in(shop.path.parent), old[0])
    shop.embedder = other
    done = shop.index()
    assert (done.unchanged, done.erased) == (8, 1)


def test_reembed_lists_entries_with_no_picture_and_erases_them_only_if_told(shop, other, run):
    with shop.open() as gallery:
        gallery.add("badge", vectors(1, 24))
    shop.files[0].unlink()
    shop.files[1].write_bytes(b"another picture")
    lacking, data = {"badge", *map(str, shop.files[:2])}, shop.path.read_bytes()
    line = f"gallery reembed {DB} -m {other.path}"
    message = run(line)
    assert all(key in message for key in lacking)
    assert set(run(f"{line} --dry-run")["without_picture"]) == lacking
    assert shop.path.read_bytes() == data
    assert set(run(f"{line} --prune")["without_picture"]) == lacking
    assert len(shop.labels()) == 7


def test_reembed_takes_in_what_others_do_meanwhile_and_reads_videos(shop, other):
    Path("a.mp4").write_bytes(b"a video")
    crop = np.random.default_rng(0).integers(0, 256, (32, 16, 3), np.uint8)
    with shop.open() as gallery:
        source = VideoSource(gallery, "a.mp4")
        place = Place(source.path, 7, (0, 0, 16, 32), 0.7, 0, 1)
        source.add([place], vectors(1, 24), 1.7e9, finished=True)

    def meddle(done, total):
        if not Path("shop/dee").exists():
            picture(Path("shop/dee/0.bmp"), 99)
        with shop.open() as gallery:
            gallery.remove(person="ann")
        shop.index()

    with mock.patch("reidsdk.gallery.reembedding.read_crops", lambda file, places: [crop]):
        done = reembed(shop.path, other, progress=meddle)
    with Gallery(shop.path, other) as gallery:
        assert {entry.person for entry in gallery.entries()} == {"bob", "cyd", "dee", None}
        assert (done.entries, gallery.places(place.key)) == (8, [place])
        np.testing.assert_allclose(gallery.vectors(place.key), other.embed(crop, "rgb"), atol=1e-5)


@posix
@pytest.mark.parametrize("change", ["migration", "reembed", "restore"])
def test_a_kill_at_any_statement_leaves_the_old_gallery_or_the_new(unindexed, other, change):
    code = """
import itertools, os, shutil, signal, sys
from reidsdk import Embedder, Gallery
from reidsdk.gallery import reembed, restore
from reidsdk.gallery.storage.database import Database
change, model, execute = *sys.argv[1:], Database.execute
import reidsdk.video, reidsdk.embedding.backends.onnx_runtime  # once, and not in each child
for fatal in itertools.count():
    shutil.copy("old.db", path := f"killed-{fatal:03}.db")
    if not (child := os.fork()):
        writes = itertools.count()
        def dying(database, statement, parameters=()):
            if statement.startswith("BEGIN IMMEDIATE"):
                execute(database, "PRAGMA synchronous = OFF")  # A kill needs no flushes.
                execute(database, "PRAGMA cache_spill = 1")
                execute(database, "PRAGMA cache_size = 1")  # Half-made changes reach the file.
            if statement.startswith(("CREATE", "INSERT", "UPDATE", "DELETE", "COMMIT")):
                if next(writes) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)
            return execute(database, statement, parameters)
        Database.execute = dying
        if change == "migration":
            Gallery(path, threads=1).remove(person="ann")
        elif change == "reembed":
            reembed(path, Embedder(model, threads=1))
        else:
            restore(path, "backup.db")
        os._exit(0)
    if (status := os.waitpid(child, 0)[1]) != signal.SIGKILL:
        sys.exit(status != 0)
"""
    unindexed.index_as_format_1()
    shutil.copy(unindexed.path, "old.db")
    shutil.copy(unindexed.path, "backup.db")
    with Gallery("backup.db") as gallery:
        gallery.discard(unindexed.files[:3])
    if change == "restore":
        shutil.copy("backup.db", "old.db")
        shutil.copy(unindexed.path, "backup.db")
    subprocess.run([sys.executable, "-c", code, change, other.path], check=True, timeout=120)

    def contents(path):
        with Gallery(path, threads=1) as gallery, closing(sqlite3.connect(path)) as file:
            schema = file.execute("SELECT * FROM sqlite_master, pragma_user_version").fetchall()
            return schema, gallery.fingerprint, gallery.entries(), gallery.vectors().tolist()

    *killed, finished = sorted(Path().glob("killed-*.db"))
    old = contents("old.db")
    assert sum(path.read_bytes() != Path("old.db").read_bytes() for path in killed) > 3
    new = contents(finished)
    assert all(contents(path) in (old, new) for path in killed)
    assert new != old


def test_commands_use_the_named_model_that_made_the_gallery(unindexed, other, run, monkeypatch):
    unindexed.index()
    assert "--model" in run(f"search shop/ann/0.bmp {DB}")
    shutil.copy(unindexed.embedder.path, "market.onnx")
    model = named.NamedModel("market", "", 0)
    monkeypatch.setattr(named, "STARTER", unindexed.home / "starter.onnx")
    monkeypatch.setattr(named, "MODELS", {"market": model})
    assert run(f"index shop -o {DB}")["unchanged"] == 9
    (result,) = run(f"search shop/ann/0.bmp {DB}")["results"]
    assert result["matches"][0]["key"] == str(unindexed.files[0])
    with pytest.raises(GalleryError, match=r'Embedder\("market"\).*reidsdk gallery reembed'):
        Gallery(DB, other)
