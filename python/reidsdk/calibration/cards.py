"""Putting a fitted threshold in a model file's card."""

import shutil
import stat
from dataclasses import replace
from functools import reduce
from pathlib import Path

from reidsdk.calibration.thresholds import check_rate, check_size, check_useful
from reidsdk.embedding.model_file import read_card, write_card
from reidsdk.errors import InputError, ModelError
from reidsdk.files import StrPath, replacing
from reidsdk.models.card import ModelCard, Threshold, as_cosine
from reidsdk.models.engine_file import is_engine
from reidsdk.models.named import MODELS, locate


def store_threshold(
    model: StrPath,
    threshold: Threshold,
    output: StrPath | None = None,
) -> Path:
    """Writes a `model` or engine with `threshold` in its card, to the path that it returns.

    It takes the place of any threshold for the same rate and gallery size. The fingerprint stays,
    so galleries open as before. A link is written through, a file keeps its mode, and the copy of
    a private model is private.

    Raises `InputError` for a threshold that known people pass hardly more often than strangers,
    or an `output` that is some other file.
    """
    if not isinstance(threshold, Threshold):
        raise InputError(f"threshold is {threshold!r:.80}; give what Scores.threshold returns")
    as_cosine(threshold)
    check_rate(threshold.false_match_rate)
    check_size(threshold.gallery_size)
    check_useful(threshold)
    model = locate(model)
    card, target = _with(read_card(model), threshold), destination(model, output)
    private = not (target.exists() or Path(model).stat().st_mode & stat.S_IROTH)
    with replacing(target, personal=private) as partial:
        shutil.copyfile(model, partial)
        write_card(partial, card)
    return target


def destination(model: StrPath, output: StrPath | None) -> Path:
    """`output`, or else the model itself. A named model is copied to the current folder."""
    source, named = Path(model), {each.path.resolve() for each in MODELS.values()}
    if output is None and source.resolve() in named:
        output = source.resolve().name
        if Path(output).exists():
            raise InputError(
                f"{output} exists; add to its thresholds with --model {output}, or give another "
                "name with --output"
            )
    target = source if output is None else Path(output)
    if target.resolve() in named:
        raise InputError(
            f"{target} belongs to the installed package, and every program shares it; "
            "give another --output"
        )
    if target.exists() and _kind(target) != _kind(source):
        raise InputError(f"{target} exists, and is not a copy of {source}; give another --output")
    return target


def inheriting(card: ModelCard, path: StrPath) -> ModelCard:
    """`card` with the thresholds of the model or engine at `path`, if that has the same weights."""
    try:
        earlier = read_card(path, check=False)
    except ModelError:
        return card
    same = earlier.fingerprint == card.fingerprint
    return reduce(_with, earlier.thresholds if same else (), card)


def _kind(path: Path) -> tuple[bool, str, str] | None:
    try:
        card = read_card(path)
    except ModelError:
        return None
    return is_engine(path), card.fingerprint, card.precision


def _with(card: ModelCard, threshold: Threshold) -> ModelCard:
    def purpose(each: Threshold) -> tuple[bool, int, float]:
        return each.pooled, each.gallery_size, each.false_match_rate

    others = [each for each in card.thresholds if purpose(each) != purpose(threshold)]
    return replace(card, thresholds=tuple(sorted([*others, threshold], key=purpose)))
