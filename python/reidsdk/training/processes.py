"""The device of this process, and its peers when `torchrun` started several."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed

from reidsdk.devices import gpu_number
from reidsdk.errors import DeviceError, ResourceError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Processes:
    """This process is number `rank` of `count`. The first one alone reads and writes the run."""

    device: torch.device
    rank: int = 0
    count: int = 1

    def mean(self, values: Tensor) -> Tensor:
        """The mean of every process's `values`."""
        if self.count > 1:
            distributed.all_reduce(values)
        return values / self.count

    def from_first(self, value: Value) -> Value:
        """The first process's `value`."""
        values = [value]
        if self.count > 1:
            distributed.broadcast_object_list(values)
        return values[0]


def choose_device(name: str | None) -> torch.device:
    """`cpu`, `cuda` or `cuda:N`; with None, a GPU if there is one."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    index = gpu_number(name)
    if index is None:
        return torch.device("cpu")
    if name == "cuda":
        index = int(os.environ.get("LOCAL_RANK", 0))
    if index >= torch.cuda.device_count():
        raise DeviceError(
            f"GPU {index} was asked for, and PyTorch {torch.__version__} sees "
            f"{torch.cuda.device_count()}; check the driver, or use the device 'cpu'"
        )
    return torch.device("cuda", index)


@contextmanager
def joined(name: str | None) -> Iterator[Processes]:
    """Takes the device and joins any peers. The host's random state comes back."""
    device = choose_device(name)
    on_gpu = device.type == "cuda"
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if on_gpu else []))
        if on_gpu:
            stack.enter_context(torch.cuda.device(device))
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if on_gpu else "gloo")
            stack.callback(distributed.destroy_process_group)
        try:
            if distributed.is_available() and distributed.is_initialized():
                yield Processes(device, distributed.get_rank(), distributed.get_world_size())
            else:
                yield Processes(device)
        except torch.OutOfMemoryError as error:
            raise ResourceError(f"{device} ran out of memory; set a smaller batch_size") from error


def seed(device: torch.device, value: int) -> None:
    """Seeds the CPU's generator and this device's, leaving the host's other GPUs alone."""
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        torch.cuda.manual_seed(value)
