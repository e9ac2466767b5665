"""Frames of video files."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from visrec_torch.errors import InputError
from visrec_torch.files import replacing


@dataclass(frozen=True)
class Frame:
    """A frame's place in its video. Both count from 0, and time is in seconds."""

    path: Path
    number: int
    time: float

    def read(self) -> Tensor:
        return next(read_frames(self.path, lambda frame: frame.number == self.number))[1]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import av

    try:
        with av.open(str(path.absolute())) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            yield container
    except (av.FFmpegError, IndexError) as error:
        raise InputError(f"Cannot read the video {path}: {getattr(error, 'strerror', 'it has no picture')}.") from None


def count_frames(path: Path) -> int:
    """Without decoding them. Headers are often wrong about this."""
    with _opened(path) as container:
        return sum(packet.size > 0 and not packet.is_discard for packet in container.demux(video=0))


def _upright(frame: Any) -> Tensor:
    return torch.from_numpy(frame.to_ndarray(format="rgb24")).rot90(round(frame.rotation / 90)).permute(2, 0, 1)


def read_frames(path: Path, wanted: Callable[[Frame], bool] | None = None) -> Iterator[tuple[Frame, Tensor]]:
    """Each frame that is `wanted`, with its upright uint8 `[3, H, W]` image."""
    with _opened(path) as container:
        start: float | None = None
        for number, frame in enumerate(container.decode(video=0)):
            time = number / float(container.streams.video[0].guessed_rate or 25) if frame.time is None else frame.time
            start = time if start is None else start
            place = Frame(path, number, time - start)
            if wanted is None or wanted(place):
                yield place, _upright(frame)


def read_from(path: Path, time: float) -> Iterator[tuple[float, Tensor]]:
    """Times and images from a moment on. It seeks, unless the file's format cannot find that moment."""
    time -= 1e-3
    with _opened(path) as container:
        stream, first = container.streams.video[0], next(container.decode(video=0), None)
        if first is not None and first.time is not None and time > 2:
            container.seek(first.pts + int((time - 1) / stream.time_base), stream=stream)
            frames = container.decode(video=0)
            if (landed := next(frames, None)) is not None and landed.key_frame and landed.time - first.time <= time:
                yield from ((f.time - first.time, _upright(f)) for f in frames if f.time - first.time >= time)
                return
    yield from ((frame.time, image) for frame, image in read_frames(path, lambda frame: frame.time >= time))


def write_video(path: Path, frames: Iterable[tuple[float, Image.Image]]) -> None:
    """An H.264 file of pictures at their times."""
    import av

    with replacing(path) as temporary, av.open(str(temporary.absolute()), "w") as container:
        stream, last = container.add_stream("libx264", options={"preset": "veryfast"}), -1
        stream.codec_context.time_base = Fraction(1, 1000)
        for time, picture in frames:
            if last < 0:
                stream.codec_context.width, stream.codec_context.height = (side + side % 2 for side in picture.size)
            frame = av.VideoFrame.from_image(picture)
            frame.pts = last = max(last + 1, round(1000 * time))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
