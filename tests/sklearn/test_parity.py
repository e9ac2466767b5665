"""Each parameter, the weights and metadata routing, against the scikit-learn that is installed."""

import numpy as np
import pytest
import sklearn
import sklearn.svm
import torch
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import chi2_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from visrec_torch import kernels
from visrec_torch.classifiers.probability import fit_sigmoids
from visrec_torch.sklearn import SVC, SVCCV, LinearSVC
from visrec_torch.sparse import SparseRows

pytestmark = pytest.mark.filterwarnings("ignore:.*`prob.*deprecated")


def uneven(classes=2, rows=240):
    shares = [0.88, 0.12] if classes == 2 else [0.6, 0.25, 0.15]
    x, y = make_classification(rows, 8, n_informative=5, n_classes=classes, weights=shares, random_state=0)
    return x, y, np.random.default_rng(0).uniform(0.2, 2, rows) * (1 + y)


@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
def test_every_parameter_is_taken_with_its_default(name):
    theirs = getattr(sklearn.svm, name)().get_params()
    ours = {"SVC": SVC, "LinearSVC": LinearSVC}[name]().get_params()
    assert {key for key in theirs if ours[key] != theirs[key]} <= {"cache_size", "probability"}


@pytest.mark.parametrize("seed", range(16))
def test_svc_agrees_on_random_settings(seed):
    rng = np.random.default_rng(seed)
    x, y, weights = uneven(2 + seed % 2)
    options = {
        "C": [0.1, 1, 5],
        "kernel": ["linear", "poly", "rbf"],
        "degree": [1, 2, 3],
        "gamma": ["scale", "auto", 0.05],
        "coef0": [0, 1.5],
        "shrinking": [True, False],
        "class_weight": ["balanced", "balanced", {1: 3}, None],
        "break_ties": [True, False],
    }
    settings = {name: values[rng.integers(len(values))] for name, values in options.items()} | {"tol": 1e-5}
    ours, theirs = (kind(**settings).fit(x, y, weights) for kind in (SVC, sklearn.svm.SVC))
    np.testing.assert_allclose(ours.class_weight_, theirs.class_weight_)
    assert np.mean(ours.predict(x) == theirs.predict(x)) > 0.99
    assert np.mean(np.abs(ours.decision_function(x) - theirs.decision_function(x)) < 0.02) > 0.99


@pytest.mark.parametrize("seed", range(16))
def test_linear_svc_agrees_on_random_settings(seed):
    rng = np.random.default_rng(seed)
    x, y, weights = uneven(2 + seed % 2)
    forms = [{}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}]
    options = {
        "C": [0.03, 0.3],
        "fit_intercept": [True, False],
        "intercept_scaling": [1, 3],
        "class_weight": ["balanced", {1: 3}, None],
    }
    settings = {name: values[rng.integers(len(values))] for name, values in options.items()} | forms[seed // 2 % 4]
    ours, theirs = (
        kind(**settings, tol=1e-7, max_iter=200_000).fit(x, y, weights) for kind in (LinearSVC, sklearn.svm.LinearSVC)
    )
    np.testing.assert_allclose(ours.decision_function(x), theirs.decision_function(x), atol=0.02)


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_keep_the_share_of_a_rare_class(classes, device):
    x, y, _ = uneven(classes, 1200)
    settings = {"class_weight": "balanced", "probability": True, "random_state": 0, "C": 0.3}
    ours, theirs = SVC(**settings, device=device).fit(x, y), sklearn.svm.SVC(**settings).fit(x, y)
    assert np.abs(ours.predict_proba(x) - theirs.predict_proba(x)).mean() < 0.015
    np.testing.assert_allclose(ours.probB_, theirs.probB_, atol=0.25)


def test_platt_scaling_is_a_logistic_regression_on_softened_targets():
    decisions = 40 * torch.randn(300).double()
    positive = torch.rand(300) < (decisions / 20 - 2).sigmoid()
    weights, count = torch.rand(300).double() + 0.1, positive.sum()
    targets = torch.where(positive, (count + 1) / (count + 2), 1 / (302 - count))
    expected = LogisticRegression(alpha=0, tol=1e-10).fit(
        decisions.repeat(2)[:, None], np.repeat([1, 0], 300), torch.cat([weights * targets, weights * (1 - targets)])
    )
    fitted = fit_sigmoids(SparseRows.from_dense(torch.where(positive, weights, -weights)[None]), decisions)
    assert list(map(float, fitted)) == pytest.approx([expected.coef_[0, 0], expected.intercept_[0]], rel=1e-3)


class WholeChiSquared(torch.nn.Module):
    gamma = 1.0

    def forward(self, x, z):
        return kernels.ChiSquared(self.gamma)(x, z)


@pytest.mark.parametrize("kernel", [kernels.ChiSquared(), WholeChiSquared()], ids=["ours", "a user's"])
def test_the_gammas_of_a_module_are_searched(kernel):
    x, y, _ = uneven()
    x, gammas = np.exp(x / 2), [0.001, 0.1, 30]
    search = SVCCV(kernel=kernel, Cs=[10], gammas=gammas, cv=3, scoring="roc_auc").fit(x, y)
    peer = sklearn.svm.SVC(C=10, kernel="precomputed")
    expected = [cross_val_score(peer, chi2_kernel(x, gamma=g), y, cv=3, scoring="roc_auc").mean() for g in gammas]
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected, atol=0.02)
    gram = chi2_kernel(x, gamma=search.best_params_["gamma"])
    for model in search, clone(search.best_estimator_).fit(x, y):
        np.testing.assert_allclose(model.decision_function(x), peer.fit(gram, y).decision_function(gram), atol=0.02)
    assert kernel.gamma == 1
    with pytest.raises(ValueError, match="gammas cannot be searched"):
        SVCCV(kernel=kernels.Intersection(), gammas=gammas).fit(x, y)


