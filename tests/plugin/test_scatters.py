"""Scatters, and gradients of tables, by the kernels that a GPU would run."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from operation_checks import BF16, RNG, assert_same_bits, awkward, on_cpu, run, temporaries, whole

pytestmark = pytest.mark.usefixtures("like_a_gpu")


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float16, np.float64, np.int32])
@pytest.mark.parametrize(
    ("targets", "row"), [(5000, (16,)), (3001, (3, 8)), (40, (5,)), (30_000, ()), (9, ())]
)
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_scatter_adds_rows(dtype, targets, row, is_sorted, scale):
    count = 20_003 * scale
    # A narrow float holds only small sums exactly.
    targets *= scale * (9 if targets < 10 else 1) if np.dtype(dtype).itemsize == 2 else 1
    ids = RNG.integers(-2, targets + 2, count, np.int32)
    ids = np.sort(ids) if is_sorted else ids
    updates = RNG.choice([-1, 1] * 8 + [0], (count, *row)).astype(dtype)
    found, _ = run(lambda x, ids: jax.ops.segment_sum(x, ids, targets), updates, ids)
    expected = np.zeros((targets, *row))
    kept = (ids >= 0) & (ids < targets)
    np.add.at(expected, ids[kept], updates[kept].astype(np.float64))
    assert_array_equal(found.astype(np.float64), expected)


@pytest.mark.parametrize("targets", [8, 4000])
def test_a_scatter_keeps_subnormals_and_the_sign_of_zero(targets, scale):
    table = np.full((targets, 8), -0.0, np.float32)
    ids = RNG.integers(0, targets, 20_000 * scale, np.int32)
    updates = np.tile(np.float32([2.0**-149, 0, -0.0, 1, 1, 1, 1, 2.0**-140]), (len(ids), 1))
    found, _ = run(lambda table, ids, x: table.at[ids].add(x), table, ids, updates)
    np.add.at(table, ids, updates)
    assert_same_bits(found, table)


@pytest.mark.parametrize("method", ["set", "max", "mul"])
@pytest.mark.parametrize("row", [(8,), ()])
def test_other_scatters(method, row, scale):
    table = whole(30_000 * scale, *row)
    ids = RNG.permutation(len(table) + 9)[: 20_001 * scale].astype(np.int32)
    ids = ids if method == "set" else np.sort(ids // 3)
    args = table, ids, whole(len(ids), *row, below=3)

    def scatter(table, ids, x):
        return getattr(table.at[ids], method)(x)

    assert_array_equal(run(scatter, *args)[0], on_cpu(scatter, *args))


def test_dense_gradients_of_tables_take_turns_in_memory():
    def step(tables, ids, rows):
        gradients = [jnp.zeros_like(t).at[ids + i].add(rows) for i, t in enumerate(tables)]
        return [t - g * g for t, g in zip(tables, gradients, strict=True)]

    table = jax.ShapeDtypeStruct((100_000, 64), np.float32)
    compiled = jax.jit(step).lower([table] * 6, np.arange(9), whole(9, 64)).compile()
    assert temporaries(compiled) < 2.5 * 4 * table.size


def test_the_gradient_of_a_table_is_made_in_the_new_table():
    def step(table, squares, rows):
        gradient = jax.grad(lambda t: (t[rows] ** 2).sum())(table)
        return table - gradient, squares + gradient**2

    arguments = whole(70_000, 64), whole(70_000, 64), RNG.integers(0, 70_000, 500)
    found, compiled = run(step, *arguments)
    assert compiled.memory_analysis().temp_size_in_bytes < arguments[0].nbytes / 8
    for ours, expected in zip(found, on_cpu(step, *arguments), strict=True):
        assert_array_equal(ours, expected)


def test_a_result_holds_smaller_temporaries_until_it_is_written():
    def function(x):
        small = jnp.fft.fft(x).real
        return jnp.tile(
            jnp.sort(lax.fori_loop(0, 2, lambda _, a: a[::-1] + 1, small)[:, :9]), (1, 999)
        )

    x = whole(600, 2048, dtype=np.complex64)
    found, compiled = run(function, x)
    assert f"result0[0:{x.nbytes}]" in compiled.as_text()
    assert_allclose(found, on_cpu(function, x), atol=1e-2)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint16])
@pytest.mark.parametrize("method", ["add", "max", "min", "multiply"])
def test_a_scatter_of_narrow_integers_wraps_as_they_do(dtype, method):
    def scatter(target, rows, updates):
        return getattr(target.at[rows], method)(updates)

    arguments = awkward((9, 15), dtype), RNG.integers(0, 9, 40), awkward((40, 15), dtype) | 1
    assert_array_equal(run(scatter, *arguments)[0], on_cpu(scatter, *arguments))


TOKENS, CHOICES = 24, 3
BY_AN_ARGSORT = {
    "undone": lambda x, rows, order: jnp.zeros_like(rows).at[order].set(rows),
    "quotient": lambda x, rows, order: x.at[order // CHOICES].add(rows),
    "remainder": lambda x, rows, order: x.at[order % TOKENS].add(rows),
    "table": lambda x, rows, order: x.at[jnp.arange(TOKENS).repeat(CHOICES)[order]].add(rows),
    "inverse": lambda x, rows, order: x.at[jnp.argsort(order) // CHOICES].add(rows),
    "own_inverse": lambda x, rows, order: rows.at[
        jnp.zeros_like(order).at[order].set(jnp.arange(len(order)))
    ].add(rows),
}
NEARLY_BY_AN_ARGSORT = {
    "uneven": lambda x, rows, order: x.at[order // (CHOICES + 1)].add(rows),
    "shifted": lambda x, rows, order: x.at[(order + 1) // CHOICES].add(rows),
    "by_place": lambda x, rows, order: x.at[(2 * jnp.arange(len(order)) - order) % TOKENS].add(
        rows
    ),
    "by_two": lambda x, rows, order: x.at[jnp.minimum(order, jnp.argsort(-order)) % TOKENS].add(
        rows
    ),
    "reversed": lambda x, rows, order: x.at[jnp.minimum(order, order[::-1]) % TOKENS].add(rows),
    "maximum": lambda x, rows, order: x.at[order // CHOICES].max(rows),
}


@pytest.mark.parametrize("dtype", [BF16, np.int32])
@pytest.mark.parametrize("name", [*BY_AN_ARGSORT, *NEARLY_BY_AN_ARGSORT])
def test_rows_that_an_argsort_places_are_gathered(name, dtype):
    def place(x, rows, keys):
        return (BY_AN_ARGSORT | NEARLY_BY_AN_ARGSORT)[name](x, rows, jnp.argsort(keys))

    count = TOKENS * CHOICES
    args = whole(TOKENS, 5, 8, dtype=dtype), whole(count, 5, 8, dtype=dtype), whole(count)
    found, compiled = run(place, *args)
    assert_array_equal(found, on_cpu(place, *args))
    scatters = re.search(r"scatter tensor<\d+x5x8x", compiled.as_text()) is not None
    assert scatters == (name in NEARLY_BY_AN_ARGSORT)


@pytest.mark.parametrize("descending", [False, True])
def test_ranks_take_one_sort(descending):
    def ranks(keys):
        return jnp.argsort(jnp.argsort(keys), descending=descending)

    keys = awkward(300, np.float32)
    found, compiled = run(ranks, keys)
    assert_array_equal(found, on_cpu(ranks, keys))
    assert compiled.as_text().count("sort_steps tensor") == 1 + descending
