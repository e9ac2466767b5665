"""The SVM estimators beside scikit-learn and scikit-learn-intelex, at the same tolerance."""

import resource
import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np
import scipy.sparse
import sklearn.svm
import svm_sets
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from timing import best_time, report, run_cases

from visrec_torch.sklearn import SVC, SVCCV, LinearSVC


def peers():
    if not find_spec("sklearnex"):
        return {"scikit-learn": sklearn.svm.SVC}
    import sklearnex.svm

    return {"intelex": sklearnex.svm.SVC, "scikit-learn": sklearn.svm.SVC}


def grid(args):
    x, y = svm_sets.faces(args.data)
    costs, gammas = [0.1, 0.3, 1, 3, 10, 100], [0.0125, 0.025, 0.05, 0.1, 0.2]
    name, peer = next(iter(peers().items()))
    for scoring in ("accuracy", "roc_auc"):
        search = SVCCV(Cs=costs, gammas=gammas, cv=5, scoring=scoring, device=args.device)
        ours, _ = best_time(partial(search.fit, x, y))
        other = GridSearchCV(peer(), {"C": costs, "gamma": gammas}, cv=5, scoring=scoring)
        theirs, _ = best_time(partial(other.fit, x, y))
        report(
            f"SVCCV, {scoring}",
            ours,
            {name: theirs},
            f"best {search.best_score_:.4f}, {other.best_score_:.4f}",
        )


def coil(args):
    x, y, test = svm_sets.coil(args.data)
    ours = SVC(kernel="linear", C=10, device=args.device)
    others = {name: peer(kernel="linear", C=10) for name, peer in peers().items()}
    fits = {name: best_time(partial(other.fit, x, y))[0] for name, other in others.items()}
    report("COIL fit", best_time(partial(ours.fit, x, y))[0], fits)
    answers = {name: best_time(partial(other.predict, test)) for name, other in others.items()}
    seconds, predicted = best_time(partial(ours.predict, test))
    agreement = np.mean(predicted == answers["scikit-learn"][1])
    report("COIL predict", seconds, {name: time for name, (time, _) in answers.items()}, f"agree {agreement:.4f}")


def dual_objective(model):
    beta, vectors = scipy.sparse.csr_array(model.dual_coef_).toarray()[0], model.support_vectors_
    parts = range(0, len(beta), 2000)
    quadratic = sum(beta[i : i + 2000] @ rbf_kernel(vectors[i : i + 2000], vectors, model.gamma) @ beta for i in parts)
    return np.abs(beta).sum() - quadratic / 2


def rbf_case(name, x, y, args, **settings):
    model = SVC(**settings, device=args.device)
    ours, _ = best_time(partial(model.fit, x, y))
    others = {peer_name: peer(**settings, cache_size=1024) for peer_name, peer in peers().items()}
    theirs = {peer: best_time(partial(other.fit, x, y))[0] for peer, other in others.items()}
    reference = others["scikit-learn"]
    if len(model.classes_) == 2:
        gap = np.abs(model.decision_function(x[:300]) - reference.decision_function(x[:300])).max()
        note = f"objective off by {abs(dual_objective(model) / dual_objective(reference) - 1):.0e}, values by {gap:.4f}"
    else:
        note = f"agree {np.mean(model.predict(x[:2000]) == reference.predict(x[:2000])):.4f}"
    report(f"RBF {name}", ours, theirs, note)


def rbf_real(args):
    x, y = svm_sets.a9a(args.data)
    rbf_case("a9a", x.toarray(), y, args, C=1, gamma=0.05)
    x, y = svm_sets.mnist(args.data)
    rbf_case("MNIST odd/even", x, y % 2, args, C=10, gamma=0.02)
    rbf_case("MNIST 10 classes", x, y, args, C=10, gamma=0.02)


def rbf_generated(args):
    rbf_case("sparse 8k × 30k", *svm_sets.documents(8000), args, C=1, gamma=1.0)
    rbf_case("unbalanced 30k × 40", *svm_sets.clusters(30_000, 40, weights=[0.97]), args, C=10, gamma=0.01)
    rbf_case("26 classes, 15k × 16", *svm_sets.clusters(15_000, 16, 26, class_sep=2), args, C=10, gamma=0.02)
    rbf_case("60 classes, 6k × 8", *svm_sets.clusters(6000, 8, 60, class_sep=2), args, C=10, gamma=0.05)
    rbf_case("10 classes, 30k × 6", *svm_sets.clusters(30_000, 6, 10, class_sep=3), args, C=10, gamma=0.05)
    rbf_case("small, 500 × 20", *svm_sets.clusters(500, 20), args, C=1, gamma=0.02)


def primal_objective(model, x, y):
    signs = np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
    hinge = np.maximum(0, 1 - signs * (x @ model.coef_.T + model.intercept_))
    losses = hinge if model.loss == "hinge" else hinge**2
    return ((model.coef_**2).sum() + (model.intercept_**2).sum()) / 2 + model.C * losses.sum()


def linear(args):
    digits, labels = svm_sets.mnist(args.data)
    sets = {
        "a9a": (*svm_sets.a9a(args.data), 1),
        "MNIST odd/even": (digits, labels % 2, 0.1),
        "MNIST 10 classes": (digits, labels, 0.1),
        "sparse 50k × 30k": (*svm_sets.documents(50_000), 1),
        "wide 4k × 4k": (*svm_sets.clusters(4000, 4000), 0.001),
    }
    for name, (x, y, cost) in sets.items():
        for loss in ("squared_hinge", "hinge"):
            model, other = (
                LinearSVC(C=cost, loss=loss, device=args.device),
                sklearn.svm.LinearSVC(C=cost, loss=loss),
            )
            ours, theirs = best_time(partial(model.fit, x, y))[0], best_time(partial(other.fit, x, y))[0]
            excess = primal_objective(model, x, y) / primal_objective(other, x, y) - 1
            note = f"objective {excess:+.0e}, {model.n_iter_} iterations"
            report(f"linear {name}, {loss}", ours, {"scikit-learn": theirs}, note)


def memory(args):
    """It comes first, because the peak is the whole process's."""
    x, y = svm_sets.clusters(100_000, 50)
    seconds, model = best_time(partial(SVC(device=args.device).fit, x, y), repeats=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"RBF 100k × 50: {seconds:.1f} s, {len(model.support_)} support vectors, peak {peak:.2f} GiB")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    compile_solver = partial(SVC().fit, *svm_sets.clusters(300, 4))
    run_cases(__doc__, memory, grid, coil, rbf_real, rbf_generated, linear, warm_up=compile_solver)
