"""The `--rerank` option: a re-ranker's name, then its settings as the SDK names them."""

from typing import TYPE_CHECKING, Any

from reidsdk.errors import InputError

if TYPE_CHECKING:
    from reidsdk.models.card import ModelCard
    from reidsdk.ranking import Rerank


_END = {"t": int, "m": int, "c": int, "pool_queries": bool}
_SETTINGS: dict[str, dict[str, type]] = {
    "none": {},
    "auto": {},
    "end": _END,
    "fusion": {**_END, "end_weight": float},
    "k-reciprocal": {"k1": int, "k2": int, "original_weight": float},
}


def parse_rerank(text: str, card: "ModelCard") -> "Rerank":
    """The re-ranker that `text` names. The fusion takes its metric from `card`."""
    from reidsdk.ranking import END, KReciprocal, Mahalanobis

    name, _, rest = text.lower().replace(" ", "").partition(":")
    if name not in _SETTINGS:
        raise InputError(f"--rerank {text}: the methods are {', '.join(_SETTINGS)}")
    settings: dict[str, Any] = {}
    for pair in filter(None, rest.split(",")):
        key, _, value = pair.partition("=")
        key = key.replace("-", "_")
        if (kind := _SETTINGS[name].get(key)) is None:
            known = ", ".join(f"{each}=" for each in _SETTINGS[name]) or "no settings"
            raise InputError(f"--rerank {text}: {name} takes {known}, not {pair!r}")
        try:
            settings[key] = {"true": True, "false": False}[value] if kind is bool else kind(value)
        except (KeyError, ValueError):
            wanted = {bool: "true or false", int: "a whole number", float: "a number"}
            raise InputError(f"--rerank {text}: {key} must be {wanted[kind]}") from None

    if name in ("none", "auto"):
        return "auto" if name == "auto" else None
    if name == "k-reciprocal":
        return KReciprocal(**settings)
    if not {"t", "m"} <= settings.keys():
        raise InputError(
            f"--rerank {text}: t and m depend on how many pictures each person has; give them, "
            f"as in {name}:t=3,m=8,c=2, or use --rerank auto"
        )
    if name == "end":
        return END(**settings)
    if card.mahalanobis is None:
        raise InputError(
            f"--rerank {text}: the model {card.name} has no fitted metric; `reidsdk export` fits "
            "one, or use --rerank end"
        )
    return END(mahalanobis=Mahalanobis(card.mahalanobis), **settings)
