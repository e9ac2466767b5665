import pytest
import torch
from torch.nn import functional as F

from visrec_torch import features
from visrec_torch.data.samples import make_sample
from visrec_torch.data.scenes import Scene
from visrec_torch.detection import Bank, LinearTemplate, QuadraticTemplate
from visrec_torch.detection.linear_svm import fit_linear_svm
from visrec_torch.detection.ops import batched_nms, iou_and_iomin
from visrec_torch.detection.pyramid import build_pyramid, locate
from visrec_torch.detection.rigid.config import BoostConfig
from visrec_torch.detection.rigid.fitting import fit_template
from visrec_torch.detection.rigid.templates import standardise
from visrec_torch.detection.rigid.training import WindowCache, merge_hardest
from visrec_torch.sklearn import SVC


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def linear_bank(feature):
    filters = torch.randn(1, feature.channels, 5, 3)
    return Bank(feature, [LinearTemplate(filters, torch.tensor(0.5), (40, 24), (0, 0, 24, 40), 0)])


def test_haar_matches_its_wavelets(device):
    image = noise(1, 3, 44, 52)
    signs = torch.tensor([[[-1.0, 1], [-1, 1]], [[-1, -1], [1, 1]], [[1, -1], [-1, 1]]])

    def responses(support):
        filters = torch.kron(signs, torch.ones(1, support // 2, support // 2))[:, None] * 2 / support**2
        return F.conv2d(image[0, :, None].float(), filters, stride=support // 4).abs().amax(0, keepdim=True)

    raw = torch.cat([F.pixel_unshuffle(responses(8)[..., 1:17, 1:21], 2), responses(16)], 1)[0]
    expected = (raw[:, 4, 5] / (raw[:, 2:7, 3:8].mean() + 1)).sqrt()
    torch.testing.assert_close(features.Haar(4)(image.to(device))[0, :, 4, 5].cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("feature", [features.HOG(), features.TexturedHOG(), features.Haar(8)], ids=type)
def test_strips_give_the_features_of_the_whole(feature, device):
    template = LinearTemplate(torch.zeros(1, 1, 1, 1), torch.zeros(()), (8, 8), (0, 0, 8, 8), 0)
    bank, canvas = Bank(feature, [template]).to(device), noise(1, 3, 808, 1024).to(device)
    torch.testing.assert_close(bank.maps(canvas), feature(canvas), atol=1e-4, rtol=0)


def test_a_packed_pyramid_scores_each_level_as_if_it_were_alone(device):
    bank, image = linear_bank(features.TexturedHOG()).to(device), noise(2, 3, 128, 160).to(device)
    pyramid = build_pyramid(image, [1.0, 0.7, 0.5, 0.3], 24)
    scores, template = bank(pyramid)[1, 0], bank.templates[0]
    rows, columns = scores.isfinite().nonzero().T
    levels, corners = locate(pyramid, 8, rows, columns)
    assert levels.unique().tolist() == [0, 1, 2, 3]
    for level, size in [(0, (128, 160)), (2, (64, 80))]:
        alone = F.pad(features.resizing.resize(image[1:], *size), [24] * 4, "replicate")
        expected = F.conv2d(bank.features(alone).double(), template.filters.double())[0, 0] + template.bias
        own = (levels == level) & (corners >= -8).all(1) & (corners <= corners.new_tensor(size[::-1]) - 32).all(1)
        x, y = (corners[own].long() // 8 + 2).T
        assert own.sum() > 20
        torch.testing.assert_close(scores[rows[own], columns[own]].double(), expected[y, x], atol=1e-3, rtol=0)


def test_a_quadratic_template_of_full_rank_is_the_kernel_svm(device):
    windows, maps = torch.rand(200, 24) * 3, torch.rand(1, 2, 8, 9) * 3
    sides = ((windows[:, 0] - 1.5) * (windows[:, 1] - 1.5)).sign()
    template = QuadraticTemplate(torch.zeros(26, 2, 3, 4), torch.zeros(24), torch.zeros(()), (1, 1), (0, 0, 1, 1), 0)
    fit_template(template.to(device), windows.to(device), sides.to(device))
    svm = SVC(kernel="poly", degree=2, gamma=1, coef0=1).fit(standardise(windows), sides)
    expected = svm.decision_function(standardise(F.unfold(maps, (3, 4))[0].T))
    torch.testing.assert_close(
        template(maps.to(device)).flatten().cpu(), torch.tensor(expected).float(), atol=0.03, rtol=0
    )


@pytest.mark.parametrize("by_union", [False, True])
def test_suppression_is_greedy_and_within_groups(by_union, device):
    corners = torch.rand(1200, 2) * 150
    boxes = torch.cat([corners, corners + 10 + 20 * torch.rand(1200, 2)], 1)
    scores, images = torch.rand(1200), 2 * torch.randint(3, (1200,))
    covered, expected = iou_and_iomin(boxes, boxes)[0 if by_union else 1], []
    rivals = images[:, None] == images
    for image in (0, 2, 4):
        for row in [row for row in scores.argsort(descending=True).tolist() if images[row] == image][:390]:
            if not ((covered[row, expected] > 0.4) & rivals[row, expected]).any():
                expected.append(row)
    rows, moved = batched_nms(*(values.to(device) for values in (boxes, scores, images)), 0.4, 390, by_union)
    assert rows.tolist() == expected
    assert iou_and_iomin(moved.cpu(), boxes[expected])[0].diagonal().min() > 0.55
    assert [
        float(part) for part in iou_and_iomin(torch.tensor([[0.0, 0, 4, 4]]), torch.tensor([[3.0, 0, 5, 4]]))
    ] == pytest.approx([0.2, 0.5])


def test_a_kept_box_moves_to_the_weighted_mean_of_its_near_copies(device):
    boxes = torch.tensor(
        [[0.0, 0, 100, 100], [10, 0, 110, 100], [0, 20, 100, 120], [50, 0, 150, 100], [5, 0, 105, 100]]
    )
    scores, groups = torch.tensor([1.0, 0.9, 0.5, 0.95, 0.99]), torch.tensor([0, 0, 0, 0, 1])
    kept, voted = batched_nms(*(values.to(device) for values in (boxes, scores, groups)), 0.4, 10, False)
    weights = (
        3 * (scores[:3] - 1)
    ).exp()  # the fourth is suppressed but too far to vote, and the fifth is of another group
    assert kept.tolist() == [0, 4]
    torch.testing.assert_close(voted.cpu(), torch.stack([weights @ boxes[:3] / weights.sum(), boxes[4]]))


def test_mining_keeps_the_hardest_windows_that_are_no_object():
    image, pattern = torch.full([3, 160, 240], 128, dtype=torch.uint8), noise(3, 40, 24)
    image[:, 40:80, 40:64] = image[:, 80:120, 160:184] = pattern
    scene = Scene.of(image, [("thing", (40, 40, 64, 80), False)])
    cache = WindowCache(linear_bank(features.HOG()), ["thing"], 2**20, 1, 1)
    cache.add_objects([(scene, image)], [])
    cache.templates[0].filters = cache.positives[0].float().view(1, 31, 5, 3)
    pyramid = build_pyramid(image[None], [1.0], 24)
    (mined,) = cache._hardest_windows(scene, pyramid, 2, torch.inf, None)
    distances = (mined - cache.positives[0]).float().norm(dim=1)
    assert distances[0] < 0.01 < 1 < distances[1]  # the look-alike comes first, and the object itself never


def test_a_mirrored_class_gets_each_objects_mirror_image():
    scene = Scene.of(noise(3, 120, 160), [("thing", (40, 40, 64, 80), False)])
    caches = [WindowCache(linear_bank(features.HOG()), ["thing"], 2**20, 1, 1) for _ in range(2)]
    for cache, mirrored in zip(caches, ([], ["thing"]), strict=True):
        cache.add_objects([(scene, scene.load())], mirrored)
    expected = features.HOG()(scene.load()[None].flip(3))[0, :, 4:9, 11:14]
    assert [len(cache.positives[0]) for cache in caches] == [1, 2]
    torch.testing.assert_close(caches[1].positives[0][1].float(), expected.flatten(), atol=1e-3, rtol=0)


def test_boosting_keeps_the_negatives_that_it_has_learnt_to_reject():
    scenes = [scene for scene in make_sample("scenes").train if scene.names][:6]
    cache = WindowCache(BoostConfig(stumps=40, cells=16).banks(scenes, ["person"])[0], ["person"], 2**26, 1, 1)
    cache.add_objects([(scene, scene.load()) for scene in scenes], [])
    cache.mine(scenes, lambda _: 80, 0)
    mined = len(cache.negatives[0])
    assert cache.fit() == mined > 100


def test_merged_negatives_give_the_same_svm():
    x, sides = torch.randn(900, 5), torch.ones(900)
    x[:300] += 0.4
    sides[300:] = -1
    weights, bias = fit_linear_svm(x.half(), 0.1 * sides, 1e-6)
    scores = x[300:].half().float() @ weights + bias
    hard = scores.topk(int((scores > -1.15).sum())).indices
    merged, counts = merge_hardest(x[300:].half(), torch.ones(600), hard, len(hard) - 30)
    assert (len(merged), int(counts.sum())) == (len(hard) - 30, len(hard))
    fewer = merge_hardest(x[300:].half(), torch.ones(600), hard[scores[hard] > -0.9], 20)
    rest = x[300:][scores <= -0.9].half()
    costs = 0.1 * torch.cat([torch.ones(300), -fewer[1], -torch.ones(len(rest))])
    again = fit_linear_svm(torch.cat([x[:300].half(), fewer[0], rest]), costs, 1e-6)
    torch.testing.assert_close(again, (weights, bias), atol=0.01, rtol=0)


def test_mining_learns_the_same_in_a_small_budget():
    """The objects are noise like the background, so that nearly every window stays inside the margin."""
    scenes = [Scene.of(noise(3, 120, 160), [("thing", (40, 40, 72, 88), False)]) for _ in range(24)]
    probe, scores = features.HOG()(noise(1, 3, 160, 200)), []
    for capacity in (10_000, 160):
        examples = WindowCache(linear_bank(features.HOG()), ["thing"], capacity * 4 * 31 * 15, 0.05, 20)
        examples.templates[0].filters.zero_()
        examples.add_objects([(scene, scene.load()) for scene in scenes], ["thing"])
        for seed in range(4):
            examples.mine(scenes, lambda _: 40, seed)
            assert len(examples.negatives[0]) <= 1.5 * capacity
            examples.fit()
        scores.append(examples.templates[0](probe).flatten())
    assert torch.corrcoef(torch.stack(scores))[0, 1] > 0.8
    assert examples.counts[0].sum() > 2 * capacity
