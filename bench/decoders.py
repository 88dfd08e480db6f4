"""Decoders of about a billion weights that differ from llama.py's, in plain JAX."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from layers import BF16, F32, Params, Program, State, narrow_float
from llama import rope
from model_data import Data

GROUP = 128
CHOSEN_EXPERTS = 2


@dataclasses.dataclass(frozen=True)
class Decoder:
    batch: int
    vocab: int = 65_536
    dim: int = 2048
    layers: int = 16
    heads: int = 16
    kv_heads: int = 4
    head_dim: int = 128
    ffn: int = 8192
    length: int = 2048
    steps: int = 32
    # Weights of int4, with a scale for each GROUP of inputs.
    int4: bool = False
    # Weights as [outputs, inputs], a cache as [batch, heads, length, features], and capped scores.
    as_in_pytorch: bool = False
    scans_layers: bool = False
    experts: int = 0
    stops: bool = False

    def shrunk(self) -> Decoder:
        sizes: dict[str, Any] = {"vocab": 1000, "dim": 128, "layers": 2, "head_dim": 32}
        return dataclasses.replace(self, **sizes, ffn=256, length=64, steps=4)

    def draw_matrix(self, data: Data, *shape: int) -> Params:
        *stack, inputs, outputs = shape
        if self.int4:
            groups, scale = (*stack, inputs // GROUP), inputs**-0.5 / 2
            values = data.normal((*groups, GROUP, outputs), np.int8, 2.0).clip(-8, 7)
            scales = data.normal((*groups, 1, outputs), BF16, scale / 20, scale)
            return values.astype(jnp.int4), scales
        stored = (*stack, outputs, inputs) if self.as_in_pytorch else shape
        return data.normal(stored, BF16, inputs**-0.5)

    def draw_layer(self, data: Data, *stack: int) -> Params:
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        experts = (self.experts,) if self.experts else ()
        shapes = {
            "q": (self.dim, queries),
            "k": (self.dim, keys),
            "v": (self.dim, keys),
            "o": (queries, self.dim),
            "gate": (*experts, self.dim, self.ffn),
            "up": (*experts, self.dim, self.ffn),
            "down": (*experts, self.ffn, self.dim),
            **({"router": (self.dim, self.experts)} if self.experts else {}),
        }
        layer = {name: self.draw_matrix(data, *stack, *shape) for name, shape in shapes.items()}
        return layer | {name: data.normal((*stack, self.dim), BF16, 0.02, 1.0) for name in "ab"}

    def dense(self, x: Array, weights: Params) -> Array:
        if self.int4:
            values, scales = weights
            return x @ (values.astype(x.dtype) * scales).reshape(x.shape[-1], -1)
        return x @ (weights.T if self.as_in_pytorch else weights)

    def attend(self, layer: Params, cache: State, x: Array, at: Array) -> State:
        q, k, v = (
            self.dense(x, layer[name]).reshape(self.batch, 1, -1, self.head_dim) for name in "qkv"
        )
        q, k = (rope(one, at[None, None], 10_000.0) for one in (q, k))
        stored, axis = ("bhtd", 2) if self.as_in_pytorch else ("bthd", 1)
        keys, values = (
            lax.dynamic_update_slice_in_dim(old, jnp.moveaxis(new, 1, axis), at, axis)
            for old, new in zip(cache, (k, v), strict=True)
        )
        q = q.reshape(self.batch, self.kv_heads, -1, self.head_dim)
        scores = jnp.einsum(f"bhgd,{stored}->bhgt", q, keys).astype(F32) * self.head_dim**-0.5
        if self.as_in_pytorch:
            scores = 50 * jnp.tanh(scores / 50)
        weights = jax.nn.softmax(jnp.where(jnp.arange(self.length) <= at, scores, -1e30))
        mixed = jnp.einsum(f"bhgt,{stored}->bhgd", weights.astype(x.dtype), values)
        return self.dense(mixed.reshape(self.batch, -1), layer["o"]), (keys, values)

    def feed_forward(self, layer: Params, x: Array, tokens: Array) -> Array:
        if not self.experts:
            hidden = jax.nn.silu(self.dense(x, layer["gate"])) * self.dense(x, layer["up"])
            return self.dense(hidden, layer["down"])
        logits = self.dense(x, layer["router"]).astype(F32)
        # The token decides by a wide margin, so that rounding cannot change the route.
        margin = 100 * ((tokens[:, None] + jnp.arange(self.experts)) % self.experts)
        chosen = lax.top_k(logits + margin, CHOSEN_EXPERTS)[1]
        shares = jax.nn.softmax(jnp.take_along_axis(logits, chosen, -1)).astype(x.dtype)
        gate, up = (jnp.einsum("bd,bedf->bef", x, layer[name][chosen]) for name in ("gate", "up"))
        outputs = jnp.einsum("bef,befd->bed", jax.nn.silu(gate) * up, layer["down"][chosen])
        return jnp.einsum("be,bed->bd", shares, outputs)

    def step(self, params: Params, caches: State, tokens: Array, at: Array) -> State:
        def block(x: Array, layer_and_cache: State) -> State:
            layer, cache = layer_and_cache
            attended, cache = self.attend(layer, cache, rms_norm(x) * layer["a"], at)
            x += attended
            return x + self.feed_forward(layer, rms_norm(x) * layer["b"], tokens), cache

        x = params["embedding"][tokens].astype(narrow_float())
        if self.scans_layers:
            x, caches = lax.scan(block, x, (params["layers"], caches))
        else:
            caches = list(caches)
            for i, layer in enumerate(params["layers"]):
                x, caches[i] = block(x, (layer, caches[i]))
        return (rms_norm(x) @ params["embedding"].T).astype(F32), caches

    def generate(self, params: Params, caches: State, given: Array, start: Array) -> Any:
        """Feeds the given tokens, so that backends can be compared. Token 0 ends a text."""

        def turn(i: Array, state: State) -> State:
            caches, best, kept = state
            logits, caches = self.step(params, caches, given[i], start + i)
            return caches, best.at[i].set(logits.max(-1)), kept.at[i].set(logits[:, :256])

        shape = (self.steps, self.batch)
        state = caches, jnp.zeros(shape, F32), jnp.zeros((*shape, 256), F32)
        if not self.stops:
            return lax.fori_loop(0, self.steps, turn, state)
        return lax.while_loop(
            lambda carry: given[carry[0]].any(),
            lambda carry: (carry[0] + 1, turn(*carry)),
            (jnp.int32(0), state),
        )[1]


def rms_norm(x: Array) -> Array:
    wide = x.astype(F32)
    return (wide * lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-6)).astype(x.dtype)


def decoder(small: bool, **settings: Any) -> Program:
    model, data = Decoder(**settings), Data(4)
    model = model.shrunk() if small else model
    middle = (model.kv_heads, model.length)[:: 1 if model.as_in_pytorch else -1]

    def draw_cache(*stack: int) -> State:
        return tuple(
            data.normal((*stack, model.batch, *middle, model.head_dim), BF16) for _ in "kv"
        )

    if model.scans_layers:
        layers, caches = model.draw_layer(data, model.layers), draw_cache(model.layers)
    else:
        layers = [model.draw_layer(data) for _ in range(model.layers)]
        caches = [draw_cache() for _ in range(model.layers)]
    params = {"embedding": data.normal((model.vocab, model.dim), BF16, 0.02), "layers": layers}
    given = data.ints((model.steps + 1, model.batch), model.vocab - 1) + 1
    given[-1] = 0
    return model.generate, (params, caches, given, np.array(model.length * 3 // 4, np.int32))
