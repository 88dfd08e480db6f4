"""Products of few rows with many weights, as a decoder has them."""

import functools
import itertools
import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from operation_checks import (
    BF16,
    DEQUANTISERS,
    FP8,
    RNG,
    exact_dot,
    kernels,
    on_cpu,
    run,
    temporaries,
    whole,
)

pytestmark = pytest.mark.usefixtures("like_a_gpu")
F16, F32 = np.float16, np.float32


@pytest.mark.parametrize("formula", ["mk,kn->mn", "mk,nk->mn", "nk,mk->nm"])
@pytest.mark.parametrize(
    ("m", "k", "n", "dtype"),
    [(1, 264, 64, BF16), (3, 2040, 72, F16), (16, 2056, 64, BF16), (11, 840, 88, BF16)],
)
def test_few_rows_stream_their_weights(scale, formula, m, k, n, dtype):
    sizes = {"m": m, "k": k, "n": n * scale}
    a, b = (whole(*map(sizes.get, axes), dtype=dtype) for axes in formula.split("->")[0].split(","))
    found, compiled = run(lambda a, b: exact_dot(formula, a, b), a, b)
    assert kernels(compiled, "streamed_dot") == 1
    assert_array_equal(found, np.einsum(formula, a.astype(F32), b.astype(F32), optimize=True))


def test_each_of_a_batch_streams_its_own_weights(scale):
    a, b = whole(3, 2, 520, dtype=BF16), whole(3, 520, 72 * scale, dtype=BF16)
    found, compiled = run(lambda a, b: exact_dot("bmk,bkn->bmn", a, b), a, b)
    assert kernels(compiled, "streamed_dot") == 1
    assert_array_equal(found, a.astype(F32) @ b.astype(F32))


def test_a_vocabulary_of_any_size_is_streamed(scale):
    x, table = whole(5, 512, dtype=BF16), whole(98 * scale + 3, 512, dtype=BF16)
    found, compiled = run(lambda x, table: exact_dot("mk,nk->mn", x, table) + 1, x, table)
    assert kernels(compiled, "streamed_dot") == 1
    assert_array_equal(found, x.astype(F32) @ table.astype(F32).T + 1)


