"""The CUDA loop, checked without a GPU. Triton reads its mode on import, so each check is a process."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

AGAINST_NUMBA = """
import torch
from visrec_torch.solvers import smo_numba, smo_triton

torch.manual_seed(0)
for dtype in (torch.float32, torch.float64):
    x = torch.randn(50, 3, dtype=dtype)
    grams = torch.stack([(-gamma * torch.cdist(x, x) ** 2).exp() for gamma in (0.3, 1.0)])
    which, members = torch.tensor([1, 0, 1]), torch.stack([torch.randperm(50)[:30] for _ in range(3)])
    y = x[members, 0].sign().double() * (torch.arange(30) < torch.tensor([30, 22, 30])[:, None])
    results = []
    for loop in (smo_numba, smo_triton):
        beta, residual, steps = torch.zeros_like(y), y.to(dtype, copy=True), torch.tensor([9999, 9999, 3])
        bounds = (2 * y).clamp(max=0), (2 * y).clamp(min=0)
        loop.run(grams, which, members, beta, residual, *bounds, torch.full((3,), 1e-4).double(), steps)
        blocks = grams[which[:, None, None], members[:, :, None], members[:, None]].double()
        assert ((y - (blocks @ beta[..., None])[..., 0] - residual) * y).abs().max() < 1e-4
        assert steps[2] == 3 and steps.max() < 9999
        results.append(beta[:2])
    torch.testing.assert_close(*results, atol=5e-3, rtol=0)
print("agree")
"""

FOR_HOPPER = """
import types, torch, triton
from triton.backends.compiler import GPUTarget
from visrec_torch.solvers import smo_triton

# With a stub for the driver, `warmup` does all that a launch does but start the kernel. That includes what Triton
# makes of the real arguments: a whole number that is 1, or a multiple of 16, gets a kernel of its own.
triton.runtime.driver.set_active(types.SimpleNamespace(
    get_current_target=lambda: GPUTarget("cuda", 90, 32), get_current_device=lambda: 0, get_current_stream=lambda _: 0
))
kernel, compiled = smo_triton.smo_kernel, []
launch = kernel.run
kernel.run = lambda *arguments, **options: compiled.append(launch(*arguments, **options | {"warmup": True}))
for dtype, size in ((torch.float32, 1024), (torch.float64, 37), (torch.float32, 1)):
    whole, doubles = torch.zeros(2, size, dtype=torch.int64), torch.zeros(2, size, dtype=torch.float64)
    grams = torch.zeros(1, size, size, dtype=dtype)
    smo_triton.run(grams, whole[:, 0], whole, doubles, doubles.to(dtype), doubles, doubles, doubles[:, 0], whole[:, 0])
assert len(compiled) == 3 and all(one.asm["cubin"] and one.metadata.enable_fp_fusion for one in compiled)
print("compiled")
"""


@pytest.mark.parametrize(
    ("script", "interpret", "said"),
    [(AGAINST_NUMBA, "1", "agree"), (FOR_HOPPER, "0", "compiled")],
    ids=["interpreted", "sm_90"],
)
def test_triton_loop(script, interpret, said, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": interpret, "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == said, done.stderr
