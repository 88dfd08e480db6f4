"""Products of awkward shapes and types, by the kernels that a GPU would run."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal
from operation_checks import (
    BF16,
    FP8,
    assert_same_bits,
    awkward,
    on_cpu,
    run,
    temporaries,
    whole,
)

pytestmark = pytest.mark.usefixtures("like_a_gpu")
E5M2 = jnp.float8_e5m2


@pytest.mark.parametrize(
    ("dtype", "result", "call"),
    [
        (np.int8, np.int32, "i8 -> i32"),
        (np.int8, np.int8, "i8 -> i32"),
        (FP8, np.float32, "f8E4M3FN"),
    ],
)
@pytest.mark.parametrize("formula", ["mk,kn->mn", "bkm,bnk->bmn"])
def test_bytes_are_multiplied_as_they_are(dtype, result, call, formula):
    sizes = {"b": 2, "m": 131, "k": 200, "n": 77}
    below = 128 if dtype == np.int8 else 4
    a, b = (
        whole(*map(sizes.get, axes), dtype=dtype, below=below)
        for axes in formula.split("->")[0].split(",")
    )
    found, compiled = run(
        lambda a, b: jnp.einsum(formula, a, b, preferred_element_type=result), a, b
    )
    assert f"matmul {call}" in compiled.as_text()
    assert_array_equal(
        found, np.einsum(formula, a.astype(np.int64), b.astype(np.int64)).astype(result)
    )


def dequantised(a, b, s, t):
    return (a.astype(BF16) * s.astype(BF16)) @ (b.astype(np.float32) * t).astype(BF16)


def widened(a, b, s, t):
    return a.astype(np.float32) @ b.astype(np.float32) * s * t


def scaled_after(a, b, s, t):
    return (jnp.dot(a, b, preferred_element_type=np.float32) * s * t).astype(BF16)


def by_outer_scales(a, b, s, t):
    return (jnp.dot(a, b, preferred_element_type=np.float32) * (s * t)).astype(BF16)


def like_flax(a, b, s, t):
    return jnp.dot(a.astype(BF16), b.astype(BF16), precision="highest") * (s * t).astype(BF16)


@pytest.mark.parametrize(
    ("product", "types", "scales", "call"),
    [
        (dequantised, (FP8, FP8), [(), ()], "f8E4M3FN -> bf16.* [+]wide_sums [+]scalars"),
        (
            dequantised,
            (FP8, E5M2),
            [(3, 48, 1), (80,)],
            "-> bf16.* by f8E5M2 [+]wide_sums [+]vectors",
        ),
        (dequantised, (np.int8, np.int8), [(3, 1, 1), (80,)], "i8 -> i32"),
        (widened, (FP8, FP8), [(), ()], None),
        (dequantised, (E5M2, E5M2), [(), ()], None),
        (dequantised, (FP8, FP8), [(200,), ()], None),
        (scaled_after, (FP8, FP8), [(48, 1), ()], "-> bf16.* transposed [+]vectors"),
        (scaled_after, (FP8, FP8), [(48, 80), (1,)], "-> f32.*transposed\n"),
        (by_outer_scales, (FP8, FP8), [(3, 48, 1), (80,)], "-> bf16.* [+]vectors"),
        (like_flax, (E5M2, FP8), [(), (1,)], "f8E5M2 -> bf16.* [+]wide_sums [+]scalars"),
    ],
)
def test_scales_of_bytes_apply_to_the_sums(product, types, scales, call):
    a, b = whole(3, 48, 200, dtype=types[0], below=2), whole(200, 80, dtype=types[1], below=2)
    rng = np.random.default_rng(1)
    s, t = (np.float32(2.0 ** rng.integers(-2, 3, shape)) for shape in scales)
    found, compiled = run(product, a, b, s, t)
    if call:
        assert re.search(f"matmul .*{call}", compiled.as_text())
    else:
        assert not re.search("matmul (f8|i8)", compiled.as_text())
    assert_array_equal(found, on_cpu(product, a, b, s, t))


def test_a_kv_cache_is_read_where_it_lies():
    weights, cache = (
        whole(3, 2, 4, 512, dtype=BF16, below=2),
        whole(3, 512, 2, 64, dtype=BF16, below=2),
    )

    def mix(cache, weights):
        return lax.dot_general(
            cache, weights, (((1,), (3,)), ((0, 2), (0, 1))), preferred_element_type=np.float32
        )

    found, compiled = run(mix, cache, weights)
    assert_array_equal(found, np.einsum("bshd,bhgs->bhdg", cache.astype(int), weights.astype(int)))
    assert temporaries(compiled) < cache.nbytes / 4


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float16])
@pytest.mark.parametrize(
    ("spec", "lhs", "rhs"),
    [
        ("km,kn->mn", (100_003, 32), (100_003, 33)),
        ("mk,kn->mn", (4, 200_001), (200_001, 16)),
        ("bmk,bnk->bmn", (3, 9, 65_544), (3, 11, 65_544)),
        ("km,kn->mn", (20_000, 58), (20_000, 200)),
        ("bmk,bkn->bmn", (11, 130, 8200), (11, 8200, 3)),
    ],
)
def test_a_long_sum_of_few_results_is_exact(dtype, spec, lhs, rhs):
    a, b = whole(*lhs, below=2), whole(*rhs, below=2)
    found, _ = run(
        lambda a, b: jnp.einsum(spec, a, b * 2, preferred_element_type=np.float32),
        a.astype(dtype),
        b.astype(dtype),
    )
    assert_array_equal(found, np.einsum(spec, a, b * 2, optimize=True))


@pytest.mark.parametrize(
    ("dtype", "spec", "lhs", "rhs"),
    [
        (np.int32, "akb,kn->abn", (33, 515, 19), (515, 15)),
        (np.int32, "mk,nk->mn", (257, 70), (130, 70)),
        (np.int8, "zakb,zkn->zabn", (157, 63, 23, 3), (157, 23, 15)),
        (np.uint8, "km,kn->mn", (100_003, 3), (100_003, 7)),
        (np.int16, "mzk,knz->zmn", (20, 300, 9), (9, 31, 300)),
        (np.int64, "mk,kn->mn", (5, 1001), (1001, 600)),
        (np.uint32, "kaj,jnk->an", (7, 900, 11), (11, 40, 7)),
        (np.float64, "akb,kn->abn", (29, 63, 1025), (63, 5)),
        (np.float32, "kn,akb->nab", (19, 7), (12_000, 19, 17)),
    ],
)
def test_a_tiled_product_reads_its_operands_as_they_lie(dtype, spec, lhs, rhs):
    is_float = np.issubdtype(dtype, np.floating)
    a, b = (whole(*s, dtype=dtype) if is_float else awkward(s, dtype) for s in (lhs, rhs))
    found, compiled = run(lambda a, b: jnp.einsum(spec, a, b + b), a, b)
    assert "tiled_dot" in compiled.as_text()
    assert_same_bits(found, np.einsum(spec, a, b + b))


def test_a_tiled_product_keeps_an_infinity_to_its_own_sums():
    a, b = whole(3000, 67, 17), np.ones((67, 5), np.float32)
    a[-1, -1, -1] = a[5, -1, 0] = np.inf
    found, compiled = run(lambda a, b: jnp.einsum("akb,kn->abn", a, b), a, b)
    assert "tiled_dot" in compiled.as_text()
    assert_array_equal(found, np.repeat(a.sum(1)[..., None], 5, 2))


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float64])
@pytest.mark.parametrize(
    ("lhs", "rhs", "numbers"),
    [
        ((9, 100, 1000), (100, 20), (((1,), (0,)), ((), ()))),
        ((24, 100), (3, 5, 100, 30, 20), (((1,), (2,)), ((), ()))),
        ((2, 7, 10, 6, 777), (6, 2, 17, 10), (((2, 3), (3, 0)), ((0,), (1,)))),
        ((2, 3, 50, 6), (2, 7, 50, 999), (((2,), (2,)), ((0,), (0,)))),
    ],
)
def test_a_sum_over_a_middle_axis_does_not_move_the_large_operand(dtype, lhs, rhs, numbers):
    def dot(a, b):
        return lax.dot_general(a, b, numbers, "highest", np.promote_types(dtype, np.float32))

    a, b = whole(*lhs, dtype=dtype), whole(*rhs, dtype=dtype)
    found, compiled = run(dot, a, b)
    assert temporaries(compiled) < found.nbytes + max(a.nbytes, b.nbytes) / 2
    assert_array_equal(found, on_cpu(dot, a.astype(found.dtype), b.astype(found.dtype)))


@pytest.mark.parametrize(
    ("dtype", "spec", "lhs", "rhs"),
    [
        (BF16, "mk,kn->mn", (1001, 640), (640, 1001)),
        (np.float16, "mk,nk->mn", (808, 1003), (1000, 1003)),
        (np.float32, "bkm,bkn->bmn", (2, 601, 777), (2, 601, 770)),
    ],
)
def test_a_large_product_of_unaligned_rows_is_padded(dtype, spec, lhs, rhs):
    a, b = whole(*lhs, below=2), whole(*rhs, below=2)
    found, compiled = run(
        lambda a, b: jnp.einsum(spec, a, b, preferred_element_type=np.float32),
        a.astype(dtype),
        b.astype(dtype),
    )
    assert int(re.search(r", n (\d+),", compiled.as_text())[1]) % 4 == 0
    assert "pad tensor" in compiled.as_text()
    assert_array_equal(found, np.einsum(spec, a, b, optimize=True))


@pytest.mark.parametrize(
    ("formula", "shapes", "dtype"),
    [
        ("mk,kn->mn", [(70_001, 9), (9, 31)], BF16),
        ("mk,kn->mn", [(70_001, 33), (33, 10)], np.float32),
        ("km,kn->mn", [(13, 70_001), (13, 2)], np.float32),
        ("bmk,bnk->bmn", [(2, 3, 7), (2, 70_001, 7)], np.float16),
        ("mk,kn->mn", [(70_001, 96), (96, 3)], np.float32),
        ("bkm,bkn->bmn", [(2, 35_001, 4), (2, 35_001, 48)], np.float64),
        ("mk,kn->mn", [(70, 333), (333, 65)], np.uint8),
        ("km,kn->nm", [(600, 70), (600, 65)], np.int32),
        ("bmk,bnk->bmn", [(2, 70, 40), (2, 33, 40)], np.complex64),
        ("kmj,jnk->mn", [(6, 70, 7), (7, 33, 6)], np.complex128),
    ],
)
def test_products_of_awkward_shapes(formula, shapes, dtype):
    factors = [whole(*shape, dtype=dtype, below=4) for shape in shapes]
    if jnp.issubdtype(dtype, jnp.complexfloating):
        factors = [x + 1j * whole(*x.shape, dtype=dtype) for x in factors]
    wide = np.int64 if np.issubdtype(dtype, np.integer) else np.result_type(factors[0], np.float32)
    expected = np.einsum(formula, *(x.astype(wide) for x in factors)).astype(dtype)
    assert_array_equal(run(lambda *x: jnp.einsum(formula, *x), *factors)[0], expected)


@pytest.mark.parametrize(
    "sizes", [[5, 0, 7], [0, 0, 90, 1, 0], [40], [1, 0, 0, 2, 0, 0, 0, 0], [17, 33, 3, 64, 0]]
)
@pytest.mark.parametrize(("dtype", "spare_rows"), [(np.float32, 0), (BF16, 9)])
def test_a_ragged_dot_and_its_gradients(sizes, dtype, spare_rows):
    rows = sum(sizes) + spare_rows
    x, w, seed = (whole(*s, below=3) for s in ((rows, 24), (len(sizes), 24, 16), (rows, 16)))

    def with_gradients(x, w, seed, sizes):
        y, pull_back = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, w)
        return y, *pull_back(seed)

    found, _ = run(with_gradients, *(a.astype(dtype) for a in (x, w, seed)), np.int32(sizes))
    member = np.repeat(np.arange(len(sizes) + 1), [*sizes, spare_rows])[:, None] == range(len(w))
    expected = (
        np.einsum("mg,mk,gkn->mn", member, x, w),
        np.einsum("mg,mn,gkn->mk", member, seed, w),
        np.einsum("mg,mk,mn->gkn", member, x, seed),
    )
    for ours, exact in zip(found, expected, strict=True):
        assert_array_equal(ours, exact.astype(dtype))


def test_ragged_dots_whose_sizes_differ_along_a_batch():
    x, w = whole(2, 12, 5), whole(2, 3, 5, 4)
    sizes = np.int32([[5, 0, 7], [1, 9, 0]])

    def total(x, w):
        return (jax.vmap(lax.ragged_dot)(x, w, sizes) ** 2).sum()

    both = jax.value_and_grad(total, (0, 1))
    jax.tree.map(assert_array_equal, run(both, x, w)[0], on_cpu(both, x, w))


@pytest.mark.parametrize(
    ("formula", "dtype", "shapes"),
    [
        ("km,kn->mn", np.float32, [(16, 100_003), (16, 9)]),
        ("km,kn->mn", BF16, [(13, 100_003), (13, 31)]),
        ("mk,kn->mn", np.float64, [(100_003, 16), (16, 9)]),
        ("bmk,bkn->bmn", np.float32, [(3001, 20, 21), (3001, 21, 19)]),
    ],
)
def test_products_that_are_bound_by_memory_are_tiled(formula, dtype, shapes):
    x, y = (whole(*shape, dtype=dtype, below=3) for shape in shapes)
    found, compiled = run(lambda x, y: jnp.einsum(formula, x, y), x, y)
    assert "tiled_dot" in compiled.as_text()
    assert_array_equal(found, np.einsum(formula, np.float64(x), np.float64(y)).astype(dtype))
