"""Fetching a published file into the user's cache, whole and unchanged or not at all."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from reidsdk.errors import ModelError
from reidsdk.files import replacing
from reidsdk.progress import Progress, progress_bar

_TIMEOUT = 20
_CHUNK = 1 << 16


def home() -> Path:
    """The folder for downloads: `$REIDSDK_HOME`, or `reidsdk` in the user's cache folder."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("REIDSDK_HOME") or user_cache_path("reidsdk")).expanduser()


@dataclass(frozen=True)
class Published:
    """A file at `folder`/`name` on the web. `$REIDSDK_MIRROR` stands in for `folder`."""

    folder: str
    name: str
    size: int
    sha256: str

    @property
    def address(self) -> str:
        """Where it is fetched from."""
        return f"{(os.environ.get('REIDSDK_MIRROR') or self.folder).rstrip('/')}/{self.name}"

    @property
    def path(self) -> Path:
        """Where it is kept."""
        return home() / self.name

    def is_here(self) -> bool:
        """Whether the file at `path` is the published one."""
        return self.path.is_file() and self._is(self.path)

    def _is(self, path: Path) -> bool:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256

    def download(self, progress: Progress) -> None:
        """Each process writes a file of its own and renames it, so any number may ask at once."""
        from urllib.request import urlopen

        with replacing(self.path, personal=False) as partial:
            with urlopen(self.address, timeout=_TIMEOUT) as reply, partial.open("wb") as file:
                while file.tell() <= self.size and (chunk := reply.read(_CHUNK)):
                    file.write(chunk)
                    progress(file.tell(), self.size)
            if not self._is(partial):
                raise ValueError("what arrived is cut short, or is another file")


def fetch(model: str, files: tuple[Published, ...], progress: Progress | None = None) -> None:
    """Downloads those of a model's `files` that are not here. A terminal shows a bar."""
    from http.client import HTTPException
    from urllib.error import HTTPError

    missing = [each for each in files if not each.is_here()]
    try:
        while missing:
            if progress:
                missing[0].download(progress)
            else:
                with progress_bar(f"Downloading {missing[0].name}") as bar:
                    missing[0].download(bar)
            del missing[0]
    except (HTTPException, OSError, ValueError) as error:
        if isinstance(error, HTTPError):
            error.close()
        steps = [
            f"  {each.address}\n    as {each.path}"
            + (", in place of the damaged file there" if each.path.exists() else "")
            for each in missing
        ]
        raise ModelError(
            f"{model} could not be downloaded ({error}). Try again, or get it elsewhere and save\n"
            + "\n".join(steps)
        ) from error
