"""Templates on one feature map, which score every window of a pyramid."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.tensors import tile_rows
from visrec_torch.detection.feature_map import FeatureMap, as_feature_map, border_cells
from visrec_torch.detection.pyramid import Pyramid, whole_windows
from visrec_torch.detection.rigid.templates import Template


class Bank(nn.Module):
    """Scores every window of a pyramid with each of its templates."""

    boxes: Tensor
    labels: Tensor

    def __init__(self, features: FeatureMap, templates: Iterable[Template]) -> None:
        super().__init__()
        templates = list(templates)
        device = templates[0].bias.device
        self.features, self.templates = as_feature_map(features), nn.ModuleList(templates)
        self.stride, self.padding = int(features.stride), int(features.padding)
        # Maps begin one cell in from the edge, as HOG's does. These cells are added to any other, or cut from it.
        self.edge_cells = (border_cells(features, device) - 2) // 2
        self.halo = max(0, -(-self.padding // self.stride) - 1)  # cells of context beyond that first one
        self.windows = [template.window for template in templates]
        self.filter_shapes = [list(template.filters.shape[2:]) for template in templates]
        self.box_list = [template.box for template in templates]
        self.label_list = [template.label for template in templates]
        self.register_buffer("boxes", torch.tensor(self.box_list, device=device), persistent=False)
        self.register_buffer("labels", torch.tensor(self.label_list, device=device), persistent=False)

    def aligned_features(self, batch: Tensor) -> Tensor:
        """The feature map of `[N, 3, H, W]`, in which the window at cell (0, 0) begins one stride from the corner."""
        maps = self.features(batch)
        return F.pad(maps, [self.edge_cells] * 4) if self.edge_cells != 0 else maps

    def maps(self, canvas: Tensor) -> Tensor:
        """`aligned_features`, computed in strips that stay in the CPU's cache."""
        stride = self.stride
        canvas = canvas[:, :, : canvas.shape[2] // stride * stride, : canvas.shape[3] // stride * stride]
        strip_rows = max(32, tile_rows(canvas, 8 * canvas.shape[0] * canvas.shape[3] * stride))
        strips: list[Tensor] = []
        for top in range(0, canvas.shape[2] // stride - 3, strip_rows):
            above, bottom = min(top, self.halo), top + strip_rows + self.halo + 3  # Haar's border is three cells
            strip = self.aligned_features(canvas[:, :, (top - above) * stride : bottom * stride])
            strips.append(strip[:, :, above : above + strip_rows].permute(0, 2, 3, 1))
        return torch.cat(strips, 1).permute(0, 3, 1, 2)

    def score(self, pyramid: Pyramid, maps: Tensor) -> Tensor:
        """As `forward`, from the pyramid's `maps`."""
        shape = [size // self.stride - 2 for size in pyramid.canvas.shape[2:]]
        scores = maps.new_full([maps.shape[0], len(self.windows), shape[0], shape[1]], -float("inf"))
        strip_rows = max(64, tile_rows(maps, 64 * maps.shape[0] * maps.shape[3]))
        for number, template in enumerate(self.templates):
            height, width = self.filter_shapes[number][0], self.filter_shapes[number][1]
            for top in range(0, maps.shape[2] - height + 1 if maps.shape[3] >= width else 0, strip_rows):
                strip = template(maps[:, :, top : top + strip_rows + height - 1])
                scores[:, number, top : top + strip.shape[1], : strip.shape[2]] = strip
            whole = whole_windows(pyramid, self.stride, self.windows[number][0], self.windows[number][1], shape)
            scores[:, number].masked_fill_(~whole, -float("inf"))
        return scores

    def forward(self, pyramid: Pyramid) -> Tensor:
        return self.score(pyramid, self.maps(pyramid.canvas))
