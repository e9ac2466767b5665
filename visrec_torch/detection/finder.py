"""What every detector shares: its settings, its batches and the form of its answer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from visrec_torch.errors import InputError, check_positive
from visrec_torch.features.images import Images, batches, by_size, is_empty
from visrec_torch.tensors import hold


class BoxFinder(nn.Module):
    """Takes a list of uint8 `[3, H, W]` images, or one tensor. Gives each one's `boxes`, `scores` and `labels`.

    Boxes come best first and after suppression, down to a score of `floor`.

    Args:
        thresholds: for each class, the score from which `predict` reports a box.
        overlap: the share of the smaller of two boxes beyond which the worse is dropped.
    """

    classes: list[str]
    thresholds: Tensor
    min_height: float | None
    max_height: float | None
    shapes_follow_content = True

    def __init__(self, classes: Sequence[str], thresholds: Tensor, overlap: float, floor: float) -> None:
        super().__init__()
        self.classes, self.overlap, self.floor = list(classes), float(overlap), float(floor)
        self.own_height = 0.0  # of its flattest window
        self.most = 5000  # candidates in an image, since suppression compares each with all that stay
        hold(self, thresholds=thresholds)

    def search(self, min_height: float | None, max_height: float | None) -> None:
        """Look for objects of these heights, in pixels."""
        check_positive(min_height=min_height, max_height=max_height)
        if min_height is not None and min_height < (least := self.own_height / 8):
            raise InputError(f"min_height must be at least {least:g}, an eighth of this detector's own height.")
        if min_height is not None and max_height is not None and max_height < min_height:
            raise InputError(f"max_height, {max_height:g}, is below min_height, {min_height:g}.")
        self.min_height, self.max_height = (None if h is None else float(h) for h in (min_height, max_height))

    def wanted(self, boxes: Tensor, scores: Tensor) -> Tensor:
        """The rows of the boxes that are above the floor, and of a height that is searched for."""
        heights, least, limit = boxes[:, 3] - boxes[:, 1], self.min_height, self.max_height
        wanted = (scores > self.floor) & (heights > (0.0 if least is None else least / 1.05))
        wanted &= (heights < (float("inf") if limit is None else limit * 1.05)) & (boxes[:, 2] > boxes[:, 0])
        return wanted.nonzero()[:, 0]

    def nothing(self) -> dict[str, Tensor]:
        none = self.thresholds.new_zeros(0)
        return {"boxes": none.view(0, 4), "scores": none, "labels": none.long(), "images": none.long()}

    def detect(self, batch: Tensor) -> dict[str, Tensor]:
        """The detections of all the images in one table, `ranked` by its column `images`."""
        raise NotImplementedError

    def forward(self, images: Images) -> list[dict[str, Tensor]]:
        if is_empty(images):
            return torch.jit.annotate(list[dict[str, Tensor]], [])
        found: list[dict[str, Tensor]] = []
        grouped, places = by_size(list(images.unbind()) if isinstance(images, Tensor) else images)
        for batch in batches(grouped, 150_000):
            table = self.detect(batch)
            starts = torch.searchsorted(table.pop("images"), torch.arange(len(batch) + 1, device=batch.device))
            counts: list[int] = starts.diff().tolist()
            columns = {key: value.split(counts) for key, value in table.items()}
            found += [{key: parts[image] for key, parts in columns.items()} for image in range(len(batch))]
        return [found[place] for place in places]
