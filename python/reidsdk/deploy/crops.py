"""The crops that a model is calibrated or checked on."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from reidsdk.datasets import SAMPLES
from reidsdk.embedding.images import read_image
from reidsdk.errors import ImageError, InputError
from reidsdk.files import StrPath
from reidsdk.folders import find_images

OnUnreadable: TypeAlias = Callable[[Path, str], None] | None


def choose_pictures(
    folder: StrPath | None, most: int, least: int, on_unreadable: OnUnreadable = None
) -> list[Path]:
    """A fixed random draw from `folder`, or from the package's samples if that is None.

    Names often begin with a person or a time, so the first few would all be alike. With
    `on_unreadable`, a drawn file that cannot be read is left out, and given to it with the reason.
    """
    paths = find_images(SAMPLES if folder is None else folder)
    if len(paths) < least:
        raise InputError(
            f"{folder}: it holds {len(paths)} pictures, and at least {least} crops of people are "
            "needed, from the cameras that the model will serve"
        )
    drawn = random.Random(0).sample(paths, min(most, len(paths)))
    if on_unreadable is None:
        return drawn
    readable, reason = [], ""
    for path in drawn:
        try:
            read_image(path)
        except ImageError as error:
            reason = str(error)
            on_unreadable(path, reason)
        else:
            readable.append(path)
    if len(readable) < least:
        raise ImageError(
            f"{folder}: only {len(readable)} of the {len(drawn)} pictures drawn can be read, which "
            f"is under {least}; replace those like {reason}"
        )
    return readable
