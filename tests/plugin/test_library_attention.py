"""Which spellings of attention become cuDNN's calls, and that they then keep their results.

On the host, a stand-in takes those calls.
"""

import functools
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_reprise import _native
from numpy.testing import assert_allclose
from operation_checks import on_cpu, run
from test_attention import normal, with_gradients
from test_flash_attention import assert_close


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setenv("REPRISE_DEBUG", "contractions=library,verify_passes")


def by_hand(logits, softmax=jax.nn.softmax):
    def attention(q, k, v):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k)
        return jnp.einsum("bhqk,bkhd->bqhd", softmax(logits(scores)).astype(v.dtype), v)

    return attention


def masked(visible, fill=-1e30):
    def logits(scores):
        queries, keys = (jnp.arange(n) for n in scores.shape[-2:])
        return jnp.where(visible(queries[:, None], keys), scores.astype("f") / 6, fill)

    return by_hand(logits)


def builtin(**options):
    return functools.partial(jax.nn.dot_product_attention, **options)


def like_flax(scores):
    at = jnp.broadcast_to(jnp.arange(scores.shape[-1]), (len(scores), scores.shape[-1]))
    mask = (at[..., None] >= at[:, None])[:, None].astype("f")
    return jnp.where(mask, scores / 8, jnp.finfo(scores.dtype).min)


def additive(scores):
    return scores.astype("f") * 0.2 + jnp.triu(jnp.full(scores.shape[-2:], -np.inf), 1)


def heads_first(q, k, v):
    scores = (q / 4) @ k.mT
    mask = jnp.tril(jnp.ones(scores.shape[-2:]))
    return jax.nn.softmax(jnp.where(mask == 0, -jnp.inf, scores)) @ v


def fused(qkv):
    return builtin(is_causal=True)(*(x.reshape(2, -1, 3, 16) for x in jnp.split(qkv, 3, -1)))


def features_first(*rows):
    return builtin()(*(x.transpose(0, 3, 2, 1) for x in rows))


def with_custom_gradient(x):
    with jax._src.config.softmax_custom_jvp(True):
        return jax.nn.softmax(x)


def by_reciprocal(x):
    weights = jnp.exp(x - jax.lax.stop_gradient(x.max(-1, keepdims=True)))
    return weights * (1 / weights.sum(-1, keepdims=True))


def shapes(batch=2, queries=200, keys=200, heads=4, groups=4, depth=32, width=32):
    return (
        (batch, queries, heads, depth),
        (batch, keys, groups, depth),
        (batch, keys, groups, width),
    )


TAKEN = {
    "no mask": (builtin(), shapes(keys=136)),
    "causal": (builtin(is_causal=True), shapes()),
    "grouped": (builtin(is_causal=True), shapes(heads=6, groups=2)),
    "one head of keys": (builtin(is_causal=True), shapes(groups=1)),
    "more heads than queries": (builtin(is_causal=True), shapes(1, 16, 16, 32, 1)),
    "one head": (builtin(), shapes(1, heads=1, groups=1)),
    "window": (builtin(is_causal=True, local_window_size=(37, 0)), shapes()),
    "both ways": (builtin(local_window_size=(20, 9)), shapes()),
    "wide heads": (builtin(is_causal=True), shapes(1, heads=2, groups=2, depth=256, width=256)),
    "cudnn": (builtin(is_causal=True, implementation="cudnn"), shapes(groups=2)),
    "cudnn's window": (
        builtin(is_causal=True, local_window_size=(37, 0), implementation="cudnn"),
        shapes(),
    ),
    "after a prefix": (masked(lambda i, j: j <= i + 56), shapes(keys=256, width=64)),
    "window after a prefix": (masked(lambda i, j: (j - i <= 56) & (j > i - 9)), shapes(keys=256)),
    "fewer keys": (masked(lambda i, j: j <= i, -jnp.inf), shapes(keys=144)),
    "flax": (by_hand(like_flax), shapes()),
    "additive": (by_hand(additive), shapes()),
    "heads first": (heads_first, [(2, 3, 160, 16)] * 3),
    "fused projection": (fused, [(2, 160, 144)]),
    "features first": (features_first, [(2, 16, 3, 160)] * 3),
    "custom gradient": (by_hand(lambda s: s.astype("f") / 5, with_custom_gradient), shapes()),
    "reciprocal": (by_hand(lambda s: s.astype("f") / 5, by_reciprocal), shapes()),
    "remat": (jax.checkpoint(builtin(is_causal=True)), shapes()),
}
DECLINED = {
    "a row without keys": masked(lambda i, j: j < i),
    "a prefix": masked(lambda i, j: (j <= i) | (j < 7)),
    "every other diagonal": masked(lambda i, j: (i - j) % 2 == 0),
    "a steeper edge": masked(lambda i, j: j <= i + i),
    "positions that wrap": masked(lambda i, j: j.astype(np.int8) <= i.astype(np.int8)),
    "a mild fill": masked(lambda i, j: j <= i, -3.0),
    "a constant with a hole": masked(lambda i, j: np.tri(200, dtype=bool) & (np.arange(200) != 9)),
    "a bias": by_hand(lambda s: s.astype("f") / 6 - np.tri(200, dtype="f")),
    "a cap": by_hand(lambda s: jnp.tanh(s.astype("f") / 6)),
    "weights that are scaled": by_hand(
        lambda s: s.astype("f") / 6, lambda x: 2 * jax.nn.softmax(x)
    ),
}


