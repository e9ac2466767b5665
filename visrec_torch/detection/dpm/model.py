"""One class's mixture of roots and parts, and its scores."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.tensors import convolve, hold, tile_rows
from visrec_torch.detection.dpm.feature_pyramid import FeaturePyramid, gather_canvas, pack_levels, steps_of, table_rows
from visrec_torch.detection.dpm.low_rank import low_rank
from visrec_torch.detection.dpm.part_scores import add_best_places, part_responses
from visrec_torch.detection.ops import clip_boxes
from visrec_torch.errors import InputError


def _deformation_costs(deformation: Tensor, displacements: Tensor) -> Tensor:
    """The deformation cost `[M, P, 2, displacements]` of each displacement along x and along y."""
    weights = deformation.unflatten(2, (2, 2))
    return weights[..., :1] * displacements.square() + weights[..., 1:] * displacements


class PartModel(nn.Module):
    """One class's mixture of M components in mirrored pairs, each a root filter and P deformable parts.

    Filters have the C channels of a `FeaturePyramid`: those of the features, and a constant.

    Args:
        roots: `[M, H, W, C]`. Each is centred on cell (H // 2, W // 2), with zeros around it.
        sizes: each root's own height and width, in cells.
        parts: `[M, P, side, side, C]`, on cells half as large.
        anchors: `[M, P, 2]`: the x and y of each part at rest, in its own cells from its root's corner.
        deformation: `[M, P, 4]`: the costs of dx², dx, dy² and dy, for a part that is displaced by (dx, dy).
        bias: `[M, 2]`: above half size, and from there down.
        regression: `[M, 2P + 3, 4]`: from `regression_features` to each edge's shift, in sizes of the window.
        zoom: the largest scale at which it looks, unless its detector has a `min_height`.

    Shape:
        A `FeaturePyramid` and windows `[K, 5]` to scores `[K]` and the parts' displacements `[K, P, 2]`. A window is
        its image, component, level, row and column. The last two are those of its root's middle cell.

    Example:
        >>> import torch, visrec_torch
        >>> car = visrec_torch.load("car")
        >>> pyramid = car.feature_pyramid([torch.zeros(1, 3, 96, 128, dtype=torch.uint8)], first=0, lasts=[0], levels=5)
        >>> scores, displacements = car.models[0](pyramid, torch.tensor([[0, 0, 0, 6, 8]]))
        >>> scores.shape, displacements.shape
        (torch.Size([1]), torch.Size([1, 8, 2]))
    """

    roots: Tensor
    parts: Tensor
    anchors: Tensor
    deformation: Tensor
    bias: Tensor
    regression: Tensor
    root_sizes: Tensor
    rests: Tensor
    basis: Tensor
    low_rank_parts: Tensor
    block_costs: Tensor
    displacement_costs: Tensor

    def __init__(
        self,
        roots: Tensor,
        sizes: Sequence[Sequence[int]],
        parts: Tensor,
        anchors: Tensor,
        deformation: Tensor,
        bias: Tensor,
        regression: Tensor,
        zoom: float = 1.0,
    ) -> None:
        super().__init__()
        self.sizes, self.zoom = [list(size) for size in sizes], float(zoom)
        self.max_displacement, self.side = 4, parts.shape[2]  # both in the parts' cells
        if parts.shape[4:] != roots.shape[3:] or parts.shape[2] != parts.shape[3]:
            raise InputError(f"Parts must be square, with the roots' channels, and not {list(parts.shape[2:])}.")
        hold(self, roots=roots, parts=parts, anchors=anchors, deformation=deformation, bias=bias, regression=regression)
        displacements = torch.arange(-self.max_displacement, self.max_displacement + 1, device=roots.device)
        basis, low_rank_parts = low_rank(parts)
        # How many channels an estimate sees, and how far below the true score it may then lie.
        self.rank, self.pruning_margin = basis.shape[1], 0.3
        # An estimate moves by blocks of two cells. Which displacements a block stands for follows its anchor's parity.
        middles = (displacements[::2] + 0.5 - anchors[..., None] % 2).clamp(
            -self.max_displacement, self.max_displacement
        )
        root_sizes = torch.tensor(self.sizes, device=roots.device).flip(1)
        insets = root_sizes.new_tensor([roots.shape[2] // 2, roots.shape[1] // 2]) - root_sizes // 2
        derived = {
            "root_sizes": root_sizes,
            "rests": (anchors + 2 * insets[:, None]).flatten(0, 1),  # the anchors, from the corner of `roots`
            "displacement_costs": _deformation_costs(deformation, displacements),
            "block_costs": _deformation_costs(deformation, middles),
            "basis": basis,
            "low_rank_parts": low_rank_parts,
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)

    def _all_roots(self, cells: Tensor) -> Tensor:
        """Root scores `[N, M, rows, columns]`. Each row of a root is a filter, since a CPU is slow with few of them."""
        count, height = self.roots.shape[0], self.roots.shape[1]
        sums = convolve(cells, self.roots.permute(1, 0, 3, 2).flatten(0, 1)[:, :, None]).permute(0, 2, 3, 1)
        sums, width = sums.contiguous(), sums.shape[2]
        shape = [sums.shape[0], sums.shape[1] - height + 1, width, height, count]
        strides = [sums.stride(0), sums.stride(1), height * count, sums.stride(1) + count, 1]
        return sums.as_strided(shape, strides).sum(3).permute(0, 3, 1, 2).contiguous()

    def _add_parts(self, total: Tensor, cells: Tensor, exact: bool) -> None:
        """Add each part at its best displacement or, to estimate, in its best 2 × 2 block."""
        filters = (self.parts if exact else self.low_rank_parts[..., : self.rank]).flatten(0, 1)
        costs = (self.displacement_costs if exact else self.block_costs).flatten(0, 1).permute(1, 2, 0).contiguous()
        add_best_places(
            total, cells, filters, costs, self.rests if exact else self.rests // 2, self.max_displacement, exact
        )

    def scan(self, pyramid: FeaturePyramid, skipped: int, exact: bool) -> tuple[Tensor, Tensor]:
        """Scores `[N, M, rows, columns]` for the levels after the `skipped`, and the places that `pack_levels` gives.

        Unless `exact`, they are estimates, good for choosing windows. A place that is no window scores −∞.
        """
        height = self.roots.shape[1]
        width = self.roots.shape[2]
        room = self.max_displacement // 2 + 1 if exact else 1
        layout = pack_levels(pyramid.shapes, skipped, [height // 2 + room, width // 2 + room], pyramid.cells.device)
        scores = self._all_roots(gather_canvas(pyramid.cells, pyramid.grids, layout, 1))
        if self.parts.shape[1] > 0 and (exact or self.rank > 0):
            cells = pyramid.cells if exact else pyramid.cells @ self.basis[:, : self.rank]
            self._add_parts(scores, gather_canvas(cells, pyramid.grids, layout, 2), exact)
        places = layout[..., height // 2 :, width // 2 :][..., : scores.shape[2], : scores.shape[3]]
        limits = pyramid.grids[0, :, 2:].T[:, places[0]]
        is_outside = ((places[1:] < 0) | (places[1:] >= limits)).any(0)
        bias = self.level_biases(pyramid)[:, places[0]].masked_fill_(is_outside, -float("inf"))
        return scores.add_(bias.transpose(0, 1)), places

    def level_biases(self, pyramid: FeaturePyramid) -> Tensor:
        """`[M, L]`."""
        return torch.where(steps_of(pyramid) >= pyramid.levels, self.bias[:, 1:], self.bias[:, :1])

    def corners(self, windows: Tensor) -> Tensor:
        """The x and y of each root's corner, in cells."""
        return windows[:, 3:].flip(1) - self.root_sizes[windows[:, 1]] // 2

    def root_cells(self, pyramid: FeaturePyramid, windows: Tensor) -> Tensor:
        """`[K, H, W, C]`, as `roots` lie on them."""
        height, width = self.roots.shape[1], self.roots.shape[2]
        tops, lefts = windows[:, 3] - height // 2, windows[:, 4] - width // 2
        rows = table_rows(pyramid.grids[0, windows[:, 2]], tops, lefts, height, width)
        return F.embedding(rows + pyramid.cells.shape[1] * windows[:, 0, None, None], pyramid.cells.flatten(0, 1))

    def anchor_positions(self, windows: Tensor) -> Tensor:
        """`[K, P, 2]`: where the parts' corners are before they move."""
        return 2 * self.corners(windows)[:, None] + self.anchors[windows[:, 1]]

    def forward(self, pyramid: FeaturePyramid, windows: Tensor) -> tuple[Tensor, Tensor]:
        """The exact scores of `windows` `[K, 5]`, and their parts' displacements `[K, P, 2]`."""
        components = windows[:, 1]
        span = 2 * self.max_displacement + 1
        parts = self.parts.shape[1]
        tiles = windows.split(tile_rows(windows, 4 * self.roots[0].numel()))
        scores = torch.cat(
            [
                self.root_cells(pyramid, tile).mul_(self.roots.index_select(0, tile[:, 1])).sum([1, 2, 3])
                for tile in tiles
            ]
        )
        scores += self.level_biases(pyramid)[components, windows[:, 2]]
        if parts == 0 or len(windows) == 0:
            return scores, self.anchor_positions(windows)
        corners = self.anchor_positions(windows) - self.max_displacement
        responses = part_responses(pyramid, windows, corners, self.parts, span)
        costs = self.displacement_costs[components]
        best, places = (responses - costs[:, :, 1, :, None] - costs[:, :, 0, None]).flatten(2).max(2)
        return scores + best.sum(1), torch.stack([places % span, places // span], 2) - self.max_displacement

    def root_boxes(self, pyramid: FeaturePyramid, windows: Tensor) -> Tensor:
        """In input pixels, and not cut to the image."""
        corners = self.corners(windows)
        in_cells = torch.cat([corners, corners + self.root_sizes[windows[:, 1]]], 1)
        return in_cells * pyramid.stride / pyramid.scales[windows[:, 2]].tile([2])

    def part_boxes(self, pyramid: FeaturePyramid, windows: Tensor, displacements: Tensor) -> Tensor:
        corners = self.anchor_positions(windows) + displacements
        in_cells = torch.cat([corners, corners + self.side], 2)
        return in_cells * (pyramid.stride / 2) / pyramid.scales[windows[:, 2], None].tile([2])

    def regression_features(
        self, pyramid: FeaturePyramid, windows: Tensor, displacements: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The roots' boxes within the image, and `[K, 2P + 3]`: from there, the centres of root and parts; and a 1."""
        roots = self.root_boxes(pyramid, windows)
        boxes = clip_boxes(roots, pyramid.size[windows[:, 0] % len(pyramid.size)])
        offsets = torch.cat([roots[:, None], self.part_boxes(pyramid, windows, displacements)], 1) - boxes[:, None]
        sizes = (boxes[:, None, 2:] - boxes[:, None, :2]).clamp(min=1.0)
        return boxes, F.pad(((offsets[..., :2] + offsets[..., 2:]) / 2 / sizes).flatten(1), [0, 1], value=1.0)

    def object_boxes(self, pyramid: FeaturePyramid, windows: Tensor, displacements: Tensor) -> Tensor:
        """The detections' boxes, after bounding-box regression."""
        boxes, features = self.regression_features(pyramid, windows, displacements)
        # The bound keeps a wild arrangement of parts from turning a box inside out.
        shifts = (features[:, :, None] * self.regression[windows[:, 1]]).sum(1).clamp(-0.4, 0.4)
        return boxes + shifts * (boxes[:, 2:] - boxes[:, :2]).tile([2])


def best_windows(scores: Tensor, places: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` best of a `scan` for each image and mirrored pair: scores `[N, pairs, count]`, and windows.

    Each pair has its own share, since the estimates of different pairs do not compare.
    """
    paired = scores.flatten(2).unflatten(1, [-1, 2]).flatten(2)
    area = places[0, 0].numel()
    values, order = paired.topk(min(count, 2 * area))
    images = torch.arange(len(scores), device=scores.device)[:, None, None].expand_as(order)
    components = 2 * torch.arange(paired.shape[1], device=scores.device)[:, None] + order // area
    chosen = places.flatten(2)[:, images % places.shape[1], order % area]
    return values, torch.cat([images[None], components[None], chosen]).permute(1, 2, 3, 0)


def stack_roots(roots: Sequence[Tensor]) -> Tensor:
    """Roots `[h, w, C]` of any sizes, as `PartModel` takes them."""
    height, width = (max(root.shape[axis] for root in roots) for axis in (0, 1))
    stack = roots[0].new_zeros(len(roots), height, width, roots[0].shape[2])
    for place, root in zip(stack, roots, strict=True):
        root_region(place, root.shape[:2]).copy_(root)
    return stack


def root_region(cells: Tensor, size: Sequence[int]) -> Tensor:
    """The middle of `[..., H, W, C]` that a root of this size covers."""
    top = cells.shape[-3] // 2 - size[0] // 2
    left = cells.shape[-2] // 2 - size[1] // 2
    return cells[..., top : top + size[0], left : left + size[1], :]
