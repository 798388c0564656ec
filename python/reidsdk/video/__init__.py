"""Video files to tracks: decode, detect, follow, and embed the best crops."""

from reidsdk.video.detection import Detector
from reidsdk.video.pipeline import DamagedVideoWarning, tracks
from reidsdk.video.stills import Moment, Scene, find_people, read_crops
from reidsdk.video.track import Track

__all__ = [
    "DamagedVideoWarning",
    "Detector",
    "Moment",
    "Scene",
    "Track",
    "find_people",
    "read_crops",
    "tracks",
]
