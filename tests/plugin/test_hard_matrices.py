"""Each factorisation is held to the backward error that LAPACK has on the same matrix."""

import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import jax_reprise
import numpy as np
import pytest
from jax import lax
from numpy.linalg import norm

# On both sides of each size at which a factorisation changes its method.
SIZES = [3, 8, 9, 32, 33, 64, 65, 257]
CASES = [(n, np.float32) for n in SIZES] + [
    (9, np.complex64),
    (40, np.float64),
    (70, np.complex128),
]
ALLOWANCE = 8


@pytest.fixture(autouse=True)
def _exact_types():
    with jax.enable_x64():
        yield


@pytest.fixture
def _in_blocks(monkeypatch):
    monkeypatch.setenv("REPRISE_DEBUG", "verify_passes,like_a_gpu")


def adjoint(a):
    return np.conj(a).T


def hard_matrices(n, dtype):
    """They are Hermitian and positive semidefinite, so that every factorisation takes them."""
    random = np.random.default_rng(n)
    draw = random.normal(size=(n, n))
    if np.issubdtype(dtype, np.complexfloating):
        draw = draw + 1j * random.normal(size=(n, n))
    basis = np.linalg.qr(draw)[0]
    digits = np.finfo(dtype).precision
    far = 1e30 if digits < 10 else 1e290

    def with_spectrum(values):
        a = basis * values @ adjoint(basis)
        return (a + adjoint(a)) / 2

    plain = with_spectrum(np.linspace(1, 2, n))
    grades = np.logspace(0, -digits, n)
    matrices = {
        "ones": np.ones((n, n)),
        "zeros": np.zeros((n, n)),
        "rank 2": with_spectrum(np.arange(n) < 2),
        "ill conditioned": with_spectrum(np.logspace(0, 2 - digits, n)),
        "repeated": with_spectrum(1 + np.arange(n) % 2),
        "identity": np.eye(n),
        "tiny": plain / far,
        "huge": plain * far,
        "graded": grades[:, None] * plain * grades,
        "graded upwards": grades[::-1, None] * plain * grades[::-1],
    }
    return {name: a.astype(dtype) for name, a in matrices.items()}


def unitary(q):
    return norm(adjoint(q) @ q - np.eye(q.shape[1])) / np.sqrt(q.shape[1])


def relative(rebuilt, a):
    largest = np.abs(a).max() or 1
    return norm((rebuilt - a) / largest) / max(norm(a / largest), 1)


def of_qr(a, q, r):
    return max(relative(q @ r, a), unitary(q))


def of_lu(a, lu, _, order):
    rebuilt = (np.tril(lu, -1) + np.eye(len(a))) @ np.triu(lu)
    return relative(rebuilt, a[order.real.astype(int)])


def of_cholesky(a, lower):
    return relative(lower @ adjoint(lower), a)


def of_solve(a, x):
    return norm((a @ x - a[:, :2]) / np.abs(a).max()) / (norm(a / np.abs(a).max()) * norm(x))


def of_eigh(a, values, vectors):
    return max(relative(vectors * values @ adjoint(vectors), a), unitary(vectors))


def of_svd(a, u, values, vh):
    return max(relative(u * values @ vh, a), unitary(u), unitary(vh))


