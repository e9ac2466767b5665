import gc
import pickle

import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
import torch
from sklearn.datasets import make_blobs, make_classification
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.estimator_checks import check_estimator

from visrec_torch.sklearn import SVC, SVCCV, LinearSVC


def data(rows=300, classes=2, columns=8):
    return make_classification(rows, columns, n_informative=6, n_classes=classes, random_state=0)


def assert_agrees(x, y, device, weights=None, atol=0.02, **settings):
    settings["decision_function_shape"] = "ovo"
    ours = SVC(**settings, device=device).fit(x, y, weights)
    theirs = sklearn.svm.SVC(**settings, tol=1e-5).fit(x, y, weights)
    np.testing.assert_allclose(ours.decision_function(x), theirs.decision_function(x), atol=atol)
    return ours, theirs


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [SVC(), SVC(kernel="precomputed"), SVC(probability=True), SVCCV(Cs=[1, 10], gammas=["scale"], cv=2), LinearSVC()],
    ids=str,
)
def test_estimator_checks(estimator):
    def failures(model):
        return {row["check_name"] for row in check_estimator(model, on_fail=None) if row["status"] == "failed"}

    peer = sklearn.svm.LinearSVC() if isinstance(estimator, LinearSVC) else sklearn.svm.SVC(kernel=estimator.kernel)
    assert failures(estimator) <= failures(peer)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_fitted_attributes_match_scikit_learn(kernel, classes, device):
    x, y = data(classes=classes)
    ours, theirs = assert_agrees(x, y, device, kernel=kernel, coef0=1)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=0.01)
    dense = np.zeros((2, classes - 1, len(x)))
    dense[0][:, ours.support_], dense[1][:, theirs.support_] = ours.dual_coef_, theirs.dual_coef_
    assert np.mean(np.abs(dense[0] - dense[1]) > 0.05) < 0.01
    np.testing.assert_array_equal(ours.support_vectors_, x[ours.support_])
    assert np.mean(ours.predict(x) == theirs.predict(x)) > 0.99
    if kernel == "linear":
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=0.01)


def test_class_and_sample_weights(device):
    x, y = data(classes=3)
    assert_agrees(x, y, device, np.random.default_rng(0).uniform(0.1, 3, len(y)), class_weight={0: 4, 2: 0.5})
    assert_agrees(x[y + np.arange(300) % 3 > 0], y[y + np.arange(300) % 3 > 0], device, class_weight="balanced")


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("rows", [400, 2500])
def test_sparse_rows(kernel, rows, device):
    x = scipy.sparse.random(rows, 900, density=0.01, random_state=0, format="csr")
    assert_agrees(x, x[:, :450].sum(1).A1 > x[:, 450:].sum(1).A1, device, kernel=kernel)


def test_tensors_callables_and_pickles_give_the_same_model(device):
    x, y = data(classes=3)
    expected = SVC(gamma=0.1).fit(x, y).decision_function(x)
    from_tensors = SVC(gamma=0.1, device=device).fit(torch.tensor(x, device=device), torch.tensor(y))
    called = SVC(kernel=lambda a, b: rbf_kernel(a, b, gamma=0.1), device=device).fit(x, y)
    for model in (pickle.loads(pickle.dumps(from_tensors)), called):
        np.testing.assert_allclose(model.decision_function(x), expected, atol=0.01)


def test_one_against_the_rest(device):
    x, y = data(classes=4)
    expected = OneVsRestClassifier(sklearn.svm.SVC()).fit(x, y).decision_function(x)
    ours = SVC(multi_class="one_vs_rest", device=device).fit(x, y)
    np.testing.assert_allclose(ours.decision_function(x), expected, atol=0.01)


def test_tournament_follows_the_bracket(device):
    x, y = data(classes=5)
    model = SVC(kernel="linear", multi_class="tournament", decision_function_shape="ovo", device=device).fit(x, y)
    for values, answer in zip(model.decision_function(x), model.predict(x), strict=True):
        first_wins = dict(zip(zip(*np.triu_indices(5, 1), strict=True), values > 0, strict=True))
        players = list(range(5))
        while len(players) > 1:
            matches = [(players[i], players[i : i + 2][-1]) for i in range(0, len(players), 2)]
            players = [a if first_wins.get((a, b)) else b for a, b in matches]
        assert answer == players[0]


