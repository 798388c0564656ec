import io
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from reidsdk.embedding.images import load_crops, read_image
from reidsdk.errors import ImageError

# Blocks of few colours, which a palette holds exactly.
CLEAN = np.random.default_rng(0).integers(0, 256, (6, 3, 3), np.uint8).repeat(8, 0).repeat(8, 1)
GREY = CLEAN[..., 0]


def saved(image, path, **options):
    image.save(path, **options)
    return read_image(path)


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("RGB", "UPPER.PNG", {}),
        ("RGB", "doubled.jpg.png", {}),
        ("RGB", "really a png.jpg", {"format": "PNG"}),
        ("RGB", "行人 é.bmp", {}),
        ("RGB", "a.webp", {"lossless": True}),
        ("RGBA", "a.png", {}),
        ("CMYK", "a.tif", {}),
        ("P", "a.gif", {}),
        ("P", "a.png", {"transparency": b"\xff\xff"}),
    ],
)
def test_lossless_files_give_the_clean_picture(tmp_path, mode, name, options):
    clean = Image.fromarray(CLEAN)
    image = clean.quantize(32) if mode == "P" else clean.convert(mode)
    np.testing.assert_array_equal(saved(image, tmp_path / name, **options), CLEAN)


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    pixels = saved(Image.fromarray(CLEAN).convert("CMYK"), tmp_path / "a.jpg", quality=100)
    assert np.abs(pixels.astype(int) - CLEAN).max() <= 3


def test_a_cmyk_file_is_read_through_its_profile(tmp_path):
    """This profile says that only the black ink shows."""
    corners = b"".join(bytes([255 * (1 - corner % 2), 128, 128]) for corner in range(16))
    matrix = struct.pack(">9i", *np.eye(3, dtype=int).ravel() << 16)
    ramp = bytes(range(256))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + matrix + ramp * 4 + corners + ramp * 3
    header = struct.pack(">I4xI12s12x4s", 144 + len(table), 0x2100000, b"prtrCMYKLab ", b"acsp")
    profile = header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    assert saved(cyan, tmp_path / "a.tif", icc_profile=profile).min() > 250


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize("levels", [GREY, GREY * np.uint16(257)], ids=["8-bit", "16-bit"])
def test_grey_files(tmp_path, levels, name):
    pixels = saved(Image.fromarray(levels), tmp_path / name)
    np.testing.assert_array_equal(pixels, np.dstack([GREY] * 3))


# How a camera stores an upright scene under each EXIF orientation.
STORED = {
    2: CLEAN[:, ::-1],
    3: CLEAN[::-1, ::-1],
    4: CLEAN[::-1],
    5: CLEAN.transpose(1, 0, 2),
    6: np.rot90(CLEAN),
    7: CLEAN[::-1, ::-1].transpose(1, 0, 2),
    8: np.rot90(CLEAN, -1),
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_rotation_is_undone_once(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"a.{suffix}"
    options = {"quality": 100, "subsampling": 0} if suffix == "jpg" else {"lossless": True}
    pixels = saved(Image.fromarray(STORED[orientation]), path, exif=exif, **options)
    assert np.abs(pixels.astype(int) - CLEAN).max() <= 3
    with Image.open(path) as opened:
        np.testing.assert_array_equal(load_crops([opened], 48, 24)[0], pixels)


def test_arrays_of_any_channels():
    opaque = np.dstack([CLEAN, np.full_like(GREY, 255)])
    assert (load_crops([opaque, np.asfortranarray(CLEAN)], 48, 24, color="rgb") == CLEAN).all()
    assert (load_crops([opaque[..., [2, 1, 0, 3]]], 48, 24, "bgr") == CLEAN).all()
    padded = np.dstack([CLEAN, np.zeros_like(GREY)])
    assert (load_crops([padded], 48, 24, "rgb") == CLEAN).all()
    assert (load_crops([GREY, GREY[..., None]], 48, 24) == GREY[..., None]).all()


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (CLEAN / 255, "float64.*normalises"),
        (CLEAN.astype(np.uint16), "uint16"),
        (CLEAN.transpose(2, 0, 1), "channels last"),
        (CLEAN[:0], "24 x 0"),
        (None, "cv2.imread"),
        (Image.new("F", (4, 4)), "32-bit"),
    ],
)
def test_bad_arrays_are_named(picture, message):
    with pytest.raises(ImageError, match=f"image 1.*{message}"):
        load_crops([CLEAN, picture], 8, 8, color="rgb")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "gif"])
