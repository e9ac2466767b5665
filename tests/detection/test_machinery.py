import pytest
import torch
from torch.nn import functional as F

from visrec_torch import features
from visrec_torch.data.scenes import Scene
from visrec_torch.detection import Bank, LinearTemplate, QuadraticTemplate
from visrec_torch.detection.boxes import overlaps, suppress
from visrec_torch.detection.examples import Examples
from visrec_torch.detection.learners import fit_template
from visrec_torch.detection.pyramid import build_pyramid, locate
from visrec_torch.detection.templates import standardise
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


def test_suppression_is_greedy_and_within_classes_and_images(device):
    corners = torch.rand(1200, 2) * 150
    boxes, labels = torch.cat([corners, corners + 10 + 20 * torch.rand(1200, 2)], 1), torch.randint(2, (1200,))
    scores, images = torch.rand(1200), 2 * torch.randint(3, (1200,))
    covered, expected = overlaps(boxes, boxes)[1], []
    rivals = (labels[:, None] == labels) & (images[:, None] == images)
    for image in (0, 2, 4):
        for row in [row for row in scores.argsort(descending=True).tolist() if images[row] == image][:390]:
            if not ((covered[row, expected] > 0.4) & rivals[row, expected]).any():
                expected.append(row)
    rows, moved = suppress(*(values.to(device) for values in (boxes, scores, labels, images)), 0.4, 390)
    assert rows.tolist() == expected
    assert overlaps(moved.cpu(), boxes[expected])[0].diagonal().min() > 0.55
    assert [
        float(part) for part in overlaps(torch.tensor([[0.0, 0, 4, 4]]), torch.tensor([[3.0, 0, 5, 4]]))
    ] == pytest.approx([0.2, 0.5])


def test_mining_keeps_the_hardest_windows_within_its_budget():
    bank, scenes = linear_bank(features.HOG()), [Scene.of(noise(3, 160, 200)) for _ in range(2)]
    bank.templates[0].bias += 100
    scores = []
    for capacity in (5000, 30):
        examples = Examples(bank, ["thing"], capacity * 4 * 31 * 15)
        examples.mine(scenes, 40, 0)
        scores.append(examples.negatives[0] @ bank.templates[0].filters.flatten())
    assert len(scores[0]) > 100
    torch.testing.assert_close(scores[1], scores[0][:30])
