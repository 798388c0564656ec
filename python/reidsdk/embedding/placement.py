"""Where the core works beside a model."""

from reidsdk import _core
from reidsdk.devices import gpu_number
from reidsdk.errors import DeviceError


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
