"""Picture files as people have them, decoded to the 8-bit RGB that a person would see."""

import io
import os
import re
import stat
import threading
from contextlib import nullcontext
from functools import cache
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from reidsdk import _core
from reidsdk.errors import ImageError
from reidsdk.threads import native_call

MAX_PIXELS = 250_000_000
"""Above the 200 million of the largest phone cameras."""

# Pillow's other readers stay out: one of them runs Ghostscript on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
_BACKDROP = (128, 128, 128)
# A picture above this is decoded by one thread at a time, and may be shrunk to about _SMALL.
_LARGE, _SMALL = 25_000_000, 4_000_000
_FEW_BYTES = 64_000  # A smaller file is no photo near the limit.
_one_large, _limit_raised = threading.Lock(), threading.Lock()
_DEEP_COLOUR = re.compile(r";16[BLN]|65535")  # How Pillow's decoders are told of 16 bits a channel.


def decode(source: str | bytes | Image.Image, name: str, *, shrink: bool) -> NDArray[np.uint8]:
    """A path's, a file's contents' or an image's pixels, upright, as (H, W, 3) RGB.

    With `shrink`, a very large picture may come back smaller. `name` is for error messages.
    """
    try:
        with native_call():
            if isinstance(source, Image.Image):
                return _pixels(source, name, shrink=False)
            with io.BytesIO(source) if isinstance(source, bytes) else _open_file(source) as file:
                return _pixels(_identify(file), name, shrink)
    except (ImageError, MemoryError):
        raise
    except IsADirectoryError as error:
        raise ImageError(
            f"{name}: a folder, not a picture; list its pictures with reidsdk.embedding.find_images"
        ) from error
    except UnidentifiedImageError as error:
        raise ImageError(f"{name}: not a picture in any of {', '.join(_formats())}") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageError(
            f"{name}: too large; a JPEG or PNG photo may have {MAX_PIXELS:,} pixels. {error}"
        ) from error
    except Exception as error:  # a damaged file makes Pillow's readers raise errors of any type
        reason = getattr(error, "strerror", None) or f"damaged picture ({error})"
        raise ImageError(f"{name}: {reason}") from error


def check_size(width: int, height: int, name: str) -> None:
    """Refuses a picture that is empty or too large."""
    if not 0 < width * height <= MAX_PIXELS or max(width, height) > _core.MAX_IMAGE_SIDE:
        raise ImageError(
            f"{name} is {width} x {height} pixels; a picture must have 1 to {MAX_PIXELS:,} "
            f"pixels, and at most {_core.MAX_IMAGE_SIDE:,} a side"
        )


def _open_file(path: str) -> IO[bytes]:
    mode = os.stat(path).st_mode  # noqa: PTH116  (a Path would take longer than the call)
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):  # Opening a pipe waits for a writer.
        raise ImageError(f"{path}: a pipe or a device, not a file")
    return open(path, "rb")  # noqa: PTH123


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _identify(file: IO[bytes]) -> Image.Image:
    """Pillow's size limit is below a phone's photos, and global. It is raised for one header."""
    if file.seek(0, os.SEEK_END) < _FEW_BYTES:
        return Image.open(file, formats=_formats())
    with _limit_raised:
        limit = Image.MAX_IMAGE_PIXELS
        try:
            Image.MAX_IMAGE_PIXELS = limit and max(limit, MAX_PIXELS)
            return Image.open(file, formats=_formats())
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _pixels(image: Image.Image, name: str, shrink: bool) -> NDArray[np.uint8]:
    check_size(*image.size, name)
    large = image.width * image.height > _LARGE
    deep = image.format != "JPEG" and _DEEP_COLOUR.search(
        str([tile[3] for tile in getattr(image, "tile", None) or ()])
    )
    with _one_large if large else nullcontext():
        if large and shrink:
            image.draft(None, (image.width // _excess(image), image.height // _excess(image)))
        image.load()
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        grey = image.mode[0] in "IF"
        if deep and not grey and np.asarray(image)[..., :3].max() < 64:
            raise ImageError(
                f"{name}: its 16-bit colours use under a quarter of their range, as a 10- or "
                "12-bit camera's do, and would be seen as black; save it with 8 bits"
            )
        if image.mode != "RGB" or "transparency" in image.info:
            image = _as_rgb(_eight_bits(image, name) if grey else image, name)
        return np.asarray(image.reduce(_excess(image)) if large and shrink else image)


def _excess(image: Image.Image) -> int:
    """How many times smaller each side can be made, and leave ample pixels for any model."""
    return max(1, min(int((image.width * image.height / _SMALL) ** 0.5), min(image.size) // 512))


def _eight_bits(image: Image.Image, name: str) -> Image.Image:
    """Cameras put 10, 12 or 14 bits in a 16-bit file, so the highest level gives the depth."""
    levels = np.asarray(image)
    if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
        raise ImageError(f"{name}: 32-bit pixels have no known range; save 8 or 16 bits")
    widened = not (levels % 257).any() or not (levels % 256).any()  # From 8 bits, however dark.
    bits = int(levels.max()).bit_length()
    grey = (levels >> (8 if widened else max(0, bits + bits % 2 - 8))).astype(np.uint8)
    if not widened and np.ptp(grey) < 16 <= np.ptp(levels):
        raise ImageError(
            f"{name}: its 16-bit levels run only from {levels.min()} to {levels.max()}, and would "
            "be seen as one grey; stretch them, and save 8 bits"
        )
    return Image.fromarray(grey)


def _as_rgb(image: Image.Image, name: str) -> Image.Image:
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        inks = io.BytesIO(image.info["icc_profile"])
        screen = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(inks, screen, "CMYK", "RGB").apply(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    cut_out = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    if not cut_out.getbbox():
        raise ImageError(f"{name}: it is wholly transparent; save it without its alpha channel")
    seen = Image.new("RGB", image.size, _BACKDROP)
    seen.paste(cut_out, mask=cut_out)
    return seen
