"""What moves before a fixed camera: the pixels that differ from the usual scene, and their blobs."""

from dataclasses import dataclass

import numpy as np
import scipy.ndimage
import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.errors import InputError
from visrec_torch.features.filters import blur
from visrec_torch.features.images import grey
from visrec_torch.features.resizing import resize

_LONGEST = 400  # pixels of the frames in which motion is sought
_MIN_BLOB_PIXELS = 24  # under which a blob has no shape to judge
_WISP = 0.12  # of a blob's fullest row or column, under which one is taken for a shadow


def motion_frame(image: Tensor) -> Tensor:
    scale = min(1.0, _LONGEST / max(image.shape[1:]))
    return resize(image[None], *(max(1, round(scale * side)) for side in image.shape[1:]))[0]


def _dilate(mask: Tensor, rows: int, columns: int) -> Tensor:
    """By so many pixels on each side. Dilating the negative erodes."""
    padded = F.pad(mask, [columns, columns, rows, rows], "replicate")
    return padded.unfold(1, 2 * rows + 1, 1).amax(3).unfold(2, 2 * columns + 1, 1).amax(3)


@dataclass
class Background:
    """The usual scene `[3, h, w]`, the difference from it that counts as motion, and the gaps to close in a blob."""

    scene: Tensor
    threshold: float = 0.0
    gaps: tuple[int, int] = (1, 1)

    @classmethod
    def learn(cls, frames: Tensor) -> "Background":
        """From `motion_frame` frames `[N, 3, h, w]`, spread over the video."""
        background = cls(frames.median(0).values.float())
        if _camera_moves(frames, background.scene):
            raise InputError(
                "The camera moves, or the video has cuts. Self-training needs one view from a fixed camera: "
                "choose such a stretch with data.train_frames."
            )
        differences = torch.stack([background.differences(frame) for frame in frames])
        noise_floor = max(10.0, 6 * float(differences[:, ::3, ::3].median()))  # well above the noise
        moving = differences[differences > noise_floor]
        background.threshold = max(noise_floor, 0.4 * float(moving.median())) if len(moving) else noise_floor
        boxes = torch.cat([background.blobs(background.mask(frame)) for frame in frames])
        if len(boxes):
            sizes = boxes[:, 2:] - boxes[:, :2]
            usual = float(sizes.prod(1)[median_blob(sizes.prod(1))].sqrt())
            # A belt or a collar may match the background and cut an object across, so rows close wider gaps.
            background.gaps = max(1, round(usual / 12)), max(1, round(usual / 40))
        return background

    def differences(self, frame: Tensor) -> Tensor:
        """`[h, w]`, once a change of exposure is taken out."""
        # The 8 keeps the noise of dark pixels out of the ratios.
        gains = ((frame[:, ::4, ::4] + 8.0) / (self.scene[:, ::4, ::4] + 8)).flatten(1).median(1).values
        return ((frame + 8.0) / gains[:, None, None] - 8 - self.scene).abs().amax(0)

    def mask(self, frame: Tensor) -> Tensor:
        """`[1, h, w]` of zeros and ones, for a `motion_frame` frame."""
        mask = (self.differences(frame) > self.threshold).float()[None]
        mask = mask * (F.avg_pool2d(mask, 3, 1, 1) > 0.4)  # drops specks: four of nine pixels must move
        return -_dilate(-_dilate(mask, *self.gaps), *self.gaps)  # a morphological closing

    def blobs(self, mask: Tensor) -> Tensor:
        """The boxes of a mask's connected regions, less any thin wisp at their sides, such as a shadow."""
        regions = scipy.ndimage.label(mask[0].cpu().numpy(), np.ones((3, 3)))[0]
        boxes = []
        for number, (rows, columns) in enumerate(scipy.ndimage.find_objects(regions), 1):
            region = regions[rows, columns] == number
            if region.sum() >= _MIN_BLOB_PIXELS:
                ys, xs = (np.flatnonzero(sums >= _WISP * sums.max()) for sums in (region.sum(1), region.sum(0)))
                boxes.append(
                    [columns.start + xs[0], rows.start + ys[0], columns.start + xs[-1] + 1, rows.start + ys[-1] + 1]
                )
        # A pixel that an object only partly covers differs too, so a blob is half a pixel too large all round.
        return mask.new_tensor(boxes).view(-1, 4) + mask.new_tensor([0.49, 0.49, -0.49, -0.49])


def median_blob(areas: Tensor) -> Tensor:
    """The median blob, with each counted by its size, so that specks do not decide."""
    sizes, order = areas.sqrt().sort()
    return order[torch.searchsorted(sizes.cumsum(0), sizes.sum() / 2)]


def _camera_moves(frames: Tensor, scene: Tensor) -> bool:
    """Whether many frames fit the scene poorly, or best when shifted, by phase correlation."""
    planes = grey(torch.cat([frames[len(frames) // 2][None].float(), scene[None], frames.float()]))
    edges = blur(planes, 1.0) - blur(planes, 4.0)
    if float(edges[2:].std()) < 0.2:  # a blank scene shows nothing of the camera
        return False
    spectra = torch.fft.rfft2(edges)
    cross = spectra[2:] * spectra[0].conj()
    peaks = torch.fft.irfft2(cross / (cross.abs() + 1e-6).sqrt(), edges.shape[1:])
    still = peaks.roll((1, 1), (1, 2))[:, :3, :3].amax((1, 2))
    # Only the scene's own strong edges are compared, so that a crowd in front of a plain wall does not count.
    strong = edges[1].abs() > 3
    likeness = F.cosine_similarity(edges[2:, strong], edges[1:2, strong]) if strong.float().mean() > 0.01 else None
    if likeness is None:
        return float((edges[2:].abs() > 3).float().mean()) > 0.15
    return float(((likeness < 0.5) | ((still < 0.7 * peaks.amax((1, 2))) & (likeness < 0.8))).float().mean()) > 0.25
