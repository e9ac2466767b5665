import pytest
import torch
from sklearn.metrics import roc_curve

from visrec_torch.metrics import AveragePrecision, DetectionRate, MeanRank


def boxes(*lefts, width=10.0):
    return torch.tensor([[left, 0, left + width, 10] for left in lefts]).view(-1, 4)


@pytest.mark.parametrize(("rule", "expected"), [("voc", (1 + 0.6 + 0.6) / 4), ("voc07", (3 + 5 * 0.6) / 11)])
def test_average_precision_by_hand(rule, expected):
    """By rank: a hit, a second match, a difficult object, too little overlap, and two hits. One is never found."""
    metric = AveragePrecision(rule)
    truth = {"boxes": boxes(0, 20, 40, 60), "difficult": torch.tensor([False, True, False, False])}
    metric.update({"boxes": boxes(1, 0, 20, 44, 41), "scores": torch.tensor([8.0, 9, 7, 6, 5])}, truth)
    metric.update({"boxes": boxes(3), "scores": torch.tensor([4.0])}, {"boxes": boxes(0)})
    metric.update({"boxes": boxes(), "scores": torch.zeros(0)}, {"boxes": boxes()})
    assert float(metric.compute()) == pytest.approx(expected)
    assert metric.recall_at_equal_precision() == 0.5
    assert metric.best_threshold() == pytest.approx(3.9)


@pytest.mark.parametrize(("left", "expected"), [(24, 1), (26, 0)])
def test_uiuc_allows_a_quarter_of_the_size(left, expected):
    metric = AveragePrecision("uiuc")
    metric.update({"boxes": boxes(left, width=100.0), "scores": torch.ones(1)}, {"boxes": boxes(0, width=100.0)})
    assert metric.compute() == expected


def test_detection_rate_lies_on_the_roc():
    is_object = torch.arange(5300) < 300
    scores, metric = torch.randn(5300) + 2 * is_object, DetectionRate(1e-2)
    for part in torch.randperm(5300).chunk(3):
        metric.update(scores[part], is_object[part])
    false, true, _ = roc_curve(is_object, scores, drop_intermediate=False)
    assert float(metric.compute()) == pytest.approx(true[false <= 1e-2].max())


def test_mean_rank_shares_ties():
    assert MeanRank()(torch.tensor([[3.0, 2, 1], [1, 1, 0]]), torch.tensor([2, 0])) == (3 + 1.5) / 2


@pytest.mark.parametrize(("iou", "expected"), [(0.5, 1), (0.69, 1), (0.75, 0)])
def test_a_hit_needs_the_iou_that_is_asked_for(iou, expected):
    metric, box = AveragePrecision(iou=iou), torch.tensor([[0.0, 0, 10, 10]])
    metric.update({"boxes": box - torch.tensor([0, 0, 0, 3]), "scores": torch.ones(1)}, {"boxes": box})
    assert metric.compute() == expected
