"""Our own flash attention over many keys, with its gradients, in the usual spellings."""

import functools
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_reprise import _native
from numpy.testing import assert_array_equal
from operation_checks import BF16, on_cpu, run, temporaries

F16, F32 = np.float16, np.float32
BATCH, HEADS = 2, 2


@pytest.fixture(autouse=True)
def own_kernels(monkeypatch):
    monkeypatch.setenv("REPRISE_DEBUG", "verify_passes,contractions=flash,loop_rung=graph")


def normal(seed, *shape, dtype=BF16):
    return np.random.default_rng(seed).standard_normal(shape, F32).astype(dtype)


def operands(queries, keys, features, dtype, groups=HEADS):
    shapes = (queries, HEADS), (keys, groups), (keys, groups), (queries, HEADS)
    return [normal(i, BATCH, *shape, features, dtype=dtype) for i, shape in enumerate(shapes)]


def with_gradients(attention, q, k, v, pulled, *rest):
    output, pull = jax.vjp(lambda *qkv: attention(*qkv, *rest), q, k, v)
    return output, *pull(pulled.astype(output.dtype))


def assert_close(found, expected, share):
    for ours, theirs in zip(found, expected, strict=True):
        assert np.linalg.norm(ours.astype(F32) - theirs) < share * np.linalg.norm(theirs)


def check(attention, *args, kernels=3):
    """Against the same program in f32, by the norm of each result."""
    step = functools.partial(with_gradients, attention)
    found, compiled = run(step, *args)
    # A branch may hold one more, for sums that are not finite.
    plan = compiled.as_text()
    assert plan.count("kernel flash_attention_") == kernels + plan.count("otherwise:")
    expected = on_cpu(step, *(one.astype(F32) for one in args[:4]), *args[4:])
    assert_close(found, expected, 0.015 if args[0].dtype == BF16 else 0.002)
    return compiled


def spelled(softmax):
    def attention(q, k, v, *rest):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
        return jnp.einsum("bhqk,bkhd->bqhd", softmax(scores, *rest).astype(v.dtype), v)

    return attention


def positions(scores):
    return jnp.arange(scores.shape[-2])[:, None], jnp.arange(scores.shape[-1])


def causal(scores):
    query, key = positions(scores)
    return key <= query


def padded(scores, lengths):
    """Queries past the end see no key at all."""
    query, key = positions(scores)
    return (query < lengths[:, None, None, None]) & (key < lengths[:, None, None, None])


def soft(scores, **options):
    return jax.nn.softmax(scores.astype(F32), **options)


def by_hand(scores, mask):
    scores = jnp.where(mask, scores.astype(F32), -1e30)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    return weights * (1 / (weights.sum(-1, keepdims=True) + 1e-9))


def segments(scores, lengths):
    query, key = positions(scores)
    same = query // lengths[:, None, None, None] == key // lengths[:, None, None, None]
    return soft(jnp.where(same & causal(scores), scores, -jnp.inf))


def with_alibi(scores, _):
    query, key = positions(scores)
    slopes = 2.0 ** -(4 + jnp.arange(HEADS, dtype=F32))[:, None, None]
    return soft(jnp.where(key <= query, scores + slopes * (key - query), -1e30))


def with_a_window_and_sinks(scores, _):
    query, key = positions(scores)
    seen = (key <= query) & ((query - key < 40) | (key < 4))
    return soft(jnp.where(~seen, -1e4, scores))


def with_dropout(scores, _):
    kept = jax.random.bernoulli(jax.random.key(0), 0.8, scores.shape)
    return jnp.where(kept, soft(jnp.where(causal(scores), scores, -1e30)) / 0.8, 0)


SOFTMAXES = {
    "plain": lambda s, n: soft(s),
    "narrow": lambda s, n: jax.nn.softmax(jnp.where(causal(s), s, jnp.finfo(s.dtype).min)),
    "padded": lambda s, n: soft(jnp.where(padded(s, n), s, jnp.finfo(s.dtype).min)),
    "padded by a bias": lambda s, n: soft(s + jnp.where(padded(s, n), 0, -1e30).astype(F32)),
    "where": lambda s, n: soft(s, where=padded(s, n)),
    "by hand": lambda s, n: by_hand(s, padded(s, n) & causal(s)),
    "capped": lambda s, n: soft(jnp.where(causal(s), 3 * jnp.tanh(s / 3), -1e30)),
    "capped last": lambda s, n: soft(3 * jnp.tanh(jnp.where(causal(s), s, -1e4) / 3)),
    "biased": lambda s, n: soft(s + normal(9, HEADS, *s.shape[2:])),
    "segments": segments,
    "alibi": with_alibi,
    "window": with_a_window_and_sinks,
    "dropout": with_dropout,
    "squared": lambda s, n: soft(jnp.where(causal(s), s, -1e30)) ** 2,
}


