"""Labelled crops on disk: the public benchmarks' layouts, a folder per person, and CSV."""

from pathlib import Path

from reidsdk.datasets.checks import Audit, audit
from reidsdk.datasets.dataset import Crop, Dataset
from reidsdk.datasets.layouts import read_dataset
from reidsdk.datasets.splits import hold_out

__all__ = ["SAMPLES", "Audit", "Crop", "Dataset", "audit", "hold_out", "read_dataset"]

SAMPLES = Path(__file__).parent.parent / "assets" / "samples"
"""The crops that ship in the package: `queries/` and `gallery/`, each a folder per person."""
