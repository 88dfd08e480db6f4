"""Reductions, scans and the maps that fuse with them, by the kernels that a GPU would run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from operation_checks import BF16, RNG, on_cpu, run, temporaries, whole

pytestmark = pytest.mark.usefixtures("like_a_gpu")


def distances(a, b):
    return ((a[:, None] - b[None]) ** 2).sum(-1)


def forces(a, b):
    r = a[:, None] - b[None]
    return (r * ((r * r).sum(-1, keepdims=True) + 0.5) ** -1.5).sum(1)


PAIRWISE = {
    "forces": (forces, 3),
    "gradient": (jax.grad(lambda a, b: jnp.exp(-distances(a, b) / 99).sum(), (0, 1)), 2),
    "assignment": (lambda a, b: distances(a, b).argmin(1), 37),
    "neighbours": (lambda a, b: lax.top_k(-distances(a, b), 4), 5),
    "largest_difference": (lambda a, b: abs(a[:, None] - b[None]).max(-1).min(0), 20),
}


@pytest.mark.parametrize("name", PAIRWISE)
def test_no_pairs_are_stored(name):
    function, features = PAIRWISE[name]
    a, b = whole(1001, features), whole(700, features)
    found, compiled = run(function, a, b)
    jax.tree.map(
        lambda x, y: assert_allclose(x, y, rtol=1e-4, atol=1e-4), found, on_cpu(function, a, b)
    )
    assert temporaries(compiled) < 2 * len(a) * len(b)


def test_a_pairwise_maximum_is_one_of_its_terms():
    def hits(a, b):
        products = a[:, None] * b[None]
        terms = products + a[:, None]
        return (terms == terms.max(-1, keepdims=True)).any(-1), products.sum()

    a, b = (RNG.standard_normal((n, 6), np.float32) for n in (600, 500))
    assert run(hits, a, b)[0][0].all()


@pytest.mark.parametrize(
    ("function", "dtype", "shape", "axis"),
    [
        (jax.nn.logsumexp, np.float32, (5001, 70), 0),
        (jax.nn.logsumexp, np.float64, (11, 9, 1, 130), (0, 1)),
        (jax.nn.softmax, np.float32, (3, 20_011), 1),
        (jax.nn.softmax, np.float32, (7, 3, 3000), 1),
        (jax.nn.log_softmax, np.float32, (3, 301, 37), 1),
    ],
)
def test_a_maximum_and_its_exponentials_take_one_pass(function, dtype, shape, axis):
    x = (RNG.standard_normal(shape) * 30).astype(dtype)
    lanes = np.moveaxis(x, 0 if shape[-1] > 10_000 else -1, 0)
    ramp = np.linspace(0, 0.01, lanes[0].size).reshape(lanes[0].shape)
    changes = [(np.s_[:], ramp), (np.s_[2:], -np.inf), (np.s_[:], -np.inf), (1, np.inf)]
    changes += [(np.s_[:2], np.inf), (2, np.nan), (np.s_[:], 1e30)]
    for lane, (where, value) in zip(lanes, changes, strict=False):
        lane[where] = value
    found, compiled = run(lambda x: function(x, axis), x)
    tolerance = 100 * np.finfo(dtype).eps
    expected = on_cpu(lambda x: function(x, axis), np.float64(x))
    # The logarithm of a sum near 1 is only as exact as that sum.
    least = np.finfo(dtype).tiny if function is jax.nn.softmax else tolerance
    assert_allclose(found, expected, rtol=tolerance, atol=least)
    maximum_alone = run(lambda x: x.max(axis), x)[1]
    text, alone = compiled.as_text(), maximum_alone.as_text()
    assert text.count("reduce tensor") == alone.count("reduce tensor")


def test_a_softmax_and_a_logsumexp_share_their_pass():
    def both(x):
        return jax.nn.softmax(x, 0), jax.nn.logsumexp(x, 0)

    x = RNG.standard_normal((3001, 70), np.float32) * 9
    x[:, 0], x[5, 1] = -np.inf, np.inf
    found, compiled = run(both, x)
    for one, expected in zip(found, on_cpu(both, np.float64(x)), strict=True):
        assert_allclose(one, expected, rtol=1e-5, atol=1e-37)
    alone = run(lambda x: jax.nn.softmax(x, 0), x)[1]
    assert compiled.as_text().count("reduce tensor") == alone.as_text().count("reduce tensor")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.exp(x - x.max(0)[:, None]).sum(0),
        lambda x: jnp.exp(x - x.max(1)).sum(0),
        lambda x: jnp.exp(x - x.max(0)).sum(1),
        lambda x: jnp.exp(x - x.max(0, initial=2.0)).sum(0, initial=5.0),
        lambda x: jnp.exp(x - jnp.where(x[0] > 0, x.max(0), 1.5)).sum(0),
        lambda x: jnp.exp(x - jnp.maximum(x.max(0), 2.5)).sum(0),
    ],
)
def test_other_shifts_of_exponentials(function):
    x = RNG.standard_normal((90, 90), np.float32)
    assert_allclose(run(function, x)[0], on_cpu(function, x), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("exponent", [0.5, -0.5, 1.5, -1.5, 3.5, -3.5])
def test_half_integer_powers(dtype, exponent):
    limits = np.finfo(dtype)
    sizes = np.exp(np.linspace(np.log(limits.smallest_subnormal), np.log(limits.max) - 1, 999))
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -1, *sizes], dtype)
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.longdouble), np.full(x.shape, exponent)).astype(dtype)
    found = run(lambda x: x**exponent, x)[0]
    assert_allclose(found, expected, rtol=4 * limits.eps, atol=2 * limits.smallest_subnormal)
    assert not np.signbit(found[:4]).any()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("scan", "dtype", "shape", "axis"),
    [
        (lax.cumsum, np.float32, (700_001,), 0),
        (lax.cumsum, BF16, (131, 1001, 5), 1),
        (lax.cumsum, np.int64, (11_003, 63), 1),
        (lax.cumsum, np.float64, (9, 2051, 37), 1),
        (lax.cummax, np.float16, (600, 53, 21), 1),
        (lax.cummin, np.int8, (45_000, 15), 0),
    ],
)
def test_a_large_scan_makes_no_padded_copy(scan, dtype, shape, axis, reverse):
    x = whole(*shape, dtype=dtype, below=100)
    found, compiled = run(lambda x: scan(x, axis, reverse), x)
    assert "scan_pieces" in compiled.as_text()
    assert compiled.memory_analysis().temp_size_in_bytes < x.size
    ufunc = {lax.cumsum: np.add, lax.cummax: np.maximum, lax.cummin: np.minimum}[scan]
    turned = (lambda a: np.flip(a, axis)) if reverse else np.asarray
    assert_array_equal(found, turned(ufunc.accumulate(turned(np.float64(x)), axis)).astype(dtype))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("scan", "dtype", "shape", "axis"),
    [
        (lax.cumsum, np.float32, (70, 1024), 1),
        (lax.cumsum, np.float32, (8192,), 0),
        (lax.cumsum, BF16, (13, 1001, 5), 1),
        (lax.cumsum, np.int64, (301, 65), 1),
        (lax.cumsum, np.float64, (3, 4095), 1),
        (lax.cummax, np.float16, (6, 530, 15), 1),
        (lax.cummin, np.int8, (450, 33), 1),
    ],
)
def test_a_scan_of_rows_that_fit_a_block_takes_one_pass(scan, dtype, shape, axis, reverse):
    x = whole(*shape, dtype=dtype, below=100)
    found, compiled = run(lambda x: scan(-x, axis, reverse), x)
    assert compiled.as_text().startswith("1 thunk:")
    ufunc = {lax.cumsum: np.add, lax.cummax: np.maximum, lax.cummin: np.minimum}[scan]
    turned = (lambda a: np.flip(a, axis)) if reverse else np.asarray
    assert_array_equal(found, turned(ufunc.accumulate(turned(np.float64(-x)), axis)).astype(dtype))


@pytest.mark.parametrize("length", [8001, 65_536, 700_001])
def test_a_large_sum_is_flat_over_zeros_and_never_falls(length):
    x = np.float32(RNG.exponential(size=length) * (RNG.random(length) < 0.3))
    sums, compiled = run(jnp.cumsum, x)
    assert "scan_pieces" in compiled.as_text()
    assert (np.diff(sums) >= 0).all()
    assert (np.diff(sums)[x[1:] == 0] == 0).all()
    assert_allclose(sums, np.cumsum(np.float64(x)), rtol=1e-5)


LOWERED_OTHERWISE = {
    "short rows": ((300_000, 3), lambda x: (x.max(1), x.sum(1), x.argmin(1))),
    "short, narrow columns": ((4000, 40, 5), lambda x: (jax.nn.softmax(x, 1), x.argmax(1))),
    "short, wide columns": ((17, 300_000), lambda x: x.var(0)),
    "long, narrow columns": ((8191, 2), lambda x: jnp.exp(x).sum(0)),
    "maps of a transpose": ((1500, 2001), lambda x: jax.nn.logsumexp(2 * x.T * x[:, 0], 1)),
    "maps of two orders": ((1700, 1700), lambda x: (x.T * x).sum(1)),
    "short scans": ((3000, 12, 33, 3), lambda x: (lax.cummax(x, 2), lax.cumsum(x, 1, True))),
    "a repeat": ((300_000, 5), lambda x: jnp.repeat(jnp.maximum(x, x[0]), 2, 1)),
}


@pytest.mark.parametrize("case", LOWERED_OTHERWISE)
def test_reductions_scans_and_repeats_that_fill_a_gpu(case):
    shape, function = LOWERED_OTHERWISE[case]
    x = RNG.standard_normal(shape, np.float32)
    found, expected = run(function, x)[0], on_cpu(function, x)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_softmax_of_a_transpose_subtracts_the_very_maximum():
    x = RNG.standard_normal((1500, 2001), np.float32)
    found, _ = run(lambda x: jax.nn.softmax(x.T * np.float32(1.1e25)), x)
    assert_array_equal(found, np.equal(x.T, x.T.max(1, keepdims=True)))


def test_what_is_repeated_is_not_stored_first():
    shape, function = LOWERED_OTHERWISE["a repeat"]
    compiled = jax.jit(function).lower(jax.ShapeDtypeStruct(shape, np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1024


@pytest.mark.parametrize(("steps", "is_one_kernel"), [(170, True), (500, False)])
def test_a_large_body_is_one_kernel_unless_that_is_slow_to_build(steps, is_one_kernel, monkeypatch):
    monkeypatch.setenv("REPRISE_DEBUG", "like_a_gpu,loop_rung=block")

    def step(x):
        for i in range(steps):
            y = x[np.roll(np.arange(5), i % 4 + 1)]
            x = (x * 3 + y.sum(1, x.dtype, keepdims=True) + i) % 1009
        return x

    def rollout(x):
        return lax.fori_loop(0, 3, lambda _, x: jax.vmap(step)(x), x)

    x = whole(6, 5, 3, dtype=np.int32)
    found, compiled = run(rollout, x)
    assert ("loop_kernel" in compiled.as_text()) == is_one_kernel
    assert_array_equal(found, np.array([step(step(step(world))) for world in x]))


@pytest.mark.parametrize("shape", [(1, 3_000_017, 1), (3, 1_000_003, 1), (2, 100_003, 19)])
def test_a_long_reduction_counts_what_is_left_over_from_its_pieces(shape):
    x = whole(*shape, dtype=np.int32)
    x[:, -1] = 9
    found, _ = run(lambda x: (x.sum(1, np.int32), x.argmax(1)), x)
    assert_array_equal(found, [x.sum(1), x.argmax(1)])


LABELLED = {
    "rows": lambda logp, labels: logp[jnp.arange(len(labels)), labels],
    "rows from NumPy": lambda logp, labels: logp[np.arange(len(labels)), labels],
    "columns": lambda logp, labels: logp.T[labels, jnp.arange(len(labels))],
    "sequences": lambda logp, labels: logp.reshape(4, -1, logp.shape[1])[
        jnp.arange(4)[:, None], jnp.arange(len(labels) // 4), labels.reshape(4, -1)
    ],
    "reversed": lambda logp, labels: logp[jnp.arange(len(labels))[::-1], labels],
    "repeated": lambda logp, labels: logp[jnp.arange(len(labels)) // 2, labels],
}


@pytest.mark.parametrize("spelling", LABELLED)
def test_the_gradient_of_a_cross_entropy_by_indices_needs_no_scatter(spelling):
    def loss(logits, labels):
        return (LABELLED[spelling](jax.nn.log_softmax(logits), labels).ravel() * weights).sum()

    weights = whole(64)
    args = whole(64, 5000), np.array([-1, 5000, -6000, *RNG.integers(0, 5000, 61)], np.int32)
    found, compiled = run(jax.grad(loss), *args)
    assert ("kernel scatter_" in compiled.as_text()) == (spelling in ("reversed", "repeated"))
    assert_allclose(found, on_cpu(jax.grad(loss), *args), rtol=1e-5, atol=1e-6)
