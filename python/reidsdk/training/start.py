"""Starting from a trained network without tearing it up, and checking the one that results."""

from dataclasses import asdict

import numpy as np
import torch

from reidsdk.chunks import chunks
from reidsdk.errors import InputError
from reidsdk.training.network import DualPyramidNetwork
from reidsdk.training.objective import Objective
from reidsdk.training.pictures import NOBODY, Pictures, embed
from reidsdk.training.settings import Architecture, Recipe
from reidsdk.training.teacher import Teacher

_CHANGEABLE = ("height", "width", "dropout", "vector_width", "standardise")
_AIMING_CROPS = 2048
_MEETING_CROPS = 4096
# Vectors in unrelated coordinates have a cosine near 0, and a student's own teacher's about 0.8.
_SAME_COORDINATES = 0.4


def check_fits(wanted: Architecture, trained: Architecture) -> None:
    """Raises unless the weights of a `trained` network can start a `wanted` one."""
    for name, value in asdict(wanted).items():
        if name not in _CHANGEABLE and value != getattr(trained, name):
            raise InputError(
                f"{name} is {value!r}, but the model to start from has {getattr(trained, name)!r}; "
                f"of a trained network only {', '.join(_CHANGEABLE)} can change"
            )


@torch.no_grad()
def take_over(
    objective: Objective, trained: DualPyramidNetwork, pictures: Pictures, teacher: Teacher | None
) -> None:
    """Copies `trained`'s weights, and starts the last layer and the classifiers to suit them."""
    network, recipe = objective.network.eval(), objective.recipe
    weights = trained.state_dict()
    if trained.architecture.vector_width != network.architecture.vector_width:
        weights = {name: each for name, each in weights.items() if "projection." not in name}
    network.load_state_dict(weights, strict=False)
    rows = np.random.default_rng(recipe.seed).permutation(len(pictures.people))

    if teacher and teacher.dimension == network.architecture.vector_width:
        batches = pictures.batches(chunks(rows[:_AIMING_CROPS], 32))
        regions, wanted = [], []
        for batch in (teacher.describe(each, recipe) for each in batches):
            pixels = batch.crops.permute(0, 3, 1, 2).float()
            regions.append(network.heads.norm(network.regions(network.maps(pixels))))
            wanted.append(batch.wanted)
            alike = torch.cosine_similarity(network.projection(regions[0]), wanted[0]).mean()
            if alike > _SAME_COORDINATES:
                break
        else:
            objective.aim(torch.cat(regions), torch.cat(wanted))

    labelled = rows[pictures.people[rows] != NOBODY]
    firsts = labelled[np.unique(pictures.people[labelled], return_index=True)[1]]
    if len(met := np.union1d(firsts, labelled[:_MEETING_CROPS])):
        vectors = embed(network, (batch.crops for batch in pictures.batches(chunks(met, 256))))
        objective.imprint(vectors, torch.from_numpy(pictures.people[met]))


def check_sound(network: DualPyramidNetwork, pictures: Pictures, recipe: Recipe) -> None:
    """Raises if training has diverged, which the loss of a batch-normalised network can hide."""
    vectors = embed(network, [pictures.crops[:: max(len(pictures.crops) // 16, 1)]])
    finite = all(each.half().isfinite().all() for each in network.parameters())
    if not (finite and vectors.std(0).max() > 1e-5):
        raise InputError(
            "training diverged: the network gives every crop the same vector, or NaN; train again "
            f"in another folder, with a learning_rate below {recipe.learning_rate}"
        )
