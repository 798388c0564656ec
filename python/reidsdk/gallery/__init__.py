"""A gallery that lasts and changes, and the thresholds that its searches take."""

from reidsdk.calibration.cards import store_threshold
from reidsdk.calibration.thresholds import Scores, measure_scores, threshold_for
from reidsdk.calibration.unlabelled import estimate_threshold
from reidsdk.gallery.entries import Entry, Hit
from reidsdk.gallery.gallery import Gallery
from reidsdk.gallery.origins import Place

__all__ = [
    "Entry",
    "Gallery",
    "Hit",
    "Place",
    "Scores",
    "estimate_threshold",
    "measure_scores",
    "store_threshold",
    "threshold_for",
]
