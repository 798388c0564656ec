"""Pictures as people have them, turned into RGB bytes."""

import os
from collections.abc import Iterable
from typing import IO, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reidsdk import _core
from reidsdk.embedding.decoding import check_size, decode
from reidsdk.errors import ImageError, InputError
from reidsdk.files import StrPath
from reidsdk.threads import native_call

Color: TypeAlias = Literal["rgb", "bgr"]
Encoded: TypeAlias = StrPath | bytes
"""A picture file: its path, or its contents."""
Picture: TypeAlias = Encoded | bytearray | IO[bytes] | Image.Image | NDArray[Any]


def read_image(file: Encoded, *, shrink: bool = False) -> NDArray[np.uint8]:
    """The picture in a file, upright, as (H, W, 3) RGB. Raises `ImageError` if it has none.

    With `shrink`, one of over 25 million pixels comes back smaller, and sooner.
    """
    source = file if isinstance(file, bytes) else os.fspath(file)
    return decode(source, source if isinstance(source, str) else "the picture", shrink=shrink)


def as_encoded(picture: Any, name: str) -> Encoded | None:
    """The path or the bytes of a picture that is a file, open or not; None for pixels."""
    if isinstance(picture, str | os.PathLike | bytes):
        return picture
    if isinstance(picture, bytearray) or (isinstance(picture, memoryview) and picture.ndim == 1):
        return bytes(picture)
    if not hasattr(picture, "read"):
        return None
    try:
        if hasattr(picture, "seekable") and picture.seekable():
            picture.seek(0)  # A buffer that was just written to stands at its end.
        return bytes(memoryview(picture.read()))
    except (OSError, TypeError, ValueError) as error:
        raise ImageError(f"{name} cannot be read ({error}); open it with mode 'rb'") from error


def load_crops(
    images: Iterable[Picture], height: int, width: int, color: Color | None = None
) -> NDArray[np.uint8]:
    """Resizes whole pictures to (N, height, width, 3) RGB. `color` applies to arrays alone."""
    pictures = list(images)
    crops = np.empty((len(pictures), height, width, 3), np.uint8)
    for number, picture in enumerate(pictures):
        load_crop(picture, number, color, crops[number])
    return crops


def load_crop(picture: Picture, number: int, color: Color | None, crop: NDArray[np.uint8]) -> None:
    """Resizes a whole picture into `crop`. `number` names it in errors, unless it is a path."""
    name = f"image {number}"
    if (file := as_encoded(picture, name)) is None:
        pixels = rgb_view(picture, color, name)
    elif isinstance(file, bytes):
        pixels = decode(file, name, shrink=True)
    else:
        pixels = read_image(file, shrink=True)
    with native_call():
        _core.resize_into(pixels, crop)


def rgb_view(array: object, color: Color | None, name: str) -> NDArray[np.uint8]:
    """A grey, three-channel or four-channel array as (H, W, 3) RGB, copied only if not opaque."""
    if color is not None:
        check_color(color)
    if isinstance(array, Image.Image):
        return decode(array, name, shrink=False)
    if not hasattr(array, "__array__"):
        hint = "; a failed cv2.imread or video read gives None" if array is None else ""
        raise ImageError(f"{name} is {type(array).__name__}, not a uint8 array{hint}")
    try:
        pixels = np.asarray(array)
    except (TypeError, RuntimeError) as error:
        raise ImageError(f"{name} cannot be read from host memory: {error}") from error
    if pixels.dtype != np.uint8:
        raise ImageError(
            f"{name} is {pixels.dtype}, whose range is unknown and which may be normalised "
            "already; give the uint8 pixels (0 to 255), as the model normalises them itself"
        )
    shape = pixels.shape
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        hint = "; move its channels last" if len(shape) == 3 and shape[0] in (1, 3, 4) else ""
        raise ImageError(f"{name} has shape {shape}, not (height, width, 1, 3 or 4){hint}")
    check_size(shape[1], shape[0], name)
    if pixels.shape[2] == 1:
        return np.broadcast_to(pixels, (*shape[:2], 3))
    check_color(color)
    rgb = pixels[..., 2::-1] if color == "bgr" else pixels[..., :3]
    # A fourth channel of zeros is padding, as screen grabs and video decoders leave it.
    if pixels.shape[2] == 4 and (alpha := pixels[..., 3]).min() < 255 and alpha.any():
        return decode(Image.fromarray(np.dstack([rgb, alpha])), name, shrink=False)
    return rgb


def check_color(color: str | None) -> None:
    """Refuses anything but the two channel orders. A wrong guess would ruin every match unseen."""
    if color is None:
        raise InputError(
            "an array does not say which order its colours are in; give color='bgr' if it comes "
            "from OpenCV, or color='rgb' if from Pillow, imageio, PyAV or torchvision"
        )
    if color not in ("rgb", "bgr"):
        raise InputError(f"color is {color!r}; give 'rgb', or 'bgr' for OpenCV's arrays")
