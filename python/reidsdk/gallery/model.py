"""Which model a gallery's vectors are from."""

from reidsdk.errors import GalleryError
from reidsdk.gallery.storage.segments import Header
from reidsdk.models.card import ModelCard


def check_model(path: str, header: Header, card: ModelCard) -> None:
    """Raises `GalleryError`, with the ways on, unless the gallery's vectors are `card`'s."""
    if (card.fingerprint, card.dimension) != (header.fingerprint, header.dimension):
        raise GalleryError(
            f"{path}: it holds vectors of the model {header.model_name!r} "
            f"({header.fingerprint[:12]}), which cannot be compared with those of "
            f"{card.name!r} ({card.fingerprint[:12]}); use that model, or move the gallery to "
            f"this one with `reidsdk gallery reembed {path}`"
        )
