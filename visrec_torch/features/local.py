"""A detector and a descriptor together: from images to described keypoints."""

import torch
from torch import Tensor, nn

from visrec_torch._utils.fusing import FusesAsOne
from visrec_torch._utils.tensors import row_tiles, tile_rows
from visrec_torch.errors import InputError
from visrec_torch.features.blobs import DifferenceOfGaussians, HarrisAffine
from visrec_torch.features.descriptors import SIFTDescriptor, orientations
from visrec_torch.features.images import Images, batches
from visrec_torch.features.scale_space import Regions, ScaleSpace, build_scale_space, choose

DETECTORS = {"dog": DifferenceOfGaussians, "harris_affine": HarrisAffine}


def _turn(shapes: Tensor, angles: Tensor) -> Tensor:
    return shapes @ torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)


class LocalFeatures(FusesAsOne):
    """Keypoints from a detector, each with a descriptor.

    Args:
        detector: `DifferenceOfGaussians` or `HarrisAffine`.
        descriptor: `SIFTDescriptor` or `Jet`.
        upright: describe each keypoint once and unturned. Its angle is still given.
        upsample: look for the smallest blobs too, at about three times the cost.
        limit: the most places in an image. Zero keeps all.

    Shape:
        Images of any sizes to a dict for each, strongest first: `descriptors` `[K, D]`, and `keypoints` `[K, 4]` of x
        and y in input pixels, the scale σ, and the angle in radians from x to y. (0, 0) is the first pixel's centre.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> image = torch.zeros(3, 65, 65, dtype=torch.uint8)
        >>> image[:, 28:37, 28:37] = 255
        >>> local = features.LocalFeatures(features.HarrisAffine(), features.Jet(), upright=True, limit=1)
        >>> local([image])[0]["keypoints"].shape
        torch.Size([1, 4])
    """

    shapes_follow_content = True  # so torch.export need not try

    def __init__(
        self, detector: nn.Module, descriptor: nn.Module, upright: bool = False, upsample: bool = True, limit: int = 0
    ) -> None:
        super().__init__()
        self.detector, self.descriptor = detector, descriptor
        self.upright, self.upsample, self.limit = upright, upsample, limit

    def _describe(self, space: ScaleSpace, regions: Regions) -> tuple[Tensor, Tensor, Tensor]:
        # An ellipse has no orientation of its own, so turn each until the image's vertical is its vertical.
        shapes = _turn(regions.shape, torch.atan2(regions.shape[:, 0, 1], regions.shape[:, 0, 0]))
        regions = Regions(regions.image, regions.octave, regions.centre, regions.scale, shapes)
        rows, angles = orientations(space, regions, not self.upright)
        image, octave, centre, scale, shapes = choose(regions, rows)
        if not self.upright:
            shapes = _turn(shapes, angles)
        places = torch.cat([centre, scale[:, None]], 1) * (space.spacing * octave.exp2())[:, None]
        descriptors = self.descriptor(space, Regions(image, octave, centre, scale, shapes))
        return image, torch.cat([places, angles[:, None]], 1), descriptors

    def forward(self, images: Images) -> list[dict[str, Tensor]]:
        described: list[dict[str, Tensor]] = []
        stacks: list[Tensor] = []
        for stack in batches(images, 150_000):  # float32 must place a sample in all of a batch's rows
            stacks += stack.split(max(1, 4096 // stack.shape[2]))
        for batch in stacks:
            space = build_scale_space(batch, self.upsample)
            regions, strengths = self.detector(space)
            order = strengths.argsort(descending=True, stable=True)
            owners, by_image = regions.image[order].sort(stable=True)
            order = order[by_image]
            if self.limit > 0:
                order = order[
                    torch.arange(order.shape[0], device=order.device) - torch.searchsorted(owners, owners) < self.limit
                ]
            parts = [self._describe(space, choose(regions, rows)) for rows in row_tiles(order, tile_rows(order, 1600))]
            counts: list[int] = torch.bincount(
                torch.cat([part[0] for part in parts]), minlength=batch.shape[0]
            ).tolist()
            keypoints = torch.cat([part[1] for part in parts]).split(counts)
            descriptors = torch.cat([part[2] for part in parts]).split(counts)
            for number in range(len(counts)):
                described.append({"keypoints": keypoints[number], "descriptors": descriptors[number]})
        return described


class SIFT(LocalFeatures):
    """Lowe's (2004) SIFT keypoints, with descriptors of unit length.

    Args:
        detector: "dog", "harris_affine" or a module.
        contrast: the named detector's threshold, if not its default.
        root: give RootSIFT.
        upright, upsample, limit: as for `LocalFeatures`.

    Shape:
        Images of any sizes to a dict for each, strongest first: `descriptors` `[K, 128]`, and `keypoints` `[K, 4]` of x
        and y in input pixels, the scale σ, and the angle in radians from x to y.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> image = torch.zeros(3, 65, 65, dtype=torch.uint8)
        >>> image[:, 28:37, 28:37] = 255
        >>> features.SIFT()([image])[0]["keypoints"][0, :2].round()
        tensor([32., 32.])
    """

    def __init__(
        self,
        detector: nn.Module | str = "dog",
        contrast: float | None = None,
        root: bool = False,
        upright: bool = False,
        upsample: bool = True,
        limit: int = 0,
    ) -> None:
        if isinstance(detector, str):
            if detector not in DETECTORS:
                raise InputError(f"There is no detector {detector!r}. Choose from {', '.join(DETECTORS)}.")
            detector = DETECTORS[detector]() if contrast is None else DETECTORS[detector](contrast)
        super().__init__(detector, SIFTDescriptor(root), upright, upsample, limit)
        self.contrast, self.root = contrast, root
