"""A gallery that lasts and changes, and the thresholds that its searches take."""

from reidsdk.calibration.cards import store_threshold
from reidsdk.calibration.thresholds import Scores, measure_scores, threshold_for
from reidsdk.calibration.unlabelled import estimate_threshold
from reidsdk.gallery.backups import restore
from reidsdk.gallery.entries import Entry, Hit
from reidsdk.gallery.gallery import Gallery
from reidsdk.gallery.indexing.inputs import index_into
from reidsdk.gallery.indexing.video import Recording, index_video
from reidsdk.gallery.model import embedder_for
from reidsdk.gallery.origins import Place
from reidsdk.gallery.reembedding import reembed

__all__ = [
    "Entry",
    "Gallery",
    "Hit",
    "Place",
    "Recording",
    "Scores",
    "embedder_for",
    "estimate_threshold",
    "index_into",
    "index_video",
    "measure_scores",
    "reembed",
    "restore",
    "store_threshold",
    "threshold_for",
]