def test_the_short_cut_to_a_vote_gives_the_full_vote():
    x, y = make_blobs(1500, 400, centers=30, cluster_std=45, random_state=0)
    model = SVC(kernel="linear", device="cpu").fit(x[:600], y[:600])
    in_small_batches = np.concatenate([model.predict(part) for part in np.split(x[600:], 9)])
    np.testing.assert_array_equal(model.predict(x[600:]), in_small_batches)
    assert 0.05 < np.mean(in_small_batches != y[600:]) < 0.9


@pytest.mark.parametrize(("classes", "rule"), [(2, "vote"), (5, "vote"), (5, "tournament"), (5, "one_vs_rest")])
def test_probabilities_are_informative_and_never_contradict(classes, rule, device):
    x, y = data(1200, classes)
    model = SVC(probability=True, multi_class=rule, random_state=0, device=device).fit(x[:400], y[:400])
    shares = model.predict_proba(x[400:])
    np.testing.assert_allclose(shares.sum(1), 1)
    np.testing.assert_array_equal(shares.argmax(1), model.predict(x[400:]))
    assert log_loss(y[400:], shares) < 0.7 * np.log(classes)


def test_polynomial_on_unscaled_data_ends_with_finite_values(device):
    x, y = data(120)
    model = SVC(kernel="poly", gamma=1.0, degree=5, device=device).fit(1e3 * x, y)
    assert np.isfinite(model.decision_function(1e3 * x)).all()
    assert model.score(1e3 * x, y) == 1
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly", gamma=1.0, degree=60, device=device).fit(1e3 * x, y)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_float32_far_from_the_origin(kernel, device):
    x, y = data()
    far = (x + 1e4).astype(np.float32)
    near = far.astype(float) - 1e4
    expected = sklearn.svm.SVC(kernel=kernel, gamma=0.1, tol=1e-5).fit(near, y).decision_function(near)
    ours = SVC(kernel=kernel, gamma=0.1, device=device).fit(far, y)
    np.testing.assert_allclose(ours.decision_function(far), expected, atol=0.02)


@pytest.mark.parametrize("cost", [1, 1000])
def test_equal_rows_with_opposite_labels(cost, device):
    x, y = data()
    assert_agrees(np.vstack([x, x[:60]]), np.hstack([y, 1 - y[:60]]), device, C=cost)


def test_no_free_support_vector(device):
    x, y = make_blobs(300, centers=2, cluster_std=5, random_state=0)
    ours, _ = assert_agrees(x, y, device, C=1e-3, atol=1e-4)
    np.testing.assert_allclose(np.abs(ours.dual_coef_), 1e-3)


def test_precomputed_kernel_with_many_classes(device):
    x, y = make_blobs(600, 5, centers=40, cluster_std=3, random_state=0)
    assert_agrees(rbf_kernel(x, gamma=0.02), y, device, kernel="precomputed", C=10)


def test_indefinite_kernel_ends_at_a_useful_model(device):
    x, y = data()
    ours = SVC(kernel="sigmoid", device=device).fit(x, y)
    assert ours.fit_status_ == 0
    assert ours.score(x, y) > sklearn.svm.SVC(kernel="sigmoid").fit(x, y).score(x, y) - 0.05


def test_fits_leave_no_tensors_behind():
    def held():
        return sum(type(item) is torch.Tensor for item in gc.get_objects())

    (x, y), counts = data(2500), []
    gc.collect()
    gc.disable()  # a cycle would hold a large cache until the collector came by
    try:
        for _ in range(3):
            SVC().fit(x, y)
            counts.append(held())
    finally:
        gc.enable()
    assert counts[0] == counts[2]


@pytest.mark.parametrize(
    ("classes", "scoring"),
    [(2, None), (2, "roc_auc"), (3, "f1_macro"), (3, lambda svm, x, y: -len(svm.support_) / 300)],
)
def test_search_matches_grid_search(classes, scoring, device):
    (x, y), groups = data(classes=classes), np.arange(300) // 7
    costs, gammas, cv = [10, 0.3, 1], [0.02, 0.2], GroupKFold(3)
    ours = SVCCV(Cs=costs, gammas=gammas, cv=cv, scoring=scoring, device=device).fit(x, y, groups=groups)
    theirs = GridSearchCV(sklearn.svm.SVC(), {"C": costs, "gamma": gammas}, cv=cv, scoring=scoring)
    theirs.fit(x, y, groups=groups)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=0.008)
    assert ours.best_params_ == theirs.best_params_
    assert np.mean(ours.predict(x) == theirs.predict(x)) > 0.99