@pytest.mark.parametrize("softmax", SOFTMAXES)
def test_spellings_of_a_softmax(on_gpu, softmax):
    length = 1100 if on_gpu else 200
    lengths = np.array([length // 3, length - 1], np.int32)
    check(spelled(SOFTMAXES[softmax]), *operands(length, length, 32, BF16), lengths)


@pytest.mark.parametrize("softmax", SOFTMAXES)
@pytest.mark.parametrize("length", [49, 100])
def test_spellings_of_a_softmax_over_few_keys(length, softmax):
    attention, lengths = spelled(SOFTMAXES[softmax]), np.array([length // 3, length], np.int32)
    *args, _ = operands(length, length, 32, BF16)
    found, compiled = run(attention, *args, lengths)
    assert compiled.as_text().count("kernel flash_attention_") == 1
    assert_close([found], [on_cpu(attention, *(one.astype(F32) for one in args), lengths)], 0.015)


@pytest.mark.parametrize(
    ("queries", "keys", "features", "dtype", "groups"),
    [
        (192, 192, 64, F16, 1),
        (70, 333, 40, BF16, 2),
        (257, 130, 56, BF16, 1),
        (150, 161, 24, F32, 1),
    ],
)
def test_sizes_and_grouped_queries(on_gpu, queries, keys, features, dtype, groups):
    def attention(q, k, v, lengths):
        return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths, is_causal=True)

    args = operands(queries, keys, features, dtype, groups)
    # The host has too little shared memory for the two gradients of f32 together.
    kernels = 4 if dtype == F32 and not on_gpu else 3
    check(attention, *args, np.array([keys // 2, keys], np.int32), kernels=kernels)


@pytest.mark.parametrize(("features", "kernels"), [(96, 3), (128, 3), (192, 4), (256, 4)])
def test_wide_heads_store_no_scores(needs_gpu, features, kernels):
    args = *operands(4096, 4096, features, BF16), np.array([1000, 4096], np.int32)
    compiled = check(spelled(SOFTMAXES["padded"]), *args, kernels=kernels)
    assert temporaries(compiled) < BATCH * HEADS * 4096**2 / 2


@pytest.mark.parametrize("keys", [100, 200])
def test_gradients_of_wide_scores_are_not_rounded(keys):
    def attention(q, k, v):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=F32) / 4
        return jnp.einsum("bhqk,bkhd->bqhd", soft(scores).astype(BF16), v)

    check(attention, *operands(100, keys, 16, BF16), kernels=3 if keys > 128 else 2)


@pytest.mark.parametrize("queries", [3, 100])
def test_weights_of_f32_are_multiplied_more_precisely_than_by_tf32(queries):
    def attention(q, k, v):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=F32) / 4
        return jnp.einsum("bhqk,bkhd->bqhd", soft(scores), v)

    args = operands(queries, 200, 16, BF16)[:3]
    found, compiled = run(attention, *args)
    assert compiled.as_text().count("kernel flash_attention_") == 1
    np.testing.assert_allclose(found, on_cpu(attention, *args), atol=1e-5)


@pytest.mark.parametrize(("keys", "shape"), [(200, (1, HEADS)), (131, (1, 1)), (72, (BATCH, 1))])
def test_the_gradient_of_a_bias_that_heads_or_sequences_share(keys, shape):
    def gradients(q, k, v, pulled, bias):
        def attention(q, k, v, bias):
            return jax.nn.dot_product_attention(q, k, v, bias=bias, is_causal=True)

        return jax.vjp(attention, q, k, v, bias)[1](pulled)

    args = *operands(90, keys, 16, BF16), normal(5, *shape, 90, keys)
    found, compiled = run(gradients, *args)
    assert compiled.as_text().count("kernel flash_attention_") >= 3
    assert_close(found, on_cpu(gradients, *(one.astype(F32) for one in args)), 0.015)


@pytest.mark.parametrize("softmax", ["narrow", "dropout", "with a learned scale"])
@pytest.mark.parametrize("remat", [False, True])
def test_a_scan_over_layers_stacks_no_scores(softmax, remat):
    length, layers = 256, 4

    def layer(x, weights):
        q, k, v = (x * one for one in weights)
        function = SOFTMAXES.get(softmax, lambda s, _: soft(s * (1 + weights[0, 0] ** 2)))
        return x + spelled(function)(q, k, v, None), None

    def gradient(weights, x, pulled):
        body = jax.checkpoint(layer) if remat else layer
        return jax.vjp(lambda x: jax.lax.scan(body, x, weights)[0], x)[1](pulled)

    args = normal(7, layers, 3, 8) / BF16(2), *operands(length, length, 8, BF16)[:2]
    found, compiled = run(gradient, *args)
    assert temporaries(compiled) < layers * BATCH * HEADS * length**2
    assert_close(found, on_cpu(gradient, *(one.astype(F32) for one in args)), 0.02)


def test_hidden_tiles_are_not_visited(tmp_path):
    q, k, v, _ = operands(64, 512, 32, BF16)
    attention = jax.jit(spelled(lambda s: soft(jnp.where(positions(s)[1] < 100, s, -1e30))))
    expected = attention(q, k, v)
    k[:, 128:] = np.nan
    assert_array_equal(attention(q, k, v), expected)
    (tmp_path / "a.mlir").write_text(attention.lower(q, k, v).as_text())
    command = [
        _native.COMMAND,
        "explain",
        tmp_path / "a.mlir",
        "--dump-after",
        "use_flash_attention",
    ]
    assert "visits = " in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("is_added", [False, True])
def test_a_mask_of_distances_is_searched_while_compiling(is_added):
    def softmax(scores):
        query, key = positions(scores)
        seen = (key <= query) & (query - key < 70)
        fill = F32(-np.inf)
        return soft(
            scores + jnp.where(seen, 0, fill) if is_added else jnp.where(seen, scores, fill)
        )

    args = operands(300, 300, 16, BF16)[:3]
    found, compiled = run(spelled(softmax), *args)
    # The other looks for operands that are not finite.
    assert compiled.as_text().startswith("2 thunks")
    assert_close([found], [on_cpu(spelled(softmax), *(one.astype(F32) for one in args))], 0.015)


MASKINGS = [
    lambda s, mask: soft(jnp.where(mask, s, -jnp.inf)),
    lambda s, mask: soft(s + jnp.where(mask, 0, -jnp.inf)),
    lambda s, mask: jnp.where(mask, soft(jnp.where(mask, s, -jnp.inf)), 0),
    lambda s, mask: soft(jnp.where(mask, s, -1e30)) * mask,
    lambda s, mask: soft(s, where=mask),
    by_hand,
    lambda s, mask: jnp.where(mask.any(-1, keepdims=True), soft(jnp.where(mask, s, -jnp.inf)), 0),
    lambda s, mask: jnp.where(mask, soft(s + jnp.where(mask, 0, -jnp.inf)), 0),
    lambda s, mask: jnp.where(mask & causal(s), soft(jnp.where(mask, s, -jnp.inf)), 0),
    lambda s, mask: jnp.where(~causal(s), soft(jnp.where(mask, s, -jnp.inf)), 0),
]


@pytest.mark.parametrize("softmax", MASKINGS)
@pytest.mark.parametrize(("queries", "keys", "seen"), [(150, 300, 70), (60, 600, 40)])
def test_a_row_that_sees_no_key_gives_what_the_program_gives(softmax, queries, keys, seen):
    attention = spelled(lambda s, lengths: softmax(s, padded(s, lengths)))
    args = *operands(queries, keys, 16, BF16)[:3], np.array([0, seen], np.int32)
    found, compiled = run(attention, *args)
    assert compiled.as_text().count("kernel flash_attention_") == 1
    np.testing.assert_allclose(found.astype(F32), on_cpu(attention, *args).astype(F32), atol=0.02)


@pytest.mark.parametrize("softmax", MASKINGS[:3] + MASKINGS[6:8])
def test_a_row_that_sees_no_key_has_the_programs_gradients(softmax):
    step = functools.partial(with_gradients, spelled(lambda s, n: softmax(s, padded(s, n))))
    args = *operands(150, 300, 16, BF16), np.array([0, 70], np.int32)
    for found, expected in zip(run(step, *args)[0], on_cpu(step, *args), strict=True):
        np.testing.assert_allclose(found.astype(F32), expected.astype(F32), atol=0.05, rtol=0.02)


@pytest.mark.parametrize("pulled_at_the_end", [0, 1, np.nan])
def test_padded_queries_reach_the_values_gradient_unless_their_own_is_zero(pulled_at_the_end):
    step = functools.partial(with_gradients, spelled(SOFTMAXES["padded"]))
    q, k, v, pulled = operands(260, 260, 16, BF16)
    pulled[:, 60:] = 0
    pulled[0, -1] = 30 * pulled_at_the_end
    args = q, k, v, pulled, np.array([60, 0], np.int32)
    for found, expected in zip(run(step, *args)[0], on_cpu(step, *args), strict=True):
        np.testing.assert_allclose(found.astype(F32), expected.astype(F32), atol=0.05, rtol=0.02)


@pytest.mark.parametrize("softmax", MASKINGS)
def test_logits_of_minus_infinity_give_what_the_program_gives(softmax):
    def weights(scores, lengths):
        query, key = positions(scores)
        bias = jnp.where(key < 2 * query, -jnp.inf, 0).astype(scores.dtype)
        return softmax(scores + bias, padded(scores, lengths))

    args = *operands(150, 300, 16, BF16)[:3], np.array([0, 200], np.int32)
    found, compiled = run(spelled(weights), *args)
    assert compiled.as_text().count("kernel flash_attention_") == 1
    expected = on_cpu(spelled(weights), *args)
    np.testing.assert_allclose(found.astype(F32), expected.astype(F32), atol=0.03)