def test_truncated_files_are_named(tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(CLEAN).save(path)
    whole = path.read_bytes()
    for length in (0, 10, len(whole) // 2, len(whole) * 4 // 5):
        path.write_bytes(whole[:length])
        with pytest.raises(ImageError, match=f"cut.{suffix}: "):
            read_image(path)


def test_files_that_are_not_pictures(tmp_path):
    with pytest.raises(ImageError, match=r"gone\.jpg: No such file"):
        read_image(tmp_path / "gone.jpg")
    with pytest.raises(ImageError, match="find_images"):
        read_image(tmp_path)
    Image.fromarray(CLEAN).save(tmp_path / "program.jpg", "EPS")
    with pytest.raises(ImageError, match="not a picture"):
        read_image(tmp_path / "program.jpg")


@pytest.mark.parametrize("size", [(16000, 16000), (60000, 60000), (70000, 1)])
def test_a_huge_picture_is_refused_by_its_header(tmp_path, size):
    path = tmp_path / "huge.png"
    Image.fromarray(CLEAN).save(path)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", *size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(ImageError, match="250,000,000 pixels"):
        read_image(path)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_16_bit_file_of_any_depth_is_the_8_bit_picture(tmp_path, bits, name):
    noise = np.random.default_rng(0).integers(0, 1 << (bits - 8), GREY.shape, np.uint16)
    levels = (GREY.astype(np.uint16) << (bits - 8)) + noise
    np.testing.assert_array_equal(saved(Image.fromarray(levels), tmp_path / name)[..., 0], GREY)


def test_dark_16_bit_pictures_stay_dark_and_flat_ones_are_refused(tmp_path):
    dark = Image.fromarray(GREY // 8 * np.uint16(257))
    np.testing.assert_array_equal(saved(dark, tmp_path / "a.png")[..., 0], GREY // 8)
    with pytest.raises(ImageError, match="one grey"):
        saved(Image.fromarray(GREY + np.uint16(29000)), tmp_path / "thermal.png")


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_16_bit_colour_is_read_unless_it_would_be_black(tmp_path, name):
    cv2 = pytest.importorskip("cv2")
    cv2.imwrite(str(tmp_path / name), CLEAN[..., ::-1] * np.uint16(257))
    np.testing.assert_array_equal(read_image(tmp_path / name), CLEAN)
    cv2.imwrite(str(tmp_path / name), CLEAN[..., ::-1] * np.uint16(4))
    with pytest.raises(ImageError, match="seen as black"):
        read_image(tmp_path / name)


def test_what_is_transparent_is_not_seen(tmp_path):
    alpha = np.repeat(np.uint8([0, 102, 255]), 16)[:, None].repeat(24, 1)
    share = alpha[..., None] / 255
    cut_out = np.dstack([CLEAN, alpha])
    pictures = [cut_out, Image.fromarray(cut_out), Image.fromarray(cut_out).convert("RGBa")]
    for name in ("a.png", "a.webp", "a.tif"):
        pictures[1].save(tmp_path / name, lossless=True)
        pictures.append(tmp_path / name)
    crops = load_crops(pictures, 48, 24, "rgb")
    assert np.abs(crops - (share * CLEAN + (1 - share) * 128)).max() <= 2
    np.testing.assert_array_equal(
        load_crops([cut_out[..., [2, 1, 0, 3]]], 48, 24, "bgr"), crops[:1]
    )

    palette = Image.fromarray(CLEAN).quantize(32)
    hidden = np.asarray(palette)[..., None] == 3
    pixels = saved(palette, tmp_path / "a.gif", transparency=3)
    np.testing.assert_array_equal(pixels, np.where(hidden, 128, CLEAN))
    with pytest.raises(ImageError, match="wholly transparent"):
        saved(Image.new("LA", (4, 4)), tmp_path / "a.png")


@pytest.mark.parametrize(
    ("name", "block"), [("108.jpg", 2448), ("200.jpg", 3336), ("30.png", 1300)]
)
def test_a_phones_largest_photos_are_read(tmp_path, name, block):
    blocks = Image.fromarray(GREY[::8, ::8].copy())
    photo = blocks.resize((3 * block, 6 * block), Image.Resampling.NEAREST)
    photo.save(tmp_path / name, compress_level=1)
    expected = photo.reduce(4).resize((24, 48), Image.Resampling.BILINEAR)
    limit = Image.MAX_IMAGE_PIXELS
    crop = load_crops([tmp_path / name], 48, 24)[0, ..., 0]
    assert limit == Image.MAX_IMAGE_PIXELS
    assert np.abs(crop.astype(int) - expected).max() <= 2


def test_a_file_in_memory_is_read(tmp_path):
    written = io.BytesIO()
    Image.fromarray(CLEAN).save(written, "PNG")
    data = written.getvalue()
    (tmp_path / "a.png").write_bytes(data)
    with (tmp_path / "a.png").open("rb") as file:
        pictures = [data, bytearray(data), memoryview(data), written, written, file]
        assert (load_crops(pictures, 48, 24) == CLEAN).all()
    for bad in (data[:60], b"", file, io.StringIO("text")):
        with pytest.raises(ImageError, match="image 1"):
            load_crops([data, bad], 48, 24)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="makes a named pipe")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(ImageError, match="a pipe or a device"):
        read_image(tmp_path / "a.jpg")
