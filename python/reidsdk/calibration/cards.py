"""Putting a fitted threshold in a model file's card."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from reidsdk.embedding.model_file import read_card, write_card
from reidsdk.errors import InputError, ModelError
from reidsdk.files import replacing
from reidsdk.models.card import ModelCard, Threshold
from reidsdk.models.engine_file import is_engine
from reidsdk.models.onnx_file import STARTER


def store_threshold(
    model: str | os.PathLike[str],
    threshold: Threshold,
    output: str | os.PathLike[str] | None = None,
) -> Path:
    """Writes a model or engine with `threshold` in its card, to the path that it returns.

    It takes the place of any threshold for the same rate and gallery size. The fingerprint stays,
    so galleries open as before.
    """
    target = destination(model, output)
    with replacing(target, personal=False) as partial:
        shutil.copyfile(model, partial)
        write_card(partial, _with(read_card(model), threshold))
    return target


def destination(model: str | os.PathLike[str], output: str | os.PathLike[str] | None) -> Path:
    """`output`, or else the model itself. The packaged starter is copied to the current folder."""
    source, starter = Path(model), STARTER.resolve()
    if output is None and source.resolve() == starter:
        output = STARTER.name
        if Path(output).exists():
            raise InputError(
                f"{output} exists; add to its thresholds with --model {output}, or give another "
                "name with --output"
            )
    target = source if output is None else Path(output)
    if target.resolve() == starter:
        raise InputError(f"{target} is part of the installed package; give another --output")
    if target.exists() and _kind(target) != _kind(source):
        raise InputError(f"{target} exists, and is not a copy of {source}; give another --output")
    return target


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
