"""Names of devices, and where the core works beside a model."""

import re

from reidsdk import _core
from reidsdk.errors import DeviceError, InputError


def gpu_number(device: str) -> int | None:
    """The CUDA device that "cuda" or "cuda:N" names, or None for "cpu"."""
    named = re.fullmatch(r"cpu|(cuda)(?::(\d{1,4}))?", str(device))
    if named is None:
        raise InputError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
    return int(named[2] or 0) if named[1] else None


def core_device(device: str | None) -> str:
    """The model's `device` if the core can crop and rank there, or else the CPU.

    The results are the same on both. A core may be built without CUDA, or with a newer one than the
    driver has, while the model's runtime works well.
    """
    if device is None or gpu_number(device) is None:
        return "cpu"
    try:
        _core.cuda_devices()
    except DeviceError:
        return "cpu"
    return device
