"""Embedding a large archive with Ray Data, into Parquet.

The listing is cut into parts, each named after its own contents. A worker writes its part's file
whole or not at all, so Ray may run any part twice and a later call may take over the finished
ones: no row is lost or repeated. Vectors never pass through Ray's object store.
"""

import hashlib
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import ray.data

from reidsdk import errors
from reidsdk.embedding.embedder import Embedder
from reidsdk.embedding.model_file import read_card
from reidsdk.errors import DeviceError, InputError, ModelError, ReidError
from reidsdk.files import StrPath
from reidsdk.folders import is_clutter
from reidsdk.integrations.archive import HEADER, LABELS, Archive, read_footer, write_part
from reidsdk.integrations.ray.manifest import list_source
from reidsdk.integrations.ray.session import ray_session
from reidsdk.models.card import ModelCard
from reidsdk.models.named import is_name, locate
from reidsdk.progress import Progress

_PART_BYTES = 64 << 20
# Enough to outlast a few lost workers, and few enough to stop on a picture that kills each one.
_TRIES = 5


class _Part(NamedTuple):
    name: str
    rows: int
    listing: bytes


def embed_archive(
    source: StrPath,
    output: StrPath,
    model: StrPath | None = None,
    *,
    device: str = "cpu",
    workers: int | None = None,
    threads: int = 1,
    address: str | None = None,
    progress: Progress | None = None,
) -> Archive:
    """Embeds pictures into a folder of Parquet parts, and returns the finished `Archive`.

    Every node must see the pictures, the model and `output` at the same paths. After a failure, the
    same call goes on from the finished parts.

    Args:
        source: A folder, or a CSV or Parquet manifest.
        output: A new or empty folder.
        model, device, threads: Of each worker's `Embedder`. With "cuda", each takes one GPU.
        workers: By default, as many as fit.
        address: A Ray cluster's. With none, a private Ray runs for the length of the call.
        progress: Called with the pictures done and their total.

    Raises:
        DatasetError: The manifest is bad.
        DeviceError: Ray fails, or has no room.
    """
    if device not in ("cpu", "cuda"):
        raise InputError(f"device is {device!r}; give 'cpu' or 'cuda', and Ray picks the GPUs")
    for name, count in (("threads", threads), ("workers", 1 if workers is None else workers)):
        if not (isinstance(count, Integral) and count > 0):
            raise InputError(f"{name} is {count!r}; give a whole number from 1 up")
    card = read_card(locate(model))
    if model is not None and not is_name(model):  # Each node finds a named model for itself.
        model = Path(model).absolute()
    archive = Archive(Path(output).absolute(), card.fingerprint, card.dimension)
    _check_output(archive)
    listing, unreadable = list_source(Path(source).absolute())
    parts = list(_cut(listing, card))

    archive.folder.mkdir(0o700, parents=True, exist_ok=True)  # Vectors are biometric data.
    archive.save()
    _sweep(archive.folder, parts)
    if waiting := [part for part in parts if not _is_done(archive.folder / part.name)]:
        done = len(listing) - sum(part.rows for part in waiting)
        with ray_session(address) as private:
            pool = min(_pool_size(workers, threads, device, private), len(waiting))
            with closing(_run(waiting, pool, int(threads), device, model, archive)) as finished:
                for rows in finished:
                    done += rows
                    if progress:
                        progress(done, len(listing))
    return _finish(archive, parts, unreadable)


def _check_output(archive: Archive) -> None:
    """The folder must be new, empty, or left by an unfinished call with this model."""
    folder = archive.folder
    if (folder / HEADER).exists():
        if Archive.open(folder) != archive:
            raise InputError(
                f"{folder}: it holds a finished archive, or one begun with another model; give "
                "another folder, or delete this one"
            )
    elif folder.is_file() or not all(is_clutter(each.name) for each in folder.glob("*")):
        raise InputError(f"{folder}: it is in use; give a new or empty folder for the archive")


