"""What programs need not store, or fill."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from operation_checks import RNG, on_cpu, run, temporaries, whole

pytestmark = pytest.mark.usefixtures("like_a_gpu")
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32]


@pytest.mark.parametrize("start", [*INTEGERS, np.bool_])
def test_integers_that_are_converted_and_back_keep_what_they_lose(start):
    def convert(x):
        pairs = itertools.product([*INTEGERS, np.int64], [start, np.int16])
        return [x.astype(middle).astype(end) for middle, end in pairs]

    x = RNG.integers(-(1 << 31), 1 << 31, 64).astype(start)
    jax.tree.map(assert_array_equal, run(convert, x)[0], convert(x))


def test_a_gather_that_is_read_in_part_stores_none_of_its_source():
    def pick(x, layers, rows):
        return jnp.take(jnp.take_along_axis(x, layers, 0), rows, 1)[..., ::4]

    x = whole(4, 100, 4096)
    args = x, RNG.integers(0, 4, x.shape, np.int32), RNG.integers(0, 100, 390, np.int32)
    found, compiled = run(pick, *args)
    assert temporaries(compiled) < x.nbytes / 100
    assert_array_equal(found, on_cpu(pick, *args))


def test_a_large_temporary_is_written_over_the_one_that_it_is_made_of():
    def largest(x, rows):
        scaled = jax.nn.softmax(x.at[rows].add(1), axis=1)
        return scaled.at[rows].multiply(2).max(0)

    x, rows = whole(2500, 1000), np.array([3, 2400], np.int32)
    found, compiled = run(largest, x, rows)
    assert temporaries(compiled) < 1.2 * x.nbytes
    assert_allclose(found, on_cpu(largest, x, rows), rtol=1e-5)


@pytest.mark.parametrize(
    ("layer", "turns", "is_filled"),
    [
        (lambda i: i, 3, False),
        (lambda i: 3 - i - 1, 3, False),
        (lambda i: i, 2, True),
        (lambda i: i + 1, 3, True),
        (lambda i: 1 - i, 3, True),
        (lambda i: i + i, 3, True),
    ],
)
def test_a_stack_is_filled_only_if_the_loop_leaves_some_of_it(monkeypatch, layer, turns, is_filled):
    def stack(x):
        def turn(i, layers):
            return lax.dynamic_update_slice_in_dim(
                layers, x + i, layer(i), 0, allow_negative_indices=False
            )

        return lax.fori_loop(0, turns, turn, jnp.full((3, 300_000), 7, np.float32))

    monkeypatch.setenv("REPRISE_DEBUG", "verify_passes,like_a_gpu,loop_rung=graph")
    x = whole(1, 300_000)
    found, compiled = run(stack, x)
    assert ("constant tensor<3x300000xf32>" in compiled.as_text()) == is_filled
    assert_array_equal(found, on_cpu(stack, x))
