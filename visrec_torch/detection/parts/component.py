"""A component as its SVM sees it: one vector of weights, for the examples of both of its mirror images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.detection.learners import fit_linear
from visrec_torch.detection.parts.maps import CellMaps
from visrec_torch.detection.parts.model import PartModel, centred, mirrored_cells, own_cells

SIDE = 6  # of a part, in its cells
_MOVE_SCALE = 0.25  # of the deformation features: it regularises their weights more than the filters'
_LEAST_COST = 0.002  # of a squared move


@dataclass
class Component:
    """One row of each of `PartModel`'s tensors, with a root of its own size."""

    root: Tensor
    parts: Tensor
    anchors: Tensor
    deformation: Tensor
    bias: Tensor

    @classmethod
    def blank(cls, height: int, width: int, device: torch.device) -> "Component":
        root = torch.zeros(height, width, 32, device=device)
        none = root.new_zeros
        return cls(root, none(0, SIDE, SIDE, 32), none(0, 2).long(), none(0, 4), none(2))

    @property
    def width(self) -> int:
        """Of an example."""
        return self.root.numel() + self.parts.numel() + self.deformation.numel() + 1

    def mirrored(self) -> "Component":
        x, y = self.anchors.T
        return Component(
            mirrored_cells(self.root),
            mirrored_cells(self.parts),
            torch.stack([2 * self.root.shape[1] - SIDE - x, y], 1),
            self.deformation * self.deformation.new_tensor([1, -1, 1, 1]),
            self.bias,
        )

    def with_parts(self, count: int) -> "Component":
        """Parts where the root's positive weights are strongest. They start as what the root has there."""
        fine = F.interpolate(self.root.permute(2, 0, 1)[None], scale_factor=2, mode="bicubic")[0].permute(1, 2, 0)
        energy = fine[..., :31].clamp(min=0).square().sum(2)
        places = torch.cartesian_prod(*(torch.arange(n - SIDE + 1, device=fine.device) for n in energy.shape))
        cells = torch.cartesian_prod(*(torch.arange(n, device=fine.device) for n in energy.shape))
        covers = ((cells >= places[:, None]) & (cells < places[:, None] + SIDE)).all(2).float()
        chosen = places.new_full([count], -1)
        for turn in range(5 * count):  # each in turn moves to where the others leave most
            chosen[turn % count] = -1
            left = energy.flatten() * 0.05 ** covers[chosen[chosen >= 0]].sum(0)
            chosen[turn % count] = (covers @ left).argmax()
        parts = fine.unfold(0, SIDE, 1).unfold(1, SIDE, 1).flatten(0, 1)[chosen].permute(0, 2, 3, 1)
        deformation = fine.new_tensor([0.01, 0, 0.01, 0]).repeat(count, 1)
        return replace(
            self, root=self.root / 2, parts=parts / 5, anchors=places[chosen].flip(1), deformation=deformation
        )

    def fitted(self, examples: Tensor, costs: Tensor) -> tuple["Component", Tensor]:
        """With the weights of an SVM, and the scores that it gives its examples."""
        weights, bias = fit_linear(examples, costs, 1e-2)
        root, parts, moving, octave = weights.split(
            [self.root.numel(), self.parts.numel(), self.deformation.numel(), 1]
        )
        # A move must cost something. The bias makes up for what that takes from the usual example.
        free = moving.clone()
        moving[::2] = moving[::2].clamp(min=_LEAST_COST / _MOVE_SCALE)
        bias = bias - examples[:, -1 - len(moving) : -1].float().mean(0) @ (moving - free)
        deformation, biases = _MOVE_SCALE * moving.view(-1, 4), torch.cat([bias[None], bias + octave])
        scores = torch.cat([rows.float() @ weights for rows in examples.split(256)]) + bias
        return Component(root.view_as(self.root), parts.view_as(self.parts), self.anchors, deformation, biases), scores


def assemble(components: Sequence[Component], regression: Tensor, zoom: float, mirror: bool = True) -> PartModel:
    """Each component, followed by its mirror image. Without `mirror`, those score too low ever to be chosen."""
    both = [side for component in components for side in (component, component.mirrored())]
    parts, anchors, deformation, bias = (
        torch.stack([getattr(side, name) for side in both]) for name in ("parts", "anchors", "deformation", "bias")
    )
    if not mirror:
        bias[1::2] = -100.0
    roots, sizes = centred([side.root for side in both]), [side.root.shape[:2] for side in both]
    return PartModel(roots, sizes, parts, anchors, deformation, bias, regression, zoom)


def describe(model: PartModel, maps: CellMaps, windows: Tensor, moves: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For each mirrored pair of an `assemble`d model: which windows are its own, and those as float16 examples."""
    roots = model.root_cells(maps, windows).half()
    parts = F.embedding(model.part_rows(maps, windows, model.rests(windows) + moves, SIDE), maps.cells.flatten(0, 1))
    parts, flipped = parts.half(), windows[:, 1] % 2 == 1
    parts[flipped] = mirrored_cells(parts[flipped])
    moves = torch.stack([torch.where(flipped[:, None], -moves[..., 0], moves[..., 0]), moves[..., 1]], 2)
    moving = (-_MOVE_SCALE * torch.stack([moves.square(), moves], 3)).half().flatten(1)
    rest = torch.cat([parts.flatten(1), moving, (windows[:, 2:3] + maps.first >= maps.levels).half()], 1)
    described = []
    for pair, size in enumerate(model.sizes[::2]):
        rows = (windows[:, 1] // 2 == pair).nonzero()[:, 0]
        own = own_cells(roots, size)[rows]
        own[flipped[rows]] = mirrored_cells(own[flipped[rows]])
        described.append((rows, torch.cat([own.flatten(1), rest[rows]], 1)))
    return described


def face_one_way(examples: Tensor, shape: torch.Size) -> Tensor:
    """Examples of a root alone, each mirrored or not so that they are most alike."""
    cells = examples[:, :-1].float().unflatten(1, shape)
    mirrors = mirrored_cells(cells)
    differences = (cells - mirrors).flatten(1)
    sides = differences @ torch.linalg.eigh(differences.T @ differences).eigenvectors[:, -1]
    for _ in range(10):
        sides = differences @ (sides.sign() @ differences) - sides.sign() * differences.square().sum(1) / 2
    return torch.cat(
        [torch.where(sides[:, None, None, None] > 0, cells, mirrors).flatten(1).half(), examples[:, -1:]], 1
    )
