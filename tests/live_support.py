"""What the tests of `Identities` share."""

import numpy as np

ADA, BO, CY = np.eye(16)[:3]


def watch(identities, camera, tracks, start, frames=3, step=0.1):
    """Shows the tracks for some frames, and gives the last answers."""
    for frame in range(frames):
        answers = identities.observe(camera, tracks, list(tracks.values()), start + frame * step)
    return [answer[:2] for answer in answers]


def recordings(seed, people=8, cameras=3, cast=0.0, dimension=64):
    """Each camera's frames of (time, {track: vector}), where a track is named "person/visit"."""
    random = np.random.default_rng(seed)
    looks, casts = (random.normal(size=(count, dimension)) for count in (people, cameras))
    films = []
    for camera in range(cameras):
        film = [(float(second), {}) for second in range(5 * people)]
        for person in range(people):
            if random.random() < 0.8:
                look = looks[person] + cast * casts[camera] + 0.3 * random.normal(size=dimension)
                start = random.integers(len(film) - 4)
                for _, tracks in film[start : start + 4]:
                    tracks[f"{person}/{camera}"] = look + 0.3 * random.normal(size=dimension)
        films.append([frame for frame in film if frame[1]])
    return films


def partition(labels):
    """The sets of keys that share a label."""
    return {frozenset(key for key in labels if labels[key] == each) for each in labels.values()}
