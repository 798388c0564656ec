from pathlib import Path

import pytest

from gallery_support import picture, write_format_1
from reidsdk import Embedder, Gallery
from reidsdk.gallery.indexing import Naming, index_folder
from tiny_model import tiny_model

DAY = 86400
START = 1_700_000_000


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    with Embedder(tiny_model(tmp_path_factory.mktemp("m") / "tiny.onnx"), threads=1) as embedder:
        yield embedder


class Shop:
    """`shop/{ann,bob,cyd}/{0,1,2}.bmp`, a day apart, and `store/site.db`, in the working folder."""

    def __init__(self, home, embedder):
        self.home, self.embedder, self.path = home, embedder, home / "store" / "site.db"
        self.path.parent.mkdir()
        self.files = [
            picture(home / "shop" / name / f"{n}.bmp", 3 * at + n, START + (3 * at + n) * DAY)
            for at, name in enumerate(["ann", "bob", "cyd"])
            for n in range(3)
        ]

    def open(self):
        return Gallery(self.path, self.embedder, threads=1)

    def index(self, folder="shop", subfolders=(), pattern=None, camera=None, **options):
        with self.open() as gallery:
            naming = Naming(subfolders, pattern, camera)
            return index_folder(gallery, self.embedder, folder, naming=naming, **options)

    def index_as_format_1(self):
        """What 0.1.0's `index shop --subfolders person --camera door` left."""
        entries = [
            (str(f), f.parent.name, "door", s.st_mtime, None, f"file {s.st_size} {s.st_mtime_ns}")
            for f, s in zip(self.files, map(Path.stat, self.files), strict=True)
        ]
        write_format_1(self.path, self.embedder.card, entries, self.embedder.embed(self.files))

    def labels(self):
        with Gallery(self.path, threads=1) as gallery:
            return {
                Path(e.key).relative_to(self.home).as_posix(): (e.person, e.camera, e.time)
                for e in gallery.entries()
            }


@pytest.fixture
def unindexed(tmp_path, monkeypatch, tiny):
    monkeypatch.chdir(tmp_path)
    return Shop(tmp_path.resolve(), tiny)


@pytest.fixture(params=["format 2", "format 1"])
def shop(request, unindexed):
    """The shop, indexed by person and with the camera "door", by this release or by 0.1.0."""
    if request.param == "format 1":
        unindexed.index_as_format_1()
    else:
        unindexed.index(subfolders=["person"], camera="door")
    return unindexed
