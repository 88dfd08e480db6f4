"""Two more networks at batch 1, whose sizes are no multiples of a tile."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import layers as nn
from jax import Array
from layers import BF16, Init, Params, Program

# Expansion, channels, blocks and the first block's stride.
MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def mobilenet(small: bool) -> Program:
    """MobileNetV2's shapes: inverted residuals around depthwise convolutions."""
    init = Init(BF16)
    stages, size, width = (MOBILENET_STAGES[:2], 18, 40) if small else (MOBILENET_STAGES, 224, 1280)
    blocks, strides, c_in = [], [], 32
    for expansion, c, count, stride in stages:
        for i in range(count):
            wide = expansion * c_in
            block = {"depthwise": init.conv(3, 3, 1, wide), "project": init.conv(1, 1, wide, c)}
            if expansion > 1:
                block["expand"] = init.conv(1, 1, c_in, wide)
            blocks.append(block)
            strides.append(stride if i == 0 else 1)
            c_in = c
    params = {
        "stem": init.conv(3, 3, 3, 32),
        "blocks": blocks,
        "last": init.conv(1, 1, c_in, width),
        "head": init.dense(width, 1000),
    }

    def classify(p: Params, x: Array) -> Array:
        relu6 = jax.nn.relu6
        x = relu6(nn.conv(p["stem"], x, 2))
        for block, stride in zip(p["blocks"], strides, strict=True):
            y = relu6(nn.conv(block["expand"], x)) if "expand" in block else x
            y = relu6(nn.conv(block["depthwise"], y, stride, groups=y.shape[-1]))
            y = nn.conv(block["project"], y)
            x = x + y if x.shape == y.shape else y
        return nn.dense(p["head"], relu6(nn.conv(p["last"], x)).mean((1, 2)))

    return classify, (params, init.normal(1, size, size, 3))


def vision_transformer(small: bool) -> Program:
    """ViT-S/16's shapes: 197 tokens, and attention as `jax.nn` spells it."""
    init = Init(BF16)
    depth, d, heads, patch, side = (2, 32, 2, 4, 4) if small else (12, 384, 6, 16, 14)
    params = {
        "embed": init.dense(patch * patch * 3, d),
        "class": init.normal(1, 1, d, std=0.05),
        "positions": init.normal(side * side + 1, d, std=0.05),
        "blocks": [init.block(d) for _ in range(depth)],
        "ln": init.norm(d),
        "head": init.dense(d, 1000),
    }

    def classify(p: Params, image: Array) -> Array:
        patches = image.reshape(side, patch, side, patch * 3).swapaxes(1, 2)
        x = nn.dense(p["embed"], patches.reshape(1, side * side, -1))
        x = jnp.concatenate([p["class"], x], 1) + p["positions"]
        for block in p["blocks"]:
            q, k, v = nn.project_qkv(block, x, heads)
            x = nn.finish_block(block, x, jax.nn.dot_product_attention(q, k, v))
        return nn.dense(p["head"], nn.normalize(p["ln"], x[:, 0]))

    return classify, (params, init.normal(1, side * patch, side * patch, 3))
