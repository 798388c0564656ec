"""The contact sheet: each query beside its matches, in one picture."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps

from reidsdk.embedding.images import read_image
from reidsdk.errors import ImageError, InputError
from reidsdk.files import StrPath, check_suffix, replacing

MAX_QUERIES = 40
MAX_MATCHES = 15
_SOFTWARE = "reidsdk contact sheet"

_WIDTH, _HEIGHT = 108, 232  # One picture; the layout's other lengths follow, in pixels.
_GAP, _PADDING, _MARGIN, _AFTER_QUERY = 10, 18, 36, 34
_HEADER, _FOOTER, _CAPTION, _SCORE = 128, 48, 38, 26
_PAGE_WIDTH = 1800

_PAGE, _CARD, _EDGE, _INK, _FAINT = "#f2f4f7", "#ffffff", "#dde1e8", "#161c27", "#667085"
_ACCENTS = {True: "#12805c", False: "#d92d20", None: "#2f5bd3"}


@dataclass(frozen=True)
class Tile:
    """One picture. `correct` says whether a match is the query's person, where that is known.

    `pixels` are shown in place of the file, and `note` in place of its name.
    """

    path: Path
    caption: str = ""
    similarity: float | None = None
    correct: bool | None = None
    pixels: NDArray[np.uint8] | None = field(default=None, compare=False, repr=False)
    note: str | None = None


Row = tuple[Tile, Sequence[Tile]]


def check_sheet_path(path: StrPath) -> None:
    """Raises unless `path` is a picture's name that is free, or holds an earlier sheet."""
    check_suffix(path, "a contact sheet", ".png", ".jpg", ".jpeg", ".webp")
    # A sheet is asked for beside other pictures' names, so a slip could overwrite one of them.
    if Path(path).exists():
        with suppress(OSError), Image.open(path, formats=["PNG", "JPEG", "WEBP"]) as earlier:
            if earlier.getexif().get(ExifTags.Base.Software) == _SOFTWARE:
                return
        raise InputError(f"{path}: exists and is not a contact sheet; choose another name")