SINGULAR = {"ones", "zeros", "rank 2"}
# The function, its error, and the matrices that it does not take.
METHODS = {
    "qr": (jnp.linalg.qr, of_qr, set()),
    "lu": (lax.linalg.lu, of_lu, set()),
    "cholesky": (lambda a: (jnp.linalg.cholesky(a),), of_cholesky, SINGULAR),
    "solve": (lambda a: (jnp.linalg.solve(a, a[..., :2]),), of_solve, SINGULAR),
    "eigh": (jnp.linalg.eigh, of_eigh, set()),
    "svd": (jnp.linalg.svd, of_svd, set()),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n", "dtype"), CASES)
def test_backward_error(method, n, dtype):
    function, error_of, left_out = METHODS[method]
    compiled = jax.jit(function)

    def error(a, device):
        factors = compiled(jax.device_put(a, device))
        return error_of(*(np.asarray(x, np.complex128) for x in (a, *factors)))

    wrong = {}
    for name, a in hard_matrices(n, dtype).items():
        if name in left_out:
            continue
        lapack = np.nan_to_num(error(a, jax.devices("cpu")[0]), posinf=0)
        # LAPACK itself promises a small multiple of n eps, and usually does better.
        eps = np.finfo(dtype).eps
        bound = max(ALLOWANCE * max(min(lapack, 1e-5), eps * np.sqrt(n)), n * eps)
        ours = error(a, jax.devices()[0])
        if not ours <= bound:
            wrong[name] = f"{ours:.1e}, and LAPACK's is {lapack:.1e}"
    assert not wrong


@pytest.mark.parametrize("method", ["qr", "lu", "eigh", "svd"])
@pytest.mark.parametrize("n", [6, 40])
def test_a_matrix_of_a_batch_does_not_depend_on_the_others(method, n):
    function, error_of, _ = METHODS[method]
    matrices = hard_matrices(n, np.float32)
    factors = jax.jit(function)(np.stack([*matrices.values(), np.full((n, n), np.nan, np.float32)]))
    for i, (name, a) in enumerate(matrices.items()):
        error = error_of(*(np.asarray(x, np.complex128) for x in (a, *(f[i] for f in factors))))
        assert error <= ALLOWANCE * np.finfo(np.float32).eps * np.sqrt(n), name


@pytest.mark.parametrize("shape", [(40, 6), (6, 40), (100, 70)])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_oblong_matrices_of_rank_one(shape, scale):
    a = np.full(shape, scale, np.float32)
    bound = ALLOWANCE * np.finfo(np.float32).eps * np.sqrt(max(shape))
    wide = a.astype(np.float64)
    assert of_qr(wide, *(np.asarray(x, np.float64) for x in jnp.linalg.qr(a))) <= bound
    u, values, vh = (np.asarray(x, np.float64) for x in jnp.linalg.svd(a, full_matrices=False))
    assert max(relative(u * values @ vh, wide), unitary(u), unitary(vh.T)) <= bound


def assert_values_of(found, exact, dtype, name):
    bound = ALLOWANCE * np.finfo(dtype).eps * np.sqrt(exact.shape[-1]) * np.abs(exact).max()
    assert np.abs(np.asarray(found) - exact).max() <= bound, name


@pytest.mark.usefixtures("_in_blocks")
@pytest.mark.parametrize(
    ("n", "dtype"), [*((n, np.float32) for n in [8, 9, 33, 64, 257]), (40, np.float64)]
)
def test_values_without_vectors(n, dtype):
    matrices = hard_matrices(n, dtype)
    matrices["indefinite"] = matrices["repeated"] - 1.5 * matrices["identity"]
    # Enough of them to leave few threads for each value.
    copies = 6 if n == 9 else 1
    stack = np.stack([*matrices.values(), np.full((n, n), np.nan, dtype)] * copies)
    for routine in ("eigvalsh", "svdvals"):
        found = jax.jit(getattr(jnp.linalg, routine))(stack)
        assert np.isnan(found[-1]).all()
        for i, (name, a) in enumerate(matrices.items()):
            exact = getattr(np.linalg, routine)(a.astype(np.float64))
            assert_values_of(found[i], exact, dtype, f"{routine} of {name}")


@pytest.mark.usefixtures("_in_blocks")
def test_the_eigenvalues_of_a_diagonal_matrix_are_its_elements():
    values = np.float32([-3, -1e-20, 0, 0, 0.1, 0.1, 1, 2, 7, 1e6])
    np.testing.assert_array_equal(jnp.linalg.eigvalsh(np.diag(values[::-1])), values)


@pytest.mark.usefixtures("_in_blocks")
@pytest.mark.parametrize("shape", [(100, 10), (12, 70), (330, 200), (1500, 50)])
def test_singular_values_of_oblong_matrices(shape):
    a = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    exact = np.linalg.svdvals(a.astype(np.float64))
    assert_values_of(jnp.linalg.svdvals(a), exact, np.float32, shape)


def test_values_in_a_loop_kernel(monkeypatch):
    monkeypatch.setenv("REPRISE_DEBUG", "verify_passes,like_a_gpu,loop_rung=block")
    a = hard_matrices(12, np.float32)["repeated"]

    def grow(a, _):
        values = jnp.linalg.eigvalsh(a)
        return a + jnp.diag(values) / 8, (values, jnp.linalg.svdvals(a))

    run = jax.jit(lambda a: lax.scan(grow, a, length=5)[1])
    assert "one kernel" in run.lower(a).compile().as_text()
    np.testing.assert_allclose(run(a), run(jax.device_put(a, jax.devices("cpu")[0])), rtol=2e-5)


@pytest.mark.usefixtures("_in_blocks")
@pytest.mark.parametrize(("n", "sides"), [(9, 1), (31, 31), (70, 7), (40, 200)])
@pytest.mark.parametrize("lower", [True, False])
def test_a_triangular_solve_reads_only_its_triangle(n, sides, lower):
    random = np.random.default_rng(n)
    b = random.normal(size=(3, n, sides))
    inside = np.tri(n, k=-1, dtype=bool) if lower else ~np.tri(n, dtype=bool)
    strict = np.where(inside, random.normal(size=(3, n, n)) / n, 0)
    for unit, given, meant in ((False, 3, 3), (True, np.nan, 1)):
        a = np.where(inside, strict, np.where(np.eye(n), given, np.nan))
        x = lax.linalg.triangular_solve(a, b, left_side=True, lower=lower, unit_diagonal=unit)
        np.testing.assert_allclose((strict + meant * np.eye(n)) @ np.asarray(x), b, atol=1e-13)


@pytest.mark.usefixtures("_in_blocks")
def test_verify_allows_for_the_rounding_of_another_method(tmp_path):
    def values(x):
        return jnp.linalg.eigvalsh(x[..., :12]), jnp.linalg.svdvals(x)

    program = tmp_path / "values.mlir"
    program.write_text(jax.jit(values).lower(np.zeros((20, 12, 40), np.float32)).as_text())
    command = Path(jax_reprise.plugin_path()).with_name("reprise")
    subprocess.run([command, "verify", program], check=True)
