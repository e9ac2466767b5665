"""What a classifier's training may see, and what its mirror does."""

from dataclasses import replace

import pytest
import torch

from visrec_torch import classifiers, features
from visrec_torch.data.dataset import Dataset
from visrec_torch.run.config import build
from visrec_torch.tasks.classification.task import ClassificationTask

SETTINGS = {
    "features": {"x": {"extract": {"_target_": "visrec_torch.features.Vectors"}}},
    "methods": {"near": {"learner": {"_target_": "visrec_torch.classifiers.NeighbourLearner"}}},
}


@pytest.mark.parametrize("own_test", [False, True])
def test_random_labels_cannot_be_learnt_from_a_subjects_other_examples(own_test, tmp_path):
    subjects = torch.arange(200).repeat(3)
    rows = torch.randn(200, 8)[subjects] + 0.01 * torch.randn(600, 8)
    targets = [str(label) for label in torch.randint(2, (200,))[subjects].tolist()]
    dataset = Dataset("noise", rows, targets, subjects=[str(subject) for subject in subjects.tolist()])
    if own_test:
        dataset = replace(dataset, test=torch.arange(600) < 100)
    task = ClassificationTask(ClassificationTask.build_config(SETTINGS, build), dataset, 0)
    task.run(tmp_path / "checkpoint.ckpt", "cpu", logger=False)
    assert task.result.metrics["accuracy"] == pytest.approx(0.5, abs=0.15)  # three standard deviations; a leak gives 1


def test_a_mirrored_classifier_averages_an_image_and_its_mirror_image():
    images, head = torch.randint(256, (2, 3, 4, 4), dtype=torch.uint8), torch.nn.Linear(16, 2)
    pixels = features.Thumbnail(4, 4)
    plain, mirrored = (classifiers.ImageClassifier("ab", pixels, head, mirror=mirror) for mirror in (False, True))
    torch.testing.assert_close(mirrored(images), (plain(images) + plain(images.flip(3))) / 2)