def calls_in(attention, arguments, reference=None):
    """Checks the output and the gradients."""
    compiled = jax.jit(functools.partial(with_gradients, attention)).lower(*arguments).compile()
    with jax.default_device(jax.devices("cpu")[0]):
        expected = with_gradients(reference or attention, *(np.float32(a) for a in arguments))
    for found, wanted in zip(compiled(*arguments), expected, strict=True):
        assert np.linalg.norm(np.float32(found) - wanted) < 0.02 * np.linalg.norm(wanted)
    return [compiled.as_text().count(f"attention {kind}of") for kind in ("", "gradient ")]


@pytest.mark.parametrize("name", TAKEN)
def test_a_band_goes_to_the_library(name):
    attention, sizes = TAKEN[name]
    reference = functools.partial(attention, implementation=None) if "cudnn" in name else None
    forward, backward = calls_in(attention, [normal(i, *s) for i, s in enumerate(sizes)], reference)
    assert (forward, backward) == (2 if name == "remat" else 1, 1)


@pytest.mark.parametrize("name", DECLINED)
def test_anything_else_does_not(name):
    assert calls_in(DECLINED[name], [normal(i, *s) for i, s in enumerate(shapes())]) == [0, 0]


def test_f16_in_a_scan(monkeypatch):
    monkeypatch.setenv("REPRISE_DEBUG", "contractions=library,loop_rung=graph")

    def layers(x):
        turn = jax.checkpoint(lambda x, _: (x + by_hand(like_flax)(x / 2, x / 2, x), None))
        return jax.lax.scan(turn, x, length=3)[0]

    assert calls_in(layers, [normal(0, *shapes()[0]).astype(np.float16)]) == [2, 1]


def test_layers_whose_output_is_its_own_gradient():
    def step(q, k, v):
        attend = builtin(is_causal=True)
        output, pull = jax.vjp(lambda q, k, v: attend(attend(q, k, v), v, k), q, k, v)
        return pull(output)

    arguments = [normal(i, *s) for i, s in enumerate(shapes())]
    found, compiled = run(step, *arguments)
    assert compiled.as_text().count("attention gradient of") == 2
    assert_close(found, on_cpu(step, *(np.float32(one) for one in arguments)), 0.02)


def test_a_fused_projection_is_read_where_it_lies():
    compiled = jax.jit(fused).lower(normal(0, 2, 160, 144)).compile()
    assert "strides 23040/16/144 23040/16/144 23040/16/144" in compiled.as_text()


def test_a_sum_with_a_use_of_its_own_is_kept():
    q, k, v = (normal(i, *s) for i, s in enumerate(shapes()))

    def attention(q, k, v):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k).astype("f") / 6
        weights = jnp.exp(scores - scores.max(-1, keepdims=True))
        total = weights.sum(-1, keepdims=True)
        return jnp.einsum("bhqk,bkhd->bqhd", (weights / total).astype(v.dtype), v), total

    compiled = jax.jit(attention).lower(q, k, v).compile()
    assert "attention of" not in compiled.as_text()
    with jax.default_device(jax.devices("cpu")[0]):
        assert_allclose(compiled(q, k, v)[1], attention(q, k, v)[1], rtol=0.02)


def test_a_deterministic_gradient_uses_no_atomics():
    arguments = [normal(i, *s) for i, s in enumerate(shapes())]
    lowered = jax.jit(functools.partial(with_gradients, builtin())).lower(*arguments)
    text = lowered.compile({"xla_gpu_deterministic_ops": True}).as_text()
    assert "attention gradient" not in text


@pytest.mark.parametrize(
    ("layers", "length", "features", "is_own"),
    [(4, 512, 64, True), (1, 512, 128, True), (4, 2048, 128, False), (4, 8192, 64, False)],
)
def test_small_attention_takes_our_own_kernel(tmp_path, layers, length, features, is_own):
    def prefill(q, k, v):
        for _ in range(layers):
            q = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        return q

    shape = jax.ShapeDtypeStruct((4, length, 16, features), jnp.bfloat16)
    (tmp_path / "a.mlir").write_text(jax.jit(prefill).lower(shape, shape, shape).as_text())
    command = [_native.COMMAND, "explain", "--target", "h100", tmp_path / "a.mlir"]
    plan = subprocess.check_output(command, text=True, env={})
    assert plan.count("attention of") == (0 if is_own else layers)
    assert plan.count("kernel flash_attention_") == layers
