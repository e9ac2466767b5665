"""The fused SMO loop for CUDA: one program a problem, with the whole block in registers."""

import types
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from visrec_torch.solvers import smo_step

# Fused multiply-add, as in the CPU's loop. Triton 3.10 no longer does it unasked.
OPTIONS = {"enable_fp_fusion": True}


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def _smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


def _shared(function: Callable[..., Any]) -> Any:
    """Compile a function of `smo_step` with `max` and `min` meaning their elementwise forms."""
    names = {"max": _larger, "min": _smaller, "tl": tl, "Value": tl.tensor, "__name__": smo_step.__name__}
    return triton.jit(types.FunctionType(function.__code__, names, function.__name__))


_curvature, _gain, _step_length = map(_shared, smo_step.FUNCTIONS)


@triton.jit
def _pick(values: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(chosen, values, 0), 0)


@triton.jit
def smo_kernel(
    grams: tl.tensor,
    which: tl.tensor,
    all_members: tl.tensor,
    all_beta: tl.tensor,
    all_residual: tl.tensor,
    all_lower: tl.tensor,
    all_upper: tl.tensor,
    tolerances: tl.tensor,
    steps: tl.tensor,
    side: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    problem = tl.program_id(0).to(tl.int64)
    lane = tl.arange(0, BLOCK)
    inside = lane < size
    place = problem * size + lane
    gram = grams + tl.load(which + problem) * side * side
    members = tl.load(all_members + place, mask=inside, other=0)
    beta = tl.load(all_beta + place, mask=inside, other=0)
    residual = tl.load(all_residual + place, mask=inside, other=0)
    lower = tl.load(all_lower + place, mask=inside, other=0)
    upper = tl.load(all_upper + place, mask=inside, other=0)
    diagonal = tl.load(gram + members * side + members, mask=inside, other=0)
    tolerance = tl.load(tolerances + problem)
    scale = tl.maximum(tl.max(tl.abs(diagonal), 0), 1e-20)
    floor = scale * 1e-15

    max_steps = tl.load(steps + problem)
    taken = max_steps * 0
    while taken < max_steps:
        top, i = tl.max(tl.where(beta < upper, residual, float("-inf")), 0, return_indices=True)
        violation = tl.where(beta > lower, tl.maximum(top - residual, 0), 0)
        if tl.max(violation, 0) < tolerance:
            max_steps = taken
        else:
            is_i = lane == i
            row_i = tl.load(gram + tl.load(all_members + problem * size + i) * side + members)
            bend = _curvature(_pick(diagonal, is_i), diagonal, row_i, floor)
            j = tl.argmax(tl.where(violation > 0, _gain(violation, bend, scale), -1), 0)
            is_j = lane == j
            row_j = tl.load(gram + tl.load(all_members + problem * size + j) * side + members)
            lengths = _step_length(violation, bend, _pick(upper - beta, is_i), beta - lower)
            step = _pick(lengths, is_j)
            beta = tl.where(is_i, tl.minimum(beta + step, upper), beta)
            beta = tl.where(is_j, tl.maximum(beta - step, lower), beta)
            residual -= step.to(residual.dtype) * (row_i - row_j)
            taken += 1

    tl.store(all_beta + place, beta, mask=inside)
    tl.store(all_residual + place, residual, mask=inside)
    tl.store(steps + problem, taken)


def run(*tensors: Tensor) -> None:
    """Run `smo.run_smo`'s arguments, in its order, on their device."""
    problems, size = tensors[2].shape
    block = max(128, triton.next_power_of_2(size))
    warps = max(1, block // 256)
    smo_kernel[(problems,)](*tensors, tensors[0].shape[-1], size, BLOCK=block, num_warps=warps, **OPTIONS)
