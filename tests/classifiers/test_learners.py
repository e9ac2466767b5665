import numpy as np
import pytest
import torch
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from visrec_torch.classifiers import (
    BoostLearner,
    Examples,
    GaussianLearner,
    NaiveBayesLearner,
    NeighbourLearner,
    RadialLearner,
    SVMLearner,
)

X, Y = make_classification(900, 6, n_informative=6, n_redundant=0, n_classes=3, random_state=0)


def answers(learner, device):
    x = torch.tensor(X, dtype=torch.float32, device=device)
    fitted = learner.fit(Examples.of(x[:500], torch.tensor(Y[:500], device=device)))
    return fitted.module(x[500:]).argmax(1).cpu().numpy(), fitted


@pytest.mark.parametrize(
    ("learner", "peer"),
    [
        (GaussianLearner("linear", [1e-9]), LinearDiscriminantAnalysis(priors=[1 / 3] * 3)),
        (GaussianLearner("quadratic", [1e-9]), QuadraticDiscriminantAnalysis(priors=[1 / 3] * 3)),
        (NeighbourLearner(), KNeighborsClassifier(1)),
        (SVMLearner("rbf", C=3, gamma=0.1), SVC(C=3, gamma=0.1, break_ties=True)),
        (SVMLearner("cubic", C=0.1, gamma=0.1), SVC(C=0.1, gamma=0.1, kernel="poly", coef0=1, break_ties=True)),
    ],
)
def test_answers_match_scikit_learn(learner, peer, device):
    assert np.mean(answers(learner, device)[0] == peer.fit(X[:500], Y[:500]).predict(X[500:])) > 0.99


def test_fisher_is_a_quadratic_classifier_on_the_discriminants(device):
    projected = LinearDiscriminantAnalysis().fit(X[:500], Y[:500]).transform(X)
    expected = QuadraticDiscriminantAnalysis().fit(projected[:500], Y[:500]).predict(projected[500:])
    assert np.mean(answers(GaussianLearner("fisher", [1e-9]), device)[0] == expected) > 0.99


@pytest.mark.parametrize("learner", [SVMLearner(), RadialLearner(), RadialLearner(members=4)])
def test_searched_settings_beat_a_linear_classifier_and_validate_honestly(learner, device):
    found, fitted = answers(learner, device)
    accuracy = np.mean(found == Y[500:])
    assert accuracy > LinearDiscriminantAnalysis().fit(X[:500], Y[:500]).score(X[500:], Y[500:]) + 0.1
    assert fitted.validation == pytest.approx(accuracy, abs=0.08)


def test_inner_folds_keep_groups_whole(device):
    """Labels are random, so only a twin on the other side could give them away."""
    x, labels = torch.randn(100, 10).repeat(2, 1), torch.randint(2, (100,)).repeat(2)
    examples = Examples.of(x.to(device), labels.to(device), torch.arange(100, device=device).repeat(2))
    assert SVMLearner().fit(examples).validation < 0.7


@pytest.mark.parametrize(
    "learner", [SVMLearner(), SVMLearner("linear", rule="tournament"), RadialLearner(), GaussianLearner("fisher")]
)
def test_no_tensor_is_made_on_the_default_device(learner):
    x, y = torch.tensor(X[:250], dtype=torch.float32), torch.tensor(Y[:250])
    expected = learner.fit(Examples.of(x, y)).module(x)
    with torch.device("meta"):
        torch.testing.assert_close(learner.fit(Examples.of(x, y)).module(x), expected)


def test_naive_bayes_matches_scikit_learn(device):
    counts, labels = torch.poisson(torch.rand(60, 20) * 4), torch.randint(3, (60,))
    model = NaiveBayesLearner().fit(Examples.of(counts.to(device), labels.to(device))).module
    expected = MultinomialNB().fit(counts.double(), labels).predict_joint_log_proba(counts.double())
    np.testing.assert_allclose(model(counts.to(device)).cpu(), expected, rtol=1e-6)


def test_boosting_is_as_good_as_scikit_learn_stumps(device):
    peer = GradientBoostingClassifier(n_estimators=200, max_depth=1).fit(X[:500], Y[:500])
    assert np.mean(answers(BoostLearner(200), device)[0] == Y[500:]) > peer.score(X[500:], Y[500:]) - 0.04
