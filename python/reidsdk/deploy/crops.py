"""The crops that a model is calibrated or checked on."""

import os
import random
from pathlib import Path

from reidsdk.datasets import SAMPLES
from reidsdk.errors import InputError
from reidsdk.folders import find_images


def choose_pictures(folder: str | os.PathLike[str] | None, most: int, least: int) -> list[Path]:
    """A fixed random draw from `folder`, or from the package's samples if that is None.

    Names often begin with a person or a time, so the first few would all be alike.
    """
    paths = find_images(SAMPLES if folder is None else folder)
    if len(paths) < least:
        raise InputError(
            f"{folder}: it holds {len(paths)} pictures, and at least {least} crops of people are "
            "needed, from the cameras that the model will serve"
        )
    return random.Random(0).sample(paths, min(most, len(paths)))
