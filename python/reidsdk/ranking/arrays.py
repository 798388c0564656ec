"""A caller's values, in the forms that the core takes."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reidsdk.driver import on_its_gpu
from reidsdk.errors import InputError

_DLPACK_HOST = (1, 3)  # ordinary and pinned memory


def as_array(values: ArrayLike, name: str) -> NDArray[Any]:
    """`values` as a NumPy array of any shape and type."""
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as an array: {error}") from error


def host_vectors(values: ArrayLike, name: str) -> NDArray[np.float32]:
    """`values` as a contiguous float32 matrix; one axis makes one row."""
    array = as_array(values, name)
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2):
        raise InputError(
            f"{name} must be numbers of shape (rows, dimension), not {array.dtype} of shape "
            f"{array.shape}"
        )
    with np.errstate(over="ignore"):  # the core names the row that overflows
        return np.require(np.atleast_2d(array), np.float32, ["C", "A"])


def as_vectors(values: Any, name: str) -> Any:
    """As `host_vectors`, but an array in a GPU's memory stays there."""
    if type(values) is np.ndarray:
        if values.ndim == 1:
            values = values[None]
        if values.ndim == 2 and values.dtype == np.float32 and values.flags.carray:
            return values
    elif hasattr(values, "__dlpack__") and values.__dlpack_device__()[0] not in _DLPACK_HOST:
        return on_its_gpu(values[None] if len(values.shape) == 1 else values)
    return host_vectors(values, name)


def is_mask(array: NDArray[Any]) -> bool:
    """Whether these are flags, not row numbers: booleans, or 0 and 1 (or OpenCV's 0 and 255)."""
    if array.dtype.kind not in "iu":
        return array.dtype.kind == "b"
    if array.size <= (0 if array.itemsize == 1 else 2):  # [0, 1] is two rows.
        return False
    top = array.max()
    is_flag = top <= 1 or (array.dtype == np.uint8 and top == np.iinfo(np.uint8).max)
    return bool(is_flag and top >= 0 and np.all((array == 0) | (array == top)))


def as_rows(values: ArrayLike, name: str) -> NDArray[np.int64]:
    """One row number or several."""
    array = np.atleast_1d(as_array(values, name))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"{name} must be row numbers, not {array.dtype} of shape {array.shape}")
    return np.ascontiguousarray(array, np.int64)


def as_integer(value: int, name: str) -> int:
    """A whole number, cut to what the core's `int` holds; the core checks its range."""
    try:
        return max(-(2**31), min(operator.index(value), 2**31 - 1))
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None


def as_labels(values: ArrayLike, name: str, rows: int) -> NDArray[np.str_]:
    """One person or camera a row, as text, so that 7 and "7" are one label and "007" another."""
    array = as_array(values, name)
    if array.shape != (rows,):
        raise InputError(f"{name} must have one value for each of {rows} rows, not {array.shape}")
    if array.dtype.kind == "f" and np.all(np.abs(array) < 2**53) and np.all(array % 1 == 0):
        array = array.astype(np.int64)
    if array.dtype.kind not in "iuUS":
        for row, value in enumerate(array.tolist()):
            if not isinstance(value, int | str | np.integer):
                raise InputError(f"{name} must be integers or text, and row {row} is {value!r}")
    return array.astype(str)


def as_storable(values: ArrayLike, count: int, dimension: int | None) -> NDArray[np.float32]:
    """`count` float32 rows, each with a direction. A bad one must be caught before it is stored."""
    vectors = host_vectors(values, "vectors")
    if not (count or vectors.size):
        return np.empty((0, dimension or 1), np.float32)
    if len(vectors) != count or dimension not in (None, vectors.shape[1]):
        raise InputError(
            f"vectors have shape {vectors.shape}, where ({count}, {dimension or 'D'}) is needed: "
            "one row for each name, from one model"
        )
    largest = np.maximum(vectors.max(axis=1, initial=0), -vectors.min(axis=1, initial=0))
    if (bad := np.flatnonzero(~np.isfinite(largest) | (largest == 0))).size:
        raise InputError(
            f"vector {bad[0]} is zero, NaN or infinite; leave it out (embed_boxes gives a zero "
            "row for each box that is not .valid)"
        )
    return vectors
