"""The fused inner loop of the dual solver, behind one function for every device."""

import torch
from torch import Tensor

from visrec_torch._utils.progress import say

_triton_works = True


def _ran_on_gpu(arguments: list[Tensor]) -> bool:
    """Triton may be missing, as on Windows, or lack the C compiler that it needs. Then the CPU takes these steps."""
    global _triton_works
    if _triton_works:
        try:
            from visrec_torch.solvers import smo_triton

            with torch.cuda.device(arguments[0].device):
                smo_triton.run(*arguments)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # it has many kinds, all raised before the kernel starts
            _triton_works, cause = False, str(error).partition("\n")[0]
            say(f"Triton cannot run here ({cause}), so the SVM's inner loop runs on the CPU.")
    return _triton_works


def run_smo(
    grams: Tensor,
    which: Tensor,
    members: Tensor,
    beta: Tensor,
    residual: Tensor,
    lower: Tensor,
    upper: Tensor,
    tolerance: Tensor,
    max_steps: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Take SMO steps on P problems of n ≤ `MAX_BLOCK` variables, until each meets its tolerance or limit.

    Args:
        grams: kernel matrices `[G, N, N]`, float32 or float64.
        which: each problem's matrix, `[P]`.
        members: each variable's row in that matrix, `[P, n]`.
        beta, residual, lower, upper: float64 `[P, n]`, as `smo_step` defines them.
        tolerance: the violation to get under, float64 `[P]`.
        max_steps: int64 `[P]`.

    Returns:
        The new beta, the new residual and the steps taken.
    """
    device = grams.device
    beta = beta.clone()
    residual = residual.to(grams.dtype, copy=True)
    steps = max_steps.clone()
    arguments = [t.contiguous() for t in (grams, which, members, beta, residual, lower, upper, tolerance, steps)]
    if not (device.type == "cuda" and _ran_on_gpu(arguments)):
        from visrec_torch.solvers import smo_numba

        arguments = [tensor.cpu() for tensor in arguments]
        smo_numba.run(*arguments)
    return arguments[3].to(device), arguments[4].to(device, torch.float64), arguments[-1].to(device)
