import itertools

import pytest
import torch
from torch.nn import functional as F

import visrec_torch
from visrec_torch.data.formats.voc import read_voc
from visrec_torch.data.samples import make_sample
from visrec_torch.detection import PartDetector
from visrec_torch.detection.dpm.component import Component, align_orientations, assemble, extract_examples
from visrec_torch.detection.dpm.feature_pyramid import hog_pyramid, mirrored_cells, mirrored_channels_of, table_rows
from visrec_torch.detection.dpm.model import best_windows
from visrec_torch.detection.dpm.training import fit_box_regression
from visrec_torch.detection.dpm.viewpoints import stretch, stretch_boxes
from visrec_torch.features import HOG
from visrec_torch.features.resizing import resize
from visrec_torch.metrics import AveragePrecision

MIRROR = mirrored_channels_of(HOG())
IMAGES = torch.stack([scene.source[:, :128, :160] for scene in make_sample("scenes").train[1:3]])


def random_components(device):
    components = []
    for height, width in ((5, 4), (3, 7)):
        anchors = torch.stack([torch.randint(2 * width - 5, (3,)), torch.randint(2 * height - 5, (3,))], 1)
        deformation = torch.rand(3, 4) * 0.02 - torch.tensor([0, 0.01, 0, 0.01])
        tensors = 0.05 * torch.randn(height, width, 32), 0.05 * torch.randn(3, 6, 6, 32), anchors, deformation
        components.append(Component(*(tensor.to(device) for tensor in (*tensors, torch.randn(2)))))
    return components


def level(maps, kind, number, image=0):
    grid, zero = maps.grids[kind, number], maps.grids.new_zeros(())
    return maps.cells[image, table_rows(grid, zero, zero, *grid[2:].tolist())]


def test_cells_are_hog_of_the_scaled_image(device):
    batch = IMAGES.to(device)
    maps = hog_pyramid([batch], 0, [4], 2)
    for number, size in ((0, (128, 160)), (1, (91, 113))):
        image = resize(batch, *size)[1:]
        fine, coarse = (HOG(cell)(image)[0].permute(1, 2, 0)[2:-2, 2:-2] for cell in (4, 8))
        torch.testing.assert_close(level(maps, 1, number, 1)[3:-3, 3:-3, :31], fine, atol=1e-4, rtol=0)
        assert (level(maps, 0, number, 1)[3:-3, 3:-3, :31] - coarse).abs().mean() < 0.009
    assert torch.equal(level(maps, 1, 3), level(maps, 0, 1))
    assert (level(hog_pyramid([batch], 3, [4], 2), 1, 0) - level(maps, 1, 3)).abs().mean() < 1.3e-3


def slow_score(component, maps, image, number, row, column):
    def response(cells, weights, top, left):
        padded = F.pad(cells, [0, 0, 30, 30, 30, 30])[30 + top :, 30 + left :]
        return (padded[: weights.shape[0], : weights.shape[1]] * weights).sum()

    top, left = row - component.root.shape[0] // 2, column - component.root.shape[1] // 2
    score = response(level(maps, 0, number, image), component.root, top, left) + component.bias[int(number >= 2)]
    fine = level(maps, 1, number, image)
    for part, (x, y), (a, b, c, d) in zip(component.parts, component.anchors, component.deformation, strict=True):
        score += max(
            response(fine, part, 2 * top + y + dy, 2 * left + x + dx) - a * dx * dx - b * dx - c * dy * dy - d * dy
            for dx, dy in itertools.product(range(-4, 5), repeat=2)
        )
    return score


