"""A NaN, an infinity or a huge number in attention does what it does in the program, also where a
mask hides it and the kernel would skip its tile."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operation_checks import BF16
from test_flash_attention import F32, MASKINGS, operands, positions, soft, spelled, with_gradients

LENGTH = 264
BANDS = {
    "none": lambda query, key: key - query < LENGTH,
    "causal": lambda query, key: key <= query,
    "window": lambda query, key: (key <= query + 9) & (key > query - 40),
    "padded": lambda query, key: (key < 100) & (query < 120),
}
FILLS = {
    "lowest": lambda s, mask: soft(jnp.where(mask, s, jnp.finfo(s.dtype).min)),
    "added": lambda s, mask: soft(s.astype(F32) + jnp.where(mask, 0, -1e9)),
}


def assert_oddities_act_alike(softmax, band, queries, call):
    attention = spelled(lambda s: softmax(s, BANDS[band](*positions(s))))
    step = jax.jit(functools.partial(with_gradients, attention))
    clean = [one[:1] for one in operands(queries, LENGTH, 16, BF16)]
    assert call in step.lower(*clean).compile().as_text()
    for which, tensor in enumerate(clean):
        for place, oddity in (0, -np.inf), (130, np.nan), (tensor.shape[1] - 1, np.inf):
            args = [one.copy() for one in clean]
            args[which][0, place, 0, 3] = oddity
            expected = step(*jax.device_put(args, jax.devices("cpu")[0]))
            for i, pair in enumerate(zip(step(*args), expected, strict=True)):
                ours, theirs = (np.asarray(one, F32) for one in pair)
                case = f"{oddity} at {place} of operand {which}, result {i}"
                finite = np.isfinite(theirs)
                assert_array_equal(np.isfinite(ours), finite, case)
                assert_allclose(ours[finite], theirs[finite], atol=0.1, rtol=0.03, err_msg=case)


@pytest.mark.parametrize("softmax", [*FILLS.values(), *MASKINGS])
@pytest.mark.parametrize("band", ["window", "padded"])
def test_our_kernels(monkeypatch, band, softmax):
    monkeypatch.setenv("REPRISE_DEBUG", "verify_passes,contractions=flash")
    assert_oddities_act_alike(softmax, band, LENGTH, "kernel flash_attention_")


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(
    ("band", "queries"), [("none", LENGTH), ("causal", LENGTH), ("window", LENGTH), ("causal", 136)]
)
def test_the_library(monkeypatch, band, queries, fill):
    monkeypatch.setenv("REPRISE_DEBUG", "verify_passes,contractions=library")
    assert_oddities_act_alike(FILLS[fill], band, queries, "attention gradient of")


@pytest.mark.parametrize("contractions", ["flash", "library"])
def test_a_score_that_outweighs_an_added_mask(monkeypatch, contractions):
    monkeypatch.setenv("REPRISE_DEBUG", f"contractions={contractions}")
    q, k, v, _ = operands(LENGTH, LENGTH, 16, BF16)
    q[:, 0, :, 0] = k[:, -1, :, 0] = 1e5
    attention = spelled(lambda s: FILLS["added"](s, BANDS["causal"](*positions(s))))
    assert_array_equal(jax.jit(attention)(q, k, v)[:, 0], v[:, -1])
