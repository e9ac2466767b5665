"""An SVM whose settings are chosen on inner folds of its training examples."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

from visrec_torch.classifiers.cross_validation import CrossValidation, weigh
from visrec_torch.classifiers.rules import Pairwise, Rule, make_rule
from visrec_torch.classifiers.svm import SVM, build_machines, origin_for
from visrec_torch.data.examples import Examples, Fitted
from visrec_torch.errors import InputError, check_positive
from visrec_torch.kernels import RBF, ChiSquared, DistanceKernel, Intersection, Laplacian, Linear, Polynomial
from visrec_torch.kernels.comparisons import Comparisons, compare_within, splits_in_two
from visrec_torch.kernels.matrix import KernelMatrix
from visrec_torch.solvers.dual import Limits, solve_dual

KERNELS: dict[str, Callable[[], nn.Module]] = {
    "linear": Linear,
    "quadratic": partial(Polynomial, 2),
    "cubic": partial(Polynomial, 3),
    "rbf": RBF,
    "laplacian": Laplacian,
    "chi2": ChiSquared,
    "intersection": Intersection,
}
_SHARPNESS = 8  # of the soft count of errors, for leads in units of the scores' spread
_LARGEST_TABLE = 8000  # examples whose comparisons are computed once for all folds


class SVMLearner:
    """Searches the settings that are left open, and then trains on all the examples.

    Args:
        kernel: a module, or one of the names in `KERNELS`.
        C, gamma: values to use, or `None` to search.
        Cs: values of C to try. For a kernel that is not a function of distance, they are divided by the
            examples' variance in its feature space.
        gammas: values of γ to try, in units of one over the typical distance or squared length.
        rule: "vote", "tournament" or "one_vs_rest".
        balanced: weigh each class alike, however many examples it has.
        folds: inner folds.
        search_limit: the most examples that the search uses.
    """

    def __init__(
        self,
        kernel: nn.Module | str = "rbf",
        C: float | None = None,
        gamma: float | None = None,
        Cs: Sequence[float] = (0.3, 1, 3, 10, 30, 100),
        gammas: Sequence[float] = (0.25, 0.5, 1, 2, 4),
        rule: str = "vote",
        balanced: bool = False,
        folds: int = 5,
        search_limit: int = 4000,
    ) -> None:
        if isinstance(kernel, str) and kernel not in KERNELS:
            raise InputError(f"There is no kernel {kernel!r}. Choose from {', '.join(KERNELS)}.")
        check_positive(C=C, gamma=gamma)
        self.kernel = KERNELS[kernel]() if isinstance(kernel, str) else kernel
        self.C, self.gamma, self.Cs, self.gammas = C, gamma, list(Cs), list(gammas)
        self.rule, self.balanced, self.folds, self.search_limit = rule, balanced, folds, search_limit

    def fit(self, examples: Examples) -> Fitted:
        points = examples.tensor
        self.kernel.to(points.device)
        origin = origin_for(self.kernel, points)
        points = points - origin
        comparisons = self._comparisons(examples, points)
        rule = make_rule(self.rule, examples.class_count).to(points.device)
        kernels, costs = self._grid(comparisons)

        luck = torch.rand(len(examples), generator=examples.generator(), device="cpu").to(points.device)
        searched = (luck - examples.original.float()).argsort()[: self.search_limit].sort().values
        table = comparisons if len(searched) == len(examples) else comparisons.subset(searched).tabulate()
        accuracy, merit = self._search(examples[searched], [KernelMatrix(k, table) for k in kernels], rule, costs)
        best_kernel, best_cost = divmod(int(merit.argmax()), len(costs))

        kernel, cost = kernels[best_kernel], costs[best_cost]
        problems = weigh(rule.problems(examples.labels), self._weights(examples, examples.rows[None] >= 0))
        solution = solve_dual([KernelMatrix(kernel, comparisons)], problems, [cost], Limits()).part(0, 0)
        support = solution.coefficients.compact()[0]
        details = {
            "C": cost,
            "gamma": getattr(kernel, "gamma", None),
            "Cs": costs,
            "gammas": [getattr(kernel, "gamma", None) for kernel in kernels],
            "surface": accuracy,
            "support_share": len(support) / len(examples),
            "support": examples.rows[support],
        }
        machines = build_machines(kernel, points, origin, solution)
        return Fitted(SVM(machines, rule), float(accuracy[best_kernel, best_cost]), details)

    def _comparisons(self, examples: Examples, points: Tensor) -> Comparisons:
        if type(self.kernel) is Linear or len(examples.pool.values) > _LARGEST_TABLE:
            comparisons = compare_within(self.kernel, points)
            return comparisons.tabulate() if len(points) <= _LARGEST_TABLE else comparisons
        # A comparison depends on its two examples alone, so one table serves every fold and leaks nothing.
        table = examples.pool.table(self.kernel, lambda values: compare_within(self.kernel, values).tabulate())
        return table.subset(examples.rows)

    def _grid(self, comparisons: Comparisons) -> tuple[list[nn.Module], list[float]]:
        some = slice(None, None, -(-len(comparisons) // 300))
        sample, kernels = comparisons.block(some, some), [self.kernel]
        by_distance = isinstance(self.kernel, DistanceKernel)
        if splits_in_two(self.kernel) and hasattr(self.kernel, "gamma"):
            typical = float(sample.mean() if by_distance else sample.diagonal().mean())
            gammas = [self.gamma] if self.gamma else [gamma / (typical if typical > 0 else 1) for gamma in self.gammas]
            kernels = [copy.copy(self.kernel) for _ in gammas]
            for kernel, gamma in zip(kernels, gammas, strict=True):
                vars(kernel)["gamma"] = float(gamma)
        values = KernelMatrix(kernels[len(kernels) // 2], comparisons).profile(sample)
        variance = 1.0 if by_distance else float(values.diagonal().mean() - values.mean())
        return kernels, [self.C] if self.C else [cost / (variance if variance > 0 else 1) for cost in self.Cs]

    def _weights(self, examples: Examples, used: Tensor) -> Tensor:
        """`[F, N]` weights for the examples that each row of `used` marks."""
        weights = used.double()
        if not self.balanced:
            return weights
        sizes = weights.new_zeros(len(used), examples.class_count).index_add_(1, examples.labels, weights)
        even = weights.sum(1, keepdim=True) / (sizes > 0).sum(1, keepdim=True)
        return weights * even / sizes.clamp(min=1)[:, examples.labels]

    def _search(
        self, examples: Examples, matrices: list[KernelMatrix], rule: Rule, costs: list[float]
    ) -> tuple[Tensor, Tensor]:
        """Each setting's accuracy `[G, C]`, and a smoother merit to choose by."""
        held_out = examples.held_out(self.folds)
        problems, weights = rule.problems(examples.labels), self._weights(examples, ~held_out)
        # A coarse tolerance ranks the settings just as well.
        trials = CrossValidation.solve(matrices, problems, weights, costs, Limits(tolerance=1e-2))
        leads: list[list[Tensor]] = [[] for _ in matrices]
        for matrix, (fold, mask) in product(range(len(matrices)), enumerate(held_out & examples.original)):
            rows = mask.nonzero()[:, 0]
            if len(rows):
                scores = rule(trials.decisions(matrix, fold, rows).flatten(1)).unflatten(0, (len(costs), -1))
                truth = examples.labels[rows].expand(len(costs), -1)[..., None]
                rival = scores.scatter(2, truth, -torch.inf).amax(2)
                spread = scores.flatten(1).std(1, keepdim=True).clamp(min=1e-12)
                leads[matrix].append((scores.gather(2, truth)[..., 0] - rival) / spread)
        lead = torch.stack([torch.cat(parts, 1) for parts in leads])
        accuracy = (lead > 0).float().mean(2)
        # Counting near misses in part steadies the choice. A lead in votes is too coarse to do more than break ties.
        share = 1e-4 if isinstance(rule, Pairwise) else 1.0
        return accuracy, accuracy + share * (lead * _SHARPNESS).sigmoid().mean(2)
