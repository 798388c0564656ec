"""`Site`: what each camera adds to every vector, learnt with no labels and taken out again.

The mean vector of a person p in a camera c is modelled as

    site + camera[c] + person[p] + noise

with a Gaussian prior on each term, and a camera's cast is the posterior mean of the first two. The
people come from a rough clustering. So a person counts once however long they stay, someone whom
two cameras saw shows the difference between those directly, and a camera that has seen few people
gets little of its own: their looks would be taken for its cast.
"""

import io
import json
import zipfile
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.calibration.sightings import (
    Sightings,
    camera_codes,
    normalise,
    spread,
    sums,
    unit_rows,
)
from reidsdk.chunks import slices
from reidsdk.errors import InputError
from reidsdk.files import StrPath, write_whole
from reidsdk.formats import check_version, parsing
from reidsdk.labels import Names
from reidsdk.models.card import HasCard, ModelCard, Threshold, card_of
from reidsdk.ranking.linkage import Floats, Rows, link, numbered

FORMAT_VERSION = 1

# The noise's variance over that of a cast, and over that of a person.
_CAST_PRIOR = 3.0
_PERSON_PRIOR = 0.6
# Rough people are cut this far from strangers' cosine towards 1. That cosine is the lower quartile
# of all pairs, unless it is so high that they may all be one person.
_ROUGH_CUT = 0.35
_HIGHEST_STRANGERS = 0.5
# A cast is a mean, and more tracks than these no longer move it.
_SAMPLE = 8192
_LEAST_PER_CAMERA = 256
_PAIR_SAMPLE = 512


@dataclass(frozen=True, eq=False)
class Site:
    """The cast of each camera of one site, for one model. Make one with `fit` or `load`.

    `casts[i]` belongs to `cameras[i]`, and `people[i]` is about how many people it was learnt
    from. `mean` is the cast given to any other camera. `fingerprint` is the model's, if known.
    A gallery's site also has `thresholds`, placed on its entries with the casts taken out.
    """

    cameras: tuple[str, ...]
    casts: Floats = field(repr=False)
    mean: Floats = field(repr=False)
    people: tuple[int, ...]
    fingerprint: str | None = None
    thresholds: tuple[Threshold, ...] = field(default=(), repr=False)

    @classmethod
    def fit(
        cls,
        vectors: ArrayLike,
        cameras: Names,
        tracks: Names = None,
        *,
        embedder: HasCard | ModelCard | None = None,
        threads: int | None = None,
    ) -> "Site":
        """Learns the casts from vectors of anybody at all.

        Args:
            vectors: (N, D).
            cameras, tracks: One name for each row, or one for all, with None where it is not known.
                Two cameras may use the same track name.
            embedder: Ties the site to the model that made the vectors, so that `load` can refuse
                another.
            threads: As for `Index`.

        Raises:
            InputError: There are no rows, a row is zero or NaN, or labels have another length.
        """
        card = None if embedder is None else card_of(embedder)
        seen = Sightings.of(vectors, card.dimension if card else None, cameras, tracks)
        if not len(seen.rows):
            raise InputError("there are no vectors to learn a site from; give at least one")
        return replace(cls.of(seen, threads), fingerprint=card.fingerprint if card else None)

    @classmethod
    def of(cls, seen: Sightings, threads: int | None, least_people: int = 1) -> "Site":
        """As `fit`, on `threads`, from rows `seen`, less cameras with under `least_people`."""
        casts, people = estimate_casts(*seen.pooled(), threads)
        weights = np.where(people >= least_people, people, 0)
        names = {at: name for at, name in enumerate(seen.names) if name is not None and weights[at]}
        return cls(
            cameras=tuple(names.values()),
            casts=casts[list(names)],
            mean=(weights @ casts / max(1, weights.sum())).astype(np.float32),
            people=tuple(people[list(names)].tolist()),
        )

    @property
    def dimension(self) -> int:
        """The number of values in a vector."""
        return len(self.mean)

    def apply(self, vectors: ArrayLike, cameras: Names = None) -> Floats:
        """New (N, D) unit vectors: `vectors` without their cameras' casts.

        `cameras` gives one name for each row, or one for all. None, or a camera that the site has
        not seen, gets the site's mean. Raises `InputError` as `fit` does, and for another width.
        """
        rows = unit_rows(vectors, self.dimension)
        names, camera = camera_codes(cameras, len(rows))
        known = dict(zip(self.cameras, self.casts, strict=True))
        casts = [self.mean if name is None else known.get(name, self.mean) for name in names]
        return remove_casts(rows, np.reshape(casts, (-1, self.dimension)), camera)

    def check_model(self, embedder: HasCard | ModelCard) -> None:
        """Raises `InputError` if the site was learnt with another model than `embedder`."""
        card = card_of(embedder)
        if self.dimension != card.dimension or self.fingerprint not in (None, card.fingerprint):
            raise InputError(
                f"the site was learnt with another model than {card.name!r}; use that model, or "
                "fit the site again on this one's vectors"
            )

    def save(self, path: StrPath) -> None:
        """Writes the site at `path`, as an `.npz` file that only its owner can read.

        Raises `InputError` unless `fit` was given the embedder, which the file must name.
        """
        if self.fingerprint is None:
            raise InputError(
                "a saved site must name its model; fit it with Site.fit(..., embedder=embedder)"
            )
        write_whole(path, self.to_bytes())

    @classmethod
    def load(cls, path: StrPath, embedder: HasCard | ModelCard | None = None) -> "Site":
        """Reads the site at `path`. Raises `InputError` if it is damaged, or not `embedder`'s."""
        site = cls.from_bytes(Path(path).read_bytes(), path)
        if embedder is not None:
            site.check_model(embedder)
        return site

    def to_bytes(self) -> bytes:
        """The contents of a site's file."""
        file = io.BytesIO()
        np.savez(
            file,
            format_version=FORMAT_VERSION,
            labels=json.dumps([self.cameras, self.people, self.fingerprint]),
            thresholds=json.dumps(list(map(asdict, self.thresholds))),
            casts=self.casts,
            mean=self.mean,
        )
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, source: object) -> "Site":
        """Reads the `data` that `to_bytes` gave; `source` names it in errors."""
        damaged = f"{source}: damaged, or not a site; fit the site again"
        with parsing(InputError, damaged, zipfile.BadZipFile):
            with np.lib.npyio.NpzFile(io.BytesIO(data)) as arrays:
                check_version(source, arrays["format_version"].item(), FORMAT_VERSION, InputError)
                cameras, people, fingerprint = json.loads(arrays["labels"].item())
                thresholds = [Threshold(**t) for t in json.loads(arrays["thresholds"].item())]
                casts, mean = (arrays[name].astype(np.float32) for name in ("casts", "mean"))
            if casts.shape != (len(cameras), *mean.shape) or len(people) != len(cameras):
                raise ValueError("its arrays differ in size")
            if mean.ndim != 1 or not (np.isfinite(casts).all() and np.isfinite(mean).all()):
                raise ValueError("its casts are not vectors")
        return cls(tuple(cameras), casts, mean, tuple(people), fingerprint, tuple(thresholds))


