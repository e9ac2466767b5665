"""Bilinear, antialiased resizing that gives the same bytes on every device."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch._utils.tensors import exporting


def _resize_axis(batch: Tensor, axis: int, new: int) -> Tensor:
    """In the fixed-point arithmetic of torch's CPU kernel, which is Pillow's with 16-bit weights."""
    old = batch.shape[axis]
    if old == new:
        return batch
    support = max(1.0, old / new)
    places = torch.arange(new, dtype=torch.float64, device=batch.device)[:, None]
    centres = (places + 0.5) * (old / new)
    taps = (centres - support + 0.5).floor().clamp(min=0) + torch.arange(math.ceil(2 * support), device=batch.device)
    weights = (1 - ((taps - centres + 0.5) * (1 / support)).abs()).clamp(min=0) * (taps < old)
    weights = weights / weights.sum(1, keepdim=True)
    bits = (32767.5 / weights.max()).log2().floor().clamp(max=22).int()
    unit = torch.ones_like(bits) << bits
    weights = (weights * unit + 0.5).int()
    gathered = batch.index_select(axis, taps.clamp(max=old - 1).long().flatten()).unflatten(axis, weights.shape)
    sums = (gathered * (weights if axis == 3 else weights[..., None])).sum(axis + 1, dtype=torch.int32)
    return ((sums + (unit >> 1)) >> bits).clamp_(max=255).to(batch.dtype)


def resize(batch: Tensor, height: int, width: int) -> Tensor:
    """`[N, C, H, W]`, in its own dtype."""
    if not exporting() and batch.shape[2] == height and batch.shape[3] == width:
        return batch
    if batch.is_floating_point() or batch.is_cpu:
        return F.interpolate(batch, [height, width], mode="bilinear", antialias=True)
    # Only the CPU resizes bytes. Rounded floats are a grey off, which is enough to change a detector's boxes.
    return _resize_axis(_resize_axis(batch, 3, width), 2, height)
