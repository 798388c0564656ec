"""Labelled crops on disk: the public benchmarks' layouts, a folder per person, and CSV."""

from reidsdk.datasets.dataset import Crop, Dataset
from reidsdk.datasets.layouts import read_dataset
from reidsdk.datasets.samples import SAMPLES

__all__ = ["SAMPLES", "Crop", "Dataset", "read_dataset"]
