"""Vectors of a made-up site: each is a person, a camera's cast, a visit's look and noise."""

import numpy as np

from reidsdk import ModelCard

DIMENSION = 128
CARD = ModelCard("made-up", "made-up-1", 256, 128, DIMENSION)


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


def site_of(people, cameras=3, crops=4, cast=0.6, look=0.45, noise=0.4, seed=0):
    """Everybody passes every camera once. Returns vectors, people, cameras and tracks."""
    random = np.random.default_rng(seed)

    def directions(count):
        return unit(random.normal(size=(count, DIMENSION)))

    track = np.arange(people * cameras).repeat(crops)
    person, camera = np.divmod(track, cameras)
    vectors = (
        cast * directions(cameras)[camera]
        + directions(people)[person]
        + look * directions(people * cameras)[track]
        + noise * directions(len(track))
    )
    return unit(vectors), person, camera, track


def same_partition(one, other):
    return len(set(zip(one, other, strict=True))) == len(set(one)) == len(set(other))
