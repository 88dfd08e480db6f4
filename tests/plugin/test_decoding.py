"""A decoder's attention for few queries, its cache, and whole layers."""

import functools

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


def divided_afterwards(scores, mask):
    scores = jnp.where(mask, scores, -1e30)
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    return weights, weights.sum(-1, keepdims=True)


def without_a_maximum(scores, mask):
    weights = jnp.exp(5 * jnp.tanh(scores / 5)) * mask
    return weights, weights.sum(-1, keepdims=True)


SOFTMAXES = {
    "select": lambda scores, mask: (jax.nn.softmax(jnp.where(mask, scores, -1e30)), 1),
    "where": lambda scores, mask: (jax.nn.softmax(scores, where=mask), 1),
    "bias": lambda scores, mask: (jax.nn.softmax(scores + jnp.where(mask, 0, -1e9).astype(F32)), 1),
    "afterwards": divided_afterwards,
    "capped": without_a_maximum,
}


def attention(softmax, cache_axes):
    def attend(q, k, v, lengths):
        scores = exact_dot(f"bhgd,{cache_axes}->bhgt", q, k) * q.shape[-1] ** -0.5
        mask = jnp.arange(scores.shape[-1]) < lengths[:, None, None, None]
        weights, total = SOFTMAXES[softmax](scores, mask)
        return exact_dot(f"bhgt,{cache_axes}->bhgd", weights.astype(v.dtype), v) / total

    return attend


