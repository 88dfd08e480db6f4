"""What cuDNN's attention computes, in the plain ops that Reprise fuses."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# Of JAX's AttentionLayout, the one with the heads before the positions.
_HEADS_FIRST = 1
# Finite, so that a row with no key gives no NaN.
_MASKED_SCORE = -0.7 * float(np.finfo(np.float32).max)


class _Places(NamedTuple):
    """For each batch and position: its sequence, or -1 for padding, and its place in that."""

    sequence: Any
    position: Any


def _places(length: int, lengths: Any, offsets: Any) -> _Places:
    positions = jnp.arange(length, dtype=jnp.int32)[None]
    if lengths is None:
        return _Places(None, positions)
    if lengths.ndim == 1:
        return _Places(jnp.where(positions < lengths[:, None], 0, -1), positions)
    starts = offsets[:, :-1, None]
    within = positions[None] - starts
    inside = (starts >= 0) & (within >= 0) & (within < lengths[:, :, None])
    sequence = jnp.where(inside.any(axis=1), jnp.argmax(inside, axis=1), -1)
    return _Places(sequence, jnp.where(inside, within, 0).sum(axis=1, dtype=jnp.int32))


def _visible(queries: _Places, keys: _Places, is_causal: bool, window: int | None) -> Any:
    """Of [batch, query, key], or None if every key is."""
    conditions = []
    if queries.sequence is not None:
        conditions.append(queries.sequence[:, :, None] == keys.sequence[:, None, :])
    query, key = queries.position[:, :, None], keys.position[:, None, :]
    if is_causal or window:
        conditions.append(key <= query)
    if window:
        conditions.append(key > query - window)
    return functools.reduce(jnp.logical_and, conditions) if conditions else None


def _without_padding(rows: Any, places: _Places) -> Any:
    """Padding may hold anything, and a NaN would survive its product with zero."""
    if places.sequence is None:
        return rows
    return jnp.where(places.sequence[:, :, None, None] >= 0, rows, 0)


def _mixed(bits: Any) -> Any:
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits ^ (bits >> 16)


def _kept(query: Any, keys: int, seed: int, rate: float) -> Any:
    """Of [batch, head, query, key].

    JAX hands over a constant seed, and the gradient must draw the same mask. What makes it new in
    each step and each layer is the signs of the query.
    """
    batch, length, heads, features = query.shape
    salts = _mixed(jnp.arange(features, dtype=jnp.uint32) + np.uint32(seed % 2**32))
    signs = jnp.where(query > 0, salts[None, None, None], np.uint32(0)).sum(-1, dtype=jnp.uint32)
    numbers = jnp.arange(batch * length * heads, dtype=jnp.uint32).reshape(signs.shape)
    rows = _mixed(signs + _mixed(numbers + salts[0])).swapaxes(1, 2)
    columns = _mixed(jnp.arange(keys, dtype=jnp.uint32))
    draws = _mixed(rows[..., None] + columns[None, None, None])
    return draws >= np.uint32(min(rate * 2**32, 2**32 - 1))


def _attend(
    query: Any,
    key: Any,
    value: Any,
    bias: Any,
    *,
    scale: Any,
    visible: Any,
    seed: int = 0,
    dropout_rate: float = 0.0,
    modify: Callable[[Any], Any] = lambda scores: scores,
) -> tuple[Any, tuple[Any, Any]]:
    """Of [batch, position, head, feature]. Also gives each row's highest score, and its sum."""
    batch, length, heads, features = query.shape
    _, keys, groups, _ = key.shape
    grouped = query.reshape(batch, length, groups, heads // groups, features)
    # Or the gradient of the scores would be multiplied in f32.
    narrow = jnp.float16 if query.dtype == jnp.float16 else jnp.bfloat16
    precision = jax.lax.DotAlgorithm(narrow, narrow, jnp.float32)
    scores = jnp.einsum(
        "btgrf,bsgf->bgrts", grouped, key, precision=precision, preferred_element_type=jnp.float32
    )
    scores = scores.reshape(batch, heads, length, keys) * scale
    if bias is not None:
        scores += bias.astype(jnp.float32)
    scores = modify(scores)
    if visible is not None:
        scores = jnp.where(visible[:, None], scores, _MASKED_SCORE)
    highest = jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True))
    weights = jnp.exp(scores - highest)
    total = weights.sum(axis=-1, keepdims=True)
    weights /= total
    if dropout_rate > 0:
        kept = _kept(query, keys, seed, dropout_rate)
        weights = jnp.where(kept, weights / (1 - dropout_rate), 0)
    weights = weights.astype(value.dtype).reshape(batch, groups, heads // groups, length, keys)
    output = jnp.einsum("bgrts,bsgf->btgrf", weights, value)
    return output.reshape(batch, length, heads, -1), (highest[..., 0], total[..., 0])


def _in_layout(rows: Any, layout: int) -> Any:
    """To or from [batch, position, head, feature]."""
    return rows.swapaxes(1, 2) if layout == _HEADS_FIRST else rows


def _unpaged(pages: Any, table: Any) -> Any:
    return pages[table[:, 0, :, 0]].reshape(len(table), -1, *pages.shape[2:])


def _attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any,
    *tables: Any,
    scale: float,
    seed: int,
    dropout_rate: float,
    variadic_args: tuple[bool, bool],
    mask_type: Any,
    layout: int,
    sliding_window_length: int | None,
    score_mod: Callable[..., Any] | None = None,
) -> tuple[Any, Any]:
    """Also gives the logarithm of each row's sum. JAX passes an empty array for what it lacks."""
    query_lengths, key_lengths, query_offsets, key_offsets, key_pages, value_pages = tables[:6]
    is_packed, is_paged = query_offsets.ndim == 2, key_pages.ndim == 4
    if mask_type.name == "ALIBI" or (is_packed and variadic_args[0]):
        raise NotImplementedError(
            "Reprise's attention takes ALiBi only as a bias, and no bias for packed sequences"
        )
    query, key, value = (_in_layout(rows, layout) for rows in (query, key, value))
    if is_paged:
        key, value = _unpaged(key, key_pages), _unpaged(value, value_pages)
    is_padded = is_packed or is_paged or "PADDING" in mask_type.name
    queries = _places(query.shape[1], query_lengths if is_padded else None, query_offsets)
    keys = _places(key.shape[1], key_lengths if is_padded else None, key_offsets)
    visible = _visible(queries, keys, "CAUSAL" in mask_type.name, sliding_window_length)
    output, (highest, total) = _attend(
        _without_padding(query, queries),
        _without_padding(key, keys),
        _without_padding(value, keys),
        bias if variadic_args[0] else None,
        scale=scale,
        visible=visible,
        seed=seed,
        dropout_rate=dropout_rate,
        modify=lambda scores: score_mod(scores, *tables[6:]) if score_mod else scores,
    )
    if is_padded or (sliding_window_length and query.shape[1] > key.shape[1]):
        has_keys = (highest > _MASKED_SCORE).swapaxes(1, 2)
        output = jnp.where(has_keys[..., None], _without_padding(output, queries), 0)
    statistics = highest + jnp.log(total)
    if is_packed:
        statistics = _by_sequence(statistics, query_offsets)
    return _in_layout(output, layout), statistics


