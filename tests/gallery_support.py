"""What the gallery's tests share."""

import numpy as np

from reidsdk import ModelCard


def card(dimension=16, fingerprint="generated"):
    return ModelCard("generated", fingerprint, 32, 16, dimension)


def vectors(count, dimension=16, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dimension), np.float32)


def keys(found):
    return [[hit.key for hit in hits] for hits in found]


def bytes_in(folder):
    """The gallery file and everything beside it."""
    return b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())


def has_trace(data, vector):
    """Any of three pieces will do, since a page may end inside one."""
    raw = vector.astype("<f4").tobytes()
    middle = len(raw) // 2
    return any(piece in data for piece in (raw[:12], raw[middle : middle + 12], raw[-12:]))
