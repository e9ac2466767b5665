"""The outer loop of the dual solver: working sets, shrinking and residual updates."""

import math

import torch
from torch import Tensor

from visrec_torch.errors import InputError
from visrec_torch.solvers.matrix import CachedRows, ComputedRows, StoredMatrices
from visrec_torch.solvers.smo import run_smo
from visrec_torch.solvers.state import State

Source = StoredMatrices | ComputedRows

# A subproblem is solved only until the violation falls to this share: the variables that it holds still
# make further digits worthless.
_BLOCK_PROGRESS = 0.1
_SHRUNKEN_PROGRESS = 0.1


class OutOfDigits(Exception):
    """Rounding in float32 has grown past the tolerance."""


def descend(source: Source, state: State, tolerance: float, beta_limit: float) -> None:
    """Bring every problem's violation under `tolerance`, or use up its steps.

    Each round solves a subset of the variables with the others held still, and then updates all residuals.

    Raises:
        OutOfDigits: when a problem's ‖β‖ passes `beta_limit`.
    """
    size, block = state.beta.shape[1], source.block_size
    if size <= block:
        _run_block(source, state, torch.full_like(state.beta[:, 0], tolerance), 10 * size + 1000)
    newcomers = torch.zeros_like(state.members, dtype=torch.bool)
    generator = torch.Generator().manual_seed(0)
    # Drawn once, since each copy to a GPU waits for it. A round takes a stretch of it.
    noise = torch.rand(2 * size, generator=generator, device="cpu").to(state.beta)
    unsolved, part = torch.arange(len(state.which), device=state.which.device), state
    while True:
        rising, falling = part.sides()
        violation = rising.amax(1) - falling.amin(1)
        is_open = (violation > tolerance) & (part.steps_left > 0)
        # Shrinking: a variable is active when it is free or pulls away from its bound.
        bias = part.bias(rising, falling)[:, None]
        pull = torch.maximum(rising - bias, bias - falling)
        is_active = pull >= 0
        # All that the host decides by comes in one transfer.
        figures = violation.max(), part.beta.norm(dim=1).max(), is_open.sum(), (is_active.sum(1) * is_open).max()
        worst, beta_length, open_count, active = torch.stack(figures).tolist()
        if beta_length > beta_limit:
            raise OutOfDigits
        if not worst < math.inf:
            raise InputError("The kernel gives NaN or infinite values. Scale the data, or lower gamma or degree.")
        if open_count == 0:
            return
        if open_count < len(unsolved):
            kept = is_open.logical_not().argsort(stable=True)[: int(open_count)]
            columns = unsolved, violation, rising, falling, pull, is_active
            unsolved, violation, rising, falling, pull, is_active = (column[kept] for column in columns)
            part = part.problems(kept)

        count = min(size, int(1.25 * active) + 64)
        shrinks = isinstance(source, CachedRows) and block < count < size * 0.4
        if shrinks or count <= block:
            chosen = _choose(pull, rising, falling, count, worst=1)
        else:
            # Violators come in clusters of near copies, so half of a working set is drawn at random.
            start = int(torch.randint(size, (), generator=generator, device="cpu"))
            priority = noise[start : start + size] * is_active + 0.5 * (newcomers[unsolved] & part.free)
            chosen = _choose(priority, rising, falling, block, worst=block // 4)
        newcomers[unsolved] = ~newcomers[unsolved] & newcomers.new_zeros(pull.shape).scatter_(1, chosen, True)

        inner = part.variables(chosen)
        rows, before = inner.members, inner.beta.clone()
        if isinstance(source, CachedRows) and shrinks:
            inner.members = torch.arange(count, device=chosen.device)[None]
            aim = max(tolerance, _SHRUNKEN_PROGRESS * worst)
            descend(source.subset(rows[0]), inner, aim, beta_limit)
        else:
            aims = (violation * (_BLOCK_PROGRESS if count > block else 0.0)).clamp(min=tolerance)
            _run_block(source, inner, aims, 100 * chosen.shape[1])
        part.residual -= source.times(part.which, rows, inner.beta - before, part.members, inner.free)
        part.beta.scatter_(1, chosen, inner.beta)
        part.steps_left = torch.minimum(inner.steps_left, part.steps_left - 1)
        if part is not state:
            state.update(unsolved, part)


def _choose(priority: Tensor, rising: Tensor, falling: Tensor, count: int, worst: int) -> Tensor:
    """`count` variables of each problem: the `worst` violators on each side, then others by priority."""
    priority.scatter_(1, rising.topk(worst, sorted=False).indices, torch.inf)
    priority.scatter_(1, falling.topk(worst, largest=False, sorted=False).indices, torch.inf)
    return priority.topk(count, sorted=False).indices.sort().values


def _run_block(source: Source, state: State, tolerance: Tensor, max_steps: int) -> None:
    # The fused loop compares with three digits, so it aims a little lower than the exact test here.
    state.beta, state.residual, steps = run_smo(
        *source.blocks(state.which, state.members),
        state.beta,
        state.residual,
        state.lower,
        state.upper,
        0.98 * tolerance,
        state.steps_left.clamp(max=max_steps),
    )
    state.steps_left = state.steps_left - steps
