"""Pictures as people have them, turned into RGB bytes."""

import io
import os
from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from reidsdk import _core
from reidsdk.errors import ImageError, InputError
from reidsdk.folders import find_images as find_images

Color: TypeAlias = Literal["rgb", "bgr"]
Picture: TypeAlias = str | os.PathLike[str] | Image.Image | NDArray[Any]

MAX_PIXELS = 80_000_000

# Pillow's other readers stay out: one of them runs Ghostscript on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")


def read_image(path: str | os.PathLike[str]) -> NDArray[np.uint8]:
    """The picture in a file, upright, as (H, W, 3) RGB."""
    return _decode(os.fspath(path), os.fspath(path))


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
    if isinstance(picture, str | os.PathLike):
        pixels = read_image(picture)
    elif isinstance(picture, Image.Image):
        pixels = _decode(picture, f"image {number}")
    else:
        pixels = rgb_view(picture, color, f"image {number}")
    _core.resize_into(pixels, crop)


def rgb_view(array: object, color: Color | None, name: str) -> NDArray[np.uint8]:
    """A grey, three-channel or four-channel array as (H, W, 3) RGB, with no copy."""
    if color is not None:
        check_color(color)
    if isinstance(array, Image.Image):
        return _decode(array, name)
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
    _check_size(shape[1], shape[0], name)
    if pixels.shape[2] == 1:
        return np.broadcast_to(pixels, (*shape[:2], 3))
    check_color(color)
    return pixels[..., 2::-1] if color == "bgr" else pixels[..., :3]


def check_color(color: str | None) -> None:
    """Refuses anything but the two channel orders. A wrong guess would ruin every match unseen."""
    if color is None:
        raise InputError(
            "an array does not say which order its colours are in; give color='bgr' if it comes "
            "from OpenCV, or color='rgb' if from Pillow, imageio, PyAV or torchvision"
        )
    if color not in ("rgb", "bgr"):
        raise InputError(f"color is {color!r}; give 'rgb', or 'bgr' for OpenCV's arrays")


def _check_size(width: int, height: int, name: str) -> None:
    if not 0 < width * height <= MAX_PIXELS or max(width, height) > _core.MAX_IMAGE_SIDE:
        raise ImageError(
            f"{name} is {width} x {height} pixels; a picture must have 1 to {MAX_PIXELS:,} "
            f"pixels, and at most {_core.MAX_IMAGE_SIDE:,} a side"
        )


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _decode(source: str | Image.Image, name: str) -> NDArray[np.uint8]:
    try:
        if isinstance(source, Image.Image):
            return _upright_rgb(source, name)
        with Image.open(source, formats=_formats()) as image:
            return _upright_rgb(image, name)
    except (ImageError, MemoryError):
        raise
    except IsADirectoryError as error:
        raise ImageError(
            f"{name}: a folder, not a picture; list its pictures with reidsdk.embedding.find_images"
        ) from error
    except UnidentifiedImageError as error:
        raise ImageError(f"{name}: not a picture in any of {', '.join(_formats())}") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageError(f"{name}: the limit is {MAX_PIXELS:,} pixels. {error}") from error
    except Exception as error:  # a damaged file makes Pillow's readers raise errors of any type
        reason = getattr(error, "strerror", None) or f"damaged picture ({error})"
        raise ImageError(f"{name}: {reason}") from error


def _upright_rgb(image: Image.Image, name: str) -> NDArray[np.uint8]:
    _check_size(*image.size, name)
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these at 255
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise ImageError(f"{name}: 32-bit pixels have no known range; save 8 or 16 bits")
        image = Image.fromarray((levels >> 8).astype(np.uint8))
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        inks = io.BytesIO(image.info["icc_profile"])
        screen = ImageCms.createProfile("sRGB")
        image = ImageCms.buildTransform(inks, screen, "CMYK", "RGB").apply(image)
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
