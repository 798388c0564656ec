"""Person re-identification: embed crops, then search and re-rank them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reidsdk import video as video
    from reidsdk.calibration.site import Site
    from reidsdk.description import describe
    from reidsdk.embedding import Embedder
    from reidsdk.errors import ReidError
    from reidsdk.evaluation import Report, evaluate
    from reidsdk.gallery import Gallery
    from reidsdk.models.card import ModelCard
    from reidsdk.people import Identities, group
    from reidsdk.ranking import END, Index, KReciprocal, Mahalanobis, Matches
    from reidsdk.search import find

    __version__: str

__all__ = [
    "END",
    "Embedder",
    "Gallery",
    "Identities",
    "Index",
    "KReciprocal",
    "Mahalanobis",
    "Matches",
    "ModelCard",
    "ReidError",
    "Report",
    "Site",
    "describe",
    "evaluate",
    "find",
    "group",
]

# Names load on first use: NumPy and ONNX Runtime take time and start threads when imported.
_HOMES = {
    "calibration.site": ("Site",),
    "description": ("describe",),
    "embedding": ("Embedder",),
    "errors": ("ReidError",),
    "evaluation": ("Report", "evaluate"),
    "gallery": ("Gallery",),
    "models.card": ("ModelCard",),
    "people": ("Identities", "group"),
    "ranking": ("END", "Index", "KReciprocal", "Mahalanobis", "Matches"),
    "search": ("find",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("reidsdk")
        if name == "video":
            return import_module("reidsdk.video")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"reidsdk.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'reidsdk' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
