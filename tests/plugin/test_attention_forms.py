"""Attention that is more than one softmax between two dots stores no scores either."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from operation_checks import BF16, on_cpu, run
from test_flash_attention import F32, assert_close, causal, normal, own_kernels, soft

__all__ = ["own_kernels"]
BATCH, HEADS = 2, 2


def scores_of(q, k):
    return jnp.einsum("bqhd,bkhd->bhqk", q, k) / 4


def masked(scores, fill=-1e30):
    return jnp.where(causal(scores), scores.astype(F32), fill)


def mix(weights, v):
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)


def beside(scores, sinks):
    column = jnp.broadcast_to(sinks.astype(F32)[:, None, None], (*scores.shape[:-1], 1))
    return soft(jnp.concatenate([scores, column], -1))[..., :-1]


def over(scores, sinks):
    sinks = sinks.astype(F32)[:, None, None]
    top = jnp.maximum(sinks, scores.max(-1, keepdims=True))
    weights = jnp.exp(scores - top)
    return weights / (weights.sum(-1, keepdims=True) + jnp.exp(sinks - top))


def latent(q, k, v, turned_q, turned_k):
    shared = jnp.einsum("bqhd,bkd->bhqk", turned_q, turned_k) / 4
    return mix(soft(masked(shared + scores_of(q, k))), v)


def after_a_prefix(q, k, v, first_k, first_v):
    weights = soft(jnp.concatenate([scores_of(q, first_k), masked(scores_of(q, k))], -1))
    early, late = jnp.split(weights, [first_k.shape[1]], -1)
    return mix(early, first_v) + mix(late, v)


def differential(q, k, v, other_q, other_k):
    return mix(soft(scores_of(q, k)) - soft(scores_of(other_q, other_k)) / 2, v)


def with_a_head_mask(q, k, v, mask):
    return mix(jnp.einsum("...hqk,h->...hqk", jax.nn.softmax(scores_of(q, k)), mask), v)


def with_the_largest_logit(q, k, v):
    scores = masked(scores_of(q, k))
    return mix(soft(scores), v) * jax.lax.stop_gradient(scores.max((0, 2, 3)))[:, None]


def rows(length=150, features=16):
    return BATCH, length, HEADS, features


QKV = [rows()] * 3
FORMS = {
    "sinks": (lambda q, k, v, s: mix(beside(masked(scores_of(q, k)), s), v), [*QKV, (HEADS,)]),
    "sinks by hand": (
        lambda q, k, v, s: mix(over(masked(scores_of(q, k)), s), v),
        [*QKV, (HEADS,)],
    ),
    "latent": (latent, [*QKV, rows(features=8), (BATCH, 150, 8)]),
    "prefix": (after_a_prefix, [*QKV, rows(40), rows(40)]),
    "differential": (differential, [rows()] * 5),
    "head mask": (with_a_head_mask, [*QKV, (HEADS,)]),
    "learned scale": (
        lambda q, k, v, s: mix(soft(scores_of(q, k) * s[:, None, None]), v),
        [*QKV, (HEADS,)],
    ),
    "largest logit": (with_the_largest_logit, QKV),
    "odd heads": (
        lambda q, k, v: mix(soft(masked(scores_of(q, k))), v),
        [rows(features=20), rows(features=20), rows(features=5)],
    ),
    "sigmoid": (
        lambda q, k, v: mix(jax.nn.sigmoid(masked(scores_of(q, k), -30) - 5), v),
        [rows(512, 8)] * 3,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_and_all_their_gradients(form):
    attention, shapes = FORMS[form]

    def step(*args):
        output, pull = jax.vjp(attention, *args)
        return output, *pull(output)

    args = [normal(seed, *shape) for seed, shape in enumerate(shapes)]
    found, compiled = run(step, *args)
    plan = compiled.as_text()
    assert "kernel flash_attention_" in plan
    assert "matmul" not in plan
    assert "contraction" not in plan
    assert_close(found, on_cpu(step, *(one.astype(F32) for one in args)), 0.03)


@pytest.mark.parametrize("softmax", [beside, over])
@pytest.mark.parametrize("fill", [-np.inf, -1e30])
def test_any_sink_gives_what_the_program_gives(softmax, fill):
    """The first queries see no key, and so few share the keys among the blocks of a cluster."""

    def attention(q, k, v, sinks):
        scores = scores_of(q, k).astype(F32)
        seen = jnp.arange(k.shape[1]) < 10 * (jnp.arange(q.shape[1])[:, None] - 4)
        return mix(softmax(jnp.where(seen, scores, fill), sinks), v)

    qkv = [normal(seed, *rows(length)) for seed, length in enumerate([60, 700, 700])]
    for sinks in [[0, 6], [-np.inf, np.inf], [np.nan, -1e30], [-2e30, 300]]:
        args = *qkv, np.array(sinks, F32)
        found, compiled = run(attention, *args)
        assert compiled.as_text().count("kernel flash_attention_") == 1
        assert found.dtype == BF16
        expected = on_cpu(attention, *args)
        np.testing.assert_allclose(found.astype(F32), expected.astype(F32), atol=0.03)


def test_a_perceptron_is_no_attention():
    def perceptron(x, up, down):
        return jax.nn.gelu(x @ up) @ down

    _, compiled = run(perceptron, normal(0, 600, 64), normal(1, 64, 256), normal(2, 256, 64))
    assert "flash_attention" not in compiled.as_text()


def test_a_softmax_over_distances_between_points_stays_exact():
    """Sinkhorn's iteration does not converge if its costs are rounded in one place only."""

    def barycentres(x, y):
        return jax.nn.softmax(10 * x @ y.T) @ y

    args = [np.random.default_rng(seed).standard_normal((600, 3), F32) for seed in (0, 1)]
    found, compiled = run(barycentres, *args)
    assert "flash_attention" not in compiled.as_text()
    assert "contraction" not in compiled.as_text()
    np.testing.assert_allclose(found, on_cpu(barycentres, *args), atol=1e-4)
