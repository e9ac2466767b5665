import _thread
import signal
import threading

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from visrec_torch.kernels import RBF
from visrec_torch.kernels.comparisons import compare_within
from visrec_torch.kernels.matrix import KernelMatrix
from visrec_torch.solvers.dual import Limits, solve_dual
from visrec_torch.solvers.matrix import CachedRows
from visrec_torch.sparse import SparseRows


def problem(size, width=4):
    x = torch.randn(size, width)
    return x, torch.where(x[:, 0] * x[:, 1] + 0.3 * torch.randn(size) > 0, 1.0, -1.0).double()


def solve(x, labels, gammas, costs, **limits):
    matrices = [KernelMatrix(RBF(gamma), compare_within(RBF(), x)) for gamma in gammas]
    return solve_dual(matrices, SparseRows.from_dense(labels), costs, Limits(**limits))


def objectives(x, y, beta, gamma, cost):
    """Ours and LIBSVM's."""
    gram = RBF(gamma)(x.double(), x.double()).numpy()
    peer, theirs = SVC(kernel="precomputed", C=cost).fit(gram, y), np.zeros(len(y))
    theirs[peer.support_] = peer.dual_coef_[0]
    return [np.abs(b).sum() - b @ gram @ b / 2 for b in (beta.numpy(), theirs)]


def test_every_fold_cost_and_kernel_reaches_libsvm_objective(device):
    (x, y), gammas, costs = problem(300), [0.1, 1.0], [10.0, 0.3]
    used = torch.arange(300) % 3 != torch.arange(3)[:, None]
    solution = solve(x.to(device), (y * used).to(device), gammas, costs)
    betas = solution.coefficients.to_dense().cpu().view(2, 2, 3, -1)
    for g, c, fold in np.ndindex(2, 2, 3):
        beta, rows = betas[g, c, fold], used[fold]
        assert not beta[~rows].any()
        assert abs(beta.sum()) < 1e-9
        assert (beta * y).min() >= 0
        assert beta.abs().max() <= costs[c]
        ours, theirs = objectives(x[rows], y[rows], beta[rows], gammas[g], costs[c])
        assert ours == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize(("megabytes", "costs"), [(0.5, [5.0]), (1024, [5.0]), (1024, [5.0, 1.0])])
def test_working_sets_reach_libsvm_objective_under_any_budget(megabytes, costs, device):
    x, y = problem(5500)
    solution = solve(x.to(device), y[None].to(device), [0.5], costs, cache_megabytes=megabytes)
    ours, theirs = objectives(x, y, solution.coefficients.to_dense()[0].cpu(), 0.5, 5.0)
    assert ours == pytest.approx(theirs, rel=1e-5)


def test_costly_entries_come_from_the_cache_with_their_own_values():
    x = torch.randn(60, 600)
    matrix, gram = KernelMatrix(RBF(1e-3), compare_within(RBF(), x)), RBF(1e-3)(x, x)
    cache, cached, chosen = CachedRows(matrix, x.device, 20_000), torch.randperm(60)[None, :25], torch.randperm(60)[:40]
    cache.times(None, cached, torch.ones(1, 25).double(), cached, torch.ones(1, 25, dtype=torch.bool))
    torch.testing.assert_close(cache.square(chosen), gram[chosen][:, chosen])
    smaller, every = cache.subset(chosen), torch.arange(40)[None]
    assert (smaller.slot_of_row >= 0).sum() == torch.isin(chosen, cached).sum() > 0
    weights = torch.randn(1, 40).double()
    sums = smaller.times(None, every, weights, every, every < 0)
    torch.testing.assert_close(sums, weights @ gram[chosen][:, chosen].double(), atol=1e-5, rtol=0)


def test_says_when_it_has_not_converged(device):
    x, y = problem(300)
    with pytest.warns(ConvergenceWarning, match="1 of 1"):
        solution = solve(x.to(device), y[None].to(device), [1.0], [10.0], max_steps=7)
    assert solution.steps.item() == 7
    assert not solution.converged.item()


def test_makes_no_tensor_on_the_default_device():
    x, y = problem(2500)
    expected = solve(x, y[None], [0.5], [1.0]).bias
    with torch.device("meta"):
        assert solve(x, y[None], [0.5], [1.0]).bias == expected


def test_answers_ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
    x, labels = torch.randn(1500, 2), torch.randn(8, 1500).sign().double()  # hours of work
    solve(*(part[..., :50, :] for part in (x, labels[:, :50])), [1.0], [1.0])
    timer = threading.Timer(0.5, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        solve(x, labels, [1.0], [1e9], max_steps=10**10)
