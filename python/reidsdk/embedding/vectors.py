"""Pictures' vectors in memory and in `.npz` files, so that a set is embedded only once.

A file holds `vectors` (N, D), the pictures' absolute `paths`, their `stamps` (size and time of
change), the model's `card` and a `format_version`. `numpy.load` reads it; nothing is pickled.
"""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reidsdk.embedding import Embedder, FileVectors
from reidsdk.errors import ImageError, InputError
from reidsdk.files import replacing
from reidsdk.folders import find_images
from reidsdk.formats import check_version
from reidsdk.models.card import ModelCard
from reidsdk.progress import Progress

FORMAT_VERSION = 1


def check_vectors_path(path: str | os.PathLike[str]) -> None:
    """Raises unless `path` can name a file of vectors."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"{path}: the name of a file of vectors must end in .npz")


class Saved(NamedTuple):
    """How many vectors were written, and what is wrong with the files that have none."""

    vectors: int
    unreadable: dict[Path, str]


def embed_to_file(
    embedder: Embedder,
    pictures: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    progress: Progress | None = None,
) -> Saved:
    """Writes the vectors of pictures, and of folders of them, to an owner-only `.npz` file.

    Raises `InputError`, and leaves `output` as it was, if a folder is empty or nothing is readable.
    """
    paths: dict[Path, None] = {}
    for each in map(Path, [pictures] if isinstance(pictures, str | os.PathLike) else pictures):
        if not (found := find_images(each) if each.is_dir() else [each]):
            raise ImageError(f"{each}: holds no pictures")
        paths |= dict.fromkeys(found)
    unreadable = save_vectors(output, embedder.card, embedder.embed_files(list(paths), progress))
    return Saved(len(paths) - len(unreadable), unreadable)


def save_vectors(
    path: str | os.PathLike[str], card: ModelCard, batches: Iterable[FileVectors]
) -> dict[Path, str]:
    """Writes batches as they come, in little memory. Returns the files that were unreadable."""
    check_vectors_path(path)
    paths: list[str] = []
    stamps: list[tuple[int, int]] = []
    unreadable: dict[Path, str] = {}
    with replacing(path) as partial, tempfile.TemporaryFile(dir=partial.parent) as rows:
        for batch in batches:
            rows.write(batch.vectors.astype("<f4").tobytes())
            paths += map(_key, batch.paths)
            stamps += map(_stamp, batch.paths)
            unreadable |= batch.unreadable
        if not paths:
            reason = next(iter(unreadable.values()), "none was given")
            raise InputError(f"no picture could be read, so {path} was not written; {reason}")
        rows.seek(0)
        with partial.open("wb") as file:
            np.savez(
                file,
                format_version=FORMAT_VERSION,
                card=card.to_json().encode(),
                paths=paths,
                stamps=np.array(stamps, np.int64),
            )
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(paths), card.dimension)}
        with (
            zipfile.ZipFile(partial, "a") as archive,
            archive.open("vectors.npy", "w", force_zip64=True) as member,
        ):
            np.lib.format.write_array_header_1_0(member, header)
            shutil.copyfileobj(rows, member, 1 << 20)
    return unreadable


def load_vectors(path: str | os.PathLike[str], card: ModelCard) -> FileVectors:
    """Reads what `save_vectors` wrote, unless a model other than `card`'s made it."""
    paths, _, vectors = _load(path, card)
    return FileVectors([Path(each) for each in paths], vectors, {})


def embed_paths(
    embedder: Embedder,
    paths: Sequence[Path],
    *,
    saved: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> FileVectors:
    """The vectors of the readable `paths`, each once and in their order.

    Those in the file `saved` are taken from it, if their pictures have not changed since.
    """
    rows = {path: row for row, path in enumerate(dict.fromkeys(paths))}
    vectors = np.empty((len(rows), embedder.card.dimension), np.float32)
    wanted = dict(rows)
    if saved is not None:
        keys, stamps, kept = _load(saved, embedder.card)
        places = {key: place for place, key in enumerate(keys)}
        for path in rows:
            place = places.get(_key(path))
            if place is not None and tuple(stamps[place]) == _stamp(path):
                vectors[wanted.pop(path)] = kept[place]

    unreadable: dict[Path, str] = {}
    for batch in embedder.embed_files(list(wanted), progress):
        vectors[[rows[path] for path in batch.paths]] = batch.vectors
        unreadable |= batch.unreadable
    if unreadable:
        vectors = np.delete(vectors, [rows[path] for path in unreadable], axis=0)
    return FileVectors([path for path in rows if path not in unreadable], vectors, unreadable)


def maker_of(path: str | os.PathLike[str]) -> ModelCard:
    """The card of the model that made a file of vectors."""
    with _arrays(path) as arrays:
        return ModelCard.from_json(arrays["card"].item(), path)


@contextmanager
def _arrays(path: str | os.PathLike[str]) -> Iterator[Any]:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file of vectors")
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            check_version(path, int(arrays["format_version"]), FORMAT_VERSION, InputError)
            yield arrays
    except InputError:
        raise
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: damaged, or not written by `reidsdk embed` ({error}); embed again"
        ) from error


def _load(
    path: str | os.PathLike[str], card: ModelCard
) -> tuple[list[str], list[list[int]], NDArray[np.float32]]:
    maker = maker_of(path)
    if (maker.fingerprint, maker.precision) != (card.fingerprint, card.precision):
        theirs, ours = (f"{c.name} ({c.precision}, {c.fingerprint[:12]})" for c in (maker, card))
        raise InputError(
            f"{path}: made by the model {theirs}, not {ours}; use that model, or embed again"
        )
    with _arrays(path) as arrays:
        paths, stamps = arrays["paths"].tolist(), arrays["stamps"].tolist()
        vectors = arrays["vectors"]
        if not len(paths) == len(stamps) == len(vectors):
            raise ValueError("its arrays differ in length")
    return paths, stamps, vectors


def _key(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100  (resolve() would cost a system call for each part)


def _stamp(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError:
        return -1, -1
    return status.st_size, status.st_mtime_ns
