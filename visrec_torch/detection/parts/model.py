"""One class's mixture of roots and parts, and its scores."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch.detection.boxes import clipped
from visrec_torch.detection.parts.maps import CellMaps, lay_out, patch_rows, sheet
from visrec_torch.detection.parts.sketches import low_rank
from visrec_torch.tensors import convolve, hold, tile_rows


def _costs(deformation: Tensor, moves: Tensor) -> Tensor:
    """`[M, P, 2, moves]`, along x and y."""
    weights = deformation.unflatten(2, (2, 2))
    return weights[..., :1] * moves.square() + weights[..., 1:] * moves


def _best_move(scores: Tensor, costs: Tensor, axis: int) -> Tensor:
    """The best of neighbouring `[N, rows, columns, parts]` along an axis, less their `costs` `[moves, parts]`."""
    length = scores.shape[axis] - costs.shape[0] + 1
    best = scores.narrow(axis, 0, length) - costs[0]
    for move in range(1, costs.shape[0]):
        best.clamp_(min=scores.narrow(axis, move, length) - costs[move])
    return best


class PartModel(nn.Module):
    """M components in mirrored pairs, each a root and P parts.

    A window is a row of: image, component, level, row, column.

    Its row and column are those of its root's middle cell, which lies within the image.

    Args:
        roots: `[M, H, W, 32]`. Each is centred on cell (H // 2, W // 2), with zeros around it.
        sizes: each root's own height and width, in cells.
        parts: `[M, P, side, side, 32]`, on cells half as large.
        anchors: `[M, P, 2]`: the x and y of each part at rest, in its own cells from its root's corner.
        deformation: `[M, P, 4]`: the costs of dx², dx, dy² and dy, for a part that moves by (dx, dy).
        bias: `[M, 2]`: above half size, and from there down.
        regression: `[M, 2P + 3, 4]`: from `arrangement` to each edge's shift, in sizes of the window.
        zoom: the largest scale at which it looks, unless its detector has a `min_height`.
    """

    roots: Tensor
    parts: Tensor
    anchors: Tensor
    deformation: Tensor
    bias: Tensor
    regression: Tensor
    extents: Tensor
    basis: Tensor
    sketches: Tensor
    block_costs: Tensor
    penalties: Tensor
    taps: Tensor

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
        self.reach, self.side = 4, parts.shape[2]  # the furthest that a part moves, and its size, in its cells
        self.anchor_list: list[list[list[int]]] = anchors.tolist()
        hold(self, roots=roots, parts=parts, anchors=anchors, deformation=deformation, bias=bias, regression=regression)
        moves = torch.arange(-self.reach, self.reach + 1, device=roots.device)
        basis, sketches = low_rank(parts)
        # How many channels an estimate sees, and how far below the true score it may then lie.
        self.rank, self.doubt = basis.shape[1], 0.3
        # A sketch moves by blocks of two cells. Which moves a block stands for depends on its anchor's parity.
        middles = (moves[::2] + 0.5 - anchors[..., None] % 2).clamp(-self.reach, self.reach)
        derived = {
            "extents": torch.tensor(self.sizes, device=roots.device).flip(1),
            "penalties": _costs(deformation, moves),
            "block_costs": _costs(deformation, middles),
            "basis": basis,
            "sketches": sketches,
            "taps": parts.permute(0, 1, 4, 2, 3).flatten(1, 2)[:, :, None].contiguous(),
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)

    def _all_roots(self, cells: Tensor) -> Tensor:
        """`[N, M, rows, columns]` by the corners of `roots`. A filter for each row gives enough to fill the vectors."""
        count, height = self.roots.shape[0], self.roots.shape[1]
        sums = convolve(cells, self.roots.permute(1, 0, 3, 2).flatten(0, 1)[:, :, None]).permute(0, 2, 3, 1)
        sums, width = sums.contiguous(), sums.shape[2]
        shape = [sums.shape[0], sums.shape[1] - height + 1, width, height, count]
        strides = [sums.stride(0), sums.stride(1), height * count, sums.stride(1) + count, 1]
        return sums.as_strided(shape, strides).sum(3).permute(0, 3, 1, 2).contiguous()

    def _add_parts(self, total: Tensor, cells: Tensor, exact: bool) -> None:
        """Add each part at its best place, or else its sketch in its best block of 2 × 2 cells."""
        filters = (self.parts if exact else self.sketches[..., : self.rank]).flatten(0, 1).permute(0, 3, 1, 2)
        costs = (self.penalties if exact else self.block_costs).flatten(0, 1).permute(1, 2, 0).contiguous()
        parts, height, width, zoom = self.parts.shape[1], self.roots.shape[1], self.roots.shape[2], 2 if exact else 1
        cells, halo = F.pad(cells, [self.reach, self.reach + 2] * 2), self.side - 1
        rows = 2 * max(32, tile_rows(cells, 256 * cells.shape[0] * cells.shape[3]))
        strips, across = torch.jit.annotate(list[Tensor], []), cells
        for top in range(0, cells.shape[2] - halo - 1, rows):
            scores = convolve(cells[:, :, top : top + rows + halo], filters).permute(0, 2, 3, 1)
            if not exact:
                scores = scores[:, :-1:2].maximum(scores[:, 1::2])
                scores = scores[:, :, :-1:2].maximum(scores[:, :, 1::2])
            moved = _best_move(scores, costs[0], 2)
            across = torch.cat([across[:, 1 - costs.shape[1] :], moved], 1) if top > 0 else moved
            strips.append(_best_move(across, costs[1], 1))
        every = torch.cat(strips, 1)
        for component, size in enumerate(self.sizes):
            for part, anchor in enumerate(self.anchor_list[component]):
                top = anchor[1] * zoom // 2 + zoom * (height // 2 - size[0] // 2)
                left = anchor[0] * zoom // 2 + zoom * (width // 2 - size[1] // 2)
                own = every[:, top::zoom, left::zoom, component * parts + part]
                total[:, component].add_(own[:, : total.shape[2], : total.shape[3]])

    def scan(self, maps: CellMaps, skipped: int, exact: bool) -> tuple[Tensor, Tensor]:
        """Scores `[N, M, rows, columns]` for the levels after the `skipped`, and the places that `lay_out` gives.

        Unless `exact`, they are estimates, good for choosing windows. A place that is no window scores −∞.
        """
        height, width, room = self.roots.shape[1], self.roots.shape[2], self.reach // 2 + 1 if exact else 1
        layout = lay_out(maps, skipped, [height // 2 + room, width // 2 + room])
        scores = self._all_roots(sheet(maps.cells, maps.grids, layout, 1))
        if self.parts.shape[1] > 0 and (exact or self.rank > 0):
            cells = maps.cells if exact else maps.cells @ self.basis[:, : self.rank]
            self._add_parts(scores, sheet(cells, maps.grids, layout, 2), exact)
        places = layout[:, height // 2 :, width // 2 :][:, : scores.shape[2], : scores.shape[3]]
        limits = maps.grids[0, :, 2:].T[:, places[0]]
        bias = self.bias[:, (places[0] + maps.first >= maps.levels).long()]
        return bias.masked_fill_(((places[1:] < 0) | (places[1:] >= limits)).any(0), -float("inf")) + scores, places

    def corners(self, windows: Tensor) -> Tensor:
        """The x and y of each root's corner, in cells."""
        return windows[:, 3:].flip(1) - self.extents[windows[:, 1]] // 2

    def root_cells(self, maps: CellMaps, windows: Tensor) -> Tensor:
        """`[K, H, W, 32]`, as `roots` lie on them."""
        height, width = self.roots.shape[1], self.roots.shape[2]
        tops, lefts = windows[:, 3] - height // 2, windows[:, 4] - width // 2
        rows = patch_rows(maps.grids[0, windows[:, 2]], tops, lefts, height, width)
        return F.embedding(rows + maps.cells.shape[1] * windows[:, 0, None, None], maps.cells.flatten(0, 1))

    def part_rows(self, maps: CellMaps, windows: Tensor, places: Tensor, side: int) -> Tensor:
        """The table's rows `[K, P, side, side]` under squares whose corners are at `places` `[K, P, 2]`."""
        rows = patch_rows(maps.grids[1, windows[:, 2], None], places[..., 1], places[..., 0], side, side)
        return rows.add_(maps.cells.shape[1] * windows[:, 0, None, None, None])

    def rests(self, windows: Tensor) -> Tensor:
        """`[K, P, 2]`: where the parts' corners are before they move."""
        return 2 * self.corners(windows)[:, None] + self.anchors[windows[:, 1]]

    def forward(self, maps: CellMaps, windows: Tensor) -> tuple[Tensor, Tensor]:
        """The true scores of `windows` `[K, 5]`, and how far their parts move, as `[K, P, 2]`."""
        components, span, parts = windows[:, 1], 2 * self.reach + 1, self.parts.shape[1]
        tiles = windows.split(tile_rows(windows, 4 * self.roots[0].numel()))
        scores = torch.cat(
            [self.root_cells(maps, tile).mul_(self.roots.index_select(0, tile[:, 1])).sum([1, 2, 3]) for tile in tiles]
        )
        scores += self.bias[components, (windows[:, 2] + maps.first >= maps.levels).long()]
        if parts == 0 or len(windows) == 0:
            return scores, self.rests(windows)
        side, table, order = self.side + span - 1, maps.cells.flatten(0, 1), components.argsort(stable=True)
        sorted_windows = windows[order]
        rows = self.part_rows(maps, sorted_windows, self.rests(sorted_windows) - self.reach, side).permute(0, 2, 3, 1)
        counts: list[int] = components.bincount().tolist()
        found: list[Tensor] = []
        for component, own in enumerate(rows.split(counts)):
            for tile in own.split(tile_rows(table, 64 * parts * side * side)):
                if len(tile) > 0:  # one filter for each channel, which is quicker than one for each part
                    cells = table.index_select(0, tile.flatten()).view(-1, side, side, 32 * parts).permute(0, 3, 1, 2)
                    sums = convolve(cells, self.taps[component], 32 * parts).permute(0, 2, 3, 1)
                    found.append(sums.reshape(-1, span, span, parts, 32).sum(4))
        costs = self.penalties[components]
        responses = torch.cat(found)[order.argsort()].permute(0, 3, 1, 2)
        best, moves = (responses - costs[:, :, 1, :, None] - costs[:, :, 0, None]).flatten(2).max(2)
        return scores + best.sum(1), torch.stack([moves % span, moves // span], 2) - self.reach

    def root_boxes(self, maps: CellMaps, windows: Tensor) -> Tensor:
        """In input pixels, and not cut to the image."""
        corners = self.corners(windows)
        return torch.cat([corners, corners + self.extents[windows[:, 1]]], 1) * 8 / maps.scales[windows[:, 2]].tile([2])

    def part_boxes(self, maps: CellMaps, windows: Tensor, moves: Tensor) -> Tensor:
        corners = self.rests(windows) + moves
        return torch.cat([corners, corners + self.side], 2) * 4 / maps.scales[windows[:, 2], None].tile([2])

    def arrangement(self, maps: CellMaps, windows: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
        """The roots' boxes within the image, and `[K, 2P + 3]`: from there, the centres of root and parts; and a 1."""
        roots = self.root_boxes(maps, windows)
        boxes = clipped(roots, maps.size)
        every = torch.cat([roots[:, None], self.part_boxes(maps, windows, moves)], 1) - boxes[:, None]
        sizes = (boxes[:, None, 2:] - boxes[:, None, :2]).clamp(min=1.0)
        return boxes, F.pad(((every[..., :2] + every[..., 2:]) / 2 / sizes).flatten(1), [0, 1], value=1.0)

    def object_boxes(self, maps: CellMaps, windows: Tensor, moves: Tensor) -> Tensor:
        boxes, features = self.arrangement(maps, windows, moves)
        shifts = (features[:, :, None] * self.regression[windows[:, 1]]).sum(1).clamp(-0.4, 0.4)
        return boxes + shifts * (boxes[:, 2:] - boxes[:, :2]).tile([2])


def best_windows(scores: Tensor, places: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` best of a `scan` for each image and mirrored pair: scores `[N, pairs, count]`, and windows.

    Each pair has its own share, since the estimates of different pairs do not compare.
    """
    paired, area = scores.flatten(2).unflatten(1, [-1, 2]).flatten(2), places[0].numel()
    values, order = paired.topk(min(count, 2 * area))
    images = torch.arange(len(scores), device=scores.device)[:, None, None].expand_as(order)
    components = 2 * torch.arange(paired.shape[1], device=scores.device)[:, None] + order // area
    return values, torch.cat([images[None], components[None], places.flatten(1)[:, order % area]]).permute(1, 2, 3, 0)


def centred(roots: Sequence[Tensor]) -> Tensor:
    """Roots `[h, w, 32]` of any sizes, as `PartModel` takes them."""
    height, width = (max(root.shape[axis] for root in roots) for axis in (0, 1))
    stack = roots[0].new_zeros(len(roots), height, width, 32)
    for place, root in zip(stack, roots, strict=True):
        own_cells(place, root.shape[:2]).copy_(root)
    return stack


def own_cells(cells: Tensor, size: Sequence[int]) -> Tensor:
    """The middle of `[..., H, W, 32]` that a root of this size covers."""
    top, left = cells.shape[-3] // 2 - size[0] // 2, cells.shape[-2] // 2 - size[1] // 2
    return cells[..., top : top + size[0], left : left + size[1], :]


_MIRRORED_CHANNELS = [*range(9, -1, -1), *range(17, 9, -1), 18, *range(26, 18, -1), 29, 30, 27, 28, 31]


def mirrored_cells(cells: Tensor) -> Tensor:
    """`[..., h, w, 32]`, as they are in the mirror image."""
    return cells.flip(-2)[..., _MIRRORED_CHANNELS]
