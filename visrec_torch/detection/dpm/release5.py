"""The part models of Felzenszwalb, Girshick and McAllester's release 5, from its `.mat` files."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from visrec_torch.detection import PartDetector, PartModel
from visrec_torch.detection.dpm.feature_pyramid import mirrored_cells, mirrored_channels_of
from visrec_torch.detection.dpm.model import stack_roots
from visrec_torch.errors import InputError
from visrec_torch.features.hog import HOG


def read_release5(path: Path) -> PartDetector:
    import scipy.io

    try:
        model = scipy.io.loadmat(path, struct_as_record=False, squeeze_me=True)["model"]
        if model.type != "M" or model.sbin != 8 or model.features.dim != 32:
            raise InputError("only mixtures on 8-pixel cells of 32 values can be read, and not grammar models.")
        parts = _convert(model)
    except InputError:
        raise
    except Exception as error:  # SciPy raises a dozen kinds for a damaged file
        raise InputError(f"it is damaged, cut off or not a release-5 model ({error!r}).") from None
    # The file's own threshold is for full recall. This one is near the best F1 of its VOC2007 models.
    return PartDetector([str(getattr(model, "class"))], [parts], torch.tensor([-0.5]), levels=int(model.interval))


def _convert(model: Any) -> PartModel:
    def weights(holder: Any) -> Tensor:
        return torch.tensor(np.atleast_1d(model.blocks[holder.blocklabel - 1].w).astype(np.float32))

    def leaf(symbol: int) -> tuple[Tensor, Tensor, Tensor]:
        """A filter, its deformation costs and its bias."""
        rule = model.rules[symbol - 1]
        stored = model.filters[model.symbols[rule.rhs - 1].filter - 1]
        cells = weights(stored).view(32, *map(int, stored.size[::-1])).permute(2, 1, 0).clone()
        cells = mirrored_cells(cells, mirrored_channels_of(HOG())) if stored.flip else cells
        deformation = getattr(rule, "def")
        # Its last channel is 1 outside the image, and its moves run from the place to the anchor.
        bias = model.features.bias * weights(rule.offset) + cells[..., 31].sum()
        cells[..., 31] *= -1
        return cells, weights(deformation) * torch.tensor([1, 1 if deformation.flip else -1, 1, -1]), bias

    rules = np.atleast_1d(model.rules[model.start - 1])
    leaves = [[leaf(symbol) for symbol in rule.rhs] for rule in rules]
    sizes = [list(filters[0][0].shape[:2]) for filters in leaves]
    if sizes != [rule.detwindow.tolist() for rule in rules] or any(rule.shiftwindow.any() for rule in rules):
        raise InputError("its detection windows differ from its roots.")
    if len(sizes) % 2 or sizes[::2] != sizes[1::2]:
        raise InputError("its components are not in mirrored pairs.")
    bias = [
        model.features.bias * weights(rule.offset) + weights(rule.loc)[1:] + sum(bias for *_, bias in filters)
        for rule, filters in zip(rules, leaves, strict=True)
    ]
    regression = np.zeros((len(rules), 2 * len(leaves[0]) + 1, 4))
    for component, edges in enumerate(np.atleast_1d(getattr(model, "bboxpred", []))):
        regression[component] = np.stack([edges.x1, edges.y1, edges.x2, edges.y2], 1)
    return PartModel(
        stack_roots([filters[0][0] for filters in leaves]),
        sizes,
        torch.stack([torch.stack([cells for cells, *_ in filters[1:]]) for filters in leaves]),
        torch.tensor([[anchor[:2].tolist() for anchor in rule.anchor[1:]] for rule in rules]),
        torch.stack([torch.stack([costs for _, costs, _ in filters[1:]]) for filters in leaves]),
        torch.stack(bias),
        torch.tensor(regression).float(),
        2.0 if model.features.extra_octave else 1.0,
    )
