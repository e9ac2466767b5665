import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from sklearn.datasets import make_classification

from visrec_torch.sklearn import LinearSVC

pytestmark = pytest.mark.filterwarnings("ignore:Liblinear failed")


def objective(model, x, y, weights):
    scores = x @ model.coef_.T + model.intercept_
    parameters = np.append(model.coef_, model.intercept_)
    penalty = np.abs(parameters).sum() if model.penalty == "l1" else parameters @ parameters / 2
    own = y[:, None] == model.classes_[-len(model.coef_) :]
    if model.multi_class == "crammer_singer":
        return penalty + model.C * weights @ ((scores + ~own).max(1) - scores[own])
    hinge = np.maximum(0, 1 - np.where(own, scores, -scores))
    return penalty + model.C * weights @ (hinge if model.loss == "hinge" else hinge**2).sum(1)


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning:visrec_torch")
@pytest.mark.parametrize(
    "settings", [{}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}], ids=str
)
@pytest.mark.parametrize("shape", ["tall", "wide", "sparse"])
def test_reaches_liblinear_objective(settings, shape, device):
    rows, columns = {"tall": (600, 10), "wide": (80, 300), "sparse": (500, 600)}[shape]
    x, y = make_classification(rows, columns, n_informative=6, n_classes=3, random_state=0)
    if shape == "sparse":
        x = scipy.sparse.csr_matrix(x * (np.abs(x) > 2.4))
    weights = np.random.default_rng(0).uniform(0.5, 2, rows) if "multi_class" not in settings else np.ones(rows)
    ours = LinearSVC(C=0.3, **settings, device=device).fit(x, y, weights)
    theirs = sklearn.svm.LinearSVC(C=0.3, **settings, tol=1e-6, max_iter=100_000).fit(x, y, weights)
    assert objective(ours, x, y, weights) == pytest.approx(objective(theirs, x, y, weights), rel=2e-4)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_converges_on_unscaled_data_where_liblinear_may_not(loss, device, recwarn):
    x, y = make_classification(500, 10, random_state=0)
    x, weights = x * np.logspace(0, 3, 10) + 50, np.ones(500)
    ours = LinearSVC(loss=loss, device=device).fit(x, y)
    assert not recwarn
    theirs = sklearn.svm.LinearSVC(loss=loss, random_state=0).fit(x, y)
    assert objective(ours, x, y, weights) <= objective(theirs, x, y, weights) * 1.0001
