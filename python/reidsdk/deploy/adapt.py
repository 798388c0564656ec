"""From a folder of a site's unlabelled crops to a model that suits its cameras."""

import math
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from reidsdk.deploy.export import export
from reidsdk.errors import InputError
from reidsdk.files import replacing
from reidsdk.gallery.indexing import Naming
from reidsdk.models.named import locate
from reidsdk.training import Watcher
from reidsdk.training.adapting import Adaptation, fine_tune


def adapt(
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    start: str | os.PathLike[str] = "starter",
    teacher: str | os.PathLike[str] | None = None,
    naming: Naming | None = None,
    settings: Iterable[str] = (),
    device: str | None = None,
    time_limit: float = math.inf,
    watcher: Watcher | None = None,
) -> Adaptation:
    """Fine-tunes the model `start` on the crops in `folder`, and writes it to `output`.

    `start` is a name or an exported FP32 model. `teacher` is the model that groups the crops and
    guides the training: by default the starter for a named `start`, and otherwise `start` itself.
    `naming` says how paths give cameras and tracks; without it each subfolder is a camera. The
    other arguments are `train`'s. The run is kept beside `output`, and the same call resumes it.

    If the result does not gain on held-out people, the old model is kept: `output` becomes a copy
    of `start`, unless it exists. Raises `DatasetError` if there are too few people to check with.
    """
    target, source = Path(output), locate(start)
    if target.suffix.lower() != ".onnx" or source.suffix.lower() != ".onnx":
        raise InputError(f"the models are {source} and {target}; both must be .onnx files")
    if target.exists() and target.samefile(source):
        raise InputError(f"{target} is the model to start from, which galleries need; give another")
    run = target.with_suffix(".run")
    result = fine_tune(
        Path(folder), run, start, teacher, naming, settings, device, time_limit, watcher
    )
    if result.checkpoint:
        export(result.checkpoint, target, metric=False)
    elif result.after is not None and not target.exists():
        with replacing(target, personal=False) as partial:
            shutil.copyfile(source, partial)
    return result
