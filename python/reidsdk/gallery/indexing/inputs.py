"""What `reidsdk index` is given: folders and videos, in any mixture."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from reidsdk.embedding import Embedder
from reidsdk.errors import GalleryError, ImageError, InputError, ReidError, VideoError
from reidsdk.files import Paths, StrPath, as_paths
from reidsdk.folders import VIDEO_SUFFIXES, list_files, names_a_picture
from reidsdk.gallery.entries import unlabelled
from reidsdk.gallery.gallery import Gallery
from reidsdk.gallery.indexing import COUNTS, Indexed, index_folder
from reidsdk.gallery.indexing.naming import Naming, Sources, folder_of, inside, relative
from reidsdk.gallery.indexing.run import pictures_of
from reidsdk.gallery.indexing.video import Recording, index_video
from reidsdk.gallery.indexing.video_source import video_digest
from reidsdk.gallery.indexing.witnesses import Witnesses
from reidsdk.gallery.model import embedder_for
from reidsdk.progress import Progress
from reidsdk.video.decoding import Video


class Inputs:
    """The `folders` that were given, and the `videos` given or found in them.

    Each video maps to its path under its folder, which is what a `Naming` reads.
    """

    def __init__(self, sources: Paths, recording: Recording | None = None) -> None:
        given = as_paths(sources, "sources")
        self.recording = recording or Recording()
        self.folders: list[str] = []
        self.videos: dict[Path, str] = {}
        self.unreadable: dict[Path, str] = {}
        self._strays: set[Path] = set()  # videos among crops, which must not hold those up
        for path in given:
            if names_a_picture(path) and path.is_file():
                raise ImageError(f"{path}: not a folder or a video; give the picture's folder")
            if path.is_file() or (path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()):
                self.videos.setdefault(path.parent.resolve() / path.name, path.name)
                continue
            self.folders.append(root := os.path.realpath(path))
            if path.is_dir():
                files, unreadable = list_files(root, VIDEO_SUFFIXES)
                self.videos |= {file: relative(str(file), root) for file in files}
                self.unreadable |= unreadable
                self._strays.update(files if files and list_files(root).files else ())
        if self.recording.boxes is not None and len(self.videos) != 1:
            raise InputError(f"--boxes is for one video, and {len(self.videos)} are given")
        if not self.videos and (not given or self.recording != Recording()):
            raise InputError("no video is given, which --start and --zoom are for")

    def check(self, embedder: Embedder, naming: Naming) -> None:
        """Raises what a run would, before a gallery is made: an empty one would match nobody."""
        pictures = [(root, pictures_of(root, 0, False).files) for root in self.folders]
        for root, files in pictures:
            for key in map(str, files):
                naming.label(unlabelled(key), relative(key, root))
        videos = {file: name for file, name in self.videos.items() if file not in self._strays}
        errors = []
        for file, name in videos.items():
            naming.label(unlabelled(str(file)), name)
            try:
                Video(file).close()
            except VideoError as error:
                errors.append(error)
        if len(errors) < len(videos):
            self.recording.finder(embedder)
        elif errors and not any(files for _, files in pictures):
            raise errors[0]

    def index(
        self,
        gallery: Gallery,
        embedder: Embedder,
        naming: Naming | None = None,
        progress: Progress | None = None,
        **flags: bool,
    ) -> Indexed:
        """Indexes them all; `flags` are those of `index_folder`."""
        naming, counts = naming or Naming(), Counter[str]()
        unreadable, damaged, missing = dict(self.unreadable), dict[Path, str](), dict[Path, int]()
        sizes = [file.stat().st_size if file.is_file() else 0 for file in self.videos]
        before, total = 0, sum(sizes)
        for root in self.folders:
            self._name_folder(gallery, naming, root)
        # Videos go first, so that one which has moved is not then reported as missing.
        for (file, name), size in zip(self.videos.items(), sizes, strict=True):

            def report(done: int, seconds: int, before: int = before, size: int = size) -> None:
                if progress:
                    progress(before + size * done // max(seconds, 1), total)

            try:
                person, recording = self._labels(gallery, naming, file, name)
                done, damage = index_video(
                    *(gallery, embedder, file, recording),
                    person=person,
                    readmit=flags.get("readmit", False),
                    progress=report,
                )
            except ReidError as error:
                alone = len(self.videos) == 1 and not self.folders
                its_own = isinstance(error, VideoError) or file in self._strays
                if alone or not its_own or isinstance(error, GalleryError):
                    raise
                unreadable[file] = str(error)
            else:
                counts += done
                damaged |= {file: damage} if damage else {}
            before += size
        for root in self.folders:
            found = index_folder(gallery, embedder, root, naming=naming, progress=progress, **flags)
            counts += {name: getattr(found, name) for name in COUNTS}
            unreadable |= found.unreadable
            missing |= found.missing
        return Indexed(
            **{name: counts[name] for name in COUNTS},
            unreadable=unreadable,
            missing=missing,
            damaged=damaged,
            entries=len(gallery),
        )

    def _name_folder(self, gallery: Gallery, naming: Naming, root: str) -> None:
        """Notes how a folder's videos are labelled, which is as before if it has moved."""
        found = []
        for file, name in self.videos.items():
            if str(file).startswith(inside(root)):
                with suppress(OSError, InputError):  # It is reported when it is indexed.
                    naming.label(unlabelled(str(file)), name)
                    found.append((-file.stat().st_mtime, str(file), video_digest(file)))
        if found:
            witnesses = Witnesses("videos", {file: digest for _, file, digest in sorted(found)})
            with gallery._replica.editing() as edit:
                ledger = edit.store.ledger
                sources = Sources(ledger, [folder_of(file) for _, file, _ in found])
                witnesses.recall(ledger, sources, naming)
                sources.store(ledger)
                sources.add(root, naming)
                witnesses.store(ledger, sources, root)

    def _labels(
        self, gallery: Gallery, naming: Naming, file: Path, name: str
    ) -> tuple[str | None, Recording]:
        """A video's person and recording, by `naming` and those that its folders were given."""
        with gallery._replica.consulting() as view:
            sources = Sources(view.store.ledger, [str(file.parent)])
        labels, given = naming.label(sources.label(unlabelled(str(file))), name), self.recording
        camera = labels.camera if given.camera is None else given.camera
        start = labels.time or None if given.start is None else given.start
        return labels.person, replace(given, camera=camera, start=start)


def index_into(
    path: StrPath,
    sources: Paths,
    model: StrPath | None = None,
    *,
    device: str | None = None,
    threads: int | None = None,
    naming: Naming | None = None,
    recording: Recording | None = None,
    keep_missing: bool = False,
    prune: bool = False,
    readmit: bool = False,
    progress: Progress | None = None,
) -> Indexed:
    """Puts folders and videos in a gallery file, and says what changed.

    Args:
        path: The gallery file, which is created if need be.
        sources: Videos, and folders of pictures or videos.
        model, device, threads: As for `embedder_for`.
        naming, keep_missing, prune, readmit: As for `index_folder`, whose errors it raises.
            `naming` can give a video's camera and start too.
        recording: As for `index_video`, whose errors it raises for a video that is given alone.
        progress: Counts bytes of video, and then each folder's pictures.
    """
    inputs = Inputs(sources, recording)
    with embedder_for(path, model, device, threads) as embedder:
        if not Path(path).exists():
            inputs.check(embedder, naming or Naming())
        with Gallery(path, embedder, threads=threads) as gallery:
            flags = {"keep_missing": keep_missing, "prune": prune, "readmit": readmit}
            return inputs.index(gallery, embedder, naming, progress, **flags)
