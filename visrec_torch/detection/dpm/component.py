"""A component as its SVM sees it: one vector of weights, for the examples of both of its mirror images.

An example is the root's cells, the parts' cells, each part's displacement as −(dx², dx, dy², dy), and a 1 if its level
is half size or smaller. `mirrored_channels` is as for `mirrored_cells`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.detection.dpm.feature_pyramid import FeaturePyramid, mirrored_cells, steps_of
from visrec_torch.detection.dpm.model import PartModel, root_region, stack_roots
from visrec_torch.detection.dpm.part_scores import part_rows
from visrec_torch.detection.linear_svm import fit_linear_svm

PART_SIDE = 6  # cells, as in the paper
_DISPLACEMENT_SCALE = 0.25  # smaller features need larger weights, so the SVM regularises these more than the filters
_MIN_DEFORMATION = 0.002  # the least cost of a squared displacement, which keeps a part from floating freely
_NEVER = -100.0  # a bias that no window makes up for


@dataclass
class Component:
    """One row of each of `PartModel`'s tensors, with a root of its own size."""

    root: Tensor
    parts: Tensor
    anchors: Tensor
    deformation: Tensor
    bias: Tensor

    @classmethod
    def untrained(cls, height: int, width: int, channels: int, device: torch.device) -> "Component":
        """A root of zeros, with no parts."""
        root = torch.zeros(height, width, channels, device=device)
        parts = root.new_zeros(0, PART_SIDE, PART_SIDE, channels)
        anchors = root.new_zeros(0, 2).long()
        return cls(root, parts, anchors, root.new_zeros(0, 4), root.new_zeros(2))

    @property
    def width(self) -> int:
        """The number of values in an example."""
        return self.root.numel() + self.parts.numel() + self.deformation.numel() + 1

    def mirrored(self, mirrored_channels: list[int]) -> "Component":
        x, y = self.anchors.T
        return Component(
            mirrored_cells(self.root, mirrored_channels),
            mirrored_cells(self.parts, mirrored_channels),
            torch.stack([2 * self.root.shape[1] - PART_SIDE - x, y], 1),
            self.deformation * self.deformation.new_tensor([1, -1, 1, 1]),
            self.bias,
        )

    def with_parts(self, count: int) -> "Component":
        """Place parts greedily where the root's positive weights have most energy. They start as the root is there."""
        fine = F.interpolate(self.root.permute(2, 0, 1)[None], scale_factor=2, mode="bicubic")[0].permute(1, 2, 0)
        energy = fine[..., :-1].clamp(min=0).square().sum(2)
        places = torch.cartesian_prod(*(torch.arange(n - PART_SIDE + 1, device=fine.device) for n in energy.shape))
        cells = torch.cartesian_prod(*(torch.arange(n, device=fine.device) for n in energy.shape))
        covers = ((cells >= places[:, None]) & (cells < places[:, None] + PART_SIDE)).all(2).float()
        chosen = places.new_full([count], -1)
        for turn in range(5 * count):  # each part in turn moves to where the others leave most
            chosen[turn % count] = -1
            # A part leaves a twentieth of what it covers, so that parts still spread out once all is covered.
            remaining = energy.flatten() * 0.05 ** covers[chosen[chosen >= 0]].sum(0)
            chosen[turn % count] = (covers @ remaining).argmax()
        parts = fine.unfold(0, PART_SIDE, 1).unfold(1, PART_SIDE, 1).flatten(0, 1)[chosen].permute(0, 2, 3, 1)
        deformation = fine.new_tensor([0.01, 0, 0.01, 0]).repeat(count, 1)
        # The parts repeat the root on four times the cells, so both shrink to keep the scores' scale.
        return replace(
            self, root=self.root / 2, parts=parts / 5, anchors=places[chosen].flip(1), deformation=deformation
        )

    def fitted(self, examples: Tensor, costs: Tensor) -> tuple["Component", Tensor]:
        """The latent SVM's convex step: new weights for fixed examples, and the scores that those then have."""
        weights, bias = fit_linear_svm(examples, costs, tolerance=1e-2)
        sizes = [self.root.numel(), self.parts.numel(), self.deformation.numel(), 1]
        root, parts, deformation, octave_bias = weights.split(sizes)
        # A displacement must cost something. The bias makes up for what that takes from the mean example.
        unconstrained = deformation.clone()
        deformation[::2] = deformation[::2].clamp(min=_MIN_DEFORMATION / _DISPLACEMENT_SCALE)
        bias = bias - examples[:, -1 - len(deformation) : -1].float().mean(0) @ (deformation - unconstrained)
        component = Component(
            root.view_as(self.root),
            parts.view_as(self.parts),
            self.anchors,
            _DISPLACEMENT_SCALE * deformation.view(-1, 4),
            torch.cat([bias[None], bias + octave_bias]),
        )
        return component, torch.cat([rows.float() @ weights for rows in examples.split(256)]) + bias


