"""Transposes and large maps, by the kernels that a GPU would run."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal
from operation_checks import BF16, on_cpu, run, whole

pytestmark = pytest.mark.usefixtures("like_a_gpu")


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.int8, np.float64])
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((1_000_003, 3), (1, 0)),
        ((40_002, 6, 10), (2, 0, 1)),
        ((1501, 1603), (1, 0)),
        ((700, 66, 50), (0, 2, 1)),
        ((17, 129, 1100), (2, 1, 0)),
        ((3, 41, 19), (0, 2, 1)),
    ],
)
def test_a_transpose_goes_through_tiles_of_any_shape(dtype, shape, order):
    x, y = whole(*shape, dtype=dtype, below=60), whole(*np.take(shape, order), dtype=dtype)
    found, compiled = run(lambda x, y: x.transpose(order) + y, x, y)
    assert "shared" in compiled.as_text()
    assert_array_equal(found, x.transpose(order) + y)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x + 1, (9_000_001,)),
        (lambda x: x.max(1), (1_200_001, 9)),
        (lambda x: x.max(1), (40_001, 70, 5)),
    ],
)
def test_a_block_takes_several_small_tiles(function, shape):
    x = whole(*shape, dtype=np.int8, below=100)
    assert_array_equal(run(function, x)[0], function(x))


def pooled(x):
    return lax.reduce_window(x, -np.inf, lax.max, (1, 2, 3), (1, 2, 1), "SAME")


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0), (2, 0, 1)])
@pytest.mark.parametrize(
    "move",
    [
        lambda x, i: x.take(i, 0),
        lambda x, i: x.take(i, 2),
        lambda x, i: jnp.roll(abs(x), 3, 2)[:, ::-2],
        lambda x, i: jnp.pad(pooled(x), ((0, 1), (2, 0), (0, 0))),
    ],
)
def test_a_transpose_moves_past_what_would_read_it_with_a_stride(move, order):
    args = whole(131, 130, 129, below=99), abs(whole(150, dtype=np.int32, below=128))

    def moved(x, i):
        return move(x.transpose(order), i)

    found, compiled = run(moved, *args)
    assert "shared" in compiled.as_text()
    assert_array_equal(found, on_cpu(moved, *args))
    found, _ = run(lambda *args: moved(*args).max(2), *args)
    assert_array_equal(found, on_cpu(moved, *args).max(2))


def test_a_scan_reads_a_stored_transpose():
    x = whole(131_072, 16, dtype=np.int32)
    found, compiled = run(lambda x: x.T.cumsum(1, np.int32), x)
    assert re.search(r"map_\w+: \d+ blocks of 128 threads, [\d.]+ \w+ shared", compiled.as_text())
    assert_array_equal(found, x.T.cumsum(1))
