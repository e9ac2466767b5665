"""A fitted estimator's decision values, for each form of data. They rest on the CPU, so that they pickle."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch
from sklearn.utils import check_array
from torch import Tensor

from visrec_torch._utils.tensors import spans, tile_rows
from visrec_torch.classifiers.early_exit import early_exit_winners
from visrec_torch.classifiers.rules import OneVsOne, Rule
from visrec_torch.classifiers.svm import KernelMachines, LinearMachines
from visrec_torch.kernels.comparisons import compare_sparse
from visrec_torch.kernels.vector import RBF, Kernel
from visrec_torch.sklearn.inputs import to_dense, to_tensor, untensor
from visrec_torch.sparse import SparseRows


def _tiles(x: Any, width: int, device: torch.device) -> Iterator[Any]:
    for rows in spans(x.shape[0], max(512, tile_rows(torch.empty(0, device=device), width))):
        yield x[rows]


class DecisionFunction:
    def tiles(self, x: Any, device: torch.device) -> Iterator[Tensor]:
        """Decision values `[P, rows]` for successive rows of x."""
        raise NotImplementedError

    def clear_winners(self, x: Any, rule: Rule, device: torch.device) -> np.ndarray | None:
        """Class numbers where a short cut finds them, and -1 elsewhere. `None` if there is no short cut."""
        return None

    def linear_weights(self) -> np.ndarray:
        raise NotImplementedError


@dataclass
class DenseDecisionFunction(DecisionFunction):
    machines: LinearMachines | KernelMachines

    def tiles(self, x: Any, device: torch.device) -> Iterator[Tensor]:
        machines = self.machines if device.type == "cpu" else copy.deepcopy(self.machines).to(device)
        for tile in _tiles(x, max(machines.width, x.shape[1]), device):
            with torch.no_grad():
                decisions = machines(to_tensor(to_dense(tile), device))
            yield decisions

    def clear_winners(self, x: Any, rule: Rule, device: torch.device) -> np.ndarray | None:
        if not (isinstance(self.machines, LinearMachines) and isinstance(rule, OneVsOne) and device.type == "cpu"):
            return None
        if x.shape[0] < 256 or rule.class_count * x.shape[1] < 10_000:  # playing every pair is quick enough
            return None
        tiles = (to_tensor(to_dense(x[rows]), device) for rows in spans(x.shape[0], 4096))
        return torch.cat([early_exit_winners(self.machines, rule, tile) for tile in tiles]).numpy()

    def linear_weights(self) -> np.ndarray:
        return self.machines.get_buffer("weights").double().numpy()


@dataclass
class SparseDecisionFunction(DecisionFunction):
    kernel: Kernel
    vectors: SparseRows
    coefficients: SparseRows
    bias: Tensor

    def tiles(self, x: Any, device: torch.device) -> Iterator[Tensor]:
        vectors = self.vectors.to(device)
        coefficients = self.coefficients.to(device).to(vectors.dtype)
        bias = self.bias.to(device)
        for tile in _tiles(scipy.sparse.csr_array(x), len(vectors), device):
            rows = SparseRows.from_scipy(tile).to(device).to(vectors.dtype)
            values = self.kernel.profile(compare_sparse(vectors, rows, isinstance(self.kernel, RBF)))
            yield coefficients @ values + bias[:, None]

    def linear_weights(self) -> np.ndarray:
        return (self.vectors.T.to(torch.float64) @ self.coefficients.to_dense().T).T.numpy()


@dataclass
class GramDecisionFunction(DecisionFunction):
    """For kernel values that the user gives, or that their function gives against the training data."""

    coefficients: SparseRows
    bias: Tensor
    callback: tuple[Callable[[Any, Any], Any], Any] | None

    def tiles(self, x: Any, device: torch.device) -> Iterator[Tensor]:
        if self.callback is not None:
            kernel, training_data = self.callback
            x = check_array(untensor(kernel(x, training_data)), accept_sparse="csr", input_name="kernel")
        coefficients, bias = self.coefficients.to(device), self.bias.to(device)
        for tile in _tiles(x, coefficients.width, device):
            yield coefficients @ to_tensor(to_dense(tile), device).double().T + bias[:, None]