def estimate_casts(
    tracks: Floats, camera: Rows, threads: int | None, device: str = "cpu"
) -> tuple[Floats, Rows]:
    """The cast of each camera from 0 up, and how many rough people it saw, from unit `tracks`."""
    count = int(camera.max()) + 1
    most = max(_LEAST_PER_CAMERA, _SAMPLE // count)
    by_camera = np.split(np.argsort(camera, kind="stable"), np.cumsum(np.bincount(camera))[:-1])
    samples = [rows[spread(len(rows), most)] for rows in by_camera]
    # Each camera starts by itself: under a strong cast its strangers would pass for one.
    rough = partial(_rough_people, threads=threads, device=device)
    people = [rough(tracks[rows]) + at * most for at, rows in enumerate(samples)]
    sample = np.concatenate(samples)
    tracks, camera = tracks[sample], camera[sample]
    casts, _ = _posterior(tracks, camera, numbered(np.concatenate(people)), count)
    clean = remove_casts(tracks.copy(), casts, camera)
    return _posterior(tracks, camera, rough(clean), count)


def remove_casts(rows: Floats, casts: NDArray[np.floating], camera: Rows) -> Floats:
    """Takes `casts[camera]` out of `rows` in place, and brings them back to unit length."""
    for part in slices(len(rows), _SAMPLE):
        rows[part] -= casts[camera[part]]
    return normalise(rows)


def _rough_people(tracks: Floats, threads: int | None, device: str) -> Rows:
    some = tracks[spread(len(tracks), _PAIR_SAMPLE)]
    strangers = float(np.clip(np.quantile(some @ some.T, 0.25), 0, _HIGHEST_STRANGERS))
    cut = strangers + _ROUGH_CUT * (1 - strangers)
    return link(tracks, cut, threads=threads, device=device).cut(cut)


def _posterior(tracks: Floats, camera: Rows, person: Rows, count: int) -> tuple[Floats, Rows]:
    """Solves the model's normal equations, with the people's own terms eliminated."""
    cells, cell = np.unique(person * count + camera, return_inverse=True)
    means = sums(tracks, cell) / np.bincount(cell)[:, None]
    person, camera = np.divmod(cells, count)
    share = 1 / (np.bincount(person) + _PERSON_PRIOR)
    people = np.bincount(camera)
    system = np.diag(people.astype(np.float64))
    for who, seen in enumerate(np.split(camera, np.flatnonzero(np.diff(person)) + 1)):
        system[seen[:, None], seen] -= share[who]
    # A cast is the site's term plus the camera's, so its prior covariance is I + 1 1^T.
    system += _CAST_PRIOR * (np.eye(count) - 1 / (count + 1))
    residuals = means - (share[:, None] * sums(means, person))[person]
    return np.linalg.solve(system, sums(residuals, camera)).astype(np.float32), people
