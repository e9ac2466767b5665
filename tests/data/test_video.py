import numpy as np
import pytest

from visrec_torch.data.video import read_frames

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
