"""Ragged dots, and products of many rows with quantised weights, by the kernels of a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from operation_checks import BF16, FP8, RNG, on_cpu, run, temporaries, whole

pytestmark = pytest.mark.usefixtures("like_a_gpu")
F16, F32 = np.float16, np.float32


def pipelined_dots(compiled):
    return compiled.as_text().count("pipelined_dot tensor")


def run_untuned(function, *args):
    """Whether a library is quicker must not depend on timing."""
    compiled = jax.jit(function).lower(*args).compile({"xla_gpu_autotune_level": 0})
    return np.asarray(compiled(*args)), compiled


def with_gradients(x, w, seed, sizes):
    y, pull_back = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, w)
    return y, *pull_back(seed)


def group_by_group(x, w, seed, sizes):
    x, w, seed = (a.astype(F32) for a in (x, w, seed))
    y, dx, dw = np.zeros_like(seed), np.zeros_like(x), np.zeros_like(w)
    for group, end in enumerate(np.cumsum(sizes)):
        rows = slice(end - sizes[group], end)
        y[rows], dx[rows] = x[rows] @ w[group], seed[rows] @ w[group].T
        dw[group] = x[rows].T @ seed[rows]
    return y, dx, dw


@pytest.mark.parametrize(
    ("rows", "k", "n", "groups", "dtype"),
    [
        (300, 136, 72, 5, BF16),
        (129, 70, 33, 70, F16),
        (200, 40, 96, 3, F32),
        (2500, 24, 8, 2, BF16),
        (1, 1, 8, 2, BF16),
        (9, 8, 1, 3, F16),
    ],
)
def test_one_executable_takes_any_sizes_of_groups(rows, k, n, groups, dtype):
    x, w, seed = (whole(*s, dtype=dtype, below=3) for s in ((rows, k), (groups, k, n), (rows, n)))
    compiled = jax.jit(with_gradients).lower(x, w, seed, np.zeros(groups, np.int32)).compile()
    assert pipelined_dots(compiled) == 3
    shares = RNG.dirichlet(np.full(groups, 0.3))
    for sizes in (
        RNG.multinomial(rows, shares),
        RNG.multinomial(rows // 2, shares),
        RNG.multinomial(2 * rows, shares),
        np.zeros(groups),
        np.eye(groups)[-1] * rows,
        np.full(groups, 2**31 - 1),
    ):
        expected = group_by_group(x, w, seed, sizes.astype(np.int64))
        for ours, exact in zip(compiled(x, w, seed, np.int32(sizes)), expected, strict=True):
            assert_array_equal(ours, exact.astype(dtype))


def test_large_groups_of_odd_sizes_are_padded_to_whole_vectors():
    x, w, seed = (whole(*s, dtype=BF16, below=2) for s in ((1100, 501), (2, 501, 499), (1100, 499)))
    sizes = np.int32([700, 333])
    found, compiled = run(with_gradients, x, w, seed, sizes)
    assert "pipelined_dot tensor<2x504x504xbf16>" in compiled.as_text()
    for ours, exact in zip(found, group_by_group(x, w, seed, sizes), strict=True):
        assert_array_equal(ours, exact.astype(BF16))


def test_a_nan_stays_within_its_group():
    sizes = np.int32([20, 0, 3, 50])
    x, w, seed = (whole(*s, dtype=BF16, below=3) for s in ((80, 64), (4, 64, 32), (80, 32)))
    x[20], w[1], seed[22], x[75:], seed[75:] = np.nan, np.nan, np.inf, np.nan, np.nan
    found, _ = run(with_gradients, x, w, seed, sizes)
    with np.errstate(invalid="ignore"):
        expected = group_by_group(x, w, seed, sizes)
    for ours, exact in zip(found, expected, strict=True):
        assert_array_equal(F32(ours), F32(exact.astype(BF16)))


def test_the_experts_are_neither_transposed_nor_copied_from_their_stack():
    def layers(x, stack, sizes):
        def layer(x, w):
            y = lax.ragged_dot(x, w, sizes).clip(-2, 2)
            return lax.ragged_dot(y, w.swapaxes(1, 2), sizes).clip(-2, 2), None

        return lax.scan(layer, x, stack)[0]

    args = whole(40, 64, dtype=BF16, below=2), whole(3, 6, 64, 96, dtype=BF16, below=2)
    sizes = np.int32([7, 0, 20, 1, 0, 9])
    found, compiled = run(layers, *args, sizes)
    assert pipelined_dots(compiled) == 2
    assert temporaries(compiled) < args[1][0].nbytes / 2
    assert_array_equal(found, on_cpu(layers, *args, sizes))


def test_a_gated_unit_follows_its_products_in_their_kernels():
    def gated(x, gate, up, sizes):
        return jax.nn.relu(lax.ragged_dot(x, gate, sizes)) * lax.ragged_dot(x, up, sizes) + 1

    args = (*(whole(*s, dtype=F16, below=2) for s in ((90, 48), (3, 48, 40), (3, 48, 40))),)
    sizes = np.int32([70, 0, 11])
    found, compiled = run(gated, *args, sizes)
    assert compiled.as_text().count("kernel ") == 2
    assert_array_equal(found, on_cpu(gated, *args, sizes))


def test_the_highest_precision_is_not_rounded_to_tf32():
    x, w = RNG.standard_normal((40, 64), F32), RNG.standard_normal((2, 64, 32), F32)
    found, _ = run(lambda *args: lax.ragged_dot(*args, "highest"), x, w, np.int32([40, 0]))
    assert_allclose(found, x @ w[0], atol=2e-5)


DEQUANTISERS = {
    "plain": lambda q, zero, scale, dtype: q.astype(dtype),
    "shifted": lambda q, zero, scale, dtype: (
        (q.astype(dtype) - zero.astype(dtype)) * scale.astype(dtype)
    ),
    "in_f32": lambda q, zero, scale, dtype: ((q.astype(F32) - zero) * scale).astype(dtype),
}


@pytest.mark.parametrize(("terms_last", "dtype"), [(False, BF16), (True, F16)])
@pytest.mark.parametrize(
    ("code", "spelling", "group", "columns_of_a_scale"),
    [
        (np.int8, "shifted", 512, 1),
        (np.uint8, "in_f32", 128, 1),
        (jnp.int4, "shifted", 32, 1),
        (jnp.uint4, "in_f32", 64, 1),
        (FP8, "in_f32", 128, 128),
        (FP8, "plain", 512, 1),
        (jnp.float8_e5m2, "plain", 512, 1),
    ],
)
def test_many_rows_unpack_weights_as_the_program_rounds_them(
    scale, code, spelling, group, columns_of_a_scale, terms_last, dtype
):
    m, k, n = 100, 512, 512 * scale
    if jnp.issubdtype(code, jnp.floating):
        codes = RNG.integers(0, 256, (k, n), np.uint8).view(code)
        # The first columns have infinities and NaNs, one each.
        odd = ~np.isfinite(F32(codes))
        codes[odd & ((odd.cumsum(0) > 1) | (np.arange(n) >= 40))] = 1
    else:
        limits = jnp.iinfo(code)
        codes = RNG.integers(limits.min, limits.max, (k, n), endpoint=True).astype(code)
    parts = codes, *RNG.uniform(0.5, 2, (2, k // group, n // columns_of_a_scale)).astype(F32)
    repeats = (group, columns_of_a_scale)
    if terms_last:
        parts, repeats = [part.T.copy() for part in parts], repeats[::-1]

    def weights(codes, *factors):
        factors = (a.repeat(repeats[0], 0).repeat(repeats[1], 1) for a in factors)
        wide = DEQUANTISERS[spelling](codes, *factors, dtype)
        return wide.T if terms_last else wide

    with jax.disable_jit(), jax.default_device(jax.devices("cpu")[0]):
        expected = np.asarray(weights(*map(jnp.asarray, parts)), F32)
    # A row with one term shows each of that term's weights.
    x = np.eye(k, dtype=dtype)[RNG.choice(k, m, replace=False)]
    found, compiled = run_untuned(
        lambda x, *parts: jnp.dot(x, weights(*parts), preferred_element_type=F32), x, *parts
    )
    assert pipelined_dots(compiled) == 1
    assert temporaries(compiled) < k * n / 2
    with np.errstate(invalid="ignore"):
        assert_array_equal(found, F32(x) @ expected)


def test_quantised_layers_and_experts_stay_narrow_in_a_loop(on_gpu):
    def layers(x, dense, experts, scales, sizes):
        def layer(x, weights):
            dense, experts, scales = weights
            y = (x @ dense.astype(BF16)).clip(-2, 2)
            return lax.ragged_dot(y, experts.astype(BF16) * scales, sizes).clip(-2, 2), None

        return lax.scan(layer, x, (dense, experts, scales))[0]

    k = n = 4096 if on_gpu else 512
    args = (
        whole(70, k, dtype=BF16, below=2),
        whole(2, k, n, dtype=np.int8, below=2),
        whole(2, 6, n, k, dtype=jnp.int4, below=2),
        whole(2, 6, 1, k, dtype=BF16, below=2),
        np.int32([30, 0, 20, 1, 9, 5]),
    )
    found, compiled = run_untuned(layers, *args)
    assert pipelined_dots(compiled) == 2
    assert temporaries(compiled) < k * n
    assert_array_equal(found, on_cpu(layers, *args))


@pytest.mark.parametrize("dtype", [BF16, F32])
def test_maps_join_a_tall_product_that_memory_bounds(needs_gpu, dtype):
    def layers(x, w, bias):
        return jnp.abs(jnp.clip(x @ w + bias, -1, 1) @ w.T) * bias[0]

    shapes = (300_001, 72), (72, 104), (104,)
    args = [whole(*shape, dtype=dtype, below=2) for shape in shapes]
    found, compiled = run_untuned(layers, *args)
    assert pipelined_dots(compiled) > 0
    assert_array_equal(found, on_cpu(layers, *args))
