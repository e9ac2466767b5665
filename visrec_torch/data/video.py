"""Frames of video files."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from visrec_torch._utils.files import replacing
from visrec_torch._utils.progress import say
from visrec_torch.errors import InputError

_STATE_THEIR_LENGTH = ("mov", "matroska", "avi")  # other formats' is estimated from the file's size or its end
_LONGEST_PAUSE = 10.0  # seconds in a transport stream, beyond which FFmpeg too takes a jump for a join of two clips


class IncompleteVideo(InputError):
    """Raised after all the frames that could be read."""


@dataclass(frozen=True)
class VideoFrame:
    """A frame's place in its video. Both count from 0, and time is in seconds."""

    path: Path
    number: int
    time: float

    def read(self) -> Tensor:
        return next(read_frames(self.path, lambda frame: frame.number == self.number))[1]


@dataclass
class _Video:
    """An open file. It notes how far the packets reach, and how many fail to decode."""

    container: Any
    stream: Any
    packets_read: int = 0
    damaged: int = 0
    ends: dict[int, float] = field(default_factory=dict)

    @property
    def may_restart(self) -> bool:
        """Whether its format lets clips be joined end to end, each with its own clock."""
        import av

        return bool(self.container.format.flags & av.format.Flags.ts_discont.value)

    @property
    def step(self) -> float:
        """The usual seconds between frames."""
        return 1 / float(self.stream.guessed_rate or self.stream.average_rate or 25)

    def packets(self) -> Iterator[Any]:
        """The picture's. The last is empty, and makes the decoder give what it still holds."""
        for packet in self.container.demux():
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = float((stamp + (packet.duration or 0)) * packet.time_base)
                self.ends[packet.stream.index] = max(end, self.ends.get(packet.stream.index, 0))
            if packet.stream.index == self.stream.index:
                self.packets_read += packet.size > 0 and not packet.is_discard
                yield packet

    def decoded(self) -> Iterator[Any]:
        import av

        for packet in self.packets():
            # With threads, a packet's failure shows some calls later, and may do so among the last frames.
            for _ in range(1 if packet.size else 64):
                try:
                    yield from self.stream.codec_context.decode(packet)
                    break
                except av.EOFError:
                    break
                except av.FFmpegError:
                    self.damaged += 1

    def fault(self) -> str | None:
        """What is wrong with it, once all its packets are read."""
        kind = self.container.format.name.split(",")[0]
        reached = max(self.ends.values(), default=0)
        if kind == "avi":  # FFmpeg would scale the duration to what is left of the file
            stated = float(self.stream.frames * self.stream.time_base)
        else:
            stated = (self.container.duration or 0) / 1e6
        if kind in _STATE_THEIR_LENGTH and reached < stated - max(0.25, 2 * self.step):
            return f"it is cut off at {reached:.1f} of its {stated:.1f} seconds"
        if self.damaged > max(2, self.packets_read / 10):
            return f"{self.damaged} of its {self.packets_read} frames are damaged"
        return None

    def upright(self, frame: Any) -> Tensor:
        """As a player shows it: with square pixels, and turned or mirrored by its display matrix."""
        width = max(1, round(frame.width * (self.stream.sample_aspect_ratio or 1)))
        image = torch.from_numpy(frame.to_ndarray(format="rgb24", width=width, height=frame.height))
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            # It sends (x, y) to (ax + cy, bx + dy).
            (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
            image, across, down = (image.transpose(0, 1), c, b) if abs(b) > abs(a) else (image, a, d)
            image = image.flip([axis for axis, sign in ((1, across), (0, down)) if sign < 0])
        return image.permute(2, 0, 1)


@contextmanager
def _opened(path: Path) -> Iterator[_Video]:
    import av

    try:
        with av.open(str(path.absolute())) as container:
            if (stream := container.streams.best("video") or next(iter(container.streams.video), None)) is None:
                raise InputError(f"Cannot read the video {path}: it has no picture.")
            if stream.codec_context is None:
                raise InputError(f"Cannot read the video {path}: there is no decoder for it. Convert it to H.264.")
            stream.codec_context.thread_type = "AUTO"
            yield _Video(container, stream)
    except av.FFmpegError as error:
        raise InputError(f"Cannot read the video {path}: {error.strerror}.") from None


def count_frames(path: Path) -> tuple[int, str | None]:
    """Without decoding them, since headers are often wrong about this. Also says so where the file is cut off."""
    with _opened(path) as video:
        for _ in video.packets():
            pass
        return video.packets_read, video.fault()


def _placed(video: _Video, path: Path) -> Iterator[tuple[VideoFrame, Any]]:
    """Each decoded frame with its place, on one clock from 0. A lost frame keeps its number, which labels go by."""
    number = -1
    time = -video.step
    offset = None
    step = video.step
    may_restart = video.may_restart
    for frame in video.decoded():
        stamp = frame.time
        if stamp is not None:
            jump = None if offset is None else stamp + offset - time
            # In other formats, stamps may be a little out of order and pauses are real.
            if jump is None or jump < -1 or (may_restart and not 0 < jump <= _LONGEST_PAUSE):
                offset = time + step - stamp
        before, time = time, time + step if stamp is None else stamp + offset
        number += max(1, round((time - before) / step)) if video.damaged else 1
        yield VideoFrame(path, number, max(0.0, time)), frame


def read_frames(
    path: Path, wanted: Callable[[VideoFrame], bool] | None = None, count: int | None = None
) -> Iterator[tuple[VideoFrame, Tensor]]:
    """Each frame that is `wanted`, with its upright uint8 `[3, H, W]` image. A damaged frame is passed over.

    A file that is cut off or much damaged ends in `IncompleteVideo`, unless a `count` of frames to read is given.
    """
    with _opened(path) as video:
        place = None
        for place, frame in _placed(video, path):
            if count is not None and place.number >= count:
                return
            if wanted is None or wanted(place):
                yield place, video.upright(frame)
        if place is None:
            raise InputError(f"Cannot read the video {path}: it has no frames that can be decoded.")
        if count is None and (fault := video.fault()):
            raise IncompleteVideo(f"Cannot read all of the video {path}: {fault}.")
        if count is None and video.damaged:
            say(f"Passed over {video.damaged} of the {video.packets_read} frames of {path}, as damaged.")


def read_from(path: Path, time: float) -> Iterator[tuple[float, Tensor]]:
    """Times and images from a moment on. It seeks, unless the file's format cannot find that moment."""
    time -= 1e-3
    with _opened(path) as video:
        first = next(video.decoded(), None)
        if first is not None and first.time is not None and time > 2 and not video.may_restart:
            video.container.seek(first.pts + int((time - 1) / video.stream.time_base), stream=video.stream)
            frames = video.decoded()
            if (landed := next(frames, None)) is not None and landed.key_frame and landed.time - first.time <= time:
                yield from ((f.time - first.time, video.upright(f)) for f in frames if f.time - first.time >= time)
                return
    yield from (
        (frame.time, image) for frame, image in read_frames(path, lambda frame: frame.time >= time, sys.maxsize)
    )


def write_video(path: Path, frames: Iterable[tuple[float, Image.Image]]) -> None:
    """An H.264 file of pictures at their times. After Ctrl-C, it holds those that came before."""
    import av

    stop = None
    with replacing(path) as temporary, av.open(str(temporary.absolute()), "w") as container:
        stream = container.add_stream("libx264", options={"preset": "veryfast"})
        last = -1
        stream.codec_context.time_base = Fraction(1, 1000)
        try:
            for time, picture in frames:
                if last < 0:
                    stream.codec_context.width, stream.codec_context.height = (side + side % 2 for side in picture.size)
                frame = av.VideoFrame.from_image(picture)
                frame.pts = last = max(last + 1, round(1000 * time))
                container.mux(stream.encode(frame))
        except KeyboardInterrupt as error:
            if last < 0:
                raise
            stop = error
        container.mux(stream.encode())
    if stop is not None:
        raise stop
