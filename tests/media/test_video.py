import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from rltrack.errors import InputError
from rltrack.media import video
from rltrack.media.video import FrameReader, write_video


def fading_red(count, height=32, width=48):
    for index in range(count):
        yield np.full((height, width, 3), (250 - 10 * index, 0, 0), np.uint8)


def test_mp4_is_padded_h264_with_every_frame(tmp_path):
    path = tmp_path / "new folder" / "100% best.mp4"
    assert write_video(path, fading_red(10, 33, 47), fps=12.5) == 10

    meta, *frames = imageio_ffmpeg.read_frames(str(path))
    assert (meta["codec"], meta["size"], meta["fps"]) == ("h264", (48, 34), 12.5)
    assert meta["pix_fmt"].startswith("yuv420p")
    reds = [np.frombuffer(frame, np.uint8)[0] for frame in frames]
    np.testing.assert_allclose(reds, range(250, 150, -10), atol=4)
    assert list(path.parent.iterdir()) == [path]


def test_gif_keeps_size_colors_and_timing(tmp_path):
    write_video(tmp_path / "a.GIF", fading_red(5, 33, 47), fps=10)
    with Image.open(tmp_path / "a.GIF") as gif:
        assert (gif.n_frames, gif.size, gif.info["duration"]) == (5, (47, 33), 100)
        gif.seek(4)
        assert gif.convert("RGB").getpixel((0, 0)) == (210, 0, 0)


def test_fast_gif_drops_frames_so_that_browsers_keep_its_speed(tmp_path):
    write_video(tmp_path / "a.gif", fading_red(20), fps=100)
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.info["duration"] == 20
        assert gif.n_frames == pytest.approx(10, abs=2)


def test_flipped_views_are_accepted(tmp_path):
    assert write_video(tmp_path / "a.mp4", (frame[::-1] for frame in fading_red(2)), 30) == 2


def test_no_frames_make_no_file(tmp_path):
    assert write_video(tmp_path / "a.mp4", [], 30) == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "frames", "fps", "message"),
    [
        ("a.avi", [*fading_red(1)], 30, r"\.mp4, \.gif"),
        ("a.mp4", [*fading_red(1)], 0, "frame rate"),
        ("a.mp4", [np.full((4, 4, 3), "x")], 30, "U1"),
        ("a.mp4", [np.zeros((5, 5, 2), np.uint8)], 30, r"shape \(5, 5, 2\)"),
        ("a.mp4", [*fading_red(2), *fading_red(1, 8, 8)], 30, "Frame 2"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, name, frames, fps, message):
    with pytest.raises(InputError, match=message):
        write_video(tmp_path / name, frames, fps)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("error", [RuntimeError, BrokenPipeError])
def test_failing_renderer_leaves_the_old_video(tmp_path, error):
    def frames():
        yield from fading_red(3)
        raise error("the env died")

    path = tmp_path / "a.mp4"
    path.write_bytes(b"old")
    with pytest.raises(error, match="the env died"):
        write_video(path, frames(), 30)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("size", [2, 400])
def test_ffmpeg_failure_is_reported(tmp_path, monkeypatch, size):
    monkeypatch.setitem(video._ENCODINGS, ".mp4", "-c:v missing")
    with pytest.raises(OSError, match="Unknown encoder"):
        write_video(tmp_path / "a.mp4", fading_red(20, size, size), 30)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("pixel", "rgb"),
    [
        (np.float64([1, 0.2, 0]), [255, 51, 0]),
        (np.float32([1.01, np.nan, -0.1]), [255, 0, 0]),
        (np.float32([255, 51, 1]), [255, 51, 1]),
        (np.int64([300, 51, 1]), [255, 51, 1]),
        (np.float64(0.2), [51, 51, 51]),
        (np.uint8([51]), [51, 51, 51]),
        (np.True_, [255, 255, 255]),
        (np.uint8([255, 51, 0, 255]), [255, 51, 0]),
        (np.uint8([255, 51, 0, 0]), [255, 51, 0]),
        (np.float64([1, 0, 0, 0.2]), [255, 204, 204]),
    ],
)
def test_frames_of_any_kind_become_rgb_bytes(pixel, rgb):
    frame, expected = np.array([[pixel] * 6] * 5), np.uint8([[rgb] * 6] * 5)
    np.testing.assert_array_equal(FrameReader()(frame), expected, strict=True)
    if frame.ndim == 3:
        np.testing.assert_array_equal(FrameReader()(frame.transpose(2, 0, 1)), expected)


def test_a_dark_frame_among_bright_ones_stays_dark():
    read = FrameReader()
    assert [read(np.full((2, 2), level)).max() for level in (200.0, 1.0)] == [200, 1]


def test_a_gif_frame_never_keeps_the_colour_of_the_one_before(tmp_path):
    colours = [(200, 0, 0), (0, 200, 0), (200, 0, 0), (0, 0, 200), (0, 200, 0), (200, 0, 0)]
    write_video(tmp_path / "a.gif", [np.full((16, 16, 3), one, np.uint8) for one in colours], 10)
    with Image.open(tmp_path / "a.gif") as gif:
        assert [
            one.convert("RGB").getpixel((8, 8)) for one in ImageSequence.Iterator(gif)
        ] == colours