@pytest.mark.parametrize("terms_last", [False, True])
@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize(
    ("code", "spelling", "group"),
    [
        *itertools.product([np.int8, np.uint8, jnp.int4, jnp.uint4], ["plain", "shifted"], [128]),
        (jnp.int4, "scaled", 32),
        (jnp.int4, "in_f32", 96),
        (np.int8, "scaled", 768),
    ],
)
def test_quantised_weights_are_rounded_as_the_program_rounds_them(
    scale, code, spelling, group, dtype, terms_last
):
    k, n, limits = 768, 128 * scale, jnp.iinfo(code)
    rows = 27 if spelling == "plain" and not terms_last else 5
    shape, axis = ((n, k // group, group), 2) if terms_last else ((k // group, group, n), 1)
    codes = RNG.integers(limits.min, limits.max, shape, endpoint=True).astype(code)
    zeros, scales = RNG.uniform(0.5, 2, (2, *shape[:axis], 1, *shape[axis + 1 :])).astype(F32)

    def weights(*parts):
        wide = DEQUANTISERS[spelling](*parts, dtype)
        return wide.reshape(n, k).T if terms_last else wide.reshape(k, n)

    def step_by_step(*parts):
        with jax.disable_jit(), jax.default_device(jax.devices("cpu")[0]):
            return np.asarray(weights(*map(jnp.asarray, parts)), F32)

    expected = step_by_step(codes, zeros, scales)
    product = jax.jit(lambda x, *parts: exact_dot("mk,kn->mn", x, weights(*parts)))
    compiled = product.lower(np.zeros((rows, k), dtype), codes, zeros, scales).compile()
    assert kernels(compiled, "streamed_dot") == 1
    assert temporaries(compiled) < codes.size / 2
    # A row with one term shows each of that term's weights.
    terms = RNG.choice(k, rows, replace=False)
    found = compiled(np.eye(k, dtype=dtype)[terms], codes, zeros, scales)
    assert_array_equal(found, expected[terms])
    x = whole(rows, k, dtype=dtype)
    sums = x.astype(F32) @ expected
    assert_allclose(compiled(x, codes, zeros, scales), sums, atol=1e-5 * abs(sums).max())


@pytest.mark.parametrize("formula", ["mk,kn->mn", "mk,nk->mn"])
@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("code", [FP8, jnp.float8_e5m2])
def test_every_number_of_fp8_is_streamed_as_it_is(scale, code, dtype, formula):
    # Each column has one code that is not zero, so that a NaN spoils no other.
    k, n = 256, 256 * scale
    codes = np.zeros((k, n), np.uint8)
    codes[np.arange(n) * 7 % k, np.arange(n)] = np.arange(n) % 256
    weights = (codes if formula == "mk,kn->mn" else codes.T.copy()).view(code)
    x = np.ones((3, k), dtype)
    found, compiled = run(lambda x, w: exact_dot(formula, x, w.astype(dtype)), x, weights)
    assert kernels(compiled, "streamed_dot") == 1
    assert_array_equal(found, np.broadcast_to(codes.max(0).view(code).astype(F32), (3, n)))


def signed(byte):
    return byte.astype(np.int8)


# Each gives the two numbers of a byte.
NIBBLES = {
    "masks": lambda byte: (byte & 15, byte >> 4),
    "high first": lambda byte: (byte // 16, byte % 16),
    "biased": lambda byte: (signed(byte & 15) - 8, signed(byte >> 4 & 15) - 8),
    "signed": lambda byte: (signed(byte) << 4 >> 4, signed(byte) >> 4),
    "floats": lambda byte: ((byte & 15).astype(BF16) - 7, (byte >> 4).astype(BF16) - 7),
}
# Each puts them along an axis.
JOINS = {
    "neighbours": lambda pair, axis: jnp.stack(pair, axis + 1),
    "halves": jnp.concatenate,
    "halves of groups": lambda pair, axis: jnp.concatenate(
        [one.reshape(*one.shape[:axis], -1, 32, *one.shape[axis + 1 :]) for one in pair], axis + 1
    ),
}


def check_unpacked_product(scale, unpack, axis, terms_last, streams=True, dtype=np.uint8):
    k, n = 512, 128 * scale
    shape = [n, k] if terms_last else [k, n]
    limits, stored = np.iinfo(dtype), list(shape)
    stored[axis] //= limits.bits // 4
    packed = RNG.integers(limits.min, limits.max, stored, dtype, endpoint=True)

    def multiply(x, packed, scales):
        codes = unpack(packed).reshape(shape).astype(BF16)
        grouped = (codes.T if terms_last else codes).reshape(-1, 64, n) * scales
        return exact_dot("mk,kn->mn", x, grouped.reshape(k, n))

    def multiply_as_stored(x, packed, scales):
        grouped = unpack(packed).astype(BF16).reshape(n, -1, 64) * scales.transpose(2, 0, 1)
        return exact_dot("mk,nk->mn", x, grouped.reshape(n, k))

    args = whole(3, k, dtype=BF16), packed, whole(k // 64, 1, n, dtype=BF16, below=3)
    found, compiled = run(multiply_as_stored if terms_last else multiply, *args)
    assert_array_equal(found, on_cpu(multiply, *args))
    is_one_kernel = (
        kernels(compiled, "streamed_dot") == 1 and temporaries(compiled) < packed.nbytes / 2
    )
    assert is_one_kernel == streams


@pytest.mark.parametrize("terms_last", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("nibbles", "join"),
    [*((name, "neighbours") for name in NIBBLES), *zip(NIBBLES, [*JOINS][1:] * 2, strict=False)],
)
def test_nibbles_that_the_program_unpacks_are_streamed(scale, nibbles, join, axis, terms_last):
    def unpack(packed):
        return JOINS[join](NIBBLES[nibbles](packed), axis)

    check_unpacked_product(scale, unpack, axis, terms_last)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shifts", [lambda: np.array([4, 0]), lambda: jnp.arange(2) * 4])
def test_nibbles_may_be_unpacked_by_a_vector_of_shifts(scale, shifts, axis):
    def unpack(packed):
        distances = shifts().reshape(2, *[1] * (1 - axis))
        return (jnp.expand_dims(packed, axis + 1).astype(np.int32) >> distances & 15) - 8

    check_unpacked_product(scale, unpack, axis, terms_last=False)


@pytest.mark.parametrize(
    "pair",
    [
        lambda byte: (byte & 15, byte >> 3),
        lambda byte: (byte & 15, byte[::-1] >> 4),
        lambda byte: ((byte & 15) - 8, (byte >> 4) - 8),
        lambda byte: (signed(byte & 15) - 8, signed(byte >> 4) - 7),
        lambda byte: ((byte & 15).astype(BF16) + 0.25, (byte >> 4).astype(BF16) + 0.25),
    ],
)
def test_what_only_resembles_nibbles_is_computed_as_written(scale, pair):
    check_unpacked_product(scale, lambda packed: jnp.stack(pair(packed), 1), 0, False, False)


def by_shifts(words, axis, shifts=None):
    shifts = jnp.arange(8, dtype=words.dtype) * 4 if shifts is None else shifts.astype(words.dtype)
    return jnp.expand_dims(words, axis + 1) >> shifts.reshape(8, *[1] * (1 - axis)) & 15


# Each with whether it takes the nibbles in their order.
WORDS = {
    "iota": (by_shifts, True),
    "constants": (
        lambda w, axis: by_shifts(w, axis, np.arange(0, 32, 4)).astype(np.int8) - 8,
        True,
    ),
    "stack": (lambda w, axis: jnp.stack([w >> 4 * i & 15 for i in range(8)], axis + 1), True),
    "signed": (lambda w, axis: (by_shifts(w, axis).astype(np.int32) ^ 8) - 8, True),
    "shuffled": (lambda w, axis: by_shifts(w, axis, np.array([0, 4, 1, 5, 2, 6, 3, 7]) * 4), False),
    "mixed": (
        lambda w, axis: by_shifts(w, axis) + (by_shifts(w, axis, np.zeros(8)) == 3).astype(w.dtype),
        False,
    ),
}


@pytest.mark.parametrize("terms_last", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("spelling", WORDS)
def test_nibbles_may_be_packed_in_words(scale, spelling, axis, terms_last):
    unpack, is_in_order = WORDS[spelling]
    streams = is_in_order and (axis == 1 or not terms_last)
    dtype = np.uint32 if spelling == "stack" else np.int32
    check_unpacked_product(scale, lambda w: unpack(w, axis), axis, terms_last, streams, dtype)


def test_a_word_for_each_nibble_is_not_packed(scale):
    def multiply(x, words):
        codes = words >> jnp.arange(0, 32, 4, np.int32)[:, None] & 15
        return exact_dot("mk,kn->mn", x, codes.reshape(512, -1).astype(BF16))

    args = whole(3, 512, dtype=BF16), RNG.integers(0, 1 << 31, (64, 8, 128 * scale), np.int32)
    assert_array_equal(run(multiply, *args)[0], on_cpu(multiply, *args))


@pytest.mark.parametrize("rows", [1, 11])
def test_weights_and_zeros_as_gptq_stores_them(scale, rows):
    k, n = 768, 160 * scale

    def multiply(x, weights, zeros, scales):
        zeros = by_shifts(zeros, 1).reshape(-1, 1, n) + 1
        wide = (by_shifts(weights, 0).reshape(-1, 128, n) - zeros).astype(F16) * scales[:, None]
        return exact_dot("mk,kn->mn", x, wide.reshape(k, n))

    words = (RNG.integers(-(1 << 31), 1 << 31, s, np.int32) for s in [(k // 8, n), (6, n // 8)])
    args = whole(rows, k, dtype=F16), *words, whole(6, n, dtype=F16, below=3)
    found, compiled = run(multiply, *args)
    assert kernels(compiled, "streamed_dot") == 1
    assert temporaries(compiled) < args[1].nbytes / 2
    assert_array_equal(found, on_cpu(multiply, *args))


def test_zeros_may_be_subtracted_as_integers(scale):
    def multiply(x, codes, zeros):
        weights = (codes.astype(np.int32) - zeros.astype(np.int32)).astype(BF16)
        return exact_dot("mk,kn->mn", x, weights.reshape(256, -1))

    codes = RNG.integers(0, 256, (4, 64, 128 * scale), np.uint8)
    args = whole(2, 256, dtype=BF16), codes, whole(4, 1, 128 * scale, dtype=np.int8, below=128)
    found, compiled = run(multiply, *args)
    assert kernels(compiled, "streamed_dot") == 1
    wide = (codes.astype(np.int32) - args[2]).astype(BF16).astype(F32)
    assert_array_equal(found, args[0].astype(F32) @ wide.reshape(256, -1))


def test_weights_that_are_rounded_before_a_loop_are_streamed(scale):
    def decode(x, w):
        def step(x, _):
            y = exact_dot("mk,kn->mn", x, w.astype(BF16))
            return (y[:, :2048] % 4).astype(BF16), y

        return lax.scan(step, x, length=2)[1]

    args = whole(2, 2048, dtype=BF16), whole(2048, 8192 if scale > 1 else 2048, below=2)
    found, compiled = run(decode, *args)
    assert kernels(compiled, "streamed_dot") == 1
    assert_array_equal(found, on_cpu(decode, *args))


@pytest.mark.parametrize("formula", ["mk,kn->mn", "mk,nk->mn"])
@pytest.mark.parametrize(
    ("m", "k", "n", "dtype"), [(1, 264, 64, BF16), (5, 1000, 72, F16), (29, 520, 100, BF16)]
)
def test_weights_of_f32_are_rounded_as_they_are_streamed(scale, formula, m, k, n, dtype):
    sizes = {"m": m, "k": k, "n": n * scale}
    x, w = (
        whole(*map(sizes.get, axes), below=below)
        for axes, below in zip(formula.split("->")[0].split(","), [2, 5000], strict=True)
    )
    found, compiled = run(lambda x, w: exact_dot(formula, x, w.astype(dtype)), x.astype(dtype), w)
    assert kernels(compiled, "streamed_dot") == 1
    assert temporaries(compiled) < w.size
    assert_array_equal(found, np.einsum(formula, x, w.astype(dtype).astype(F32), optimize=True))


def test_a_loop_keeps_no_rounded_copy_of_large_weights():
    def decode(token, table, w):
        def step(token, _):
            embedding = table.astype(BF16)
            x = embedding[token] @ w.astype(BF16)
            return jnp.argmax(x @ embedding.T, -1).astype(np.int32), token

        return lax.scan(step, token, length=4)[1]

    shapes = [jax.ShapeDtypeStruct(shape, F32) for shape in [(32_000, 2048), (2048, 2048)]]
    compiled = jax.jit(decode).lower(np.zeros(2, np.int32), *shapes).compile()
    assert kernels(compiled, "streamed_dot") == 2
    assert temporaries(compiled) < 1 << 20


GATED = {
    "halves": lambda x, w, s: jnp.split(exact_dot("mk,kn->mn", x, w), 2, -1),
    "scaled": lambda x, w, s: jnp.split(exact_dot("mk,kn->mn", x, w) * s + 1, 2, -1)[::-1],
    "transposed": lambda x, w, s: jnp.split(exact_dot("mk,kn->mn", x, w.reshape(-1, 512).T), 2, 1),
    "stacked": lambda x, w, s: jnp.unstack(
        exact_dot("mk,cnk->mcn", x, w.reshape(2, -1, 512)), axis=1
    ),
}


@pytest.mark.parametrize("spelling", GATED)
@pytest.mark.parametrize(("rows", "dtype"), [(1, F32), (1, BF16), (6, BF16)])
def test_a_gated_unit_of_one_matrix_is_one_kernel(scale, rows, dtype, spelling):
    def unit(*args):
        gate, values = GATED[spelling](*args)
        return jax.nn.relu(gate) * values

    x, w = whole(rows, 512, dtype=dtype, below=2), whole(512, 192 * scale, dtype=dtype, below=2)
    args = x, w, whole(192 * scale)
    found, compiled = run(unit, *args)
    assert kernels(compiled, "map") == 0
    assert_array_equal(found, on_cpu(unit, *args))


@pytest.mark.parametrize("code", [BF16, np.int8, jnp.int4])
def test_layers_and_experts_are_read_within_their_stack(scale, code):
    stack, x = whole(3, 256, 128 * scale, dtype=code), whole(2, 256, dtype=BF16)
    chosen = np.array([[2, 0], [7, 1]], np.int32)

    def use(stack, x, chosen):
        layer = lax.dynamic_index_in_dim(stack, chosen[1, 1], keepdims=False)
        return exact_dot("mk,kn->mn", x, layer.astype(BF16)), exact_dot(
            "bk,bekn->ben", x, stack[chosen].astype(BF16)
        )

    found, compiled = run(use, stack, x, chosen)
    wide = x.astype(F32) @ stack.astype(F32)
    assert_array_equal(found[0], wide[1])
    assert_array_equal(found[1], wide[chosen.clip(0, 2), np.arange(2)[:, None]])
    assert kernels(compiled, "streamed_dot") in (1, 2)
    assert compiled.as_text().count("streamed_dot tensor") == 2
    assert temporaries(compiled) < stack[0].size / 2


@pytest.mark.parametrize("rows", [1, 2, 9])
def test_projections_of_one_input_share_a_kernel(scale, rows):
    def project(x, q, k, v, gate, up):
        x = x * x.max(-1, keepdims=True)
        attended = [exact_dot("mk,kn->mn", x, w) for w in (q, k, v)]
        y = x - x.min(-1, keepdims=True)
        gated = jax.nn.relu(exact_dot("mk,kn->mn", y, gate)) * exact_dot("mk,kn->mn", y, up)
        return attended[0] + 1, *attended[1:], gated

    x = whole(rows, 512, dtype=BF16, below=2)
    weights = [whole(512, n * scale, dtype=BF16, below=2) for n in (128, 64, 64, 80, 80)]
    found, compiled = run(project, x, *weights)
    assert kernels(compiled, "streamed_dot") == 2
    jax.tree.map(assert_array_equal, found, on_cpu(project, x, *weights))


@pytest.mark.parametrize("n", [128, 384, 640])
def test_a_norm_joins_a_product_only_if_shared_memory_holds_both(on_gpu, n):
    def project(x, codes, scales):
        weights = (codes.astype(BF16) * scales).reshape(4096, n)
        return exact_dot("mk,kn->mn", x * x.max(), weights)

    x, codes = whole(1, 4096, dtype=BF16, below=2), whole(128, 32, n, dtype=jnp.int4)
    args = x, codes, whole(128, 1, n, dtype=BF16, below=2)
    found, compiled = run(project, *args)
    most = 227 if on_gpu else 64
    assert all(
        float(size) <= most for size in re.findall(r"([\d.]+) KiB shared", compiled.as_text())
    )
    assert_array_equal(found, on_cpu(project, *args))


def test_products_of_one_input_may_depend_on_each_other(scale):
    def chain(x, first, second):
        y = exact_dot("mk,kn->mn", x, first[0])
        return y * exact_dot("mk,kn->mn", x, second[jnp.argmax(y) % 2])

    args = whole(1, 256, dtype=BF16), *whole(2, 2, 256, 64 * scale, dtype=BF16)
    found, compiled = run(chain, *args)
    assert kernels(compiled, "streamed_dot") == 2
    assert_array_equal(found, on_cpu(chain, *args))


def random_product(dice, scale):
    """Weights of three axes in any order, of which one or two are summed over."""
    code = dice.choice([BF16, BF16, np.int8, np.uint8, jnp.int4])
    sizes = {
        "b": dice.choice([1, 2]),
        "m": dice.choice([1, 1, 2, 5, 8, 13, 16, 24]),
        "h": dice.choice([1, 2, 3]),
        "k": 32 * dice.randrange(8, 40) + dice.choice([0, 0, 8]),
        "n": 32 * dice.randrange(2, 6) * scale + dice.choice([0, 0, 8]),
    }
    lhs, result = dice.choice([("bmk", "bmhn"), ("mhk", "mn"), ("hmk", "hmn"), ("km", "nhm")])
    stored = "".join(dice.sample("hkn", 3))
    x = whole(*map(sizes.get, lhs), dtype=BF16, below=3)
    w = RNG.integers(0, 8, [sizes[axis] for axis in stored]).astype(code)
    return f"{lhs},{stored}->{result}", x, w


@pytest.mark.parametrize("seed", range(4))
def test_random_products_of_few_rows(scale, seed):
    def multiply(formula, x, w):
        return exact_dot(formula, x, w.astype(BF16)) - 1

    dice, streamed = random.Random(seed), 0
    for _ in range(8):
        formula, x, w = random_product(dice, scale)
        found, compiled = run(functools.partial(multiply, formula), x, w)
        expected = np.einsum(formula, x.astype(F32), w.astype(F32), optimize=True) - 1
        assert_array_equal(found, expected, f"{formula} of {x.shape} and {w.dtype}{w.shape}")
        streamed += kernels(compiled, "streamed_dot")
    assert streamed > 0
