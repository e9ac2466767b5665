"""Context rescoring: what the other classes in an image say about a detection (Felzenszwalb et al. 2010, 7.3)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from visrec_torch.data.scenes import Scene
from visrec_torch.metrics.matching import match

_SCORE_SCALE = 4  # so that the penalty holds the weight of the detection's own score back less than the others'
_MIN_EXAMPLES = 10  # of true and of false detections, without which a class gets no context


def fit_context(
    classes: Sequence[str], scenes: Sequence[Scene], outputs: Sequence[dict[str, Tensor]], presences: Tensor, rule: str
) -> Tensor:
    """`PartDetector.context`, by logistic regression on a detector's `outputs` and `presences` in these scenes."""
    from sklearn.linear_model import LogisticRegression

    context = torch.zeros(len(classes), len(classes))
    whole_scenes = [row for row, scene in enumerate(scenes) if not scene.crop]
    if len(classes) == 1 or not whole_scenes:
        return context
    for label, name in enumerate(classes):
        tables, others = [], torch.arange(len(classes)) != label
        for row in whole_scenes:
            of_class, truth = outputs[row]["labels"] == label, scenes[row].only({name})
            hits = match(outputs[row]["boxes"][of_class], truth.boxes, truth.difficult, rule)[0]
            columns = (
                hits,
                _SCORE_SCALE * outputs[row]["scores"][of_class],
                presences[row, others].expand(len(hits), -1),
            )
            tables.append(torch.column_stack(columns)[hits >= 0])
        table = torch.cat(tables)
        hits, features = table[:, 0], table[:, 1:]
        if min(hits.sum(), (1 - hits).sum()) >= _MIN_EXAMPLES:
            weights = torch.tensor(LogisticRegression(alpha=1 / 0.3).fit(features, hits).coef_[0]).float()
            context[label, others] = weights[1:] / (_SCORE_SCALE * weights[0].clamp(min=0.5))  # in units of the score
    return context
