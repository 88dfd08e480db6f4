"""Convolutions and pooling, by the kernels that a GPU would run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal
from operation_checks import BF16, on_cpu, run, temporaries, whole

pytestmark = pytest.mark.usefixtures("like_a_gpu")


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize(
    ("image", "window", "settings"),
    [
        ((1, 5003, 1), (41, 1, 1), {}),
        ((2, 61, 47, 3), (5, 7, 1, 3), {"feature_group_count": 3}),
        ((2, 61, 47, 2), (3, 3, 2, 4), {"window_strides": (2, 1)}),
        (
            (1, 300, 2),
            (19, 2, 1),
            {"lhs_dilation": (3,), "rhs_dilation": (2,), "padding": [(-4, 9)]},
        ),
    ],
)
def test_filters_of_few_channels_and_their_gradients(dtype, image, window, settings):
    spatial = "HW"[: len(image) - 2]
    numbers = f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"
    settings = {"window_strides": (1,) * len(spatial), "padding": "SAME", **settings}

    def convolve(x, w):
        return lax.conv_general_dilated(x, w, dimension_numbers=numbers, **settings)

    def with_gradients(x, w):
        y, backward = jax.vjp(convolve, x, w)
        return y, *backward(jnp.sign(y))

    args = whole(*image, dtype=dtype, below=3), whole(*window, dtype=dtype, below=3)
    assert ", 0 library calls" in run(convolve, *args)[1].as_text()
    wide = [one.astype(np.float32) for one in args]
    for found, expected in zip(
        run(with_gradients, *args)[0], on_cpu(with_gradients, *wide), strict=True
    ):
        assert_array_equal(found, expected.astype(dtype))


@pytest.mark.parametrize(
    ("join", "start", "dtype", "window", "strides", "dilations", "padding"),
    [
        (lax.add, 0, np.float32, (1, 15, 15), (1, 1, 1), (1, 1, 1), "SAME"),
        (lax.add, 0, np.int8, (2, 9, 9), (1, 1, 1), (1, 2, 1), "VALID"),
        (lax.max, 3, BF16, (1, 21, 17), (1, 2, 1), (1, 1, 3), ((1, 0), (-2, 30), (4, 4))),
        (lax.min, np.inf, np.float64, (3, 11, 11), (1, 1, 1), (1, 1, 1), "SAME"),
    ],
)
def test_a_large_window_takes_one_axis_at_a_time(
    join, start, dtype, window, strides, dilations, padding
):
    def pool(x):
        return lax.reduce_window(x, dtype(start), join, window, strides, padding, None, dilations)

    x = whole(4, 201, 203, dtype=dtype, below=100)
    found, compiled = run(pool, x)
    assert not compiled.as_text().startswith("1 thunk:")
    assert_array_equal(found, on_cpu(pool, x))


@pytest.mark.parametrize(
    ("dtype", "image", "kernel", "strides", "groups"),
    [
        (np.float32, (3, 41, 38, 5), (1, 1, 5, 16), (2, 3), 1),
        (BF16, (2, 17, 64, 2), (1, 1, 2, 2), (4, 2), 1),
        (BF16, (30_000, 1, 2, 1), (1, 2, 1, 5), (2, 2), 1),
        (np.float32, (9, 100, 101, 2), (2, 1, 2, 7), (1, 1), 1),
        (np.float64, (2, 150, 150, 65), (2, 3, 1, 65), (1, 1), 65),
        (np.float32, (3, 1, 25_000, 64), (1, 4, 1, 64), (1, 1), 64),
    ],
)
def test_a_convolution_with_little_to_sum_copies_no_whole_image(
    dtype, image, kernel, strides, groups
):
    def convolve(x, w):
        layouts = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, w, strides, "SAME", None, None, layouts, groups)

    x, w = whole(*image, dtype=dtype, below=4), whole(*kernel, dtype=dtype, below=4)
    found, compiled = run(convolve, x, w)
    assert temporaries(compiled) < x.nbytes / 2
    assert_array_equal(found, on_cpu(convolve, x, w))


@pytest.mark.parametrize(
    ("dtype", "channels", "window", "strides"),
    [(np.float16, 5, (15, 17), (1, 1)), (np.float32, 10, (7, 5), (2, 3))],
)
def test_a_wide_depthwise_filter_of_odd_channels_needs_no_library(dtype, channels, window, strides):
    def convolve(x, w):
        layouts = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, w, strides, "SAME", None, None, layouts, channels)

    def gradients(x, w):
        y, back = jax.vjp(convolve, x, w)
        return back(jnp.sign(y))

    x = whole(3, 40, 61, channels, dtype=dtype, below=2)
    w = whole(*window, 1, channels, dtype=dtype, below=2)
    found, compiled = run(convolve, x, w)
    assert " 0 library calls" in compiled.as_text()
    assert_array_equal(found, on_cpu(convolve, x, w))
    expected = on_cpu(gradients, np.float32(x), np.float32(w))
    for ours, theirs in zip(run(gradients, x, w)[0], expected, strict=True):
        assert_array_equal(ours, theirs.astype(dtype))


def test_a_pointwise_convolution_of_short_odd_rows_needs_no_library(scale):
    x, w = whole(200_000 * scale, 1, 7, dtype=BF16, below=4), whole(1, 7, 16, dtype=BF16, below=4)
    layouts = "NHC", "HIO", "NHC"
    found, compiled = run(
        lambda x, w: lax.conv_general_dilated(x, w, [2], "SAME", None, None, layouts), x, w
    )
    assert " 0 library calls" in compiled.as_text()
    assert_array_equal(found[:, 0], np.float32(x[:, 0]) @ np.float32(w[0]))


def test_a_window_of_one_element_takes_in_its_initial_value():
    x = whole(300, 70)
    two = np.float32(2)
    found, compiled = run(lambda x: lax.reduce_window(x.T, two, lax.max, (1, 1), (1, 1), "SAME"), x)
    assert "reduce_window tensor" not in compiled.as_text()
    assert_array_equal(found, np.maximum(x.T, 2))


@pytest.mark.parametrize("window", [(2, 2), (3, 2), (3, 3), (5, 3)])
def test_the_gradient_of_a_pooling_stores_no_gaps(window):
    size, stride = ((1, n, n, 1) for n in window)
    x = whole(2, 41, 38, 8)
    pool = jax.linear_transpose(
        lambda x: lax.reduce_window(x, 0.0, lax.add, size, stride, "SAME"), x
    )
    pooled = whole(2, -(-41 // window[1]), -(-38 // window[1]), 8)
    (found,), compiled = run(pool, pooled)
    assert compiled.memory_analysis().temp_size_in_bytes == 0
    assert_array_equal(found, on_cpu(pool, pooled)[0])


@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float64])
@pytest.mark.parametrize(
    ("layouts", "image", "window", "settings"),
    [
        ("NHWC HWIO NHWC", (70, 61, 47, 2), (3, 3, 2, 7), {}),
        ("NCHW OIHW NCHW", (60, 5, 61, 47), (6, 5, 2, 5), {"rhs_dilation": (2, 1)}),
        ("NHC IHO HNC", (15_001, 19, 7), (7, 3, 9), {"window_strides": (2,)}),
        ("NCH HIO NHC", (29, 13, 5003), (4, 13, 1), {"padding": [(-4, 9)]}),
    ],
)
def test_a_convolution_of_a_few_odd_channels_pads_none(dtype, layouts, image, window, settings):
    settings = {"window_strides": (1,) * (len(image) - 2), "padding": "SAME", **settings}

    def convolve(x, w):
        return lax.conv_general_dilated(x, w, dimension_numbers=tuple(layouts.split()), **settings)

    args = whole(*image, dtype=dtype, below=3), whole(*window, dtype=dtype, below=3)
    found, compiled = run(convolve, *args)
    assert ", 0 library calls" in compiled.as_text()
    assert temporaries(compiled) < args[0].nbytes / 10
    assert_array_equal(found, on_cpu(convolve, *map(np.float32, args)).astype(dtype))
