import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from reidsdk import _core
from reidsdk.errors import InputError


def noise(height, width, seed=0, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def resized(image, height, width, simd=""):
    crop = np.empty((height, width, 3), np.uint8)
    with mock.patch.dict(os.environ, REIDSDK_SIMD=simd):
        _core.resize_into(image, crop)
    return crop


def pillow(image, height, width):
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))


@settings(max_examples=200)
@given(*[st.integers(1, 300)] * 2, *[st.integers(1, 70)] * 2, st.booleans())
def test_every_level_gives_one_result_within_a_grey_level_of_pillow(h, w, height, width, harsh):
    image = noise(h, w, seed=h * w)
    if harsh:
        image = (image >> 7) * 255
    plain = resized(image, height, width, "plain")
    assert np.abs(plain.astype(int) - pillow(image, height, width)).max() <= 1
    for level in _core.simd_levels()[1:]:
        np.testing.assert_array_equal(resized(image, height, width, level), plain)


@pytest.mark.parametrize("shape", [(2048, 1024), (2049, 1025), (65536, 9), (9, 65536), (128, 65)])
def test_the_longest_filters(shape):
    image = noise(*shape)
    assert np.abs(resized(image, 128, 64).astype(int) - pillow(image, 128, 64)).max() <= 1


@pytest.mark.parametrize("shape", [(7, 7), (100, 50), (512, 256), (600, 300)])
def test_flat_colours_stay_exact(shape):
    for level in (0, 1, 127, 128, 254, 255):
        assert (resized(np.full((*shape, 3), level, np.uint8), 32, 16) == level).all()


VIEWS = {
    "bgr": lambda a: a[..., 2::-1],
    "four channels": lambda a: a[..., :3],
    "flipped": lambda a: a[::-1, ::-1, :3],
    "every other": lambda a: a[::2, ::2, :3],
    "transposed": lambda a: a[..., :3].transpose(1, 0, 2),
    "planar": lambda a: np.ascontiguousarray(a.transpose(2, 0, 1))[:3].transpose(1, 2, 0),
    "grey": lambda a: np.broadcast_to(a[..., :1].copy(), (*a.shape[:2], 3)),
}


@pytest.mark.parametrize("shape", [(32, 16), (91, 37), (40, 7)])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_strides_do_not_matter(view, shape):
    image = view(noise(*shape, channels=4))
    np.testing.assert_array_equal(resized(image, 32, 16), resized(image.copy(), 32, 16, "plain"))


def test_boxes_are_rounded_and_clipped():
    frame = noise(90, 120)
    boxes = [[10.4, 20.5, 50.6, 70.2], [-30, -1e300, 25, 40], [100, 60, 500, 1e18], [3, 4, 4, 5]]
    parts = [frame[21:70, 10:51], frame[:40, :25], frame[60:, 100:], frame[4:5, 3:4]]
    crops, valid = _core.crop_boxes(frame, np.array(boxes), 32, 16)
    assert valid.all()
    np.testing.assert_array_equal(crops, [resized(part, 32, 16) for part in parts])


def test_threads_do_not_matter():
    frame = noise(400, 400)
    corners = np.random.default_rng(1).uniform(-50, 400, (100, 2))
    boxes = np.hstack([corners, corners + 200])
    alone, together = (_core.crop_boxes(frame, boxes, 128, 64, n)[0] for n in (1, 4))
    np.testing.assert_array_equal(alone, together)


@pytest.mark.parametrize(
    ("shape", "size"),
    [((0, 5), (8, 8)), ((1, 65537), (8, 8)), ((5, 5), (-1, 8)), ((5, 5), (8, 4097))],
)
def test_sizes_past_the_limits_are_refused(shape, size):
    with pytest.raises(InputError, match="each side must be"):
        _core.crop_boxes(noise(*shape), np.zeros((1, 4)), *size)
