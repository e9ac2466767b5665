"""A training scene's examples for the latent SVM: its latent positives, and its hard negatives."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.data.scenes import Scene
from visrec_torch.detection.dpm.component import extract_examples
from visrec_torch.detection.dpm.feature_pyramid import FeaturePyramid, step_at
from visrec_torch.detection.dpm.model import PartModel, best_windows
from visrec_torch.detection.ground_truth import near_objects
from visrec_torch.detection.ops import clip_boxes, iou_and_iomin, is_local_maximum, log_aspect_ratios

_POSITIVE_IOU = 0.7  # with its object, that a latent positive needs, as in voc-release5
_MIN_POSITIVE_IOU = 0.6  # for an object that no window fits as well as that
_POSITIVE_CANDIDATES, _NEGATIVE_CANDIDATES = 8, 32  # windows that are scored exactly, for an object and for a pair
_KEY_WEIGHTS = [0, 1, 2**6, 2**14, 2**27]  # which pack a window's component, level, row and column into one number


class MinedWindows(NamedTuple):
    """Windows of one scene."""

    keys: Tensor  # by which each is known again in a later round
    scores: Tensor
    examples: list[tuple[Tensor, Tensor]]  # as `extract_examples` gives them
    regression_data: tuple[Tensor, ...] = ()  # of positives: what `fit_box_regression` takes


class SceneMiner:
    """Hard-negative mining and latent positives, from one scan of a scene. Before the first fit, scores are random."""

    def __init__(
        self,
        model: PartModel,
        scene: Scene,
        pyramid: FeaturePyramid,
        mirrored_channels: list[int],
        untrained: bool,
        generator: torch.Generator,
    ) -> None:
        self.model, self.scene, self.pyramid, self.mirrored_channels = model, scene, pyramid, mirrored_channels
        self.untrained, self.generator = untrained, generator
        skipped = step_at(model.zoom, pyramid.levels) - pyramid.first
        estimates, self.places = model.scan(pyramid, skipped, False)
        if untrained:
            estimates = estimates + self._random(*estimates.shape).to(estimates)
        self.estimates = estimates[0].unflatten(0, (-1, 2))  # [pairs, 2 mirror images, rows, columns]

    def latent_positives(self, ratio_borders: Tensor | None) -> MinedWindows | None:
        """Each object at the component, place and displacements that score best.

        Args:
            ratio_borders: the log aspect ratios that part the pairs of components, to keep each object to its own.
        """
        model, pyramid = self.model, self.pyramid
        truths = self.scene.boxes[~self.scene.difficult].to(self.estimates)
        if len(truths) == 0:
            return None
        pairs = None if ratio_borders is None else torch.bucketize(log_aspect_ratios(truths), ratio_borders)
        candidates, matched = self._windows_on_objects(truths, pairs)
        scores, displacements = model(pyramid, candidates.flatten(0, 1))
        first_candidates = candidates.shape[1] * torch.arange(len(candidates), device=candidates.device)
        best = scores.view(candidates.shape[:2]).argmax(1) + first_candidates
        windows = candidates.flatten(0, 1)[best]
        displacements = displacements[best]
        regression_data = windows[:, 1], truths[matched], *model.regression_features(pyramid, windows, displacements)
        return MinedWindows(matched, scores[best], self._examples(windows, displacements), regression_data)

    def hard_negatives(self, count: int, edge_count: int, min_score: float) -> MinedWindows:
        """For each pair, its `count` hardest windows above `min_score`, and some on the edge whatever their scores."""
        on_edge = self._windows_on_the_edge(edge_count)
        candidates = self._false_positives(_NEGATIVE_CANDIDATES if self.model.parts.numel() else count, min_score)
        windows = torch.cat([on_edge, candidates])
        scores, displacements = self.model(self.pyramid, windows)
        of_pair = candidates[:, 1] // 2 == torch.arange(len(self.estimates), device=windows.device)[:, None]
        values, hardest = scores[len(on_edge) :].where(of_pair, -torch.inf).topk(min(count, len(candidates)))
        rows = torch.cat(
            [torch.arange(len(on_edge), device=windows.device), len(on_edge) + hardest[values > min_score]]
        )
        keys = (windows[rows] * windows.new_tensor(_KEY_WEIGHTS)).sum(1)
        return MinedWindows(keys, scores[rows], self._examples(windows[rows], displacements[rows]))

    def _examples(self, windows: Tensor, displacements: Tensor) -> list[tuple[Tensor, Tensor]]:
        return extract_examples(self.model, self.pyramid, windows, displacements, self.mirrored_channels)

    def _random(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device="cpu")

    def _is_negative(self, windows: Tensor) -> Tensor:
        boxes = clip_boxes(self.model.root_boxes(self.pyramid, windows), self.pyramid.size)
        return ~near_objects(boxes, self.scene).any(1) & (not self.scene.crop)

    def _windows_on_objects(self, truths: Tensor, pairs: Tensor | None) -> tuple[Tensor, Tensor]:
        """The most promising windows `[matched, candidates, 5]` on each box, and which of the boxes have any."""
        pyramid = self.pyramid
        valid = self.estimates[0, 0].isfinite().flatten().nonzero()[:, 0]
        estimates = self.estimates.flatten(2).index_select(2, valid)
        places = self.places.flatten(1).index_select(1, valid).T
        cells_per_pixel = pyramid.scales.index_select(0, places[:, 0]).tile([2]) / pyramid.stride
        sizes = self.model.root_sizes[::2, None]  # mirror images share their boxes
        corners = places[:, 1:].flip(1) - sizes // 2
        boxes = (torch.cat([corners, corners + sizes], 2) / cells_per_pixel).flatten(0, 1)
        iou = iou_and_iomin(truths, boxes if self.untrained else clip_boxes(boxes, pyramid.size))[0]
        iou = iou.unflatten(1, (len(estimates), 1, -1))
        if pairs is not None:
            iou *= F.one_hot(pairs, len(estimates))[..., None, None]
        best_iou = iou.flatten(1).amax(1)
        matched = (best_iou > _MIN_POSITIVE_IOU).nonzero()[:, 0]
        # Random scores can choose nothing, so an untrained model takes the window that fits best.
        needed = best_iou if self.untrained else (best_iou - 0.05).clamp(max=_POSITIVE_IOU)
        allowed = estimates.where(iou[matched] >= needed[matched, None, None, None], -torch.inf)
        values, order = allowed.flatten(1).topk(min(_POSITIVE_CANDIDATES, estimates.numel()))
        order = order.where(values.isfinite(), order[:, :1])[..., None]
        images, components = torch.zeros_like(order), order // len(places)
        return torch.cat([images, components, places[order[..., 0] % len(places)]], 2), matched

    def _false_positives(self, count: int, min_score: float) -> Tensor:
        """Up to `count` local maxima for each pair, of those that may score above `min_score`."""
        peaks = self.estimates.where(is_local_maximum(self.estimates), -torch.inf).flatten(0, 1)[None]
        spare = 32 * len(self.scene.boxes)  # the highest peaks lie on the objects, and are dropped below
        values, windows = (batch[0] for batch in best_windows(peaks, self.places, count + spare))
        is_promising = values > min_score - self.model.pruning_margin
        is_wanted = is_promising & self._is_negative(windows.flatten(0, 1)).view_as(values)
        return windows[is_wanted & (is_wanted.cumsum(1) <= count)]

    def _windows_on_the_edge(self, count: int) -> Tensor:
        """Up to `count` random negatives for each pair that hang over the image's edge.

        All edges look alike, so without these one cut-off object can teach a model that an edge is an object.
        """
        pairs = torch.arange(len(self.estimates), device="cpu").repeat(count)
        draws = self._random(5, len(pairs))
        levels = (draws[0] * len(self.pyramid.shapes[0])).long()
        level_sizes = draws.new_tensor(self.pyramid.shapes[0])[levels]
        root_sizes = draws.new_tensor(self.model.sizes)[2 * pairs]
        insets = (draws[1:3].T * (root_sizes / 2).minimum(level_sizes)).floor()
        at_start, at_end = F.one_hot((4 * draws[3]).long(), 4).view(-1, 2, 2).bool().unbind(1)  # one edge of four
        places = insets.where(at_start, (level_sizes - 1 - insets).where(at_end, draws[4, :, None] * level_sizes))
        windows = torch.column_stack([torch.zeros_like(pairs), 2 * pairs, levels, places.long()]).to(self.places)
        return windows[self._is_negative(windows)]
