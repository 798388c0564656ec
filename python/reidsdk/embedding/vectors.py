"""Pictures' vectors in memory and in `.npz` files, so that a set is embedded only once.

A file holds `vectors` (N, D), the pictures' absolute `paths`, their `stamps` (size and time of
change), the model's `card` and a `format_version`. `numpy.load` reads it; nothing is pickled.
"""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reidsdk.embedding import Embedder, FileVectors
from reidsdk.errors import ImageError, InputError
from reidsdk.files import Paths, StrPath, as_paths, check_suffix, replacing
from reidsdk.folders import find_images
from reidsdk.formats import check_version, parsing
from reidsdk.models.card import ModelCard
from reidsdk.models.named import name_of
from reidsdk.progress import Progress

FORMAT_VERSION = 1


class Saved(NamedTuple):
    """How many vectors were written, and what is wrong with the files that have none."""

    vectors: int
    unreadable: dict[Path, str]


def embed_to_file(
    embedder: Embedder,
    pictures: Paths,
    output: StrPath,
    *,
    progress: Progress | None = None,
) -> Saved:
    """Writes `embedder`'s vectors of `pictures`, and of folders of them, to an owner-only `.npz`.

    `progress` counts the pictures. Raises `InputError`, and leaves `output` as it was, if a folder
    is empty or nothing is readable.
    """
    paths: dict[Path, None] = {}
    for each in as_paths(pictures, "pictures"):
        if not (found := find_images(each) if each.is_dir() else [each]):
            raise ImageError(f"{each}: holds no pictures")
        paths |= dict.fromkeys(found)
    unreadable = save_vectors(output, embedder.card, embedder.embed_files(list(paths), progress))
    return Saved(len(paths) - len(unreadable), unreadable)


def save_vectors(path: StrPath, card: ModelCard, batches: Iterable[FileVectors]) -> dict[Path, str]:
    """Writes batches as they come, in little memory. Returns the files that were unreadable."""
    check_suffix(path, "a file of vectors", ".npz")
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


def load_vectors(path: StrPath, card: ModelCard) -> FileVectors:
    """Reads what `save_vectors` wrote, unless a model other than `card`'s made it."""
    if name_of(card.fingerprint):  # Its precisions are known to be close enough to search with.
        card = replace(card, precision=maker_of(path).precision)
    paths, _, vectors = _load(path, card)
    return FileVectors([Path(each) for each in paths], vectors, {})


def load_unchanged(
    path: StrPath, card: ModelCard, pictures: Iterable[Path]
) -> Iterator[tuple[Path, NDArray[np.float32]]]:
    """The saved vector of each of `pictures` that has one, and has not changed since."""
    keys, stamps, vectors = _load(path, card)
    rows = {key: row for row, key in enumerate(keys)}
    for picture in pictures:
        row = rows.get(_key(picture))
        if row is not None and tuple(stamps[row]) == _stamp(picture):
            yield picture, vectors[row]


def maker_of(path: StrPath) -> ModelCard:
    """The card of the model that made a file of vectors."""
    with _arrays(path) as arrays:
        return ModelCard.from_json(arrays["card"].item(), path)


@contextmanager
def _arrays(path: StrPath) -> Iterator[Any]:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file of vectors")
    damaged = f"{path}: damaged, or not written by `reidsdk embed`; embed again"
    with (
        parsing(InputError, damaged, zipfile.BadZipFile),
        Path(path).open("rb") as file,
        np.lib.npyio.NpzFile(file) as arrays,
    ):
        check_version(path, int(arrays["format_version"]), FORMAT_VERSION, InputError)
        yield arrays


def _load(path: StrPath, card: ModelCard) -> tuple[list[str], list[list[int]], NDArray[np.float32]]:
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