@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize("scoring", [None, "balanced_accuracy", lambda model, x, y: np.mean(model.predict(x) == y)])
def test_a_weighted_search_matches_grid_search(scoring):
    x, y, weights = uneven(3)
    ours = SVCCV(Cs=[0.3, 3], gammas=[0.1], class_weight="balanced", scoring=scoring).fit(x, y, weights)
    theirs = GridSearchCV(sklearn.svm.SVC(class_weight="balanced", gamma=0.1), {"C": [0.3, 3]}, scoring=scoring)
    expected = theirs.fit(x, y, sample_weight=weights).cv_results_["mean_test_score"]
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], expected, atol=0.008)


def test_a_search_without_refit_leaves_no_earlier_model():
    x, y, _ = uneven()
    search = SVCCV(Cs=[1], gammas=[0.1], cv=2).fit(x, y).set_params(refit=False).fit(x, 1 - y)
    assert not hasattr(search, "best_estimator_")
    with pytest.raises(NotFittedError):
        search.predict(x)


@sklearn.config_context(enable_metadata_routing=True)
def test_weights_and_groups_are_routed():
    (x, y, weights), groups = uneven(), np.arange(240) // 9

    def weighted(estimator):
        return estimator.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)

    ours = weighted(SVCCV(Cs=[0.3, 3], gammas=[0.1], cv=GroupKFold(3)))
    theirs = GridSearchCV(weighted(sklearn.svm.SVC(gamma=0.1)), {"C": [0.3, 3]}, cv=GroupKFold(3))
    pairs = [(ours, theirs), (weighted(SVC()), weighted(sklearn.svm.SVC()))]
    pairs.append((weighted(LinearSVC()), weighted(sklearn.svm.LinearSVC())))
    for pair in pairs:
        scores = [
            cross_validate(
                make_pipeline(StandardScaler().set_fit_request(sample_weight=False), estimator),
                x,
                y,
                cv=GroupKFold(2),
                params={"sample_weight": weights, "groups": groups},
                error_score="raise",
            )["test_score"]
            for estimator in pair
        ]
        np.testing.assert_allclose(*scores, atol=0.015)
    search = ours.set_params(scoring="f1").fit(x, y, sample_weight=weights, groups=groups)
    assert search.score(x, y, weights) == pytest.approx(
        sklearn.metrics.f1_score(y, search.predict(x), sample_weight=weights)
    )
