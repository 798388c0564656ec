"""From a folder of a site's unlabelled crops to a model that suits its cameras."""

import math
import shutil
from collections.abc import Iterable
from pathlib import Path

from reidsdk.deploy.export import export
from reidsdk.errors import InputError
from reidsdk.files import StrPath, replacing
from reidsdk.gallery.indexing import Naming
from reidsdk.models.named import locate
from reidsdk.training import Watcher
from reidsdk.training.adapting import Adaptation, fine_tune


def adapt(
    folder: StrPath,
    output: StrPath,
    *,
    start: StrPath = "starter",
    teacher: StrPath | None = None,
    naming: Naming | None = None,
    settings: Iterable[str] = (),
    device: str | None = None,
    time_limit: float = math.inf,
    watcher: Watcher | None = None,
) -> Adaptation:
    """Fine-tunes a model on a site's unlabelled crops, and keeps it if it gains on held-out people.

    Args:
        folder: The crops.
        output: The `.onnx` file to write. With no gain it becomes a copy of `start`, unless it
            exists. The run is kept beside it, and the same call resumes that.
        start: A name, or an exported FP32 model.
        teacher: The model that groups the crops and guides the training: by default the starter
            for a named `start`, and otherwise `start` itself.
        naming: How paths give cameras and tracks. By default each subfolder is a camera.
        settings, device, time_limit, watcher: As for `train`.

    Raises:
        DatasetError: There are too few people to check the result with.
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
