"""What holds on any machine: the refusal of a GPU that cannot be had, and DLPack's checks."""

import os
import subprocess
import sys

import numpy as np
import pytest

from reidsdk import _core
from reidsdk.errors import InputError


def test_asking_for_a_gpu_never_runs_on_the_cpu():
    code = "import reidsdk; reidsdk.Index(dimension=4, device='cuda')"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    result = subprocess.run(
        [sys.executable, "-c", code], env=hidden, capture_output=True, text=True
    )
    reason = "NVIDIA driver" if _core.cuda_built() else "has no CUDA"
    assert "DeviceError" in result.stderr
    assert reason in result.stderr


class Exported:
    """An array that can be read through DLPack alone."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Unversioned(Exported):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class OnAnotherKindOfDevice(Exported):
    def __dlpack_device__(self):
        return 10, 0


VECTORS = np.arange(1, 25, dtype=np.float32).reshape(6, 4)


@pytest.mark.parametrize("kind", [Exported, Unversioned])
def test_dlpack_arrays_are_read_and_let_go(kind):
    index = _core.Index(4, True, -1, 1)
    rows = VECTORS[1:5].copy()
    owners = sys.getrefcount(rows)
    index.add(kind(rows))
    index.add(kind(VECTORS[5]))
    np.testing.assert_array_equal(index.vectors(np.arange(5)), VECTORS[1:])
    assert sys.getrefcount(rows) == owners


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (Exported(VECTORS.astype(np.float64)), r"float64 of shape \(6, 4\)"),
        (Exported(VECTORS.reshape(2, 3, 4)), r"shape \(2, 3, 4\)"),
        (Exported(VECTORS[::2]), r"strides \(8, 1\)"),
        (Exported(np.asfortranarray(VECTORS)), "contiguous"),
        (OnAnotherKindOfDevice(VECTORS), "device type 10"),
        ("text", "DLPack"),
    ],
)
def test_unusable_dlpack_arrays_are_refused(array, message):
    with pytest.raises(InputError, match=message):
        _core.Index(4, True, -1, 1).add(array)


@pytest.mark.parametrize(
    "frame", [np.zeros((4, 4), np.uint8), np.zeros((3, 4, 5), np.uint8), np.zeros((4, 4, 3))]
)
def test_a_frame_of_the_wrong_kind_is_refused(frame):
    with pytest.raises(InputError, match=r"uint8 of shape \(height, width, 3\)"):
        _core.CudaFrame(frame, 0, 0)
