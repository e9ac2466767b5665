import pytest
import torch
from PIL import Image

import visrec_torch
from visrec_torch import features
from visrec_torch.data.folder import read_folder
from visrec_torch.data.samples import make_sample
from visrec_torch.features import cache as feature_cache
from visrec_torch.reports.words import equal_error
from visrec_torch.run.config import build
from visrec_torch.tasks.classification.task import ClassificationTask

METHODS = {
    "bag_of_keypoints": "naive_bayes svm_linear svm_quadratic svm_cubic boosting",
    "weak_geometry": "counts same_scale same_orientation containment relative_position mixed",
    "set_kernels": "wallraven_sift wallraven_jet kondor_sift kondor_jet chi2_knn chi2_svm rbf_pixels",
    "classify": "everything surface",
    "gender_best": "svm",
}


@pytest.mark.parametrize("experiment", METHODS)
def test_the_saved_model_is_as_good_on_new_images_as_the_folds_said(experiment, sample_run):
    run, new = sample_run(experiment), make_sample("faces" if experiment == "gender_best" else "objects", draw=1)
    assert all(f"accuracy/{method}" in run.metrics for method in METHODS[experiment].split())
    assert run.metrics["accuracy"] > 1.5 / len(new.classes)
    right = run.model(new.items).argmax(1) == new.labels
    assert float(right.float().mean()) == pytest.approx(run.metrics["accuracy"], abs=0.2)
    odd = [torch.full((3, *size), 90, dtype=torch.uint8) for size in [(1, 1), (60, 60), (2, 900)]]
    assert run.model(odd).isfinite().all()


def test_a_vocabulary_from_other_data_is_used_as_it_is(sample_run, photos, tmp_path):
    source = sample_run("bag_of_keypoints")
    settings = {"vocabulary": source.output_dir, "folds": 2}
    run = visrec_torch.train("bag_of_keypoints", "folder", photos, output_dir=tmp_path / "run", model=settings)
    assert torch.equal(run.model.features.encode.words.centres, source.model.features.encode.words.centres)


class Spy:
    def __init__(self):
        self.seen = []

    def fit(self, examples):
        self.seen.append(set(examples.rows.tolist()))
        return features.RangeLearner().fit(examples)


@pytest.mark.parametrize("feature_folds", [2, 10])
def test_features_are_never_learnt_on_the_examples_they_test(feature_folds, tmp_path):
    extract, learner = (
        {"_target_": "visrec_torch.features.Vectors"},
        {"_target_": "visrec_torch.classifiers.NeighbourLearner"},
    )
    recipe = ClassificationTask.build_config(
        {"features": {"x": {"extract": extract}}, "methods": {"near": {"learner": learner}}}, build
    )
    recipe.features["x"].learn, recipe.feature_folds = Spy(), feature_folds
    task = ClassificationTask(recipe, make_sample("vectors"), 0)
    task.on_train_start()
    for number, test in enumerate(task.tests):
        task.run_round(number)
        assert not recipe.features["x"].learn.seen[-1] & set(test.nonzero()[:, 0].tolist())
    assert len(recipe.features["x"].learn.seen) == min(5, feature_folds)


def test_the_cache_follows_content_and_settings(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("VISREC_CACHE", str(tmp_path / "cache"))
    extracted, real = [], features.Thumbnail.forward
    monkeypatch.setattr(
        features.Thumbnail, "forward", lambda self, images: extracted.extend(images) or real(self, images)
    )

    def extractions(height):
        extracted.clear()
        extract = {"_target_": "visrec_torch.features.Thumbnail", "height": height, "width": 4}
        learner = {"_target_": "visrec_torch.classifiers.NeighbourLearner"}
        model = {"features": {"x": {"extract": extract}}, "methods": {"near": {"learner": learner}}, "cache": True}
        task = ClassificationTask(
            ClassificationTask.build_config(model | {"frame": {"_target_": "visrec_torch.features.Frame"}}, build),
            read_folder(photos),
            0,
        )
        task.on_train_start()
        return len(extracted), task.extracted.pools["x"].values

    first, again = extractions(4), extractions(4)
    assert (first[0], again[0]) == (20, 0)
    assert torch.equal(first[1], again[1])
    next((tmp_path / "cache").glob("features/*/*")).write_bytes(b"cut off")
    assert extractions(4)[0] == 1
    Image.new("L", (30, 30)).save(photos / "across" / "a0.png")
    assert extractions(4)[0] == 1
    monkeypatch.setattr(feature_cache, "LIMIT", 1)
    assert extractions(5)[0] == 20
    assert len(list((tmp_path / "cache").glob("features/*"))) == 1


def test_equal_error_lies_between_two_points():
    assert equal_error(torch.tensor([0, 0.1, 0.5, 1]), torch.tensor([0, 0.6, 1, 1])) == pytest.approx(0.25)