def _by_sequence(statistics: Any, offsets: Any) -> Any:
    """With a batch for each packed sequence, as cuDNN has them."""
    length = statistics.shape[-1]
    starts = offsets[:, :-1].reshape(-1)
    order = jnp.argsort(starts < 0, stable=True)
    positions = (starts[order][:, None] + jnp.arange(length, dtype=starts.dtype)[None])[:, None]
    batches = statistics[order // (offsets.shape[1] - 1)]
    return jnp.take_along_axis(batches, positions, axis=-1, mode="clip")


def _forward(*operands: Any, is_training: bool, **params: Any) -> tuple[Any, ...]:
    return _attention(*operands, **params)[: 2 if is_training else 1]


def _backward(*operands: Any, **params: Any) -> tuple[Any, ...]:
    """The forward pass is stated again, and merges with the first where they are in one body."""
    inputs, cotangent = operands[:10] + operands[13:], operands[12]
    count = 4 if params["variadic_args"][1] else 3
    _, pull_back = jax.vjp(
        lambda *varied: _attention(*varied, *inputs[count:], **params)[0], *inputs[:count]
    )
    return pull_back(cotangent)


def _widened_attention(
    query: Any, key: Any, value: Any, bias: Any, *, scale: Any, use_causal_mask: bool, layout: int
) -> tuple[Any, tuple[Any, Any]]:
    """Of fp8 in bf16, which holds it exactly. The weights are not rounded to fp8."""
    query, key, value = (_in_layout(rows, layout) for rows in (query, key, value))
    queries, keys = (_places(rows.shape[1], None, None) for rows in (query, key))
    visible = _visible(queries, keys, use_causal_mask, None)
    output, statistics = _attend(query, key, value, bias, scale=scale, visible=visible)
    return _in_layout(output, layout), statistics


def _quantized(values: Any, scale: Any, dtype: Any) -> Any:
    limit = float(jnp.finfo(dtype).max)
    return jnp.clip(values * scale, -limit, limit).astype(dtype)


def _largest(values: Any) -> Any:
    return jnp.abs(values).max().reshape(1, 1, 1, 1)


def _fp8_forward(*operands: Any, scale: float, is_training: bool, **params: Any) -> tuple[Any, ...]:
    descale_q, descale_k, descale_v, descale_s, scale_s, scale_o = operands[3:]
    query, key, value = (rows.astype(jnp.bfloat16) for rows in operands[:3])
    output, (highest, total) = _widened_attention(
        query, key, value, None, scale=scale * descale_q * descale_k, **params
    )
    output = output.astype(jnp.float32) * (descale_v * descale_s * scale_s)
    results = _quantized(output, scale_o, operands[0].dtype), _largest(1 / total), _largest(output)
    return (*results, highest + jnp.log(total)) if is_training else results


def _fp8_backward(*operands: Any, scale: float, **params: Any) -> tuple[Any, ...]:
    query, key, value, _, cotangent = (rows.astype(jnp.bfloat16) for rows in operands[:5])
    descale_q, descale_k, descale_v, _, descale_do, _, _, _, *scales, _ = operands[6:]
    batch, length, heads, _ = _in_layout(query, params["layout"]).shape
    keys = _in_layout(key, params["layout"]).shape[1]
    attention = functools.partial(_widened_attention, scale=scale * descale_q * descale_k, **params)
    # The gradient of a bias is that of the scores.
    bias = jnp.zeros((batch, heads, length, keys), jnp.float32)
    _, pull_back, _ = jax.vjp(attention, query, key, value, bias, has_aux=True)
    both = descale_do * descale_v
    factors = both / descale_q, both / descale_k, descale_do, both * scale
    gradients = [
        g.astype(jnp.float32) * f for g, f in zip(pull_back(cotangent), factors, strict=True)
    ]
    dtype = operands[0].dtype
    quantized = [_quantized(g, s, dtype) for g, s in zip(gradients[:3], scales, strict=True)]
    return (*quantized, *map(_largest, gradients))


# By the name of the primitive that each stands for.
FUNCTIONS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "dot_product_attention_fwd_wrapper": _forward,
    "dot_product_attention_bwd_wrapper": _backward,
    "dot_product_attention_fp8_fwd_wrapper": _fp8_forward,
    "dot_product_attention_fp8_bwd_wrapper": _fp8_backward,
}
