import json
import re
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import visrec_torch
from visrec_torch import InputError
from visrec_torch.cli import app
from visrec_torch.data.video import read_frames, read_from

RELEASED = Path(__file__).parents[1] / "released"
av = pytest.importorskip("av")  # a bare GPU machine may lack it


@pytest.mark.parametrize(("name", "tag"), [("ITU709", 1), ("ITU601", 6)])
def test_colours_follow_the_files_colour_space(name, tag, tmp_path):
    frame = av.VideoFrame.from_ndarray(np.full((32, 64, 3), (200, 30, 60), np.uint8), "rgb24")
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=5, width=64, height=32)
        stream.codec_context.colorspace = tag
        container.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace=name)))
        container.mux(stream.encode())
    assert next(read_frames(tmp_path / "a.mp4"))[1][:, 9, 9].tolist() == pytest.approx([200, 30, 60], abs=4)


def film(path, greys, prepare=lambda stream: None, options=None, codec="libx264", corner=False):
    """64 × 32 pixels at 25 frames a second, each frame of one grey."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=25, width=64, height=32, options={"g": "10"})
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        prepare(stream)
        for grey in greys:
            pixels = np.full((32, 64, 3), grey, np.uint8)
            pixels[:16, :16] = 255 if corner else grey
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def test_pixels_that_are_not_square(tmp_path):
    path = film(
        tmp_path / "a.ts", [9], lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(3, 2))
    )
    assert next(read_frames(path))[1].shape == (3, 32, 96)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_the_display_matrix_turns_and_mirrors(degrees, mirrored, tmp_path):
    plain = next(read_frames(film(tmp_path / "a.mp4", [9], corner=True)))[1]
    path = film(tmp_path / "b.mp4", [9], lambda stream: stream.set_display_rotation(degrees, mirrored), corner=True)
    expected = plain.rot90(degrees // 90, (1, 2))  # anticlockwise, and then the mirror
    assert torch.equal(next(read_frames(path))[1], expected.flip(2) if mirrored else expected)


def test_clips_joined_end_to_end_share_one_clock(tmp_path):
    clips = [film(tmp_path / f"{grey}.mts", [grey] * 75).read_bytes() for grey in (40, 200)]
    (tmp_path / "both.mts").write_bytes(b"".join(clips))
    frames = list(read_frames(tmp_path / "both.mts"))
    assert [frame.time for frame, _ in frames] == pytest.approx(np.arange(150) / 25)
    assert [int(image[0, 0, 0]) for _, image in frames] == pytest.approx([40] * 75 + [200] * 75, abs=3)
    time, image = next(read_from(tmp_path / "both.mts", 4))
    assert (time, int(image[0, 0, 0])) == pytest.approx((4, 200), abs=3)


@pytest.mark.parametrize("spoilt", [41, 75, 148])
@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avi", "mjpeg")])
def test_a_damaged_packet_costs_its_frame_and_shifts_no_other(name, codec, spoilt, tmp_path):
    path = film(tmp_path / name, range(50, 200), codec=codec)
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[spoilt]
        content = bytearray(path.read_bytes())
        content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(content)
    greys = {frame.number: int(image[0, 0, 0]) for frame, image in read_frames(path)}
    assert set(range(150)) - greys.keys() <= set(range(spoilt - 5, spoilt + 6))  # at the end, those in flight go too
    assert len(greys) < 150
    # Until the next key frame, the others may borrow from the lost one.
    assert [n for n, grey in greys.items() if abs(grey - 50 - n) > 3 and abs(n - spoilt) > 10] == []


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", None), ("a.avi", None)])
def test_a_cut_off_video_gives_its_frames_and_then_says_so(name, options, tmp_path):
    path, frames = (
        film(tmp_path / name, np.random.default_rng(0).integers(0, 255, 600), options=options, codec="mjpeg"),
        [],
    )
    assert len(list(read_frames(path))) == 600
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=r"cut off at 1\d\.\d of its 24\.0 seconds"):
        frames.extend(read_frames(path))
    assert len(frames) > 250


def test_index_names_a_video_with_no_decoder_and_one_that_is_cut_off_each_time(tmp_path):
    (folder := tmp_path / "media").mkdir()
    film(folder / "whole.ts", [9] * 10)
    unknown, cut = (
        film(folder / "unknown.avi", [9] * 10, codec="mjpeg"),
        film(folder / "cut.mkv", range(200), codec="mjpeg"),
    )
    unknown.write_bytes(unknown.read_bytes().replace(b"MJPG", b"ZZZZ"))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    for summary in ("Indexed 1 files: 0 unchanged", "Indexed 0 files: 1 unchanged"):
        result = CliRunner().invoke(app, ["index", str(folder), f"--index={tmp_path}/index", "--model=car"])
        assert (result.exit_code, summary in result.stdout) == (1, True)
        assert re.search(r"cut\.mkv: it is cut off", result.stderr)
        assert re.search(r"unknown\.avi: there is no decoder", result.stderr)


def test_a_damaged_frame_is_left_out_of_an_evaluation(tmp_path):
    for number in range(1, 13):
        (tmp_path / "frames").mkdir(exist_ok=True)
        shutil.copy(RELEASED / "image.png", tmp_path / "frames" / f"{number}.png")
    (tmp_path / "frames" / "5.png").write_text("damaged")
    model = RELEASED / "0.3.0" / "dpm.safetensors"
    x1, y1, x2, y2 = visrec_torch.predict(model, RELEASED / "image.png")[0].boxes[0]
    (tmp_path / "gt.txt").write_text("".join(f"{n},1,{x1},{y1},{x2 - x1},{y2 - y1}\n" for n in range(1, 13)))
    words = f"checkpoint={model}", "data=video", f"data.root={tmp_path}/frames", f"data.labels={tmp_path}/gt.txt"
    result = CliRunner().invoke(app, ["evaluate", *words, f"output_dir={tmp_path}/out"], catch_exceptions=False)
    assert "5.png" in result.stderr
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["ap"] == pytest.approx(1)
