"""The SVM estimators beside scikit-learn, scikit-learn-intelex and TorchKM, at the same tolerance."""

import warnings
from functools import partial

import inputs
import numpy as np
import scipy.sparse
import sklearn.svm
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from timing import Missing, has_peer, race, report, run_cases

from visrec_torch.sklearn import SVC, SVCCV, LinearSVC


def peers(quickest=False):
    """scikit-learn comes last. A job on which it takes minutes asks for the `quickest` alone."""
    if not has_peer("sklearnex"):
        return {"scikit-learn": sklearn.svm.SVC}
    import sklearnex.svm

    return {"intelex": sklearnex.svm.SVC} | ({} if quickest else {"scikit-learn": sklearn.svm.SVC})


def grid(args):
    costs, gammas = [0.1, 0.3, 1, 3, 10, 100], [0.0125, 0.025, 0.05, 0.1, 0.2]
    ((name, peer),) = peers(quickest=True).items()

    def compare(title, x, y, scoring, floor):
        search = SVCCV(Cs=costs, gammas=gammas, cv=5, scoring=scoring, device=args.device)
        other = GridSearchCV(peer(), {"C": costs, "gamma": gammas}, cv=5, scoring=scoring)
        ours, theirs = race(partial(search.fit, x, y), partial(other.fit, x, y))
        note = f"best {search.best_score_:.4f}, {other.best_score_:.4f}"
        report(f"SVCCV, {title}, {scoring}", ours, {name: theirs.seconds}, floor, note)

    for rows in (300, 3000):
        compare(f"{rows} × 20", *inputs.clusters(args.seed, rows, 20), "accuracy", 1)
    for scoring in ("accuracy", "roc_auc"):
        compare("1,755 faces", *inputs.faces(args.data), scoring, 10)


def path(args):
    """One γ and a path of 50 values of C, which is TorchKM's own job."""
    if not has_peer("torchkm"):
        raise Missing("torchkm")
    from torchkm.estimators import TorchKMSVC

    costs = np.logspace(3, -3, 50)
    for rows in (300, 1500):
        x, y = inputs.clusters(args.seed, rows + 2000, 20)
        search = SVCCV(Cs=costs, gammas=[0.02], cv=5, device=args.device)
        other = TorchKMSVC(Cs=costs, rbf_sigma=0.01, cv=5, device=args.device, random_state=0)  # its γ is 2σ
        ours, theirs = race(*(partial(model.fit, x[:rows], y[:rows]) for model in (search, other)))
        note = f"accuracy {search.score(x[rows:], y[rows:]):.3f}, {other.score(x[rows:], y[rows:]):.3f}"
        report(f"SVCCV, {rows} × 20, 50 values of C", ours, {"TorchKM": theirs.seconds}, 2, note)


def dual_objective(model):
    beta, vectors = scipy.sparse.csr_array(model.dual_coef_).toarray()[0], model.support_vectors_
    parts = range(0, len(beta), 2000)
    quadratic = sum(beta[i : i + 2000] @ rbf_kernel(vectors[i : i + 2000], vectors, model.gamma) @ beta for i in parts)
    return np.abs(beta).sum() - quadratic / 2


def kernel_case(name, x, y, args, test=None, floors=(1.5, 1), quickest=False, **settings):
    others = {key: peer(**settings, cache_size=1024) for key, peer in peers(quickest).items()}
    models, test = [SVC(**settings, device=args.device), *others.values()], x[:2000] if test is None else test
    fits = race(*(partial(model.fit, x, y) for model in models))
    answers = race(*(partial(model.predict, test) for model in models))
    note = f"agree {np.mean(answers[0].result == answers[-1].result):.4f}"
    if len(models[0].classes_) == 2 and "kernel" not in settings:
        note += f", objective off by {abs(dual_objective(models[0]) / dual_objective(models[-1]) - 1):.0e}"
    for step, (ours, *theirs), floor in zip(("fit", "predict"), (fits, answers), floors, strict=True):
        report(f"SVC {step}, {name}", ours, {k: t.seconds for k, t in zip(others, theirs, strict=True)}, floor, note)


