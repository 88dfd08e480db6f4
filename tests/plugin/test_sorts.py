"""Sorts and selections, by the kernels that a GPU would run."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal
from operation_checks import (
    BF16,
    RNG,
    assert_same_bits,
    awkward,
    on_cpu,
    run,
    temporaries,
)

pytestmark = pytest.mark.usefixtures("like_a_gpu")


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (np.float32, (1, 70_001)),
        (np.int8, (3, 9000)),
        (BF16, (2, 20_000)),
        (np.uint16, (1, 40_960)),
    ],
)
def test_a_radix_sort_is_stable(dtype, shape, scale):
    keys = awkward((shape[0], shape[1] * scale), dtype)
    places = np.broadcast_to(np.arange(keys.shape[1], dtype=np.int32), keys.shape)
    (found, order), compiled = run(lambda *rows: lax.sort(rows, num_keys=1), keys, places)
    assert "radix_move" in compiled.as_text()
    assert_array_equal(order, np.argsort(keys.astype(np.float64), axis=1, kind="stable"))
    assert_same_bits(found, np.take_along_axis(keys, order, 1))


WIDENINGS = {
    "plain": (lambda x: x, True),
    "negated": (lambda x: -x, True),
    "cooled": (lambda x: x / np.float32(0.7), True),
    "heated": (lambda x: -(x * np.float32(0.005)), True),
    "flattened": (lambda x: x * np.float32(1e-42), False),
    "shifted": (lambda x: x + np.float32(1), False),
    "reversed": (lambda x: x * np.float32(-3), False),
}


@pytest.mark.parametrize("dtype", [BF16, np.float16])
@pytest.mark.parametrize("widening", WIDENINGS)
def test_widened_keys_are_sorted_by_their_16_bits(widening, dtype):
    change, is_narrowed = WIDENINGS[widening]
    x = RNG.permutation(1 << 16).astype(np.uint16).view(dtype)

    def sort(x):
        return lax.sort((change(x.astype(np.float32)), jnp.arange(len(x))), num_keys=1)

    (found, order), compiled = run(sort, x)
    sorted_dtypes = set(
        re.findall(r"(?:radix_move|merge_runs) tensor<\w+x(\w+)>", compiled.as_text())
    )
    assert ("f32" not in sorted_dtypes) == is_narrowed
    with np.errstate(all="ignore"):
        keys = change(x.astype(np.float32))
    assert_array_equal(order, np.argsort(keys, kind="stable"))
    assert_array_equal(found, keys[order])
    assert_array_equal(np.signbit(found[found == 0]), np.signbit(keys[keys == 0]))


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float64, np.int32, np.uint8])
@pytest.mark.parametrize(
    ("rows", "length", "k"),
    [
        *[(1, 100_003, 37), (70, 3001, 5), (2, 30_000, 9000), (300, 64, 2), (3, 9, 9)],
        *[(200_001, 3, 2), (30_000, 16, 4), (5000, 130, 8), (9, 40, 1), (3000, 200, 150)],
    ],
)
def test_top_k_takes_the_earlier_of_equals(dtype, rows, length, k):
    x = awkward((rows, length), dtype)
    x[0, k // 2 :] = x.min(initial=0, where=x == x)
    (values, places), _ = run(lambda x: lax.top_k(x, k), x)
    keys = x
    if jnp.issubdtype(dtype, jnp.floating):
        bits = x.view(f"i{x.itemsize}")
        keys = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    assert_array_equal(places, np.argsort(~keys, axis=1, kind="stable")[:, :k])
    assert_same_bits(values, np.take_along_axis(x, places, 1))


@pytest.mark.parametrize("length", [2, 3, 5, 8, 9, 33, 129, 300, 1025, 1400, 2048])
@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_network_sorts_rows_of_any_length(rows, length, dtype, scale):
    x = awkward((rows * scale, length), dtype)
    found, compiled = run(jnp.argsort, x)
    assert "sort_steps" in compiled.as_text()
    assert_array_equal(found, np.argsort(x, kind="stable"))


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.int32, np.uint8, np.float64])
@pytest.mark.parametrize(("shape", "axis"), [((4100, 129), 1), ((33, 80, 200), 0)])
def test_many_short_rows_are_sorted_by_packed_keys(dtype, shape, axis):
    def sorts(x):
        last = jnp.moveaxis(x, axis, -1)
        # So many of a row are the best that it has to be sorted.
        most = lax.top_k(x, x.shape[-1] - 1)
        return jnp.sort(x, axis), jnp.argsort(x, axis, descending=True), lax.top_k(last, 20), most

    x = awkward(shape, dtype)
    found, compiled = run(sorts, x)
    assert bool(re.search(r"sort_steps tensor<\w+xui(32|64)>", compiled.as_text())) == (
        x.itemsize <= 4
    )
    # Without packed keys, a sort needs an array of positions to be stable.
    _, plain = run(lambda x: jnp.sort(x, axis), x)
    assert "iota" not in plain.as_text()
    assert temporaries(plain) < 1.1 * x.nbytes
    for ours, expected in zip(*map(jax.tree.leaves, (found, on_cpu(sorts, x))), strict=True):
        assert_array_equal(np.float64(ours), np.float64(expected))
        assert_array_equal(np.signbit(np.float64(ours)), np.signbit(np.float64(expected)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("shape", [(3000, 3), (2500, 11), (700, 77), (300, 190), (2, 1900)])
def test_integers_are_their_own_keys(dtype, shape):
    x = awkward(shape, dtype)
    found, compiled = run(lambda x: (jnp.sort(x), lax.top_k(x, shape[1] - 1)[0]), x)
    assert "sort_steps" in compiled.as_text()
    assert_array_equal(found[0], np.sort(x))
    assert_array_equal(found[1], np.sort(x)[:, :0:-1])


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float64, np.int8])
@pytest.mark.parametrize(("rows", "length", "k"), [(1, 50_001, 37), (900, 129, 32), (9, 4096, 63)])
def test_top_k_without_its_places(dtype, rows, length, k):
    x = awkward((rows, length), dtype)
    alone, _ = run(lambda x: lax.top_k(x, k)[0], x)
    (values, _), _ = run(lambda x: lax.top_k(x, k), x)
    assert_same_bits(alone, values)


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float64, np.int8, np.uint32])
@pytest.mark.parametrize(("shape", "axis"), [((700_001,), 0), ((2, 110_000, 3), 1)])
def test_a_few_ranks_are_selected_without_sorting(dtype, shape, axis, scale):
    shape = tuple(n * max(scale // 4, 1) if i == axis else n for i, n in enumerate(shape))
    x = awkward(shape, dtype)
    ranks = np.array([shape[axis] // 2, 0, shape[axis] - 1])

    def chosen(x):
        values, places = lax.sort((x, lax.broadcasted_iota(np.int32, shape, axis)), axis)
        return values.take(ranks, axis, mode="clip"), lax.slice_in_dim(places, 7777, 7779, 1, axis)

    (values, places), compiled = run(chosen, x)
    assert "radix_count" in compiled.as_text()
    assert not re.search("radix_move|merge_runs", compiled.as_text())
    order = np.argsort(np.float64(x), axis, kind="stable")
    assert_array_equal(places, order.take([7777, 7778], axis))
    assert_same_bits(values, np.take_along_axis(x, order.take(ranks, axis), axis))


@pytest.mark.parametrize("length", [4_000_000, 4_000_001])
def test_a_median_of_a_long_row_stores_no_copy_of_it(length):
    x = np.random.default_rng(0).integers(-(2**20), 2**20, length).astype(np.float32)
    found, compiled = run(jnp.median, x)
    assert temporaries(compiled) < x.nbytes / 2
    assert found == np.median(x)
