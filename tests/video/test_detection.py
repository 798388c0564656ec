"""Intel's detector, and the geometry and motion under the tracker."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from reidsdk.datasets import SAMPLES
from reidsdk.video import Detector, detection, motion
from reidsdk.video.boxes import overlaps
from reidsdk.video.pieces import judge


def street(height, width, tall, lefts):
    picture = Image.new("RGB", (width, height), (170, 168, 170))
    truth = []
    for number, left in zip((3, 6, 7), lefts, strict=False):
        with Image.open(min(SAMPLES.glob(f"gallery/person-{number:02}/*"))) as crop:
            wide, top = round(tall * crop.width / crop.height), (height - tall) // 2
            picture.paste(crop.resize((wide, tall)), (left, top))
        truth.append((left, top, left + wide, top + tall))
    return np.asarray(picture), np.array(truth, float)


@pytest.mark.usefixtures("detector_files")
@pytest.mark.parametrize(
    ("shape", "zoom"),
    [
        ((360, 640, 150, (50, 300, 500)), 1),
        ((641, 361, 200, (30, 230)), 1),
        ((200, 1200, 90, (100, 410, 1000)), 1),
        ((1080, 1920, 70, (200, 940, 1500)), 2),
    ],
    ids=["landscape", "portrait", "panorama", "far away"],
)
def test_people_are_found_once_in_frames_of_any_shape(shape, zoom, device):
    frame, truth = street(*shape)
    found = Detector(device=device, zoom=zoom)(frame)
    found = found[found[:, 4] >= 0.5]
    assert len(found) == len(truth)
    assert overlaps(truth, found).max(axis=1).min() > 0.45


def test_the_boxes_are_openvinos(detector_files):
    openvino = pytest.importorskip("openvino")
    frame = street(320, 544, 140, (50, 90, 400))[0]
    model = openvino.Core().compile_model(
        detector_files / "person-detection-retail-0013.xml",
        "CPU",
        {"INFERENCE_PRECISION_HINT": "f32"},
    )
    rows = model(frame[..., ::-1].transpose(2, 0, 1)[None].astype(np.float32))[0][0, 0]
    rows = rows[rows[:, 2] >= detection.FAINT]
    expected = np.column_stack([rows[:, 3:] * (544, 320, 544, 320), rows[:, 2]])
    assert len(expected) >= 2
    assert Detector()(frame) == pytest.approx(expected, abs=0.01)


@given(st.integers(1, 9000), st.floats(1, 9000), st.integers(1, 4))
def test_tiles_cover_the_frame(length, longest, zoom):
    tiles = detection._tiles(length, longest, zoom)
    assert {at for tile in tiles for at in range(tile.start, tile.stop)} == set(range(length))
    assert len(tiles) == 1 or zoom > 1 or length > longest


def test_the_course_is_the_textbook_kalman_filter():
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.uniform(0.05, 1, 12))
    lefts = 30 * times + rng.normal(0, 3, 12)
    course = motion.Course.begin(times[0], np.array([lefts[0], 0, lefts[0], 100]))
    state = np.array([lefts[0], 0])
    spread = np.diag([motion._JITTER[0] ** 2, motion._SPEED[0] ** 2])
    for time, left, dt in zip(times[1:], lefts[1:], np.diff(times), strict=True):
        step = np.array([[1, dt], [0, 1]])
        noise = motion._SWERVE[0] ** 2 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        state, spread = step @ state, step @ spread @ step.T + noise
        gain = spread[:, 0] / (spread[0, 0] + motion._JITTER[0] ** 2)
        state, spread = state + gain * (left - state[0]), spread - np.outer(gain, spread[0])
        course = course.seen(time, np.array([left, 0, left, 100]))
        assert [course.centre[0], course.speed[0]] == pytest.approx(state)


def test_the_camera_moves_only_when_the_whole_scene_does():
    wall = np.random.default_rng(0).integers(0, 255, (160, 300, 3), np.uint8)
    before, after = (motion.spectrum(wall[y : y + 128, x : x + 256]) for x, y in [(9, 0), (0, 4)])
    assert motion.camera_shift(before, after) * (256, 128) == pytest.approx((9, -4))
    before, after = (motion.spectrum(street(360, 640, 300, [x])[0]) for x in (250, 270))
    assert not motion.camera_shift(before, after).any()


def test_a_good_crop_is_large_whole_and_in_front():
    boxes = {
        "good": (100, 100, 150, 228),
        "small": (200, 100, 220, 150),
        "at the edge": (0, 100, 50, 228),
        "in front": (300, 110, 350, 238),
        "behind": (320, 100, 370, 228),
    }
    found = np.array([(*box, 1.0) for box in boxes.values()])
    quality = dict(zip(boxes, judge(found, np.empty((0, 4)), 400, 600)[0], strict=True))
    assert quality.pop("good") == 1 > max(quality.values())
    assert quality["in front"] > quality["behind"]
