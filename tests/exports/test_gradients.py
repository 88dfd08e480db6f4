"""Each fused backward pass, alone and as jax.grad spells it, against the interpreter.

They run on the GPU if there is one, under $REPRISE_TEST_WRAPPER if that is set.
"""

import os
import subprocess
import unittest
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from harness import REPRISE, CommandTest

BF16 = jnp.bfloat16
RANDOM = np.random.default_rng(0)


def normal(*shape: int, dtype: Any = BF16) -> Any:
    return RANDOM.standard_normal(shape).astype(dtype)


def with_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    def both(cotangent: Any, *args: Any) -> Any:
        result, pull_back = jax.vjp(function, *args)
        return result, pull_back(cotangent + result)

    return both


def attend(q: Any, k: Any, v: Any, change: Any = jax.nn.softmax) -> Any:
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k).astype(jnp.float32) * q.shape[-1] ** -0.5
    return jnp.einsum("bhqk,bkhd->bqhd", change(scores).astype(v.dtype), v)


def masked(mask: Any) -> Callable[..., Any]:
    return partial(attend, change=lambda scores: jax.nn.softmax(jnp.where(mask, scores, -1e30)))


def heads(batch: int, queries: int, keys: int, count: int, size: int) -> list[Any]:
    return [normal(batch, length, count, size) for length in (queries, keys, keys)]


def normalize(x: Any, scale: Any, axes: Any) -> Any:
    h = x.astype(jnp.float32)
    h = (h - h.mean(axes, keepdims=True)) * jax.lax.rsqrt(h.var(axes, keepdims=True) + 1e-5)
    return h.astype(x.dtype) * scale


class Gradients(CommandTest):
    def command(self, *words: Any) -> str:
        wrapper = os.environ.get("REPRISE_TEST_WRAPPER", "").split()
        environment = {**os.environ, "REPRISE_DEBUG": "contractions=flash,verify_passes"}
        arguments = [*wrapper, *map(str, [REPRISE, *words])]
        done = subprocess.run(arguments, capture_output=True, text=True, env=environment)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def check(self, function: Callable[..., Any], *args: Any) -> str:
        """Gives the plan."""
        out = jax.eval_shape(function, *args)
        args = (normal(*out.shape, dtype=out.dtype), *args)

        def widened(*operands: Any) -> Any:
            results = with_gradients(function)(*operands)
            return jax.tree.map(lambda x: x.astype(jnp.float32), results)

        traced = jax.jit(widened).trace(*args)
        program = traced.lower(lowering_platforms=("cuda",)).as_text().encode()
        inputs, output = self.save(args), self.folder / "actual.npz"
        expected = self.results(program, inputs)
        self.command("run", self.folder / "program", "--inputs", inputs, "--output", output)
        with np.load(output) as file:
            for i, want in enumerate(expected):
                error = np.linalg.norm(file[f"result{i}"] - want)
                self.assertLess(error, 0.02 * np.linalg.norm(want), f"result {i}")
        return self.command("explain", self.folder / "program")

    def check_attention(self, function: Callable[..., Any], *args: Any, kernels: int = 3) -> None:
        self.assertEqual(self.check(function, *args).count("kernel flash_attention_"), kernels)

    def test_causal_attention_of_several_tiles(self) -> None:
        self.check_attention(masked(np.tri(150, dtype=bool)), *heads(1, 150, 150, 2, 32))

    def test_attention_with_a_row_that_is_all_masked(self) -> None:
        mask = RANDOM.random((2, 1, 21, 43)) < 0.7
        mask[1, 0, 5] = False
        self.check_attention(masked(mask), *heads(2, 21, 43, 3, 24))

    def test_attention_with_a_cap_a_bias_and_dropout(self) -> None:
        bias, kept = normal(2, 24, 40, dtype=np.float32), RANDOM.random((1, 2, 24, 40)) < 0.9

        def weights(scores: Any) -> Any:
            return jnp.where(kept, jax.nn.softmax(5 * jnp.tanh(scores / 5) + bias) / 0.9, 0)

        self.check_attention(partial(attend, change=weights), *heads(1, 24, 40, 2, 64))

    def test_jax_attention_of_grouped_queries(self) -> None:
        q, (k, v, _) = normal(2, 24, 4, 16), heads(2, 24, 24, 2, 16)
        self.check_attention(partial(jax.nn.dot_product_attention, is_causal=True), q, k, v)

    def test_attention_in_f16_with_batch_and_heads_as_one_axis(self) -> None:
        mask = RANDOM.random((2, 1, 1, 32)) < 0.8

        def merged(q: Any, k: Any, v: Any) -> Any:
            scores = (q @ k.mT).reshape(2, 3, 20, 32) / 4
            return jax.nn.softmax(jnp.where(mask, scores, -jnp.inf)).reshape(6, 20, 32) @ v

        args = [normal(6, length, 16, dtype=np.float16) for length in (20, 32, 32)]
        self.check_attention(merged, *args)

    def test_wide_heads_take_a_kernel_more(self) -> None:
        self.check_attention(attend, *heads(1, 16, 24, 1, 128), kernels=4)

    def test_the_gradient_of_a_bias(self) -> None:
        def biased(q: Any, k: Any, v: Any, bias: Any) -> Any:
            return attend(q, k, v, lambda scores: jax.nn.softmax(scores + bias))

        self.check_attention(biased, *heads(2, 16, 16, 2, 16), normal(16, 16), kernels=4)

    def test_layer_norm(self) -> None:
        self.check(partial(normalize, axes=-1), normal(4, 50, 96), normal(96))

    def test_batch_norm_with_a_residual_and_a_relu(self) -> None:
        def block(x: Any, scale: Any, residual: Any) -> Any:
            return jax.nn.relu(normalize(x, scale, (0, 1, 2)) + residual)

        self.check(block, normal(4, 9, 9, 24), normal(24), normal(4, 9, 9, 24))

    def test_cross_entropy_stores_no_tensor_of_f32(self) -> None:
        labels = RANDOM.integers(0, 1100, (4, 16, 1), np.int32)

        def loss(logits: Any) -> Any:
            return jnp.take_along_axis(jax.nn.log_softmax(logits.astype(jnp.float32)), labels, -1)

        self.assertNotIn("scatter", self.check(loss, normal(4, 16, 1100)))


if __name__ == "__main__":
    unittest.main()