def kernel_generated(args):
    for rows in (1200, 12_000):
        clusters, large = partial(inputs.clusters, args.seed, rows), rows > 5000
        case = partial(kernel_case, floors=(1.5 if large else 1, 1))
        case(f"{rows} × 24", *clusters(24), args, C=1, gamma=0.02)
        case(f"{rows} × 40, unbalanced", *clusters(40, weights=[0.97]), args, C=10, gamma=0.01)
        case(f"{rows} × 16, 26 classes", *clusters(16, 26, class_sep=2), args, C=10, gamma=0.02)
        case(f"{rows} × 6, 10 classes", *clusters(6, 10, class_sep=3), args, C=10, gamma=0.05)
        case(f"{rows} × 300, cubic", *clusters(300), args, quickest=large, kernel="poly", coef0=1)
        documents = inputs.documents(args.seed, rows * 2 // 3)
        case(f"{rows * 2 // 3} sparse", *documents, args, quickest=large, C=1, gamma=1.0)


def kernel_real(args):
    x, y, test = inputs.coil(args.data)
    kernel_case("COIL's 4,950 pairs", x, y, args, test, (3, 10), kernel="linear", C=10)
    x, y = inputs.a9a(args.data)
    kernel_case("a9a", x.toarray(), y, args, quickest=True, C=1, gamma=0.05)
    x, y = inputs.mnist(args.data)
    kernel_case("MNIST odd or even", x, y % 2, args, quickest=True, C=10, gamma=0.02)
    kernel_case("MNIST", x, y, args, quickest=True, C=10, gamma=0.02)


def primal_objective(model, x, y):
    weights = np.column_stack([model.coef_, model.intercept_])
    scores, own = x @ model.coef_.T + model.intercept_, y[:, None] == model.classes_[-len(weights) :]
    if model.multi_class == "crammer_singer":
        losses = (scores + ~own).max(1) - scores[own]
    else:
        losses = np.maximum(0, 1 - np.where(own, scores, -scores)) ** (1 if model.loss == "hinge" else 2)
    return (np.abs(weights).sum() if model.penalty == "l1" else (weights**2).sum() / 2) + model.C * losses.sum()


def linear_case(name, x, y, cost, args, rarer=False):
    kinds = {"squared hinge": {}, "hinge": {"loss": "hinge"}}
    kinds |= {"L1": {"penalty": "l1"}, "Crammer-Singer": {"multi_class": "crammer_singer"}} if rarer else {}
    for kind, settings in kinds.items():
        model, other = LinearSVC(C=cost, **settings, device=args.device), sklearn.svm.LinearSVC(C=cost, **settings)
        ours, theirs = race(partial(model.fit, x, y), partial(other.fit, x, y))
        excess = primal_objective(model, x, y) / primal_objective(other, x, y) - 1
        report(f"LinearSVC, {name}, {kind}", ours, {"scikit-learn": theirs.seconds}, 1, f"objective {excess:+.0e}")


def linear_generated(args):
    for rows in (2000, 20_000):
        linear_case(f"{rows} × 60", *inputs.clusters(args.seed, rows, 60, 4), 0.1, args, rarer=True)
        linear_case(f"{rows} sparse", *inputs.documents(args.seed, rows, topics=3), 1, args, rarer=True)
        linear_case(f"{rows // 5} × 4000", *inputs.clusters(args.seed, rows // 5, 4000), 0.001, args)


def linear_real(args):
    linear_case("a9a", *inputs.a9a(args.data), 1, args)
    linear_case("MNIST", *inputs.mnist(args.data), 0.1, args)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    run_cases(__doc__, kernel_generated, linear_generated, grid, path, kernel_real, linear_real)