def assemble(
    components: Sequence[Component], regression: Tensor, zoom: float, mirrored_channels: list[int], mirror: bool = True
) -> PartModel:
    """Each component, followed by its mirror image. Without `mirror`, those score too low ever to be chosen."""
    both = [side for component in components for side in (component, component.mirrored(mirrored_channels))]
    parts, anchors, deformation, bias = (
        torch.stack([getattr(side, name) for side in both]) for name in ("parts", "anchors", "deformation", "bias")
    )
    if not mirror:
        bias[1::2] = _NEVER
    roots = stack_roots([side.root for side in both])
    sizes = [side.root.shape[:2] for side in both]
    return PartModel(roots, sizes, parts, anchors, deformation, bias, regression, zoom)


def extract_examples(
    model: PartModel, pyramid: FeaturePyramid, windows: Tensor, displacements: Tensor, mirrored_channels: list[int]
) -> list[tuple[Tensor, Tensor]]:
    """For each mirrored pair of an `assemble`d model: which windows are its own, and those as float16 examples."""
    roots = model.root_cells(pyramid, windows).half()
    covered = part_rows(pyramid, windows, model.anchor_positions(windows) + displacements, PART_SIDE)
    parts = F.embedding(covered, pyramid.cells.flatten(0, 1)).half()
    is_mirrored = windows[:, 1] % 2 == 1
    parts[is_mirrored] = mirrored_cells(parts[is_mirrored], mirrored_channels)
    dx, dy = displacements.unbind(2)
    displacements = torch.stack([torch.where(is_mirrored[:, None], -dx, dx), dy], 2)
    deformation = (-_DISPLACEMENT_SCALE * torch.stack([displacements.square(), displacements], 3)).half()
    is_coarse = steps_of(pyramid)[windows[:, 2:3]] >= pyramid.levels
    after_root = torch.cat([parts.flatten(1), deformation.flatten(1), is_coarse.half()], 1)
    examples = []
    for pair, size in enumerate(model.sizes[::2]):
        rows = (windows[:, 1] // 2 == pair).nonzero()[:, 0]
        cells = root_region(roots, size)[rows]
        cells[is_mirrored[rows]] = mirrored_cells(cells[is_mirrored[rows]], mirrored_channels)
        examples.append((rows, torch.cat([cells.flatten(1), after_root[rows]], 1)))
    return examples


def align_orientations(examples: Tensor, shape: torch.Size, mirrored_channels: list[int]) -> Tensor:
    """Examples of a root alone, each mirrored or not so that all face one way.

    It starts from the main axis of the differences from their mirror images, and goes on as 2-means does.
    """
    cells = examples[:, :-1].float().unflatten(1, shape)
    mirrors = mirrored_cells(cells, mirrored_channels)
    differences = (cells - mirrors).flatten(1)
    sides = differences @ torch.linalg.eigh(differences.T @ differences).eigenvectors[:, -1]
    for _ in range(10):
        sides = differences @ (sides.sign() @ differences) - sides.sign() * differences.square().sum(1) / 2
    aligned = torch.where(sides[:, None, None, None] > 0, cells, mirrors)
    return torch.cat([aligned.flatten(1).half(), examples[:, -1:]], 1)
