"""The windows of a training scene that are worth scoring: those on its objects, and likely false alarms."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from visrec_torch.data.scenes import Scene
from visrec_torch.detection.boxes import clipped, log_shapes, overlaps
from visrec_torch.detection.objects import near_objects
from visrec_torch.detection.parts.component import describe
from visrec_torch.detection.parts.maps import CellMaps, step_at
from visrec_torch.detection.parts.model import PartModel, best_windows
from visrec_torch.detection.peaks import is_peak

_TRIED = 32  # of a scene's false alarms, that each pair scores in full


class Catch(NamedTuple):
    """Windows of one scene, with a key for each, as `describe` gives them. Objects have what `fit_regression` takes."""

    keys: Tensor
    scores: Tensor
    examples: list[tuple[Tensor, Tensor]]
    arrangement: tuple[Tensor, ...] = ()


class Search:
    """One scan of a scene by a model whose components come in mirrored pairs. A `blank` one scores at random."""

    def __init__(self, model: PartModel, scene: Scene, maps: CellMaps, blank: bool, generator: torch.Generator) -> None:
        self.model, self.scene, self.maps, self.blank, self.generator = model, scene, maps, blank, generator
        skipped = min(step_at(model.zoom, maps.levels) - maps.first, len(maps.shapes) - 1)
        rough, self.places = model.scan(maps, skipped, False)
        self.rough = (rough + self._luck(*rough.shape).to(rough) if blank else rough)[0].unflatten(0, (-1, 2))

    def objects(self, borders: Tensor | None) -> Catch | None:
        """Each at its best window. With `borders` between the pairs' `log_shapes`, each keeps to its own pair."""
        model, maps, truths = self.model, self.maps, self.scene.boxes[~self.scene.difficult].to(self.rough)
        if len(truths) == 0:
            return None
        tries, found = self._on_objects(
            truths, None if borders is None else torch.bucketize(log_shapes(truths), borders)
        )
        scores, moves = model(maps, tries.flatten(0, 1))
        best = scores.view(tries.shape[:2]).argmax(1) + tries.shape[1] * torch.arange(len(tries), device=tries.device)
        windows, moves = tries.flatten(0, 1)[best], moves[best]
        arrangement = windows[:, 1], truths[found], *model.arrangement(maps, windows, moves)
        return Catch(found, scores[best], describe(model, maps, windows, moves), arrangement)

    def negatives(self, share: int, edges: int, least: float) -> Catch:
        """For each pair, its `share` hardest windows above `least`, and some on the edge whatever their scores."""
        model, maps, fixed = self.model, self.maps, self._on_the_edge(edges)
        windows = torch.cat([fixed, self._false_alarms(_TRIED if model.parts.numel() else share, least)])
        scores, moves = model(maps, windows)
        owned = windows[len(fixed) :, 1] // 2 == torch.arange(len(self.rough), device=windows.device)[:, None]
        values, hard = scores[len(fixed) :].where(owned, -torch.inf).topk(min(share, owned.shape[1]))
        chosen = torch.cat([torch.arange(len(fixed), device=hard.device), len(fixed) + hard[values > least]])
        keys = (windows[chosen] * windows.new_tensor([0, 1, 2**6, 2**14, 2**27])).sum(1)
        return Catch(keys, scores[chosen], describe(model, maps, windows[chosen], moves[chosen]))

    def _luck(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device="cpu")

    def _is_clear(self, windows: Tensor) -> Tensor:
        boxes = clipped(self.model.root_boxes(self.maps, windows), self.maps.size)
        return ~near_objects(boxes, self.scene).any(1) & (not self.scene.crop)

    def _on_objects(self, truths: Tensor, pairs: Tensor | None) -> tuple[Tensor, Tensor]:
        """The most promising windows `[found, 8, 5]` that overlap each box by 0.7, and which boxes have any.

        A box that none overlaps so well takes its best, down to 0.6. `pairs` confines each to one pair of components.
        """
        spots = self.rough[0, 0].isfinite().flatten().nonzero()[:, 0]
        rough, places = self.rough.flatten(2).index_select(2, spots), self.places.flatten(1).index_select(1, spots).T
        middles, scales = places[:, 1:].flip(1), self.maps.scales.index_select(0, places[:, 0]).tile([2]) / 8
        extents = self.model.extents[::2, None]  # mirror images share their boxes
        boxes = (torch.cat([middles - extents // 2, middles - extents // 2 + extents], 2) / scales).flatten(0, 1)
        fits = overlaps(truths, boxes if self.blank else clipped(boxes, self.maps.size))[0].unflatten(
            1, (len(rough), 1, -1)
        )
        if pairs is not None:
            fits *= F.one_hot(pairs, len(rough))[..., None, None]
        best = fits.flatten(1).amax(1)
        found = (best > 0.6).nonzero()[:, 0]
        least = best if self.blank else (best - 0.05).clamp(max=0.7)
        allowed = rough.where(fits[found] >= least[found, None, None, None], -torch.inf)
        values, order = allowed.flatten(1).topk(min(8, rough.numel()))
        order = order.where(values.isfinite(), order[:, :1])[..., None]
        return torch.cat([0 * order, order // len(places), places[order[..., 0] % len(places)]], 2), found

    def _false_alarms(self, count: int, least: float) -> Tensor:
        """Up to `count` peaks for each pair, of those that may score above `least`."""
        peaks = self.rough.where(is_peak(self.rough), -torch.inf).flatten(0, 1)[None]
        values, windows = (own[0] for own in best_windows(peaks, self.places, count + 32 * len(self.scene.boxes)))
        clear = (values > least - self.model.doubt) & self._is_clear(windows.flatten(0, 1)).view_as(values)
        return windows[clear & (clear.cumsum(1) <= count)]

    def _on_the_edge(self, count: int) -> Tensor:
        """Up to `count` random negatives for each pair that hang over the image's edge.

        All edges look alike, so without these one cut-off object can teach a model that an edge is an object.
        """
        pairs = torch.arange(len(self.rough), device="cpu").repeat(count)
        luck = self._luck(5, len(pairs))
        levels = (luck[0] * len(self.maps.shapes)).long()
        sizes, spans = luck.new_tensor(self.maps.shapes)[levels], luck.new_tensor(self.model.sizes)[2 * pairs]
        inset = (luck[1:3].T * (spans / 2).minimum(sizes)).floor()
        side = F.one_hot((4 * luck[3]).long(), 4).view(-1, 2, 2).bool()
        places = inset.where(side[:, 0], (sizes - 1 - inset).where(side[:, 1], luck[4, :, None] * sizes))
        windows = torch.column_stack([0 * pairs, 2 * pairs, levels, places.long()]).to(self.places)
        return windows[self._is_clear(windows)]
