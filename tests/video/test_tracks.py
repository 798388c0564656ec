"""`tracks`, from a file to people."""

import os
import threading
from contextlib import closing
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest

import reidsdk
from footage import HEIGHT, RATE, TALL, WIDE, find, frames_of, person, scene, walk, write
from reidsdk.errors import InputError
from reidsdk.video import DamagedVideoWarning, Detector, pipeline, tracks
from reidsdk.video.decoding import Video

WALKS = [walk(3, 8, 0, 4), walk(6, 84, 1, 5, backwards=True)]
FRAMES = frames_of(WALKS, 6)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write(tmp_path_factory.mktemp("tracks") / "a.mp4", FRAMES)


def assert_follows(found, walks=WALKS, time_of=lambda frame: frame / RATE):
    assert len(found) == len(walks)
    for track, at in zip(found, walks, strict=True):
        truth = np.array([at(frame / RATE)[0][1:] for frame in track.frames])
        assert len(truth) >= 35
        assert np.abs(track.boxes - np.hstack([truth, truth + np.array([WIDE, TALL])])).max() <= 2
        assert (track.start, track.end) == pytest.approx(time_of(track.frames[[0, -1]]))
        assert track.best_time == pytest.approx(time_of(track.frames[track.best]))


def test_each_person_gets_their_boxes_times_and_vector(video, embedder):
    reports = []
    found = list(reidsdk.video.tracks(video, embedder, find, progress=lambda *r: reports.append(r)))
    assert_follows(found)
    assert [(track.start, track.end) for track in found] == [(0, 4), (1, 5)]
    vectors = np.array([track.vector for track in found])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert (vectors * embedder.embed([person(3), person(6)], color="rgb")).sum(axis=1).min() > 0.8
    assert reports == sorted(reports)
    assert reports[-1] == (5, 6)


def test_few_frames_are_detected_and_few_crops_embedded(video, embedder, monkeypatch):
    looked, embedded, embed = [], [], embedder.embed_crops
    monkeypatch.setattr(embedder, "embed_crops", lambda c, **k: embedded.extend(c) or embed(c, **k))
    list(tracks(video, embedder, lambda frame: looked.append(frame) or find(frame)))
    assert len(looked) == 30
    assert len(embedded) == 6


def test_a_phones_rotated_variable_rate_video(tmp_path, embedder):
    times = 100 * np.arange(60) + np.random.default_rng(0).integers(0, 25, 60) * (np.arange(60) > 0)
    sideways = [np.rot90(frame) for frame in FRAMES]
    path = write(
        tmp_path / "a.mov",
        sideways,
        times.tolist(),
        prepare=lambda _, s: s.set_display_rotation(-90),
    )
    assert_follows(list(tracks(path, embedder, find)), time_of=lambda frame: times[frame] / 1000)


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("odd.mp4", "libx264", "yuv444p"),
        ("grey.mkv", "ffv1", "gray"),
        ("ten bits.mp4", "libx264", "yuv444p10le"),
        ("concat:a|b %d.avi", "ffv1", "bgr0"),
    ],
)
def test_odd_sizes_and_other_pixels(tmp_path, embedder, name, codec, pixels):
    if os.name == "nt" and ":" in name:
        pytest.skip("not a name on Windows")
    frames = [frame[:-1, :-1] for frame in FRAMES]
    path = write(tmp_path / f"a{name[-4:]}", frames, codec=codec, pixels=pixels)
    assert_follows(list(tracks(path.rename(tmp_path / name), embedder, find)))


def test_a_video_with_nobody_or_of_one_frame(tmp_path, embedder):
    assert not list(tracks(write(tmp_path / "a.mp4", [scene([])] * 20), embedder, find))
    assert not list(tracks(write(tmp_path / "a.mp4", FRAMES[:1]), embedder, lambda frame: None))


def test_a_recorder_at_one_frame_a_second(tmp_path, embedder):
    frames = [scene([(3, 10 + 45 * second, 8)]) for second in range(5)]
    path = write(tmp_path / "a.mp4", frames, [1000 * second for second in range(5)])
    assert [track.frames.tolist()[-4:] for track in tracks(path, embedder, find)] == [[1, 2, 3, 4]]


def test_a_truncated_video_gives_its_tracks_and_warns(tmp_path, embedder):
    path = write(tmp_path / "a.mkv", FRAMES)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.warns(DamagedVideoWarning, match=r"a.mkv: cut short at 0:0\d.\d of 0:06.0"):
        found = list(tracks(path, embedder, find))
    assert [track.start for track in found] == [0, 1]


def test_people_who_meet_and_turn_back_keep_their_own_tracks(tmp_path, embedder):
    """Motion alone would swap them."""

    def places(frame):
        apart = 4 * abs(frame - 24)
        return [(3, 116 - apart, 40), (6, 116 + apart, 44)]

    def detector(frame, numbers=iter(range(0, 49, 2))):  # noqa: B008
        return [(x, y, x + WIDE, y + TALL) for _, x, y in places(next(numbers))]

    path = write(tmp_path / "a.mp4", [scene(places(frame)) for frame in range(49)])
    found = list(tracks(path, embedder, detector))
    assert sum(len(track.frames) for track in found) > 80
    for track in found:
        side = np.sign(track.boxes[np.abs(track.boxes[:, 0] - 116) > WIDE, 0] - 116)
        assert len(set(side)) == 1


