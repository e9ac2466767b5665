"""A frozen network from timm, as a detector's feature map."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.tensors import tile_rows
from visrec_torch.errors import InputError
from visrec_torch.features.backbone import fetching, hold_pixel_statistics, timm_with
from visrec_torch.features.images import Images, same_size

# Attention costs the square of the cells, so a larger map is made from tiles. DINOv2 trained on up to 37 × 37 cells.
WHOLE_MAP_CELLS = 1700


def _tile_spans(length: int, is_whole: bool) -> list[tuple[int, int, int, int]]:
    """Along one axis, each tile's start and end, and those of the part that is kept. It overlaps by two cells."""
    count = 1 if is_whole else (length + 31) // 32
    core = (length + count - 1) // count
    size = min(length, core + 4)
    starts = [min(max(0, number * core - 2), length - size) for number in range(count)]
    return [
        (start, start + size, number * core - start, min(length, (number + 1) * core) - start)
        for number, start in enumerate(starts)
    ]


class _TransformerLayers(nn.Module):
    """The patches after half, three quarters and all of the blocks. Early ones place edges; late ones know classes."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.depths = sorted({max(1, len(network.blocks) * quarters // 4) for quarters in (2, 3, 4)})
        self.stride = int(network.patch_embed.patch_size[0])
        self.channels = len(self.depths) * int(network.embed_dim)
        self.whole_cells = WHOLE_MAP_CELLS

    def _of_tiles(self, pixels: Tensor) -> Tensor:
        tokens = self.network.norm_pre(self.network._pos_embed(self.network.patch_embed(pixels)))
        layers: list[Tensor] = []
        for number, block in enumerate(self.network.blocks):
            tokens = block(tokens)
            if number + 1 in self.depths:
                layers.append(self.network.norm(tokens) if number + 1 == self.depths[-1] else tokens)
        cells = torch.cat([F.normalize(layer[:, self.network.num_prefix_tokens :], dim=2) for layer in layers], 2)
        return cells.unflatten(1, [pixels.shape[2] // self.stride, -1])

    def forward(self, pixels: Tensor) -> Tensor:
        stride = self.stride
        rows, columns = pixels.shape[2] // stride, pixels.shape[3] // stride
        is_whole = rows * columns <= self.whole_cells
        across = _tile_spans(columns, is_whole)
        strips: list[Tensor] = []
        for top, bottom, first, last in _tile_spans(rows, is_whole):
            strip = pixels[:, :, stride * top : stride * bottom]
            tiles = torch.cat([strip[..., stride * span[0] : stride * span[1]] for span in across])
            maps = torch.cat([self._of_tiles(some) for some in tiles.split(tile_rows(tiles, 4 * tiles[0].numel()))])
            kept = [tile[:, first:last, span[2] : span[3]] for tile, span in zip(maps.split(len(pixels)), across)]  # noqa: B905
            strips.append(torch.cat(kept, 2))
        return torch.cat(strips, 1).permute(0, 3, 1, 2)


class _ConvolutionLayers(nn.Module):
    """The stages with strides of 8, 16 and 32 pixels, on the grid of the middle one."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)
        fine, middle, coarse = network.feature_info.channels()
        self.stride, self.channels = 16, int(4 * fine + middle + coarse)

    def forward(self, pixels: Tensor) -> Tensor:
        stages = self.network(pixels.contiguous(memory_format=torch.channels_last))
        rows, columns = stages[1].shape[2], stages[1].shape[3]
        coarse = F.interpolate(F.normalize(stages[2]), [rows, columns], mode="bilinear")
        fine = F.pixel_unshuffle(F.pad(stages[0], [0, 2, 0, 2])[:, :, : 2 * rows, : 2 * columns], 2)
        layers = [F.normalize(fine), F.normalize(stages[1]), coarse]
        return torch.cat([layer.permute(0, 2, 3, 1) for layer in layers], 3).permute(0, 3, 1, 2)


def _create_layers(name: str, pretrained: bool) -> _TransformerLayers | _ConvolutionLayers:
    timm = timm_with(name)
    if timm.models.is_model_in_modules(name.partition(".")[0], ["vision_transformer"]):
        return _TransformerLayers(
            timm.create_model(name, pretrained, num_classes=0, scriptable=True, dynamic_img_size=True)
        )
    if not timm.get_pretrained_cfg_value(name, "fixed_input_size"):
        network = timm.create_model(name, pretrained, scriptable=True, features_only=True, out_indices=(-3, -2, -1))
        if network.feature_info.reduction() == [8, 16, 32]:
            return _ConvolutionLayers(network)
    raise InputError(f"{name} gives no feature map: choose a plain ViT, or a convolutional network of stride 32.")


class NetworkMap(nn.Module):
    """A feature map from three layers of a frozen network from timm, each at unit length in every cell.

    Its weights are random until they are loaded: `pretrained_map` makes a trained one.

    Args:
        name: timm's name for a plain vision transformer, or for a convolutional network such as a MobileNet.

    Shape:
        Images of one size to `[N, channels, H // stride, W // stride]`. The stride is a transformer's patch, or 16.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> features.NetworkMap("test_vit")(torch.zeros(2, 3, 64, 48, dtype=torch.uint8)).shape
        torch.Size([2, 192, 4, 3])
    """

    mean: Tensor
    std: Tensor
    mirrored_channels: list[int] | None

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.layers = _create_layers(name, False).eval().requires_grad_(False)
        self.stride, self.channels, self.mirrored_channels = self.layers.stride, self.layers.channels, None
        self.padding = 2 * self.stride  # a cell depends on the whole image, but most on its neighbours
        hold_pixel_statistics(self, self.layers.network)

    def train(self, mode: bool = True) -> "NetworkMap":
        return super().train(False)

    def fetch_weights(self) -> None:
        """Take timm's, which are downloaded once."""
        with fetching(self.name):
            self.layers.load_state_dict(_create_layers(self.name, True).state_dict())

    def forward(self, images: Images) -> Tensor:
        maps: list[Tensor] = []
        for batch in same_size(images):
            height, width = [side // self.stride * self.stride for side in batch.shape[2:]]
            maps.append(self.layers((batch[:, :, :height, :width] - self.mean) / self.std))
        return maps[0] if len(maps) == 1 else torch.cat(maps)


def pretrained_map(name: str) -> NetworkMap:
    """A `NetworkMap` with timm's weights, which are downloaded once.

    Args:
        name: timm's name for the network, with or without a tag for its weights.

    Shape:
        As for `NetworkMap`.

    Example:
        >>> import visrec_torch
        >>> from visrec_torch import features
        >>> network = features.pretrained_map("vit_small_patch14_dinov2")  # doctest: +SKIP
        >>> try:
        ...     features.pretrained_map("resnet_18")
        ... except visrec_torch.InputError as error:
        ...     print(str(error).split(".")[0])
        timm has no model 'resnet_18'
    """
    network = NetworkMap(name)
    network.fetch_weights()
    return network
