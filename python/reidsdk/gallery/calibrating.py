"""Learning a site from a gallery's own entries, and the threshold that its searches take."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from reidsdk.calibration.sightings import Sightings, spread
from reidsdk.calibration.site import Site
from reidsdk.calibration.thresholds import threshold_for
from reidsdk.calibration.unlabelled import site_thresholds
from reidsdk.errors import InputError
from reidsdk.gallery.entries import CAMERA, ORIGIN, STAMP, TRACK
from reidsdk.gallery.origins import has_own_time, is_indexed, place_of
from reidsdk.gallery.storage.replica import Replica
from reidsdk.gallery.storage.segments import Segment
from reidsdk.models.card import ModelCard, Threshold

# A stored site outlives the erasure of its entries, so no cast may stand for fewer people.
LEAST_PEOPLE = 5
_MAX_ENTRIES = 50_000
# Each video's clock starts this many seconds after the last one's, so that no two overlap.
_VIDEO_SECONDS = 2.0**25


def entries_of(replica: Replica, most: int | None = None) -> tuple[Segment | None, int]:
    """The entries as they were added, or a sample of `most`, and how many there are in all."""
    with replica.consulting() as view:
        rows = np.flatnonzero(view.table.alive)
        some = rows[spread(len(rows), most or len(rows))]
        return view.fetch(some) if len(rows) else None, len(rows)


def spans_of(entries: Segment) -> NDArray[np.float64]:
    """When entries were in view, where that is certain enough to tell two people apart by.

    It is for a video's tracks, and for tracks whose pictures' names give times. A file's own time
    is often that of a copy, and an added entry's that of its batch.
    """
    spans = np.full((len(entries.times), 2), np.nan)
    videos: dict[str, int] = {}
    for row, (names, time) in enumerate(zip(entries.names.tolist(), entries.times, strict=True)):
        if place := place_of(names[ORIGIN]):
            clock = -_VIDEO_SECONDS * videos.setdefault(place.file, len(videos) + 1)
            spans[row] = clock + place.start, clock + place.end
        elif names[TRACK] is not None and is_indexed(names) and has_own_time(names[STAMP], time):
            spans[row] = time
    return spans


def calibrate(replica: Replica, threads: int | None) -> Site:
    """Fits a site and its thresholds to the entries, and stores it."""
    entries, count = entries_of(replica, _MAX_ENTRIES)
    if entries is None:
        raise InputError("the gallery is empty, so there is no site to learn; add entries first")
    cameras, tracks = entries.names[:, CAMERA], entries.names[:, TRACK]
    seen = Sightings.of(entries.vectors, None, cameras, tracks, spans_of(entries))
    site = Site.of(seen, threads, LEAST_PEOPLE)
    site = replace(
        site,
        fingerprint=replica.store.header.fingerprint,
        thresholds=site_thresholds(seen, count, site, threads),
    )
    with replica.editing() as edit:
        edit.store.write_site(site.to_bytes())
    return site


def threshold(site: Site | None, card: ModelCard, size: int, rate: float) -> Threshold:
    """The site's threshold if it has one for the rate, and otherwise the model's."""
    if not (site and site.thresholds):
        return threshold_for(card, size, rate)
    with suppress(InputError):
        return threshold_for(replace(card, thresholds=site.thresholds), size, rate)
    # The rate is lower than any of the site's, so its threshold must be no lower than theirs.
    models, least = threshold_for(card, size, rate), max(t.similarity for t in site.thresholds)
    return replace(models, similarity=max(models.similarity, least))