def test_dense_and_sparse_scores_equal_the_definition(device):
    components, maps = random_components(device), hog_pyramid([IMAGES.to(device)], 0, [4], 2)
    model = assemble(components, torch.zeros(4, 9, 4, device=device), 1.0, MIRROR)
    dense, places = model.scan(maps, 0, exact=True)
    assert dense.isfinite().sum() == 2 * 4 * sum(rows * columns for rows, columns in maps.shapes[0])
    values, windows = (t.flatten(0, 2) for t in best_windows(dense, places, int(dense[0, :2].isfinite().sum())))
    scores, displacements = model(maps, windows)
    torch.testing.assert_close(scores, values, atol=1e-4, rtol=0)
    for row in torch.randperm(len(windows))[:12].tolist():
        image, kind, *place = windows[row].tolist()
        own = components[kind // 2].mirrored(MIRROR) if kind % 2 else components[kind // 2]
        assert float(scores[row]) == pytest.approx(float(slow_score(own, maps, image, *place)), abs=1e-4)
    for own, (rows, examples) in zip(
        components, extract_examples(model, maps, windows, displacements, MIRROR), strict=True
    ):
        weights = [own.root, own.parts, 4 * own.deformation, own.bias[1:] - own.bias[:1]]
        linear = examples.float() @ torch.cat([part.flatten() for part in weights]) + own.bias[0]
        torch.testing.assert_close(linear, scores[rows], atol=2e-3, rtol=0)


def test_mirrored_cells_are_those_of_the_mirror_image():
    cells, flipped = (F.pad(HOG(8)(images).permute(0, 2, 3, 1), [0, 1]) for images in (IMAGES, IMAGES.flip(3)))
    assert (mirrored_cells(cells, MIRROR) - flipped).abs().mean() < 0.003 < (cells.flip(2) - flipped).abs().mean() / 10


def test_examples_are_turned_to_face_one_way():
    cells = torch.rand(3, 4, 32) + 0.05 * torch.randn(20, 3, 4, 32)
    cells[::3] = mirrored_cells(cells[::3], MIRROR)
    turned = align_orientations(F.pad(cells.flatten(1), [0, 1]).half(), cells.shape[1:], MIRROR)
    assert turned.float().std(0).max() < 0.1


def test_regression_recovers_a_shift_and_mirrors_it():
    features = F.pad(torch.randn(400, 2), [0, 1], value=1.0)
    boxes = torch.tensor([10.0, 10, 110, 60]).repeat(400, 1)
    truths = boxes + torch.outer(features[:, 0] * 10 + 5, torch.tensor([1.0, 0, 0, 0]))
    expected = torch.zeros(2, 3, 4)
    expected[0, :, 0], expected[1, :, 2] = torch.tensor([0.1, 0, 0.05]), torch.tensor([0.1, 0, -0.05])
    found = fit_box_regression(2, torch.zeros(400).long(), truths, boxes, features)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("angle", [0.0, 30.0, 100.0])
def test_a_stretched_box_frames_the_stretched_ellipse(angle, device):
    ys, xs = torch.arange(120)[:, None] + 0.5, torch.arange(200) + 0.5
    image = 255 * (((xs - 70) / 40) ** 2 + ((ys - 50) / 20) ** 2 < 1).byte().expand(1, 3, -1, -1)
    mask = stretch(image.to(device), 2.0, angle)[0, 0].cpu() > 127
    places = mask.nonzero().flip(1).float()
    box = stretch_boxes(
        torch.tensor([30.0, 30, 110, 70]), 2.0, angle, torch.tensor([200, 120]), torch.tensor(mask.shape[::-1])
    )
    torch.testing.assert_close(box, torch.cat([places.amin(0), places.amax(0) + 1]), atol=1.1, rtol=0)


def test_joined_detectors_find_what_each_does(device):
    detectors, images = [visrec_torch.load(name).to(device) for name in ("car", "person")], IMAGES.to(device)
    for detector in detectors:
        detector.floor = -2.0  # noise scores too little for the usual one
    together = PartDetector.joined(detectors)(images)[1]
    for label, detector in enumerate(detectors):
        alone = detector(images)[1]
        assert len(alone["boxes"])
        for key in ("boxes", "scores"):
            torch.testing.assert_close(together[key][together["labels"] == label], alone[key], atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 2), (30, 30), (45, 47)])
@pytest.mark.parametrize("options", [{}, {"exact": True, "parts": True}, {"viewpoints": True}])
def test_any_size_of_image_gives_boxes_within_it(shape, options):
    found = visrec_torch.load("car", **options)([torch.randint(256, (3, *shape), dtype=torch.uint8)])[0]
    assert found["boxes"].shape == (len(found["scores"]), 4)
    assert ((found["boxes"] >= 0) & (found["boxes"] <= torch.tensor(shape[::-1] * 2) + 1e-3)).all()


def car_ap(model, scenes):
    metric = AveragePrecision()
    for scene in scenes:
        metric.update(model([scene.load()])[0], {"boxes": scene.boxes, "difficult": scene.difficult})
    return float(metric.compute())


def test_release_5_and_our_weights_find_real_cars(real_data):
    scenes = [scene for scene in read_voc(real_data / "VOC2007").select(["car"]).test if scene.names][:20]
    path = real_data / "models" / "voc-release5" / "VOC2007" / "car_final.mat"
    fast, exact = car_ap(visrec_torch.load(path), scenes), car_ap(visrec_torch.load(path, exact=True), scenes)
    assert min(fast, exact, car_ap(visrec_torch.load("car"), scenes)) > 0.45
    assert fast == pytest.approx(exact, abs=0.03)


def test_release_5_is_its_own_mirror_image_and_survives_saving(real_data, tmp_path):
    detector = visrec_torch.load(real_data / "models" / "voc-release5" / "INRIA" / "inriaperson_final.mat")
    model = detector.models[0]
    assert (detector.classes, model.sizes, model.zoom) == (["inriaperson"], [[15, 5]] * 2, 2)
    assert torch.equal(mirrored_cells(model.parts[0], MIRROR), model.parts[1])
    assert torch.equal(model.displacement_costs[0, :, 0].flip(1), model.displacement_costs[1, :, 0])
    visrec_torch.save(detector, tmp_path / "model.safetensors")
    torch.testing.assert_close(visrec_torch.load(tmp_path)(IMAGES), detector(IMAGES))


@pytest.mark.parametrize("content", [b"", b"MATLAB 5.0 MAT-file" + bytes(200), b"text"])
def test_a_damaged_mat_file_is_named(content, tmp_path):
    (tmp_path / "x.mat").write_bytes(content)
    with pytest.raises(visrec_torch.InputError, match=r"x\.mat: it is damaged"):
        visrec_torch.load(tmp_path / "x.mat")
