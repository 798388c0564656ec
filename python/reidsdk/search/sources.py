"""From the paths that a search is given to sightings and their vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reidsdk.embedding import Embedder, FileVectors
from reidsdk.embedding.vectors import load_vectors, maker_of
from reidsdk.errors import ImageError, InputError
from reidsdk.files import Paths, StrPath, as_paths
from reidsdk.folders import find_images, is_video, names_a_picture
from reidsdk.gallery.model import embedder_for
from reidsdk.models.named import name_of
from reidsdk.progress import Progress
from reidsdk.search.results import Sighting


@dataclass(frozen=True, eq=False)
class Pool:
    """Row i of `vectors` is of `sightings[i]`."""

    sightings: list[Sighting]
    vectors: NDArray[np.float32]
    unreadable: dict[Path, str]


def is_picture(path: Path) -> bool:
    """Whether `path` is named as a picture is, whether or not it exists."""
    return names_a_picture(path) and not path.is_dir()


def is_saved_vectors(path: Path) -> bool:
    """Whether `path` is a file that `reidsdk embed` may have written."""
    return path.suffix.lower() == ".npz" and path.is_file()


def is_gallery(path: Path) -> bool:
    """Whether `path` is a file of no other kind that a search takes."""
    return path.is_file() and not (is_picture(path) or is_saved_vectors(path))


def split_arguments(paths: Sequence[Path]) -> tuple[Sequence[Path], Sequence[Path]]:
    """A command line's queries, and what follows them: the places to search.

    The queries run to the last picture, or are the first path alone. A gallery file is searched
    by itself, so all that stands before one is a query.
    """
    pictures = [number for number, path in enumerate(paths) if is_picture(path) or _is_moment(path)]
    end = max(pictures, default=0) + 1
    if is_gallery(paths[-1]) and all(path.is_dir() for path in paths[end:-1]):
        end = len(paths) - 1
    return paths[:end], paths[end:]


def _is_moment(path: Path) -> bool:
    return is_video(path.name.rpartition("@")[0]) and not path.exists()


def check_places(among: Sequence[Path]) -> Path | None:
    """Raises unless `among` can be searched together. Returns the gallery file, if it is one."""
    if not among:
        raise InputError("name the query, then what to search, as in: search query.jpg FOLDER")
    for path in among:
        if not (path.is_dir() or path.is_file()):
            raise InputError(f"{path}: no such folder or file")
        if is_gallery(path) and is_video(path):
            raise InputError(
                f"{path}: to search a video, run `reidsdk index` on it and name the gallery; to "
                f"search with it, say at which moment, as in {path}@1:23"
            )
        if is_gallery(path) and not path.stat().st_size:  # A Gallery would start a new file in it.
            raise InputError(f"{path}: the file is empty")
        if is_gallery(path) and len(among) > 1:
            raise InputError(f"{path}: a gallery file is searched by itself; give only one")
    return among[0] if is_gallery(among[0]) else None


def open_embedder(
    among: Paths,
    model: StrPath | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Embedder:
    """Opens `model`, or else the named model whose vectors `among` holds, or else the starter.

    The other arguments, and the errors, are those of `Embedder`.
    """
    places = as_paths(among, "among")
    if gallery := check_places(places):
        return embedder_for(gallery, model, device, threads)
    if model is None and (saved := next(filter(is_saved_vectors, places), None)):
        model = name_of(maker_of(saved).fingerprint)
    return Embedder(model, device, threads=threads)


def gather(
    sources: Sequence[Path],
    embedder: Embedder,
    *,
    as_cameras: bool = False,
    skip: Path | None = None,
    progress: Progress | None = None,
) -> Pool:
    """The crops of pictures, folders and saved vectors, each once. Raises if there are none.

    With `as_cameras`, each source's name is its crops' camera. The picture `skip` is left out.
    """
    parts: list[FileVectors] = []
    cameras: dict[Path, str | None] = {}
    pictures: list[Path] = []
    unreadable: dict[Path, str] = {}
    for source in sources:
        if is_saved_vectors(source):
            parts.append(load_vectors(source, embedder.card))
            paths = parts[-1].paths
        else:
            listed = find_images(source) if source.is_dir() else [source]
            paths = [path for path in listed if not is_sheet(path, skip)]
            pictures += paths
        if not paths:
            unreadable[source] = f"{source}: holds no pictures"
        if as_cameras:
            cameras |= dict.fromkeys(paths, str(source))
    for part in embedder.embed_files(list(dict.fromkeys(pictures)), progress):
        parts.append(part)
        unreadable |= part.unreadable
    paths = [path for part in parts for path in part.paths]
    if not paths:
        raise ImageError(next(iter(unreadable.values())))
    filled = [part.vectors for part in parts if part.paths]
    vectors = filled[0] if len(filled) == 1 else np.concatenate(filled)
    if len(sources) > 1:  # They may overlap, and a picture's last vector is its newest.
        rows = sorted({path.absolute(): row for row, path in enumerate(paths)}.values())
        paths, vectors = [paths[row] for row in rows], vectors[rows]
    sightings = [Sighting(str(path), camera=cameras.get(path)) for path in paths]
    return Pool(sightings, vectors, unreadable)


def is_sheet(path: Path, other: Path | None) -> bool:
    """Whether `path` is the sheet `other`, which an earlier run left among the pictures."""
    return other is not None and path.name == other.name and path.resolve() == other.resolve()