def heads(cache_axes, batch, queries, length, features, value_features, dtype):
    sizes = {"b": batch, "h": 2, "g": queries, "t": length, "d": features}
    shapes = [[sizes[axis] for axis in axes] for axes in ("bhgd", cache_axes, cache_axes)]
    shapes[2][-1] = value_features
    return [RNG.standard_normal(shape, F32).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("softmax", SOFTMAXES)
@pytest.mark.parametrize(
    ("cache_axes", "sizes"),
    [
        ("bthd", (1, 4, 512, 64, 64, BF16)),
        ("bhtd", (3, 2, 1001, 32, 32, F16)),
        ("tbhd", (2, 12, 200, 40, 24, BF16)),
        ("bthd", (1, 7, 248, 96, 96, BF16)),
    ],
)
def test_attention_for_few_queries_is_one_kernel(softmax, cache_axes, sizes):
    args = *heads(cache_axes, *sizes), RNG.integers(1, sizes[2], sizes[0], np.int32)
    found, compiled = run(attention(softmax, cache_axes), *args)
    assert kernels(compiled, "flash_attention") == 1
    assert_allclose(found, on_cpu(attention(softmax, cache_axes), *args), atol=3e-3)


@pytest.mark.parametrize(("batch", "length", "features"), [(64, 4100, 128), (9, 3000, 256)])
def test_attention_over_long_caches(needs_gpu, batch, length, features):
    lengths = RNG.integers(1, length, batch, np.int32)
    args = *heads("bthd", batch, 4, length, features, features, BF16), lengths
    found, compiled = run(attention("select", "bthd"), *args)
    assert kernels(compiled, "flash_attention") == 1
    assert_allclose(found, on_cpu(attention("select", "bthd"), *args), atol=3e-3)


@pytest.mark.parametrize("softmax", ["select", "where", "bias"])
def test_what_the_mask_hides_matters_as_it_does_in_the_program(softmax):
    q, k, v = heads("bthd", 4, 4, 1500, 32, 32, BF16)
    k[0, 1400:] = v[1, -1, 0, 3] = np.nan
    args = q, k, v, np.array([100, 100, 0, 1500], np.int32)
    found, compiled = run(attention(softmax, "bthd"), *args)
    assert kernels(compiled, "flash_attention") == 1
    assert np.isnan(found[1, 0, :, 3]).all()
    assert_allclose(found, on_cpu(attention(softmax, "bthd"), *args), atol=3e-3)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("position", [5, 4000])
def test_a_scan_over_layers_updates_their_caches_in_place(scale, position, reverse):
    def layer(at, x, cache):
        old = [one[:, 5].sum() for one in cache]
        row = x[:, None, :, 0].astype(BF16)
        k, v = (lax.dynamic_update_slice_in_dim(one, row, at, 1) for one in cache)
        y = attention("select", "bthd")(x.astype(BF16), k, v, jnp.array([400]))
        return y, ((k, v), old)

    def decode(x, caches, at):
        return lax.scan(functools.partial(layer, at), x, caches, reverse=reverse)

    q, k, _ = heads("bthd", scale, 4, 512, 64, 64, BF16)
    args = q.astype(F32), tuple(whole(2, 3, *k.shape, dtype=BF16, below=2)), np.int32(position)
    found, compiled = run(decode, *args)
    assert reverse or temporaries(compiled) < k.nbytes / 2
    jax.tree.map(
        lambda a, b: assert_allclose(a.astype(F32), b.astype(F32), atol=1e-2),
        found,
        on_cpu(decode, *args),
    )


@pytest.mark.parametrize("start", [3, -2, -12, 8])
def test_a_row_that_is_set_by_its_index_takes_one_kernel(start):
    def fill(cache, rows, start):
        def step(i, cache):
            return cache.at[:, :, start + i].set(rows * i.astype(BF16), mode="drop")

        return lax.fori_loop(0, 4, step, cache)

    args = whole(8, 64, 10, 512, dtype=BF16), whole(8, 64, 512, dtype=BF16), np.int32(start)
    found, compiled = run(fill, *args)
    assert temporaries(compiled) < args[1].nbytes
    assert_array_equal(found, on_cpu(fill, *args))


@pytest.mark.parametrize("batch", [1, 3])
def test_a_decoders_layer_is_a_few_kernels_that_copy_no_cache(on_gpu, batch):
    dim = 1536 if on_gpu else 256

    def normalised(x):
        wide = x.astype(F32)
        return (wide * lax.rsqrt((wide * wide).mean(-1, keepdims=True))).astype(BF16)

    def decode(x, weights, cache):
        def layer(at, state):
            x, cache = state
            q, k, v = ((normalised(x) @ w).reshape(batch, 1, -1, 32) for w in weights[:3])
            q, k = (jnp.concatenate([one[..., 16:], -one[..., :16]], -1) for one in (q, k))
            cache = [
                lax.dynamic_update_slice_in_dim(old, new, at, 1)
                for old, new in zip(cache, (k, v), strict=True)
            ]
            mask = (jnp.arange(256) <= at)[None, None, None]
            x += jax.nn.dot_product_attention(q, *cache, mask=mask).reshape(x.shape) @ weights[3]
            hidden = jax.nn.silu(normalised(x) @ weights[4]) * (normalised(x) @ weights[5])
            return x + hidden @ weights[6], cache

        return lax.fori_loop(200, 202, layer, (x, cache))

    def normal(*shape):
        return (RNG.standard_normal(shape) * shape[0] ** -0.5).astype(BF16)

    weights = [normal(dim, n) for n in (dim, dim // 4, dim // 4, dim, dim, dim, dim)]
    args = normal(batch, dim), weights, [normal(batch, 256, dim // 128, 32) for _ in "kv"]
    found, compiled = run(decode, *args)
    assert (kernels(compiled, "streamed_dot"), kernels(compiled, "flash_attention")) == (4, 1)
    assert temporaries(compiled) < args[2][0].nbytes
    for ours, theirs in zip(*map(jax.tree.leaves, (found, on_cpu(decode, *args))), strict=True):
        assert_allclose(ours.astype(F32), theirs.astype(F32), atol=0.1)


def by_heads(q, k, v, lengths):
    scores = exact_dot("bhd,bthd->bht", q, k) / 8
    mask = jnp.arange(k.shape[1]) < lengths[:, None, None]
    weights = jax.nn.softmax(jnp.where(mask, scores, -1e30))
    return exact_dot("bht,bthd->bhd", weights.astype(v.dtype), v)


# How the 6 heads of 3 sequences are made of what is stored, and its shape.
CACHES = {
    "a head for each query": (lambda cache, _: cache, (3, 320, 6, 32)),
    "repeated": (lambda cache, _: jnp.repeat(cache, 3, 2), (3, 320, 2, 32)),
    "tiled": (lambda cache, _: jnp.tile(cache, (1, 1, 3, 1)), (3, 320, 2, 32)),
    "a window": (
        lambda cache, at: lax.dynamic_slice_in_dim(cache, at[0, 0], 300, 1),
        (3, 320, 6, 32),
    ),
    "pages": (lambda cache, at: cache[at].reshape(3, -1, 6, 32), (40, 12, 6, 32)),
}


@pytest.mark.parametrize("kind", CACHES)
def test_a_cache_is_read_where_it_lies(kind):
    view, shape = CACHES[kind]

    def attend(q, k, v, pages):
        return by_heads(q, view(k, pages), view(v, pages), jnp.array([1, 200, 300]))

    shapes = (3, 6, 32), shape, shape
    args = *(RNG.standard_normal(one).astype(BF16) for one in shapes), RNG.integers(0, 40, (3, 25))
    found, compiled = run(attend, *args)
    assert kernels(compiled, "flash_attention") == 1
    assert temporaries(compiled) < args[1].nbytes / 4
    assert_allclose(found, on_cpu(attend, *args), atol=3e-3)


# Each widens a cache, given a zero and a scale for each key.
CACHE_DEQUANTISERS = {
    **DEQUANTISERS,
    "one scale": lambda q, zero, scale, dtype: q.astype(dtype) * scale[0, 0, 0, 0].astype(dtype),
}


@pytest.mark.parametrize(
    ("code", "spelling", "cache_axes", "sizes"),
    [
        (np.int8, "plain", "bthd", (2, 4, 512, 64, 64, BF16)),
        (np.int8, "scaled", "bhtd", (2, 3, 1000, 128, 128, BF16)),
        (np.uint8, "shifted", "bthd", (1, 11, 333, 80, 48, F16)),
        (np.int8, "in_f32", "bhtd", (3, 1, 640, 32, 96, BF16)),
        (FP8, "one scale", "bthd", (1, 4, 520, 64, 64, BF16)),
        (jnp.float8_e5m2, "scaled", "bhtd", (2, 2, 256, 64, 64, F16)),
    ],
)
def test_a_quantised_cache_is_widened_as_it_is_read(code, spelling, cache_axes, sizes):
    q, *caches = heads(cache_axes, *sizes)
    middle, dtype = 100 * (code == np.uint8), sizes[-1]

    def quantised(cache):
        zeros, scales = RNG.uniform(0.5, 2, (2, *cache.shape[:-1], 1)).astype(F32)
        return (cache.astype(F32) * 9 + middle).astype(code), zeros + middle, scales / 9

    def attend(q, k, v, lengths):
        k, v = (CACHE_DEQUANTISERS[spelling](*one, dtype) for one in (k, v))
        return attention("select", cache_axes)(q, k, v, lengths)

    q = q / 9 if spelling == "plain" else q
    args = q.astype(dtype), *map(quantised, caches), RNG.integers(99, sizes[2], sizes[0], np.int32)
    found, compiled = run(attend, *args)
    assert kernels(compiled, "flash_attention") == 1
    assert temporaries(compiled) < caches[0].size / 2
    with jax.disable_jit(), jax.default_device(jax.devices("cpu")[0]):
        expected = np.asarray(attend(*jax.tree.map(jnp.asarray, args)))
    assert_allclose(found, expected, atol=3e-3 * abs(expected).max())


@pytest.mark.parametrize("length", [512, 301])
def test_scales_and_biases_may_be_applied_to_the_scores(length):
    def attend(q, k, v, k_scales, v_scales, bias):
        k, v = (jnp.repeat(one.astype(BF16), 3, 1) for one in (k, v))
        scores = exact_dot("bhd,bhtd->bht", q, k) * jnp.repeat(k_scales, 3, 1) + bias
        weights = jax.nn.softmax(scores) * jnp.repeat(v_scales, 3, 1)
        return exact_dot("bht,bhtd->bhd", weights.astype(BF16), v)

    q, bias = RNG.standard_normal((2, 6, 64)).astype(BF16), RNG.standard_normal((6, length), F32)
    caches = whole(2, 2, 2, length, 64, dtype=np.int8, below=100)
    args = q, *caches, *RNG.uniform(0.001, 0.004, (2, 2, 2, length)).astype(BF16), bias
    found, compiled = run(attend, *args)
    assert kernels(compiled, "flash_attention") == 1
    assert_allclose(found, on_cpu(attend, *args), atol=3e-4)