def write_sheet(
    path: StrPath,
    rows: Sequence[Row],
    *,
    title: str = "Search results",
    subtitle: str = "",
    credit: str = "",
) -> None:
    """Draws the first `MAX_QUERIES` rows of (query, matches), each up to `MAX_MATCHES` long."""
    check_sheet_path(path)
    if not rows:
        raise InputError("a contact sheet needs at least one query")
    shown = [(query, matches[:MAX_MATCHES]) for query, matches in rows[:MAX_QUERIES]]
    ranks = max(1, *(len(matches) for _, matches in shown))
    width = 2 * _PADDING + _WIDTH + _AFTER_QUERY + ranks * (_WIDTH + _GAP) - _GAP
    height = 2 * _PADDING + _SCORE + _HEIGHT + _CAPTION
    across = max(1, min(len(shown), _PAGE_WIDTH // (width + _PADDING)))
    down = -(-len(shown) // across)
    size = (
        max(760, 2 * _MARGIN + across * (width + _PADDING) - _PADDING),
        _HEADER + down * (height + _PADDING) + _FOOTER,
    )

    page = Image.new("RGB", size, _PAGE)
    for number, (query, matches) in enumerate(shown):
        line, column = divmod(number, across)
        corner = (_MARGIN + column * (width + _PADDING), _HEADER + line * (height + _PADDING))
        _draw_card(page, corner, (width, height), query, matches)

    notes = ["Numbers are cosine similarities."]
    if any(tile.correct is not None for _, matches in shown for tile in matches):
        notes.append("Green is the same person; red, with a cross, is someone else.")
    if len(rows) > MAX_QUERIES:
        notes.append(f"The first {MAX_QUERIES} of {len(rows):,} queries.")
    if any(len(matches) > MAX_MATCHES for _, matches in rows):
        notes.append(f"The first {MAX_MATCHES} matches of each.")
    draw, room = ImageDraw.Draw(page), size[0] - 2 * _MARGIN
    _write(draw, (_MARGIN, 34), title, 36, _INK, room)
    _write(draw, (_MARGIN, 84), subtitle, 18, _FAINT, room)
    _write(draw, (_MARGIN, size[1] - _FOOTER + 4), " ".join([*notes, credit]), 15, _FAINT, room)
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _SOFTWARE
    with replacing(path) as partial:
        page.save(partial, exif=exif, quality=92, compress_level=2)


def thumbnail(source: Path | NDArray[np.uint8], width: int, height: int) -> Image.Image:
    """The picture fitted into a grey frame of this size; the bare frame if it cannot be read."""
    try:
        picture = Image.fromarray(
            read_image(source, shrink=True) if isinstance(source, Path) else source
        )
    except ImageError:
        blank = Image.new("RGB", (width, height), _EDGE)
        centre = (width // 2, height // 2)
        ImageDraw.Draw(blank).text(centre, "no picture", _FAINT, font(width // 8), anchor="mm")
        return blank
    # Person crops differ a little in shape, and look best filling the frame.
    if 0.7 < (picture.width / picture.height) / (width / height) < 1.4:
        return picture.resize((width, height), Image.Resampling.BICUBIC)
    return ImageOps.pad(picture, (width, height), color=_EDGE)


def data_address(picture: Image.Image, quality: int) -> str:
    """The picture as a JPEG inside its own address, for a page that needs no other file."""
    picture.save(file := io.BytesIO(), "JPEG", quality=quality, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _draw_card(
    page: Image.Image,
    corner: tuple[int, int],
    size: tuple[int, int],
    query: Tile,
    matches: Sequence[Tile],
) -> None:
    draw = ImageDraw.Draw(page)
    draw.rounded_rectangle((*corner, corner[0] + size[0], corner[1] + size[1]), 10, _CARD, _EDGE)
    left, top = corner[0] + _PADDING, corner[1] + _PADDING
    _draw_tile(page, (left, top), query, "Query", _INK)
    left += _WIDTH + _AFTER_QUERY
    rule = left - _AFTER_QUERY // 2
    draw.line((rule, top, rule, top + _SCORE + _HEIGHT), _EDGE, 2)
    if not matches:
        _write(draw, (left, top + _HEIGHT // 2), "No match", 16, _FAINT, _WIDTH)
    for rank, tile in enumerate(matches):
        place = (left + rank * (_WIDTH + _GAP), top)
        _draw_tile(page, place, tile, f"#{rank + 1}", _ACCENTS[tile.correct])


def _draw_tile(
    page: Image.Image, corner: tuple[int, int], tile: Tile, label: str, accent: str
) -> None:
    draw, (left, top) = ImageDraw.Draw(page), corner
    right, bottom = left + _WIDTH - 1, top + _SCORE + _HEIGHT
    draw.rounded_rectangle((left, top, right, top + 2 * _SCORE), 6, accent)
    source = tile.path if tile.pixels is None else tile.pixels
    page.paste(thumbnail(source, _WIDTH, _HEIGHT), (left, top + _SCORE))
    middle = top + _SCORE // 2
    draw.text((left + 8, middle), label, _CARD, font(16), anchor="lm")
    if tile.similarity is not None:
        draw.text((right - 7, middle), f"{tile.similarity:.3f}", _CARD, font(16), anchor="rm")
    if tile.correct is False:
        x, y = left + 42, middle
        draw.line((x - 4, y - 4, x + 4, y + 4), _CARD, 2)
        draw.line((x - 4, y + 4, x + 4, y - 4), _CARD, 2)
    _write(draw, (left, bottom + 7), tile.caption or tile.path.parent.name, 14, _INK, _WIDTH)
    _write(draw, (left, bottom + 25), tile.note or tile.path.name, 12, _FAINT, _WIDTH)


def _write(
    draw: ImageDraw.ImageDraw, corner: tuple[int, int], text: str, size: int, ink: str, room: int
) -> None:
    """One line of text, which loses its middle if it is wider than `room`."""
    line = "".join(letter if letter.isprintable() else "?" for letter in text)
    fitted, keep = line, min(len(line) // 2, room // size * 2)
    while keep > 1 and font(size).getlength(fitted) > room:
        keep -= 1
        fitted = f"{line[:keep]}...{line[-keep:]}"
    draw.text(corner, fitted, ink, font(size))


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
