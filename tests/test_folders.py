"""Odd things in a folder neither stop a listing nor hang it."""

import os
from pathlib import Path

import pytest

from reidsdk.errors import ImageError
from reidsdk.folders import find_images, list_files

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")


@pytest.fixture
def odd(tmp_path, monkeypatch):
    for name in ("a/1.jpg", "locked/2.jpg", "z.PNG"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for name, target in {
        "self": "self",
        "self.jpg": "self.jpg",
        "a/up": "..",
        "b.jpg": "x",
    }.items():
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "pipe.jpg")
    scandir = os.scandir

    def guarded(path):  # A mode would not keep the superuser out.
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        yield tmp_path


def test_what_cannot_be_read_is_listed_apart(odd):
    files, unreadable = list_files(odd)
    assert files == [odd / "a/1.jpg", odd / "z.PNG"]
    assert {path.name for path in unreadable} == {"locked", "self.jpg", "b.jpg", "pipe.jpg"}
    assert "Permission denied" in unreadable[odd / "locked"]


def test_find_images_keeps_what_fails_when_opened_and_nothing_that_would_hang(odd):
    names = [path.name for path in find_images(odd)]
    assert names == ["1.jpg", "b.jpg", "locked", "self.jpg", "z.PNG"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("locked", "denied"),
        ("absent", "no such folder"),
        ("pipe.jpg", "not a folder"),
        ("self", ""),
    ],
)
def test_a_folder_that_cannot_be_read_is_refused(odd, name, message):
    with pytest.raises(ImageError, match=f"{name}: .*{message}"):
        find_images(odd / name)
