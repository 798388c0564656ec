"""Training and fine-tuning the dual-pyramid network. Needs the `train` extra."""

from importlib.util import find_spec

from reidsdk.errors import ReidError

if _missing := [name for name in ("torch", "timm", "safetensors", "onnx") if not find_spec(name)]:
    raise ReidError(
        f"training and export need {', '.join(_missing)}; install reidsdk with its [train] extra"
    )

from reidsdk.training.checkpoint import Checkpoint, Provenance
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.presets import PRESETS
from reidsdk.training.settings import Architecture, Preset, Recipe
from reidsdk.training.trainer import Outcome, Watcher, train
from reidsdk.training.tuning import choose_end

__all__ = [
    "PRESETS",
    "Architecture",
    "Checkpoint",
    "DualPyramidNetwork",
    "Outcome",
    "Preset",
    "Provenance",
    "Recipe",
    "Watcher",
    "choose_end",
    "train",
]