def test_a_shaking_camera_does_not_cut_a_track(tmp_path, embedder):
    rng = np.random.default_rng(0)
    wall = rng.integers(100, 200, (HEIGHT // 4, 100, 1), np.uint8).repeat(4, 0).repeat(4, 1)
    wall = np.repeat(wall, 3, axis=2)
    wall[40 : 40 + TALL // 2, 190 : 190 + WIDE // 2] = np.minimum(person(3)[::2, ::2], 50)
    lefts = 60 + 14 * (np.arange(40) // 2 % 2)
    path = write(tmp_path / "a.mp4", [wall[:, left : left + 256] for left in lefts])
    assert [len(track.frames) for track in tracks(path, embedder, find)] == [39]


def test_stretches_bound_a_track_and_resume_exactly(video, embedder, monkeypatch):
    monkeypatch.setattr(pipeline, "_STRETCH", (1.0, 2.0))

    def run(since):
        with Video(video) as opened:
            parts = list(pipeline.stretches(opened, embedder, find, since))
        return [(p.next, [(t.boxes.tolist(), t.vector.tolist()) for t in p.tracks]) for p in parts]

    whole = run(0)
    assert [(since, len(found)) for since, found in whole] == [(2, 2), (4, 2), (None, 1)]
    assert run(2) == whole[1:]


@pytest.mark.usefixtures("detector_files")
def test_threads_change_nothing_and_end_with_the_generator(video):
    def looks(cores):
        with Video(video) as opened, closing(pipeline._looks(opened, detector, 0, cores)) as ahead:
            return [(look.number, look.found.tolist()) for look in islice(ahead, 8)]

    detector, before = Detector(), threading.active_count()
    assert looks(3) == looks(1)
    assert threading.active_count() == before


def test_squeezed_pixels_are_known(tmp_path):
    def squeeze(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    with Video(write(tmp_path / "a.mp4", FRAMES[:2], prepare=squeeze)) as opened:
        assert next(opened.at([0]))[2] == 2


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([[0.1, 0.1, 0.4, 0.9]], "fractions"),
        ([[100, 80, 24, 64]], "not its width and height"),
        ([[1, 2, 30, 40, 0.9, 0]], r"shape \(1, 6\)"),
        ([[1, 2, 30, 40, 90]], "from 0 to 1"),
        ([{"box": 1}], "must give numbers"),
    ],
)
def test_a_detectors_mistakes_are_named(video, embedder, answer, message):
    with pytest.raises(InputError, match=message):
        list(tracks(video, embedder, lambda frame: answer))


def mot(number=lambda who: who, separator=","):
    return "".join(
        separator.join(map(str, (frame + 1, number(who), x + 1, y + 1, WIDE, TALL, 1, -1))) + "\n"
        for frame in range(len(FRAMES))
        for at in WALKS
        for who, x, y in at(frame / RATE)
    )


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        (mot(), [3, 6]),
        (mot(lambda who: -1), [None, None]),
        (mot(separator=" "), [3, 6]),
        (
            "n,frame,track_id,bb_left,bb_top,w,h,conf,x\n0," + mot()[:-1].replace("\n", "\n0,"),
            [3, 6],
        ),
        ("\ufeffHall\nFrame;ID;X;Y;W;H\n\n" + mot(lambda who: f"{who},0", ";") + ";;\n", [3, 6]),
        (mot() + "".join(f"{frame},9,200,5,20,50,0\n" for frame in range(1, 50)), [3, 6]),
    ],
    ids=["tracks", "detections", "spaces", "by heading", "spreadsheet", "ignored rows"],
)
def test_the_users_own_boxes(video, embedder, tmp_path, text, numbers):
    (tmp_path / "boxes.txt").write_text(text, encoding="utf-8")
    found = list(tracks(video, embedder, boxes=tmp_path / "boxes.txt"))
    assert_follows(found)
    assert [track.number for track in found] == numbers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no line"),
        ("1,1,5,5,20,50\n2,1,5,five,20,50\n", "line 2"),
        ("1,1,5,5,20,50\n1,1,50,5,20,50\n", "track 1 has two boxes"),
        ("1,1,0.1,0.1,0.2,0.5\n", "fractions"),
        ('1,1,"1,010.5",20,30,80,0.9\n', "line 1"),
        ("frame,id,x1,y1,x2,y2\n1,1,5,5,20,50\n", "its columns are"),
        ("1,1,5,5,20,50\n900,1,5,5,20,50\n", "up to frame 900, but .* only 60"),
    ],
)
def test_a_wrong_file_of_boxes_is_refused(video, embedder, tmp_path, text, message):
    (tmp_path / "boxes.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        list(tracks(video, embedder, boxes=tmp_path / "boxes.txt"))
