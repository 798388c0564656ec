"""Keeps the kernels that TensorRT-RTX compiles as it loads and runs an engine, for next time."""

import hashlib
import logging
from typing import Any

from reidsdk.errors import InputError
from reidsdk.files import write_whole
from reidsdk.models.card import ModelCard
from reidsdk.models.download import home
from reidsdk.models.engine_file import DetectorCard, Platform

_log = logging.getLogger("reidsdk.tensorrt")


class KernelCache:
    """One engine's runtime cache, in the user's own folder since it holds code.

    TensorRT-RTX ignores one that is damaged or from another GPU, driver or version. A file that
    cannot be read or written costs only time.
    """

    def __init__(self, engine: Any, card: ModelCard | DetectorCard, here: Platform) -> None:
        key = hashlib.sha256(ascii((card.name, card.precision, here)).encode()).hexdigest()
        self._path, self._saved = home() / "kernels" / key[:32], b""
        self._cache = engine.create_runtime_config().create_runtime_cache()
        try:
            self._saved = self._path.read_bytes()
        except OSError as error:
            _log.debug("no compiled kernels were read: %s", error.strerror)
        if self._saved:
            self._cache.deserialize(self._saved)

    def settings(self, engine: Any) -> Any:
        """A runtime configuration with this cache, for one new execution context."""
        settings = engine.create_runtime_config()
        settings.set_runtime_cache(self._cache)
        return settings

    def save(self) -> None:
        """Writes the kernels, if there are new ones."""
        serialized = self._cache.serialize()
        if serialized is None or (kernels := bytes(serialized)) == self._saved:
            return
        try:
            write_whole(self._path, kernels)
        except (InputError, OSError) as error:
            # As text: a record that kept the error would keep the engine, through its traceback.
            _log.warning("compiled kernels cannot be kept, so each start is slow: %s", str(error))
        self._saved = kernels

    def close(self) -> None:
        """Saves and frees the cache. The contexts that used it must be gone."""
        self.save()
        self._cache = None
