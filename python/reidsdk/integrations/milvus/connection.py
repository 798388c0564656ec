"""A connection to a Milvus server, or to a Milvus Lite that only this user can reach."""

import atexit
import json
import shutil
import stat
import tempfile
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from grpc import RpcError
from pymilvus import MilvusClient, MilvusException

from reidsdk.errors import GalleryError, InputError
from reidsdk.extras import require

_starting = threading.Lock()


class Connection:
    """Has MilvusClient's methods. Each gives up after `timeout`, and fails with GalleryError."""

    def __init__(self, uri: str, token: str, timeout: float, *, create: bool) -> None:
        self.embedded, self._timeout, self._closed = "://" not in uri, timeout, False
        if self.embedded:
            with _starting:
                uri = _serve(_lite_folder(Path(uri), create=create))
        # pymilvus drops its timeout from some requests, so the channel has one of its own.
        limit = json.dumps({"methodConfig": [{"name": [{}], "timeout": f"{timeout:f}s"}]})
        self._client = self.run(
            MilvusClient,
            uri,
            token=token,
            dedicated=True,
            grpc_options={"grpc.service_config": limit},
        )

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self.run, getattr(MilvusClient, method), self._client, timeout=self._timeout)

    def run(self, request: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Calls a function of pymilvus's."""
        if self._closed:
            raise GalleryError("this MilvusGallery is closed; open it again")
        try:
            return request(*arguments, **options)
        except MilvusException as error:
            raise GalleryError(f"Milvus says: {error.message}") from error
        except RpcError as error:
            raise GalleryError(f"Milvus gave no answer in {self._timeout} s: {error}") from error

    def close(self) -> None:
        self._closed = True
        self._client.close()


def _lite_folder(path: Path, *, create: bool) -> Path:
    if path.suffix != ".db" or path.is_file():
        raise InputError(
            f"{path}: give a cluster's http://host:port or, for Milvus Lite, a folder whose name "
            "ends in .db (a Gallery's file is not one)"
        )
    if not (create or path.exists()):
        raise GalleryError(f"{path}: no such Milvus Lite folder; give a model to make it")
    path.mkdir(0o700, parents=True, exist_ok=True)
    if path.stat().st_mode & stat.S_IRWXO:  # The files that Milvus Lite writes are open to all.
        path.chmod(0o700)
    return path.resolve()


@cache
def _serve(folder: Path) -> str:
    """Runs Milvus Lite until the process ends, and returns its address.

    It has no passwords, and pymilvus would put it on a loopback port that any user can reach. Here
    it has a socket in an owner-only folder, and one thread, since two may not write at once.
    """
    require("milvus", "Milvus Lite", "milvus_lite")
    from milvus_lite.adapter.grpc.server import start_server_in_thread
    from milvus_lite.exceptions import MilvusLiteError

    private = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, private, ignore_errors=True)
    try:
        server, store, _ = start_server_in_thread(str(folder), f"unix:{private}/milvus", 0, 1)
    except (MilvusLiteError, RuntimeError) as error:
        raise GalleryError(f"{folder}: Milvus Lite cannot start: {error}") from error
    atexit.register(lambda: (server.stop(None), store.close()))
    return f"unix:{private}/milvus:0"
