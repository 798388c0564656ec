"""Frames, their numbers and their times, from files as cameras and accidents leave them."""

import os
import socket
import wave
from datetime import UTC, datetime

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from footage import RATE, write
from reidsdk.errors import VideoError
from reidsdk.video.decoding import Video, clock

COUNT = 250
KINDS = ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.flv", "a.h264", "open.ts", "open.h264"]


def numbered(count=COUNT):
    """Frames that spell their own number in eight stripes."""
    bits = (np.arange(count)[:, None] >> np.arange(8) & 1) * 255
    return np.broadcast_to(bits.repeat(8, axis=1)[:, None, :, None], (count, 32, 64, 3)).astype("B")


def spelt(pixels):
    return int((pixels[16, 4::8, 0] > 127) @ (1 << np.arange(8)))


def read(path, *arguments):
    with Video(path) as video:
        frames = [(f.number, f.time, spelt(f.pixels())) for f in video.frames(*arguments)]
        return frames, video.damage


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")

    def open_groups(_, stream):
        stream.codec_context.options = {"x264-params": "open-gop=1:b-adapt=0:keyint=14:scenecut=0"}

    return {
        name: write(folder / name, numbered(), prepare=open_groups if "open" in name else None)
        for name in KINDS
    }


@pytest.mark.parametrize("kind", KINDS)
def test_every_frame_has_its_number_and_time(files, kind):
    frames, damage = read(files[kind])
    assert [(number, shown) for number, _, shown in frames] == [(n, n) for n in range(COUNT)]
    assert [time for _, time, _ in frames] == pytest.approx(np.arange(COUNT) / RATE, abs=1e-3)
    assert damage is None


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=5)
@given(st.integers(0, COUNT - 1), st.sampled_from([None, 2, 5]))
def test_starting_later_gives_the_rest_of_the_same_frames(files, kind, start, rate):
    whole = read(files[kind], 0, rate)[0]
    assert [number for number, _, _ in whole] == list(range(0, COUNT, RATE // (rate or RATE)))
    assert all(number == shown for number, _, shown in whole)
    rest = whole[start % len(whole) :]
    assert read(files[kind], rest[0][1], rate)[0] == rest


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=5)
@given(st.sets(st.integers(0, COUNT + 5), min_size=1, max_size=5))
def test_frames_are_fetched_by_their_times(files, kind, wanted):
    with Video(files[kind]) as video:
        shown = [spelt(pixels) for _, pixels, _ in video.at(n / RATE for n in wanted)]
    assert shown == sorted(number for number in wanted if number < COUNT)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_rate_keeps_its_own_times(tmp_path, name):
    times = np.cumsum([0, *np.random.default_rng(0).choice([16, 33, 100, 700], 59)]).tolist()
    frames, damage = read(write(tmp_path / name, numbered(60), times))
    assert [round(1000 * time) for _, time, _ in frames] == times
    assert damage is None


def test_a_clock_that_starts_again_goes_on(files, tmp_path):
    (tmp_path / "joined.ts").write_bytes(files["a.ts"].read_bytes() * 2)
    frames = read(tmp_path / "joined.ts")[0]
    assert [shown for _, _, shown in frames] == [*range(COUNT)] * 2
    assert [time for _, time, _ in frames] == pytest.approx(np.arange(2 * COUNT) / RATE)
    with Video(tmp_path / "joined.ts") as video:
        assert spelt(next(video.at([(COUNT + 7) / RATE]))[1]) == 7


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_is_what_ffmpegs_own_filters_show(tmp_path, degrees):
    path = write(
        tmp_path / "a.mov", numbered(6), prepare=lambda _, s: s.set_display_rotation(degrees)
    )
    graph = av.filter.Graph()
    turns = {90: ["cclock"], 180: ["clock", "clock"], -90: ["clock"]}[degrees]
    source = graph.add("buffer", "video_size=64x32:pix_fmt=rgb24:time_base=1/10")
    steps = [graph.add("transpose", each) for each in turns]
    graph.link_nodes(source, *steps, graph.add("buffersink")).configure()
    graph.push(av.VideoFrame.from_ndarray(numbered(6)[5].copy(), "rgb24"))
    with Video(path) as video:
        upright = next(video.at([0.5]))[1]
    assert np.array_equal(upright > 127, graph.pull().to_ndarray() > 127)


def test_the_start_is_the_metadatas_or_else_the_files(tmp_path):
    def dated(text):
        return lambda container, _: container.metadata.update(creation_time=text)

    for text, start in [
        ("2025-03-03T09:00:00Z", datetime(2025, 3, 3, 9, tzinfo=UTC).timestamp()),
        ("1970-01-01T00:00:05Z", 1_700_000_000 - 2),
    ]:
        path = write(tmp_path / "a.mp4", numbered(20), prepare=dated(text))
        os.utime(path, (1_700_000_000, 1_700_000_000))
        with Video(path) as video:
            assert video.start == start


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_truncated_file_gives_what_it_has_and_says_so(tmp_path, name):
    noise = np.random.default_rng(0).integers(0, 40, (COUNT, 32, 64, 3), np.uint8)
    muxing = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = write(tmp_path / name, numbered() ^ noise, **muxing)
    os.truncate(path, path.stat().st_size // 2)
    frames, damage = read(path)
    assert 0.4 * COUNT < len(frames) < 0.6 * COUNT
    assert all(number == shown for number, _, shown in frames[:-5])
    assert "cut short at 0:1" in damage


@pytest.mark.parametrize("name", ["a.ts", "fragments.mp4"])
def test_a_file_that_states_no_length_is_known_to_be_truncated(tmp_path, name):
    muxing = {} if name == "a.ts" else {"movflags": "frag_keyframe+empty_moov+skip_trailer"}
    path = write(tmp_path / name, numbered(60), **muxing)
    assert read(path)[1] is None
    os.truncate(path, path.stat().st_size - 5)
    assert "cut short at 0:0" in read(path)[1]


def test_damage_in_the_middle_renumbers_nothing_after_it(files, tmp_path):
    with av.open(files["a.mp4"]) as container:
        packet = list(container.demux())[101]
    data = bytearray(files["a.mp4"].read_bytes())
    data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    (tmp_path / "a.mp4").write_bytes(data)
    frames, damage = read(tmp_path / "a.mp4")
    assert [(n, shown) for n, _, shown in frames[-100:]] == [(n, n) for n in range(150, COUNT)]
    assert "damaged at 0:" in damage


def test_files_with_no_video_get_a_clear_error(files, tmp_path):
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        sound.sample_rate = 8000
        container.mux(stream.encode(sound) + stream.encode())
    with wave.open(str(tmp_path / "wave.avi"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("hello\n" * 100)
    (tmp_path / "cut.mp4").write_bytes(files["a.mp4"].read_bytes()[:3000])
    (tmp_path / "folder.mp4").mkdir()
    for name, message in {
        "sound.mp4": "holds no video",
        "wave.avi": "not a video file",
        "empty.mp4": "is empty",
        "text.mp4": "not a video file",
        "cut.mp4": "without its index",
        "folder.mp4": "not a file",
        "gone.mp4": "no such file",
    }.items():
        with pytest.raises(VideoError, match=f"{name}: .*{message}"):
            read(tmp_path / name)


@pytest.fixture
def listener():
    """A loopback port of our own, and whether anybody has called it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)

        def called():
            try:
                server.accept()[0].close()
            except BlockingIOError:
                return False
            return True

        yield f"http://127.0.0.1:{server.getsockname()[1]}/a.ts", called


PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:25\n#EXTINF:25,\n{}\n#EXT-X-ENDLIST\n"
SCRIPT = "ffconcat version 1.0\nfile '{}'\n"


@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
@pytest.mark.parametrize("text", [PLAYLIST, SCRIPT], ids=["playlist", "script"])
def test_a_file_opens_no_address_and_no_other_file(files, listener, name, text):
    address, called = listener
    path = files["a.ts"].with_name(name)
    for target in (address, "a.ts"):
        path.write_text(text.format(target))
        with pytest.raises(VideoError, match="playlists are not opened"):
            read(path)
    with pytest.raises(VideoError, match="no such file"):
        read(address)
    assert not called()


def test_unguarded_ffmpeg_would_open_both(files, listener):
    address, called = listener
    path = files["a.ts"].with_name("list.mp4")
    path.write_text(SCRIPT.format("a.ts"))
    with av.open(path) as container:
        assert len(list(container.decode(video=0))) == COUNT
    path = path.with_suffix(".m3u8")
    path.write_text(PLAYLIST.format(address))
    with pytest.raises(av.FFmpegError):
        av.open(path, container_options={"protocol_whitelist": "file,http,tcp"}, timeout=0.2)
    assert called()


def test_clock():
    assert [clock(s) for s in (0, 59.96, 83.5, 3723)] == ["0:00.0", "1:00.0", "1:23.5", "1:02:03.0"]
