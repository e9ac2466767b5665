"""Templates on one feature map, which score every window of a pyramid."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.fusing import fuses
from visrec_torch._utils.tensors import tile_rows
from visrec_torch.detection.feature_map import FeatureMap, as_feature_map, border_cells
from visrec_torch.detection.pyramid import Pyramid, whole_windows
from visrec_torch.detection.rigid.templates import Template
from visrec_torch.features.hog import HOG


class Bank(nn.Module):
    """Templates on one feature map, which score every window of an image pyramid.

    This is the form of every `Detector`'s scorer. Each has a `stride`, a `padding`, and for each template a row of
    `windows` (height, width), of `boxes` and of `labels`. `box_list` and `label_list` hold the last two for loops in
    Python, which must not wait for a GPU.

    Args:
        features: a `FeatureMap`.
        templates: with filters on that map's channels.

    Shape:
        A `Pyramid` to scores `[N, templates, rows, columns]`. Window (row, column) begins at the canvas's pixel stride
        · (row + 1, column + 1). One that is not within one level scores −∞.

    Example:
        >>> import torch
        >>> from visrec_torch import detection, features
        >>> from visrec_torch.detection.pyramid import build_pyramid
        >>> template = detection.LinearTemplate(torch.ones(1, 31, 4, 2), torch.zeros(()), (32, 16), (0, 0, 16, 32), 0)
        >>> pyramid = build_pyramid(torch.zeros(1, 3, 64, 64, dtype=torch.uint8), scales=[1.0], pad=8)
        >>> detection.Bank(features.HOG(), [template])(pyramid).shape
        torch.Size([1, 1, 8, 8])
    """

    boxes: Tensor
    labels: Tensor

    def __init__(self, features: FeatureMap, templates: Iterable[Template]) -> None:
        super().__init__()
        templates = list(templates)
        device = templates[0].bias.device
        self.features = as_feature_map(features)
        self.templates = nn.ModuleList(templates)
        self.stride, self.padding = int(features.stride), int(features.padding)
        border = border_cells(features, device)
        # Maps begin one cell in from the edge, as HOG's does. These cells are added to any other, or cut from it.
        self.edge_cells = (border - 2) // 2
        inset = 1.5 if border % 2 else 1.0  # cells that lie between those of the pixel grid begin half a cell later
        self.halo = max(0, math.ceil(self.padding / self.stride - inset))  # further cells of context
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

    def runs_fused(self, canvas: Tensor) -> bool:
        """Fused loops go through an image row by row, and so need no strips."""
        if not torch.jit.is_scripting():
            return isinstance(self.features, HOG) and fuses(canvas, dtype=torch.uint8)
        return False

    def maps(self, canvas: Tensor) -> Tensor:
        """`aligned_features`, computed in strips that stay in the CPU's cache."""
        stride = self.stride
        canvas = canvas[:, :, : canvas.shape[2] // stride * stride, : canvas.shape[3] // stride * stride]
        if self.runs_fused(canvas):
            return self.aligned_features(canvas)
        strip_rows = max(32, tile_rows(canvas, 8 * canvas.shape[0] * canvas.shape[3] * stride))
        strips: list[Tensor] = []
        for top in range(0, canvas.shape[2] // stride - 3, strip_rows):
            above, bottom = min(top, self.halo), top + strip_rows + self.halo + 3  # Haar's border is three cells
            strip = self.aligned_features(canvas[:, :, (top - above) * stride : bottom * stride])
            strips.append(strip[:, :, above : above + strip_rows].permute(0, 2, 3, 1))
        return (strips[0] if len(strips) == 1 else torch.cat(strips, 1)).permute(0, 3, 1, 2)

    def score(self, pyramid: Pyramid, maps: Tensor) -> Tensor:
        """As `forward`, from the pyramid's `maps`."""
        shape = [size // self.stride - 2 for size in pyramid.canvas.shape[2:]]
        scores = maps.new_full([maps.shape[0], len(self.windows), shape[0], shape[1]], -float("inf"))
        strip_rows = max(64, tile_rows(maps, 64 * maps.shape[0] * maps.shape[3]))
        for number, template in enumerate(self.templates):
            height = self.filter_shapes[number][0]
            width = self.filter_shapes[number][1]
            whole = whole_windows(pyramid, self.stride, self.windows[number][0], self.windows[number][1], shape)
            for top in range(0, maps.shape[2] - height + 1 if maps.shape[3] >= width else 0, strip_rows):
                strip = template(maps[:, :, top : top + strip_rows + height - 1], whole[:, top:])
                scores[:, number, top : top + strip.shape[1], : strip.shape[2]] = strip
            scores[:, number].masked_fill_(~whole, -float("inf"))
        return scores

    def forward(self, pyramid: Pyramid) -> Tensor:
        return self.score(pyramid, self.maps(pyramid.canvas))
