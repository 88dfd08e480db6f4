"""Factorizations of small matrices, by the kernels that a GPU would run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from operation_checks import RNG, on_cpu, run

pytestmark = pytest.mark.usefixtures("like_a_gpu")


def assert_product(found, expected):
    error = np.abs(found - expected).max((-2, -1)) / np.abs(expected).max((-2, -1))
    assert error.max() < 8 * max(expected.shape[-2:]) * np.finfo(found.dtype).eps


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "columns"), [(9, 9), (33, 33), (41, 12), (10, 45)])
def test_a_block_factorizes_a_matrix(dtype, rows, columns):
    a = RNG.standard_normal((3, rows, columns)).astype(dtype)
    a[1] *= np.logspace(0, -12, columns)
    a[2, :, :3] = 1
    square = a @ a.mT + np.eye(rows, dtype=dtype)

    def factorize(a, square):
        return (
            lax.linalg.lu(a),
            jnp.linalg.svd(a, False),
            jnp.linalg.cholesky(square),
            jnp.linalg.eigh(square),
        )

    ((lu, _, order), (u, s, vt), root, (values, vectors)), compiled = run(factorize, a, square)
    assert compiled.as_text().count("kernel factorize") == 4
    steps = min(rows, columns)
    lower = np.tril(lu, -1)[..., :steps] + np.eye(rows, steps, dtype=dtype)
    assert np.abs(lower).max() <= 1
    assert_product(lower @ np.triu(lu)[:, :steps], np.take_along_axis(a, order[..., None], 1))
    assert_product(u * s[:, None] @ vt, a)
    assert_product(root @ root.mT, square)
    assert_product(vectors * values[:, None] @ vectors.mT, square)
    for basis in (u, vt.mT, vectors):
        assert_product(basis.mT @ basis, np.eye(basis.shape[-1]))


@pytest.mark.parametrize("size", [16, 70, 120])
def test_cholesky_with_each_grid_of_threads(size):
    a = RNG.standard_normal((2, size, 2 * size), np.float32)
    root, compiled = run(jnp.linalg.cholesky, a @ a.mT)
    assert "kernel factorize" in compiled.as_text()
    assert_product(root @ root.mT, a @ a.mT)


def test_qr_of_tall_matrices():
    a = RNG.standard_normal((2, 700, 5), np.float32)
    (q, r), _ = run(jnp.linalg.qr, a)
    assert_allclose(r, np.linalg.qr(a)[1], atol=1e-4)
    assert_allclose(q @ r, a, atol=1e-5)


def test_a_failed_factorization_spoils_only_its_own_matrix():
    a = np.stack([np.eye(20, dtype=np.float32)] * 3)
    a[0, 7, 7], a[1, 9, 3], a[1, 3, 9] = -1, np.nan, np.nan
    (root, values), _ = run(lambda a: (jnp.linalg.cholesky(a), jnp.linalg.eigvalsh(a)), a)
    assert_array_equal(np.isnan(root[:, 0, 0]), [True, True, False])
    assert_array_equal(np.isnan(values).any(1), [False, True, False])
    assert_array_equal(root[2], a[2])


def test_a_factorization_is_a_step_of_a_loop_kernel(monkeypatch):
    monkeypatch.setenv("REPRISE_DEBUG", "verify_passes,like_a_gpu,loop_rung=block")

    def settle(a):
        def turn(_, a):
            root = jnp.linalg.cholesky(a)
            return (root[:, :, None, :] * root[:, :, :, None]).sum(1)

        return lax.fori_loop(0, 40, turn, a)

    a = RNG.standard_normal((5, 12, 30))
    found, compiled = run(settle, a @ a.mT)
    assert "one kernel" in compiled.as_text()
    assert "kernel factorize" not in compiled.as_text()
    assert_allclose(found, on_cpu(settle, a @ a.mT), atol=1e-9)


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(np.float32, (250, 260)), (np.float32, (2, 400, 333)), (np.float64, (300, 201))],
)
def test_the_singular_values_of_a_few_large_matrices_take_the_whole_gpu(dtype, shape):
    plain = RNG.standard_normal(shape).astype(dtype)
    graded = plain * np.logspace(0, -30, shape[-1], dtype=dtype)
    repeated = np.broadcast_to(np.eye(*shape[-2:], dtype=dtype), shape)
    compiled = jax.jit(jnp.linalg.svdvals).lower(plain).compile()
    assert compiled.as_text().count("kernel factorize") == 1
    limits = np.finfo(dtype)
    extremes = plain * limits.tiny * 1e6, plain * (limits.max / 1e3)
    for a in (plain, graded, repeated, np.ones_like(plain), plain * 0, *extremes):
        expected = np.linalg.svdvals(np.float64(a))
        assert np.abs(compiled(a) - expected).max() <= max(shape) * limits.eps * expected.max()
    plain[..., 3, 5] = np.inf
    assert np.isnan(compiled(plain)).all()
