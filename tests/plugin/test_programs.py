import jax
import jax.numpy as jnp
import jax_reprise
import numpy as np
import pytest
from jax import lax
from jax.experimental import serialize_executable
from numpy.testing import assert_allclose, assert_array_equal

MATRIX = np.random.default_rng(0).standard_normal((6, 6), np.float32)


def on_both(function, *args):
    ours = jax.jit(function)(*args)
    assert all(leaf.device == jax.devices("reprise")[0] for leaf in jax.tree.leaves(ours))
    with jax.default_device(jax.devices("cpu")[0]):
        return ours, jax.jit(function)(*args)


def recurrent_loss(weights):
    def step(h, x):
        return jnp.tanh(h @ weights + x), h.sum()

    return lax.scan(step, jnp.ones((3, 6)), MATRIX)[1].sum()


def halvings(x):
    return lax.while_loop(lambda s: s[0] > 0.01, lambda s: (s[0] / 2, s[1] + 1), (x, 0))[1]


@pytest.mark.parametrize(
    "function",
    [
        jax.grad(recurrent_loss),
        lambda a: jax.vmap(halvings)(a.ravel()),
        lambda a: a + jax.random.normal(jax.random.key(1), a.shape),
        lambda a: jnp.linalg.eigvalsh(a + a.T),
        lambda a: jnp.linalg.svd(a, compute_uv=False),
        lambda a: jnp.linalg.solve(a, a[0]),
        lambda a: jnp.sort(jnp.abs(jnp.linalg.eigvals(a))),
        lambda a: lax.linalg.svd(
            a, compute_uv=False, algorithm=lax.linalg.SvdAlgorithm.DIVIDE_AND_CONQUER
        ),
        lambda a: lax.linalg.tridiagonal_solve(a[0], a[1], a[2], a, perturb_singular=True),
        lambda a: jnp.fft.rfft(a),
        lambda a: (jnp.exp2(a), jnp.log2(a * a), jnp.exp2(a + 1j), jnp.log2(a + 1j)),
        lambda a: lax.top_k(a, 2),
    ],
)
def test_agrees_with_the_cpu_platform(function):
    with jax.default_matmul_precision("highest"):
        ours, theirs = on_both(function, MATRIX)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", [2, 6])
def test_tridiagonal_solve_pivots_past_zeros(size):
    ones = np.ones(size, np.float32)
    lower, upper = np.r_[0, ones[1:]], np.r_[ones[1:], 0]
    x = MATRIX[:size]
    b = (np.eye(size, k=1) + np.eye(size, k=-1)) @ x
    assert_allclose(lax.linalg.tridiagonal_solve(lower, 0 * ones, upper, b), x, atol=1e-6)


def test_long_sorts_are_stable_and_put_nans_last():
    keys = np.random.default_rng(0).integers(-50, 50, 100_003).astype(np.float32)
    keys[::97] = np.nan
    assert_array_equal(jnp.argsort(keys), np.argsort(keys, kind="stable"))


@pytest.mark.skipif(not hasattr(lax, "fma"), reason="needs JAX 0.12")
def test_fma_rounds_once():
    x = np.float32(1 + 2**-12)
    assert lax.fma(x, x, np.float32(-1)) == 2**-11 + 2**-24


def test_collectives_on_one_device():
    summed = jax.pmap(lambda x: lax.psum(x, "i") + lax.all_gather(x, "i")[0], "i")(MATRIX[:1])
    assert_array_equal(summed, 2 * MATRIX[:1])


def test_what_cannot_be_compiled_is_named():
    unknown = jax.ffi.ffi_call("nobodys_kernel", jax.ShapeDtypeStruct((), np.float32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="nobodys_kernel"):
        unknown(1.0)


def test_a_compiled_program_survives_serialisation():
    compiled = jax.jit(lambda x: x * 3 + 1, donate_argnums=0).lower(MATRIX).compile()
    again = serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled))
    x = jnp.asarray(MATRIX)
    assert_allclose(again(x), MATRIX * 3 + 1, rtol=1e-5, atol=1e-6)
    assert x.is_deleted()


def test_memory_analysis():
    sizes = jax.jit(lambda x: x[:2] * 2).lower(MATRIX).compile().memory_analysis()
    assert (sizes.argument_size_in_bytes, sizes.output_size_in_bytes) == (144, 48)


def test_programs_are_dropped_while_an_endless_loop_runs():
    spin = jax.jit(lambda limit: lax.while_loop(lambda i: i != limit, lambda i: i + 2, 0))
    spin(10).block_until_ready()
    for turn in range(8):
        dropped = [jax.jit(lambda x, n=n: jnp.sort(x * n)) for n in (2 * turn, 2 * turn + 1)]
        jax.block_until_ready([one(MATRIX) for one in dropped])
        dropped.pop()
        endless = spin(1)
        dropped.pop()
        jax_reprise.cancel()
        with pytest.raises(jax.errors.JaxRuntimeError, match="cancelled"):
            endless.block_until_ready()


def test_an_endless_loop_can_be_cancelled():
    spin = jax.jit(lambda limit: lax.while_loop(lambda i: i != limit, lambda i: i + 2, 0))
    endless = spin(1)
    jax_reprise.cancel()
    with pytest.raises(jax.errors.JaxRuntimeError, match="cancelled"):
        endless.block_until_ready()
    assert_array_equal(spin(10), 10)
