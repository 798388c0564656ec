"""Training and fine-tuning the dual-pyramid network. Needs the `train` extra."""

from reidsdk.extras import require

require("train", "training and export", "torch", "timm", "safetensors")

# ruff: noqa: E402
from reidsdk.training.checkpoint import Checkpoint, Provenance
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.presets import PRESETS
from reidsdk.training.settings import Architecture, Preset, Recipe
from reidsdk.training.sources import Source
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
    "Source",
    "Watcher",
    "choose_end",
    "train",
]
