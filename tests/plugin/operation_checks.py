"""Inputs and checks that the tests of everyday operations share."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

RNG = np.random.default_rng(0)
BF16, FP8 = jnp.bfloat16, jnp.float8_e4m3fn
DEQUANTISERS = {
    "plain": lambda q, zero, scale, dtype: q.astype(dtype),
    "scaled": lambda q, zero, scale, dtype: scale.astype(dtype) * q.astype(dtype),
    "shifted": lambda q, zero, scale, dtype: (
        (q.astype(dtype) - zero.astype(dtype)) * scale.astype(dtype)
    ),
    "in_f32": lambda q, zero, scale, dtype: ((q.astype(np.float32) - zero) * scale).astype(dtype),
}


def run(function, *args):
    """The results, and the plan."""
    compiled = jax.jit(function).lower(*args).compile()
    return jax.tree.map(np.asarray, compiled(*args)), compiled


def on_cpu(function, *args):
    return jax.tree.map(np.asarray, jax.jit(function)(*jax.device_put(args, jax.devices("cpu")[0])))


def whole(*shape, dtype=np.float32, below=8):
    """Small integers, whose sums are exact in any order."""
    return RNG.integers(-below, below, shape).astype(dtype)


def awkward(shape, dtype):
    """With many ties, both zeros, both infinities and NaNs of both signs."""
    if not jnp.issubdtype(dtype, jnp.floating):
        limits = np.iinfo(dtype)
        choices = RNG.integers(limits.min, limits.max, 300, dtype, endpoint=True)
        return RNG.choice([*choices, dtype(limits.min), dtype(limits.max)], shape)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]
    return RNG.choice([*RNG.standard_normal(300) * 100, *special], shape).astype(dtype)


def assert_same_bits(found, expected):
    assert found.dtype == expected.dtype
    assert_array_equal(found.view(f"u{found.itemsize}"), expected.view(f"u{found.itemsize}"))


def temporaries(compiled):
    return compiled.memory_analysis().temp_size_in_bytes


def kernels(compiled, kind):
    return compiled.as_text().count(f"kernel {kind}_")


def exact_dot(formula, *operands):
    return jnp.einsum(formula, *operands, preferred_element_type=np.float32)
