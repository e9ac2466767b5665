"""The arithmetic of one SMO step, as plain functions that Numba and Triton both compile.

The dual is written in β = yα:  minimise ½ βᵀKβ − yᵀβ  with  Σβ = 0  and  lower ≤ β ≤ upper.
Its residual is r = y − Kβ. A step raises βᵢ and lowers βⱼ by the same amount, which pays while the
violation rᵢ − rⱼ is positive. The pair is chosen by second-order gain (Fan, Chen and Lin 2005).
"""

from collections.abc import Callable

# A Python float under Numba and a block of values under Triton.
from typing import Any as Value

MAX_BLOCK = 4096  # variables that one fused loop holds


def curvature(k_ii: Value, k_jj: Value, k_ij: Value, floor: Value) -> Value:
    """The second derivative along a pair. The floor sends equal rows and indefinite pairs to a bound."""
    return max(k_ii + k_jj - k_ij - k_ij, floor)


def gain(violation: Value, bend: Value, scale: Value) -> Value:
    """The fall of the objective after an unclipped step, times a scale that keeps it in float32's range."""
    return violation * violation * (scale / bend)


def step_length(violation: Value, bend: Value, room_to_rise: Value, room_to_fall: Value) -> Value:
    """The Newton step along a pair, cut short at the first bound."""
    return min(violation / bend, min(room_to_rise, room_to_fall))


FUNCTIONS: tuple[Callable[..., Value], ...] = curvature, gain, step_length
