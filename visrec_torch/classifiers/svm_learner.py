"""An SVM whose settings are chosen on inner folds of its training examples."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from visrec_torch._utils.tensors import spans
from visrec_torch.classifiers.balancing import equal_shares, fit_offsets
from visrec_torch.classifiers.cross_validation import CrossValidation, weigh
from visrec_torch.classifiers.rules import OneVsRest, Pairwise, Rule, make_rule
from visrec_torch.classifiers.svm import SVM, KernelMachines, LinearMachines, build_machines, origin_for, reduced
from visrec_torch.data.examples import Examples, Fitted
from visrec_torch.errors import InputError, check_positive
from visrec_torch.kernels import RBF, ChiSquared, DistanceKernel, Intersection, Laplacian, Linear, Polynomial
from visrec_torch.kernels.comparisons import CentredProducts, Comparisons, Subset, compare_within, splits_in_two
from visrec_torch.kernels.matrix import KernelMatrix
from visrec_torch.solvers.dual import Limits, Solution, solve_dual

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
_LARGEST_LINEAR_TABLE = 20_000  # which takes less memory than copies of such long rows would
_LONG_ROW = 2048  # values, from which a linear kernel costs more to compute for each fold than to keep
_FEWEST_VECTORS = 1000  # to which a larger RBF model can be reduced without much loss
_Build = Callable[[nn.Module, Solution], LinearMachines | KernelMachines]


class _Search(NamedTuple):
    """Figures `[kernels, costs]` on inner folds. `merit` is a smoother one to choose by."""

    accuracy: Tensor
    balanced_accuracy: Tensor
    merit: Tensor
    offsets: Tensor  # [kernels, costs, classes], to add to the scores


class SVMLearner:
    """Learns an SVM. It searches the settings that are left open on inner folds, and then trains on all the examples.

    Args:
        kernel: a module, or "linear", "quadratic", "cubic", "rbf", "laplacian", "chi2" or "intersection". "auto" is RBF
            where a model of `megabytes` has room for enough support vectors, and otherwise linear.
        C, gamma: values to use, or `None` to search.
        Cs: values of C to try. For a kernel that is not a function of distance, they are divided by the examples'
            variance in its feature space.
        gammas: values of γ to try, in units of one over the typical distance or squared length.
        rule: for several classes: "vote" (one-vs-one), "tournament" or "one_vs_rest".
        balanced: let each class count alike, however many examples it has: in the fit, in the choice of settings and,
            with one machine a class or with two classes, in the biases.
        folds: the number of inner folds.
        search_limit: the most examples that the search uses.
        megabytes: for the support vectors, where the kernel is "auto".

    Shape:
        `fit` takes `Examples` of `[N, D]`. Its `module`, an `SVM`, maps `[N, D]` to scores `[N, classes]`.

    Example:
        >>> import torch
        >>> from visrec_torch import classifiers
        >>> labels = torch.arange(40) % 2
        >>> x = torch.eye(2)[labels] + 0.1 * torch.rand(40, 2)
        >>> learner = classifiers.SVMLearner("rbf")
        >>> learner.fit(classifiers.Examples.of(x, labels)).module(x[:2]).argmax(1)
        tensor([0, 1])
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
        megabytes: float = 8,
    ) -> None:
        if isinstance(kernel, str) and kernel not in (*KERNELS, "auto"):
            raise InputError(f"There is no kernel {kernel!r}. Choose from {', '.join(KERNELS)}, auto.")
        self.megabytes = megabytes if kernel == "auto" else None
        kernel = "linear" if kernel == "auto" else kernel
        self.kernels = {"linear": Linear(), "rbf": RBF()}  # made once, since a pool keeps its tables by kernel
        check_positive(C=C, gamma=gamma)
        self.kernel = KERNELS[kernel]() if isinstance(kernel, str) else kernel
        self.C, self.gamma, self.Cs, self.gammas = C, gamma, list(Cs), list(gammas)
        self.rule, self.balanced, self.folds, self.search_limit = rule, balanced, folds, search_limit

    def fit(self, examples: Examples) -> Fitted:
        room = len(examples)
        if self.megabytes is not None:
            room = int(self.megabytes * 2**20) // (4 * examples[examples.rows.new_zeros(1)].tensor.numel())
            # By the pool's size, so that every fold tests the kind of model that is saved.
            self.kernel = self.kernels["rbf" if room >= min(len(examples.pool.values), _FEWEST_VECTORS) else "linear"]
        comparisons, build = self._comparisons(examples)
        device = examples.labels.device
        rule = make_rule(self.rule, examples.class_count).to(device)
        kernels, costs = self._grid(comparisons)

        priorities = torch.rand(len(examples), generator=examples.generator(), device="cpu").to(device)
        if self.balanced:  # a rare class keeps all its examples
            priorities = priorities / equal_shares(examples.labels) / len(examples) / examples.class_count
        searched = (priorities - examples.original.float()).argsort()[: self.search_limit].sort().values
        table = comparisons if len(searched) == len(examples) else comparisons.subset(searched).tabulate()
        search = self._search(examples[searched], [KernelMatrix(k, table) for k in kernels], rule, costs)
        del table
        best = best_kernel, best_cost = divmod(int(search.merit.argmax()), len(costs))
        surface = search.balanced_accuracy if self.balanced else search.accuracy

        kernel, cost = kernels[best_kernel], costs[best_cost]
        problems = weigh(rule.problems(examples.labels), self._weights(examples, examples.rows[None] >= 0))
        solution = solve_dual([KernelMatrix(kernel, comparisons)], problems, [cost], Limits()).part(0, 0)
        if type(kernel) is not Linear:
            solution = reduced(solution, KernelMatrix(kernel, comparisons), room)
        support = solution.coefficients.compact()[0]
        details = {
            "C": cost,
            "gamma": getattr(kernel, "gamma", None),
            "Cs": costs,
            "gammas": [getattr(kernel, "gamma", None) for kernel in kernels],
            "surface": surface,
            "accuracy": float(search.accuracy[best]),
            "balanced_accuracy": float(search.balanced_accuracy[best]),
            "support_share": len(support) / len(examples),
            "support": examples.rows[support],
        }
        machines = build(kernel, solution)
        if isinstance(rule, OneVsRest):  # whose one machine for two classes is the second's
            machines.bias = machines.bias + search.offsets[best][-len(machines.bias) :].to(machines.bias)
        return Fitted(SVM(machines, rule), float(surface[best]), details)

    def _comparisons(self, examples: Examples) -> tuple[Comparisons, _Build]:
        """Among the examples, and how to make machines of a solution on those."""
        pool, linear = examples.pool.values, type(self.kernel) is Linear
        long_rows = isinstance(pool, Tensor) and pool.shape[1] >= _LONG_ROW
        if linear and long_rows and 0.6 * len(pool) < len(examples) and len(pool) <= _LARGEST_LINEAR_TABLE:
            return _shared_products(examples)
        points = examples.tensor
        self.kernel.to(points.device)
        origin = origin_for(self.kernel, points)
        points = points - origin

        def build(kernel: nn.Module, solution: Solution) -> LinearMachines | KernelMachines:
            return build_machines(kernel, points, origin, solution)

        if linear or len(pool) > _LARGEST_TABLE:
            comparisons = compare_within(self.kernel, points)
            # A table pays only where the search reads all of it. The last fit makes its own.
            return comparisons.tabulate() if len(points) <= self.search_limit else comparisons, build
        # A comparison depends on its two examples alone, so one table serves every fold and leaks nothing.
        table = examples.pool.table(self.kernel, lambda values: compare_within(self.kernel, values).tabulate())
        return table.subset(examples.rows), build

    def _grid(self, comparisons: Comparisons) -> tuple[list[nn.Module], list[float]]:
        some = slice(None, None, math.ceil(len(comparisons) / 300))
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

    def _search(self, examples: Examples, matrices: list[KernelMatrix], rule: Rule, costs: list[float]) -> _Search:
        held_out = examples.held_out(self.folds)
        problems = rule.problems(examples.labels)
        weights = self._weights(examples, ~held_out)
        # A coarse tolerance ranks the settings just as well.
        trials = CrossValidation.solve(matrices, problems, weights, costs, Limits(tolerance=1e-2))
        folds = [(fold, mask.nonzero()[:, 0]) for fold, mask in enumerate(held_out & examples.original) if mask.any()]
        labels = examples.labels[torch.cat([rows for _, rows in folds])]
        # An example whose class its fold never saw says nothing of that class's bias.
        known = torch.cat([torch.isin(examples.labels[rows], examples.labels[~held_out[fold]]) for fold, rows in folds])
        leads, offsets = [], []
        for matrix in range(len(matrices)):
            parts = [rule(trials.decisions(matrix, fold, rows).flatten(1)) for fold, rows in folds]
            scores = torch.cat([part.unflatten(0, (len(costs), -1)) for part in parts], 1)
            adjusts = self.balanced and isinstance(rule, OneVsRest) and len(labels[known].unique()) > 1
            offsets.append(fit_offsets(scores[:, known], labels[known]) if adjusts else torch.zeros_like(scores[:, 0]))
            truth = labels.expand(len(costs), -1)[..., None]
            shifted = scores + offsets[-1][:, None]
            lead = shifted.gather(2, truth)[..., 0] - shifted.scatter(2, truth, -torch.inf).amax(2)
            spreads = [
                part.flatten(1).std(1, keepdim=True).expand(part.shape[:2])
                for part in shifted.split([len(rows) for _, rows in folds], 1)
            ]
            leads.append(lead / torch.cat(spreads, 1).clamp(min=1e-12))
        lead, shares = torch.stack(leads).float(), equal_shares(labels)
        right, nearly = (lead > 0).float(), (lead * _SHARPNESS).sigmoid()
        accuracy, balanced_accuracy = right.mean(2), right @ shares
        # Counting near misses in part steadies the choice. A lead in votes is too coarse to do more than break ties.
        weight = 1e-4 if isinstance(rule, Pairwise) else 1.0
        merit = balanced_accuracy + weight * nearly @ shares if self.balanced else accuracy + weight * nearly.mean(2)
        return _Search(accuracy, balanced_accuracy, merit, torch.stack(offsets))


def _shared_products(examples: Examples) -> tuple[Comparisons, _Build]:
    """A linear SVM is the same about any origin, so one table of the whole pool serves every fold and leaks nothing."""

    def tabulate(values: Tensor) -> tuple[CentredProducts, Comparisons]:
        total = torch.stack([values[rows].sum(0, dtype=torch.float32) for rows in spans(len(values), 256)]).sum(0)
        products = CentredProducts(values, torch.float32, total / len(values))
        return products, products.tabulate()

    products, table = examples.pool.table(Linear, tabulate, widen=False)

    def build(kernel: nn.Module, solution: Solution) -> LinearMachines:
        coefficients = solution.coefficients.to(torch.float32).to_dense()
        weights = coefficients.new_zeros(len(coefficients), len(products.origin))
        for rows in spans(len(examples), 256):
            weights.addmm_(coefficients[:, rows], products.centred(examples.rows[rows]))
        return LinearMachines(weights, solution.bias.float(), products.origin)

    return Subset(table, examples.rows), build
