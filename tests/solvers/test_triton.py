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
import triton
from triton.backends.compiler import GPUTarget
from visrec_torch.solvers.smo_triton import OPTIONS, smo_kernel

for real in ("*fp32", "*fp64"):
    types = [real, "*i64", "*i64", "*fp64", real, "*fp64", "*fp64", "*fp64", "*i64", "i32", "i32", "constexpr"]
    source = triton.compiler.ASTSource(smo_kernel, dict(zip(smo_kernel.arg_names, types)), {"BLOCK": 1024})
    compiled = triton.compile(source, GPUTarget("cuda", 90, 32), OPTIONS)
    assert compiled.asm["cubin"] and compiled.metadata.enable_fp_fusion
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
