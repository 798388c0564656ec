"""One optimiser step: the schedule, the optimiser, and the CUDA graph that replays it."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from reidsdk.training.muon import muon_step, suits_muon
from reidsdk.training.objective import Objective, mixed_precision
from reidsdk.training.pictures import Batch
from reidsdk.training.processes import Processes
from reidsdk.training.settings import Recipe

_WARM_UP = 0.1
# Libraries allocate and tune during the first steps, which a graph must not record.
_STEPS_BEFORE_CAPTURE = 2


def learning_rate(recipe: Recipe, epoch: float) -> float:
    """The rate after `epoch` epochs, which need not be whole."""
    if recipe.schedule == "step":
        return recipe.learning_rate * 0.1 ** int(epoch // 30)
    done = epoch / recipe.epochs
    if done < _WARM_UP:
        return recipe.learning_rate * (0.02 + 0.98 * done / _WARM_UP)
    return recipe.learning_rate * (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2


def _freeze(backbone: torch.nn.Module, convolutions: int) -> None:
    """Stops the first convolutions, and the norms that follow them, from learning."""
    met = 0
    for weight in backbone.parameters():
        met += weight.ndim == 4
        weight.requires_grad_(not 0 < met <= convolutions)


class Step:
    """Trains `objective` on one batch a call, and returns its terms without waiting for them.

    On a single GPU the whole step, from augmentation to the optimiser, is one CUDA graph, so the
    host's speed does not matter.
    """

    def __init__(self, objective: Objective, processes: Processes, compiled: bool) -> None:
        recipe, device = objective.recipe, processes.device
        on_gpu = device.type == "cuda"
        _freeze(objective.network.backbone, recipe.frozen)
        self._decay, self._device = recipe.weight_decay, device
        self._rate = torch.zeros((), device=device)
        self._matrices: list[tuple[Tensor, Tensor, float]] = []
        groups: dict[tuple[float, bool], list[Tensor]] = {}
        for name, weight in objective.named_parameters():
            share = recipe.backbone_rate if name.startswith("network.backbone.") else 1.0
            if recipe.optimizer == "muon" and name.startswith("network.") and suits_muon(weight):
                self._matrices.append((weight, torch.zeros_like(weight), share))
            else:
                decays = weight.ndim > 1 or recipe.optimizer == "adam"
                groups.setdefault((share, decays), []).append(weight)
        self._optimizer = (torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW)(
            [
                {
                    "params": weights,
                    "share": share,
                    "lr": torch.zeros((), device=device),
                    "weight_decay": recipe.weight_decay if decays else 0.0,
                }
                for (share, decays), weights in groups.items()
            ],
            fused=True,
            capturable=on_gpu,
        )
        self._clear = objective.zero_grad
        self._forward: Callable[..., Tensor] = objective
        if processes.count > 1:
            self._forward = DistributedDataParallel(objective, static_graph=True)
        if compiled:
            self._forward = torch.compile(self._forward, dynamic=False)
        self._stream: torch.cuda.Stream | None = None
        if on_gpu and processes.count == 1:
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._graph: torch.cuda.CUDAGraph | None = None
        self._steps = 0

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        self._rate.fill_(rate)
        for group in self._optimizer.param_groups:
            group["lr"].fill_(rate * group["share"])
        if self._stream is None:
            return self._run(batch)
        self._steps += 1
        if self._steps <= _STEPS_BEFORE_CAPTURE:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                terms = self._run(batch)
            self._stream.synchronize()
            return terms
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            self._inputs = Batch(*(each.clone() for each in batch))
            self._clear()
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._terms = self._run(self._inputs)
        for recorded, given in zip(self._inputs, batch, strict=True):
            recorded.copy_(given)
        self._graph.replay()
        return self._terms.clone()

    def _run(self, batch: Batch) -> Tensor:
        self._clear()
        terms = self._forward(*batch)
        torch.autograd.backward(terms[0])
        self._optimizer.step()
        with mixed_precision(self._device):
            for weight, momentum, share in self._matrices:
                muon_step(weight, momentum, self._rate * share, self._decay)
        return terms.detach()

    def state(self) -> dict[str, Tensor]:
        """The optimiser's moments and counts."""
        return {
            f"{number}.{name}": tensor
            for number, tensors in self._optimizer.state_dict()["state"].items()
            for name, tensor in tensors.items()
        } | {f"{number}.muon": each[1] for number, each in enumerate(self._matrices)}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Adopts what `state` gave."""
        weights = [weight for group in self._optimizer.param_groups for weight in group["params"]]
        for key, tensor in tensors.items():
            number, name = key.split(".")
            if name == "muon":
                self._matrices[int(number)][1].copy_(tensor)
                continue
            weight = weights[int(number)]
            # The fused optimiser walks memory in order, so a moment needs its weight's layout.
            home = torch.empty_like(weight) if tensor.ndim else weight.new_empty(())
            self._optimizer.state[weight][name] = home.copy_(tensor)
