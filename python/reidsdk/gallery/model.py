"""Which model a gallery's vectors are from."""

from reidsdk.embedding import Embedder
from reidsdk.errors import GalleryError
from reidsdk.files import StrPath
from reidsdk.gallery.storage.segments import Header
from reidsdk.gallery.storage.store import has_data, opened
from reidsdk.models.card import ModelCard
from reidsdk.models.named import name_of


def embedder_for(
    path: StrPath,
    model: StrPath | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Embedder:
    """Opens `model`, or else the named model that made the gallery at `path`.

    With no `model` and no file yet, that is the starter. `device` and `threads` are its own.
    Raises `GalleryError` if the gallery's model is a file of your own, which `model` must name.
    """
    if model is None and has_data(path):
        with opened(path) as store:
            header = store.header
        if (model := name_of(header.fingerprint)) is None:
            raise GalleryError(
                f"{path}: it holds vectors of the model {header.model_name!r} "
                f"({header.fingerprint[:12]}); name that model's file with --model, or move the "
                f"gallery to the starter with `reidsdk gallery reembed {path}`"
            )
    return Embedder(model, device, threads=threads)


def check_model(path: str, header: Header, card: ModelCard) -> None:
    """Raises `GalleryError`, with the ways on, unless the gallery's vectors are `card`'s."""
    if (card.fingerprint, card.dimension) != (header.fingerprint, header.dimension):
        name = name_of(header.fingerprint)
        use = f'open it with Embedder("{name}") or --model {name}' if name else "use that model"
        raise GalleryError(
            f"{path}: it holds vectors of the model {name or header.model_name!r} "
            f"({header.fingerprint[:12]}), which cannot be compared with those of "
            f"{card.name!r} ({card.fingerprint[:12]}); {use}, or move it to the new model with "
            f"`reidsdk gallery reembed {path}`"
        )
