"""A frozen network from timm, as a feature."""

import difflib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from visrec_torch._utils.tensors import hold, row_tiles, tile_rows
from visrec_torch.errors import InputError
from visrec_torch.features.images import Images, Resize


def timm_with(name: str) -> Any:
    """The timm package, once it is known to have this network."""
    try:
        import timm
    except ImportError:
        raise InputError("This model needs timm: install visrec_torch with its extra, as '.[pretrained]'.") from None
    if ":" in name or not timm.is_model(name):  # a saved file must not be able to name a place to fetch from
        close = difflib.get_close_matches(name, timm.list_pretrained(), 1)
        raise InputError(f"timm has no model {name!r}." + (f" Did you mean {close[0]}?" if close else ""))
    architecture, _, tag = name.partition(".")
    if tag and name not in (tagged := timm.list_pretrained(f"{architecture}.*")):
        raise InputError(f"timm has no weights {tag!r} for {architecture}. Choose from {', '.join(tagged) or 'none'}.")
    return timm


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Around the download of a network's weights."""
    # The hub's client logs each request, and timm warns of the classifier's weights, which are left out on purpose.
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the hub's client has many kinds of its own
        raise InputError(f"Cannot fetch the weights of {name}: {' '.join(str(error).split())}") from None
    finally:
        logging.disable(disabled)


def hold_pixel_statistics(module: nn.Module, network: Any) -> None:
    """As `mean` and `std`: what the network takes from its input, and divides it by, in grey levels."""
    hold(module, **{key: 255 * torch.tensor(network.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std")})


def _create(name: str, size: int, pretrained: bool) -> Any:
    timm = timm_with(name)
    sized: Any = {"img_size": size} if timm.get_pretrained_cfg_value(name, "fixed_input_size") else {}
    return timm.create_model(name, pretrained, num_classes=0, scriptable=True, **sized)


class Backbone(nn.Module):
    """The pooled features of a frozen network from timm, at unit length.

    Its weights are random until they are loaded: `pretrained_backbone` makes a trained one.

    Args:
        name: timm's name for the network.
        size: each image is stretched to `size` × `size` pixels.

    Shape:
        Images of any sizes to `[N, D]`.

    Example:
        >>> import torch
        >>> from visrec_torch import features
        >>> images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
        >>> features.Backbone("test_vit", size=64)(images).norm(dim=1).round()
        tensor([1., 1.])
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, size: int = 224) -> None:
        super().__init__()
        self.name, self.size, self.resize = name, size, Resize(size, size)
        self.network = _create(name, size, False).eval().requires_grad_(False)
        hold_pixel_statistics(self, self.network)

    def train(self, mode: bool = True) -> "Backbone":
        return super().train(False)

    def forward(self, images: Images) -> Tensor:
        pixels = self.resize(images)
        tiles = row_tiles(pixels, tile_rows(pixels, 8 * self.size * self.size))
        return F.normalize(torch.cat([self.network((tile - self.mean) / self.std) for tile in tiles]))


def pretrained_backbone(name: str, size: int = 224) -> Backbone:
    """A `Backbone` with timm's weights, which are downloaded once.

    Args:
        name: timm's name for the network, with or without a tag for its weights.
        size: each image is stretched to `size` × `size` pixels.

    Shape:
        Images of any sizes to `[N, D]`.

    Example:
        >>> import visrec_torch
        >>> from visrec_torch import features
        >>> network = features.pretrained_backbone("vit_small_patch14_dinov2")  # doctest: +SKIP
        >>> try:
        ...     features.pretrained_backbone("resnet_18")
        ... except visrec_torch.InputError as error:
        ...     print(str(error).split(".")[0])
        timm has no model 'resnet_18'
    """
    backbone = Backbone(name, size)
    with fetching(name):
        backbone.network.load_state_dict(_create(name, size, True).state_dict())
    return backbone
