"""A gallery that lasts and changes, thresholds that mean "same person", and identities."""

from reidsdk.gallery.cards import store_threshold
from reidsdk.gallery.entries import Entry, Hit
from reidsdk.gallery.gallery import Gallery
from reidsdk.gallery.identities import Decision, Identities
from reidsdk.gallery.thresholds import Scores, measure_scores, threshold_for

__all__ = [
    "Decision",
    "Entry",
    "Gallery",
    "Hit",
    "Identities",
    "Scores",
    "measure_scores",
    "store_threshold",
    "threshold_for",
]