def _cut(listing: pa.Table, card: ModelCard) -> Iterator[_Part]:
    """The cuts do not depend on the workers, so a call with more of them can take over."""
    size = min(max(len(listing) // 1024, 256), max(_PART_BYTES // (4 * card.dimension), 1))
    for number, start in enumerate(range(0, len(listing), size)):
        rows = listing.slice(start, size).to_pydict()
        batch = pa.RecordBatch.from_pydict(rows, LABELS)
        encoded = batch.serialize().to_pybytes()
        digest = hashlib.sha256(encoded).hexdigest()[:16]
        yield _Part(f"part-{number:06d}-{digest}.parquet", len(batch), encoded)


def _is_done(part: Path) -> bool:
    """A part with no rows is tried again, since its drive may have been away."""
    return part.exists() and read_footer(part)[0] > 0


def _pool_size(workers: int | None, threads: int, device: str, private: bool) -> int:
    """A worker must fit on one node, and Ray Data waits for ever for one that does not."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    room = sum(min(cores // threads, gpus if device == "cuda" else cores) for cores, gpus in sizes)
    if not room or (private and (workers or 1) > room):  # A cluster may grow to fit more.
        raise DeviceError(
            f"Ray's nodes have {sorted(set(sizes))} (cores, GPUs), too few for {workers or 1} "
            f"{device} workers of {threads} threads; ask for less, or start a larger node first"
        )
    return int(workers or room)


def _run(
    parts: list[_Part],
    pool: int,
    threads: int,
    device: str,
    model: StrPath | None,
    archive: Archive,
) -> Generator[int, None, None]:
    """Yields the size of each part as it is finished."""
    tasks = ray.data.from_items([part._asdict() for part in parts], override_num_blocks=len(parts))
    tasks.context.enable_progress_bars = False
    tasks.context.print_on_execution_start = False
    results = tasks.map(
        _Worker,
        fn_constructor_args=(partial(Embedder, model, device, threads=threads), archive),
        compute=ray.data.ActorPoolStrategy(size=pool),
        num_cpus=threads,
        num_gpus=int(device == "cuda"),
    )
    try:
        for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
            for rows, kind, text in zip(batch["rows"], batch["kind"], batch["text"], strict=True):
                if kind:
                    raise getattr(errors, kind)(text)
                yield int(rows)
    except ray.exceptions.RayError as error:
        raise DeviceError(
            f"Ray failed; the same call will go on from the finished parts. Ray says: {error}"
        ) from error


def _finish(archive: Archive, parts: list[_Part], unreadable: dict[str, str]) -> Archive:
    rows = 0
    for part in parts:
        good, bad = read_footer(archive.folder / part.name)
        rows += good
        unreadable |= bad
    _sweep(archive.folder, parts)
    finished = replace(archive, rows=rows, parts=[p.name for p in parts], unreadable=unreadable)
    finished.save()
    return finished


def _sweep(folder: Path, parts: list[_Part]) -> None:
    """Deletes the workers' hidden files, and the parts of an earlier call's other listing."""
    found = {*folder.glob("part-*-*.parquet"), *folder.glob(".part-*-*")}
    for path in found - {folder / part.name for part in parts}:
        path.unlink(missing_ok=True)


class _Worker:
    """One Ray actor. The model opens at the first part, where an error reaches the caller."""

    def __init__(self, new_embedder: Callable[[], Embedder], archive: Archive) -> None:
        self._new_embedder, self._archive = new_embedder, archive
        self._embedder: Embedder | None = None

    def _open(self) -> Embedder:
        node, folder = ray.util.get_node_ip_address(), self._archive.folder
        if not (os.access(folder, os.W_OK) and os.access(folder / HEADER, os.F_OK)):
            raise InputError(f"{folder}: node {node} cannot write there; use shared storage")
        embedder = self._new_embedder()
        if embedder.card.fingerprint != self._archive.fingerprint:
            raise ModelError(f"{embedder.path}: node {node} has another model there; copy it again")
        return embedder

    def __call__(self, part: dict[str, Any]) -> dict[str, Any]:
        """Our errors go back as values, since Ray Data would bury them in its own."""
        try:
            self._embed(_Part(**part))
        except ReidError as error:
            return {"rows": 0, "kind": type(error).__name__, "text": str(error)}
        return {"rows": part["rows"], "kind": "", "text": ""}

    def _embed(self, part: _Part) -> None:
        self._embedder = self._embedder or self._open()
        listed = pa.ipc.read_record_batch(pa.py_buffer(part.listing), LABELS).to_pylist()
        # Ray would retry for ever, so each try leaves a mark.
        with (self._archive.folder / f".{part.name}.tries").open("ab") as marks:
            if marks.tell() >= _TRIES:
                raise DeviceError(
                    f"{_TRIES} workers died on the pictures from {listed[0]['path']} to "
                    f"{listed[-1]['path']}; check those and the nodes' memory, and call again"
                )
            marks.write(b".")
        batches = list(self._embedder.embed_files([row["path"] for row in listed]))
        bad = {str(path): why for batch in batches for path, why in batch.unreadable.items()}
        good = [row for row in listed if row["path"] not in bad]
        for row in good:
            if row["time"] is None:
                row["time"] = Path(row["path"]).stat().st_mtime
        vectors = np.concatenate([batch.vectors for batch in batches])
        labels = pa.Table.from_pylist(good, LABELS)
        write_part(self._archive.folder / part.name, labels, vectors, bad)
