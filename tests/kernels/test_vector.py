import numpy as np
import pytest
import scipy.sparse
import torch
from sklearn.metrics import pairwise

from visrec_torch import kernels
from visrec_torch._utils.tensors import inner_products
from visrec_torch.sparse import SparseRows


@pytest.mark.parametrize(
    ("kernel", "oracle", "settings"),
    [
        (kernels.Linear, pairwise.linear_kernel, {}),
        (kernels.Polynomial, pairwise.polynomial_kernel, {"degree": 3, "gamma": 0.2, "coef0": 2}),
        (kernels.RBF, pairwise.rbf_kernel, {"gamma": 0.3}),
        (kernels.Laplacian, pairwise.laplacian_kernel, {"gamma": 0.3}),
        (kernels.Sigmoid, pairwise.sigmoid_kernel, {"gamma": 0.3, "coef0": -1}),
    ],
)
def test_values_match_scikit_learn(kernel, oracle, settings, device):
    x, z = torch.randn(30, 7), torch.randn(11, 7)
    values = kernel(**settings)(x.to(device), z.to(device)).cpu()
    np.testing.assert_allclose(values, oracle(x.double(), z.double(), **settings), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("width", [5, 2000])
def test_rbf_keeps_its_digits_far_from_the_origin(width, device):
    x = torch.randn(20, width) / width**0.5 + 1e4
    expected = (-(x[:, None] - x).double().square().sum(2)).exp()
    np.testing.assert_allclose(kernels.RBF()(x.to(device), x.to(device)).cpu(), expected, atol=1e-5)


def test_large_products_equal_the_matrix_product(device):
    x, z, offsets = (torch.randn(*shape).to(device) for shape in [(700, 200), (300, 200), (300,)])
    torch.testing.assert_close(inner_products(x, z, offsets), x @ z.T + offsets, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("sizes", [(300, 140), (140, 300), (5, 0)])
def test_sparse_products_match_scipy(sizes, device):
    a, b = (scipy.sparse.random_array((size, 90), density=0.02, rng=size, format="csr") for size in sizes)
    left, right = (SparseRows.from_scipy(matrix).to(device) for matrix in (a, b))
    np.testing.assert_allclose(left.inner_products(right).cpu(), (a @ b.T).toarray(), atol=1e-12)
    np.testing.assert_array_equal(left[2:5].to_dense().cpu(), a[2:5].toarray())
    np.testing.assert_array_equal(left.T.to_dense().cpu(), a.T.toarray())
