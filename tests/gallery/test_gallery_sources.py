"""Indexing loses nothing when folders move or vanish, and brings back nothing that was erased."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from gallery_support import bytes_in, has_trace, picture, vectors, write_format_1
from reidsdk import Embedder
from reidsdk.errors import GalleryError, ImageError, InputError
from reidsdk.gallery import Place
from reidsdk.gallery.indexing.video_source import VideoSource

posix = pytest.mark.skipif(os.name != "posix", reason="needs links")


def counts(done):
    return {name: n for name, n in vars(done).items() if n and name not in ("unchanged", "entries")}


def renamed(labels, old, new):
    return {key.replace(old, new, 1): value for key, value in labels.items()}


def assert_vectors_are_the_pictures(shop):
    with shop.open() as gallery:
        expected = shop.embedder.embed([entry.key for entry in gallery.entries()])
        np.testing.assert_allclose(gallery.vectors(), expected, atol=1e-5)


@posix
@pytest.mark.parametrize("how", ["unmounted", "emptied", "written to while unmounted"])
def test_a_linked_subfolder_that_vanishes_is_reported_and_kept_until_pruned(shop, how):
    before = shop.labels()
    Path("shop/bob").rename("drive")
    Path("shop/bob").symlink_to(shop.home / "drive")
    Path("drive").rename("away")
    if how != "unmounted":
        Path("drive").mkdir()
    if how == "written to while unmounted":
        picture(Path("drive/9.bmp"), 99)
    for _ in range(2):
        assert sum(shop.index().missing.values()) == 3
        assert shop.labels().items() >= before.items()
    if how != "written to while unmounted":
        assert counts(shop.index()) == {"missing": {shop.home / "shop/bob": 3}}
    assert counts(shop.index(prune=True)) == {"removed": 3}
    shutil.copytree("away", "drive", dirs_exist_ok=True)
    assert counts(shop.index()) == {"added": 3}
    assert shop.labels().items() >= before.items()


def test_a_source_that_vanishes_is_kept_until_it_is_pruned_by_name(shop):
    picture(Path("other/0.bmp"), 99)
    Path("shop").rename("away")
    with pytest.raises(ImageError, match=r"no such folder.*9 entries are kept.*--prune"):
        shop.index()
    assert counts(shop.index("other", prune=True)) == {"added": 1}
    assert counts(shop.index(prune=True)) == {"removed": 9}


@posix
def test_a_link_to_a_picture_on_an_unmounted_drive_keeps_its_entry(shop):
    shop.files[0].unlink()
    shop.files[0].symlink_to(shop.home / "drive/0.bmp")
    assert list(shop.index().unreadable) == [shop.files[0]]
    assert len(shop.labels()) == 9


@pytest.mark.parametrize("link", [False, pytest.param(True, marks=posix)])
def test_entries_follow_a_moved_folder_and_so_does_its_naming(shop, link, monkeypatch):
    before = shop.labels()
    Path("shop").rename("shop2")
    if link:
        Path("shop").symlink_to("shop2")
    with monkeypatch.context() as patch:
        patch.setattr(Embedder, "_run", None)
        assert counts(shop.index("shop2")) == {"moved": 9}
    assert shop.labels() == renamed(before, "shop", "shop2")
    picture(Path("shop2/dee/0.bmp"), 99, 5)
    shop.index("shop2")
    assert shop.labels()["shop2/dee/0.bmp"] == ("dee", "door", 5)
    assert_vectors_are_the_pictures(shop)


def test_a_folder_moved_to_another_disk_keeps_its_times_and_a_copy_is_another(shop):
    shop.index()
    before = shop.labels()
    shutil.copytree("shop", "copy", copy_function=shutil.copyfile)
    shutil.rmtree("shop")
    picture(Path("shop/ann/0.bmp"), 99)  # The camera has begun anew.
    assert counts(shop.index("copy")) == {"moved": 9}
    assert shop.labels() == renamed(before, "shop", "copy")
    shutil.copytree("copy", "twin")
    assert counts(shop.index("twin")) == {"added": 9}


def test_what_a_moved_folder_has_lost_is_reported_too(shop):
    shutil.rmtree("shop/bob")
    Path("shop").rename("shop2")
    assert counts(shop.index("shop2")) == {"moved": 6, "missing": {shop.home / "shop": 3}}
    assert counts(shop.index("shop", prune=True)) == {"removed": 3}


def test_pictures_that_change_places_keep_their_vectors_and_take_their_folders_labels(shop):
    shop.index()
    before = shop.labels()
    ann, bob = shop.files[0], shop.files[3]
    ann.rename("spare")
    bob.rename(ann)
    Path("spare").rename(bob)
    shop.files[6].rename("shop/cyd/renamed.bmp")
    picture(shop.files[6], 99)
    assert counts(shop.index()) == {"moved": 3, "added": 1}
    after = shop.labels()
    assert after["shop/bob/0.bmp"] == ("bob", "door", before["shop/ann/0.bmp"][2])
    assert after["shop/cyd/renamed.bmp"] == before["shop/cyd/0.bmp"]
    assert_vectors_are_the_pictures(shop)


def test_a_label_given_in_python_stays_through_a_move(shop):
    shop.index()
    with shop.open() as gallery:
        (entry,) = gallery.entries(shop.files[0])
        gallery.add(entry.key, gallery.vectors(entry.key), "Ada", stamp=entry.stamp)
    Path("shop").rename("shop2")
    assert counts(shop.index("shop2")) == {"moved": 9}
    assert shop.labels()["shop2/ann/0.bmp"][0] == "Ada"


@pytest.mark.parametrize("folder", ["shop", "shop/ann", "."])
def test_a_new_picture_is_labelled_as_its_folder_was(shop, folder):
    if folder == "shop/ann":
        shop.index()
    picture(Path("shop/ann/new.bmp"), 99)
    if folder == "." and b"erased" not in shop.path.read_bytes():  # Format 1 cannot say how.
        assert "--subfolders" in shop.index(folder).unreadable[shop.home / "shop/ann/new.bmp"]
        folder = "shop"
        shop.index(folder, ["person"])
    shop.index(folder)
    with shop.open() as gallery:
        assert gallery.remove(person="ann") == 4


def test_a_naming_outlives_its_entries_and_a_picture_that_it_does_not_fit_is_reported(shop):
    shop.index()
    with shop.open() as gallery:
        gallery.expire(1.75e9)
    picture(Path("shop/dee/0.bmp"), 98, 5)
    stray = picture(shop.home / "shop/stray.bmp", 99)
    assert "not in person folders" in shop.index().unreadable[stray]
    assert shop.labels() == {"shop/dee/0.bmp": ("dee", "door", 5)}


def test_a_later_naming_replaces_only_the_labels_that_it_gives(shop):
    shop.index(pattern=r"(?P<camera>\d+)\.bmp")
    picture(Path("shop/dee/7.bmp"), 99, 5)
    shop.index()
    assert shop.labels()["shop/dee/7.bmp"] == ("dee", "7", 5)


def test_a_pattern_of_format_1_is_asked_for_again_and_not_guessed(unindexed):
    first = picture(unindexed.home / "flat/01_c1.bmp", 0)
    status, embedder = first.stat(), unindexed.embedder
    entry = (
        str(first),
        "01",
        "1",
        status.st_mtime,
        None,
        f"file {status.st_size} {status.st_mtime_ns}",
    )
    write_format_1(unindexed.path, embedder.card, [entry], embedder.embed([first]))
    second = picture(unindexed.home / "flat/02_c2.bmp", 1, 5)
    for _ in range(2):
        assert "--pattern" in unindexed.index("flat").unreadable[second]
    assert counts(unindexed.index("flat", pattern=r"(?P<person>\d+)_c(?P<camera>\d)")) == {
        "added": 1
    }
    assert unindexed.labels()["flat/02_c2.bmp"] == ("02", "2", 5)


def test_a_truncated_or_deleted_picture_loses_its_entry(shop):
    shop.files[0].write_bytes(shop.files[0].read_bytes()[:200])
    shop.files[1].unlink()
    done = shop.index()
    assert (done.removed, done.entries, list(done.unreadable)) == (2, 7, [shop.files[0]])


def test_a_picture_replaced_by_one_of_the_same_size_and_time_is_embedded_again(shop):
    shop.index()
    picture(shop.files[0], 99, shop.files[0].stat().st_mtime)
    assert counts(shop.index()) == {"updated": 1}
    assert_vectors_are_the_pictures(shop)


def test_a_file_that_cannot_be_opened_keeps_its_entry(shop, monkeypatch):
    def locked(path):
        raise PermissionError(13, "Permission denied")

    shop.files[0].touch()
    monkeypatch.setattr("reidsdk.gallery.indexing.survey.file_digest", locked)
    assert shop.files[0] in shop.index().unreadable
    assert len(shop.labels()) == 9


@pytest.mark.parametrize("then", ["nothing", "touch", "move", "copy", "move first"])
@pytest.mark.parametrize("erase", ["person", "keys", "expire"])
def test_what_was_erased_stays_erased_until_it_is_readmitted(shop, erase, then):
    folder = "shop" if then in ("nothing", "touch") else "shop2"
    with shop.open() as gallery:
        limit = shop.files[3].stat().st_mtime
        if then == "move first":
            Path("shop").rename(folder)
        chosen = {"person": "ann"} if erase == "person" else {"keys": shop.files[:3]}
        assert (gallery.expire(limit) if erase == "expire" else gallery.remove(**chosen)) == 3
    if then == "touch":
        shop.files[0].touch()
    elif then == "move":
        Path("shop").rename(folder)
    elif then == "copy":
        shutil.copytree("shop", folder, copy_function=shutil.copyfile)
    assert shop.index(folder).erased == 3
    assert not any("ann" in key for key in shop.labels())
    assert counts(shop.index(folder, readmit=True)) == {"added": 3}
    Path(folder).rename("shop3")
    shop.index("shop3")
    assert sum(key.startswith("shop3/ann") for key in shop.labels()) == 3


def test_an_expired_name_is_free_for_a_new_picture_and_a_removed_one_is_not(shop):
    with shop.open() as gallery:
        gallery.expire(shop.files[1].stat().st_mtime)
        gallery.remove(shop.files[1])
    picture(shop.files[0], 98)
    picture(shop.files[1], 99)
    assert counts(shop.index()) == {"added": 1, "erased": 1}


def test_a_picture_added_in_python_and_then_removed_is_not_indexed(unindexed):
    with unindexed.open() as gallery:
        gallery.add("shop/ann/0.bmp", vectors(1, 24), person="ann")
        gallery.remove(person="ann")
    assert counts(unindexed.index()) == {"added": 8, "erased": 1}


def test_an_erased_person_gets_no_entry_by_a_new_or_a_moved_picture_until_readmitted(shop):
    shop.index()
    with shop.open() as gallery:
        gallery.remove(person="ann")
    shutil.rmtree("shop/ann")
    picture(Path("shop/ann/new.bmp"), 99)
    shop.files[3].rename("shop/ann/misfiled.bmp")
    for _ in range(2):
        assert counts(shop.index()) == {"erased": 2}
        assert Counter(person for person, *_ in shop.labels().values()) == {"bob": 2, "cyd": 3}
    assert counts(shop.index("shop/ann", readmit=True)) == {"added": 2}
    picture(Path("shop/ann/later.bmp"), 98)
    assert counts(shop.index()) == {"added": 1}


@pytest.mark.parametrize("given", ["shop2", "shop2/dee", "."])
@pytest.mark.parametrize("how", [os.rename, shutil.copytree])
def test_a_folder_with_no_entries_left_keeps_its_erasures_and_naming_elsewhere(shop, how, given):
    picture(Path("shop/dee/old.bmp"), 98, 1.7e9)
    shop.index()
    with shop.open() as gallery:
        assert gallery.expire(1.75e9) == 10
    how("shop", "shop2")
    picture(Path("shop2/dee/new.bmp"), 99, 5)
    shop.index(given)
    assert shop.labels() == {"shop2/dee/new.bmp": ("dee", "door", 5)}


def test_a_copied_folder_is_labelled_alike_so_that_an_erasure_reaches_it(shop):
    shop.index()
    shutil.copytree("shop", "copy")
    shutil.copytree("shop", "other")
    shop.index("copy")
    shop.index("other", ["camera"])
    assert shop.labels()["other/ann/0.bmp"][:2] == (None, "ann")
    assert shop.labels()["copy/ann/0.bmp"][:2] == ("ann", "door")
    with shop.open() as gallery:
        assert gallery.remove(person="ann") == 9


def test_removing_a_person_takes_the_copies_of_their_pictures_that_have_no_person(shop):
    shutil.copyfile(shop.files[0], "shop/bob/twin.bmp")
    shop.index()
    picture(Path("loose/other.bmp"), 99)
    shutil.copyfile(shop.files[0], "loose/copy.bmp")
    shop.index("loose")
    with shop.open() as gallery:
        assert gallery.remove(person="ann", dry_run=True) == gallery.remove(person="ann") == 4
    assert shop.index("loose").erased == 1
    assert {"loose/other.bmp", "shop/bob/twin.bmp"} <= shop.labels().keys()


@posix
def test_a_picture_written_again_keeps_its_time_unless_it_is_given_one(shop):
    shop.index()
    before = shop.labels()
    shop.files[0].write_bytes(shop.files[0].read_bytes())
    os.utime(shop.files[1], (1.71e9, 1.71e9))
    shop.index()
    assert shop.labels() == before | {"shop/ann/1.bmp": ("ann", "door", 1.71e9)}


def test_a_stray_copy_does_not_pass_on_a_folders_naming(unindexed):
    unindexed.index("shop/ann", camera="door")
    unindexed.index("shop/bob", camera="till")
    shutil.copyfile(unindexed.files[0], "shop/cyd/stray.bmp")
    shutil.copytree("shop/bob", "till")
    unindexed.index("shop/cyd")
    unindexed.index("till")
    cameras = {Path(key).parent.name: labels[1] for key, labels in unindexed.labels().items()}
    assert cameras == {"ann": "door", "bob": "till", "cyd": None, "till": "till"}


@pytest.mark.parametrize("digits", ["20260501", "202605011430"])
def test_a_date_in_a_name_is_not_read_as_unix_seconds(unindexed, digits):
    picture(Path("dated/1700000000.bmp"), 0)
    unindexed.index("dated", pattern=r"(?P<time>\d+)")
    dated = picture(unindexed.home / f"dated/{digits}.bmp", 1)
    assert "not Unix seconds" in unindexed.index("dated").unreadable[dated]
    assert unindexed.labels() == {"dated/1700000000.bmp": (None, None, 1.7e9)}


@posix
def test_an_empty_file_that_becomes_a_gallery_is_closed_to_others(unindexed):
    unindexed.path.touch()
    unindexed.path.chmod(0o644)
    unindexed.index()
    assert unindexed.path.stat().st_mode & 0o777 == 0o600


def test_an_erased_copy_does_not_take_over_the_entry_of_the_kept_one(shop):
    shutil.copyfile(shop.files[0], "shop/bob/twin.bmp")
    shop.index()
    with shop.open() as gallery:
        gallery.remove(shop.files[0])
    Path("shop/bob/twin.bmp").unlink()
    assert counts(shop.index()) == {"removed": 1, "erased": 1}


def test_an_erasure_while_a_folder_is_being_indexed_wins(shop):
    picture(shop.files[0], 99)

    def erase(done, total):
        with shop.open() as other:
            other.remove(person="ann")

    assert counts(shop.index(progress=erase)) == {"erased": 1}
    assert len(shop.labels()) == 6


def test_what_is_kept_of_an_erasure_holds_no_vector_name_or_path(unindexed):
    Path("shop/ann").rename("Annabel")
    unindexed.index("Annabel", pattern=r"(?P<track>\d)")
    with unindexed.open() as gallery:
        gallery.add("Annabel's badge", row := vectors(1, 24), person="Annabel")
        gallery.remove(person="Annabel")
        gallery.remove([entry.key for entry in gallery.entries()])
    data = bytes_in(unindexed.path.parent)
    assert not has_trace(data, row[0])
    assert not any(text in data for text in (b"Annabel", b".bmp", os.fsencode(unindexed.home)))


def test_a_refused_run_changes_nothing(shop):
    before = shop.path.read_bytes()
    shop.files[0].unlink()
    with pytest.raises(InputError, match="does not match"):
        shop.index(pattern=r"ann/(?P<track>\d)")
    with pytest.raises(InputError, match="not both"):
        shop.index(prune=True, keep_missing=True)
    assert shop.path.read_bytes() == before


def crops(source, frames):
    places = [Place(source.path, n, (0, 0, 16, 32), n / 10, 0, 9) for n in frames]
    return places, vectors(len(places), 24, frames[0]), [1.7e9 + n for n in frames]


def test_a_video_resumes_follows_a_move_and_keeps_its_erasures(shop):
    Path("shop/a.mp4").write_bytes(b"one video")
    with shop.open() as gallery:
        source, rival = VideoSource(gallery, "shop/a.mp4"), VideoSource(gallery, "shop/a.mp4")
        assert (source.finished, source.state) == (False, None)
        assert source.add(*crops(source, [1, 2, 3]), state={"frame": 4}) == 3
        with pytest.raises(GalleryError, match="another run"):
            rival.add(*crops(rival, [7]))
        gallery.remove(gallery.entries()[-1].key)

        Path("shop/a.mp4").rename("shop/b.mp4")
        assert shop.index().missing == {shop.home / "shop/a.mp4": 2}
        source = VideoSource(gallery, "shop/b.mp4")
        assert (source.moved, source.finished, source.state) == (2, False, {"frame": 4})
        assert source.add(*crops(source, [2, 3, 4]), finished=True) == 2
        assert gallery.places()[8:] == [None, *crops(source, [1, 2, 4])[0]]
        assert VideoSource(gallery, "shop/b.mp4").finished

        Path("shop/b.mp4").write_bytes(b"the next day")
        source = VideoSource(gallery, "shop/b.mp4")
        source.add(*crops(source, [8]), finished=True)
        assert len(gallery) == 10
        Path("shop/b.mp4").rename("b.mp4")
        assert counts(shop.index(prune=True)) == {"removed": 1}
        assert not VideoSource(gallery, "b.mp4").finished


def test_indexing_the_folder_above_leaves_a_sources_people_as_they_are(shop):
    shop.index()
    before = shop.labels()
    shop.index(".", ["person"])
    assert shop.labels() == before
