"""Seeing inside a compiled program from Python."""

import glob
import inspect
import re

import jax
import jax.numpy as jnp
import jax_reprise
import numpy as np
import pytest
from jax import lax
from jax.experimental.layout import Format, Layout

X = np.ones((64, 32), np.float32)
W = np.ones((32, 16), np.float32)


def layer(x, w):
    with jax.named_scope("encoder"):
        return jnp.sort(x @ w)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


def test_the_text_of_a_program_is_its_plan():
    text = jax.jit(layer).lower(X, W).compile().as_text()
    assert re.match(r"\d+ thunks?: ", text)
    assert f"{line_of(layer, 'sort')} (jit(layer)/encoder/jit(sort)/sort)" in text


def test_costs_count_flops_and_bytes():
    lowered = jax.jit(jnp.dot).lower(X, W)
    for costs in (lowered.cost_analysis(), lowered.compile().cost_analysis()):
        assert costs["flops"] == 2 * 64 * 32 * 16
        assert costs["bytes accessed"] == 4 * (X.size + W.size + 64 * 16)


def test_costs_count_every_turn_of_a_loop():
    def power(x):
        return lax.fori_loop(0, 100, lambda _, y: y @ x, x)

    flops = jax.jit(power).lower(X[:4, :4]).compile().cost_analysis()["flops"]
    assert flops == pytest.approx(100 * 2 * 4**3, rel=0.1)


def test_formats_are_row_major():
    compiled = jax.jit(layer, out_shardings=Format(Layout.AUTO)).lower(X, W).compile()
    assert compiled.output_formats.layout.major_to_minor == (0, 1)
    assert compiled.input_formats[0][0].layout == compiled(X, W).format.layout


def test_another_layout_is_refused():
    x = jnp.asarray(X)
    with pytest.raises(NotImplementedError, match="row-major"):
        jax.device_put(x, Format(Layout(major_to_minor=(1, 0)), x.sharding))


def test_a_trace_has_the_kernels_under_jaxs_names(tmp_path):
    function = jax.jit(layer)
    function(X, W).block_until_ready()
    with jax.profiler.trace(tmp_path):
        for _ in range(3):
            function(X, W).block_until_ready()
    (path,) = glob.glob(f"{tmp_path}/**/*.xplane.pb", recursive=True)
    data = jax.profiler.ProfileData.from_file(path)

    def events(plane):
        return [event for line in data.find_plane_with_name(plane).lines for event in line.events]

    sorts = [e for e in events("/device:GPU:0") if e.name == "jit(layer)/encoder/jit(sort)/sort"]
    assert sorts
    assert len(sorts) % 3 == 0
    assert dict(sorts[0].stats)["source"] == line_of(layer, "sort")
    # The two clocks agree.
    host = events("/host:CPU")
    assert min(e.start_ns for e in host) < sorts[0].start_ns < max(e.end_ns for e in host)


def test_explain_names_what_keeps_a_loop_from_being_one_kernel():
    def two_loops(x):
        x = lax.fori_loop(0, 1000, lambda _, y: jnp.sin(y), x)

        def turn(_, y):
            return jnp.fft.fft(jnp.cos(y)).real

        return lax.fori_loop(0, 999, turn, x)

    missed, reason, culprit, fused = jax_reprise.explain(two_loops, X[0]).splitlines()
    assert missed.startswith(f"The loop at {line_of(two_loops, '999')} ")
    assert reason == (
        "  it holds a factorisation, a triangular solve or an FFT, which a library does."
    )
    assert culprit.startswith(f"  See {line_of(two_loops, 'fft')} ")
    assert re.fullmatch(f"The loop at {line_of(two_loops, '1000')} .* is fused.", fused)
    assert "no loop and no attention" in jax_reprise.explain(layer, X, W)


@pytest.mark.parametrize(
    ("dtype", "features", "results", "reason"),
    [
        ("float32", 64, 1, "precision rules out TF32"),
        ("bfloat16", 264, 1, "have 264 features"),
        ("bfloat16", 64, 2, "weights are returned"),
    ],
)
def test_explain_names_what_keeps_attention_from_being_fused(
    python, dtype, features, results, reason
):
    script = f"""
        import jax, jax_reprise
        def attention(q, k, v):
            weights = jax.nn.softmax(jax.numpy.matmul(q, k.mT, precision="highest"))
            return (weights @ v, weights)[:{results}]
        rows = jax.ShapeDtypeStruct((4, 1024, {features}), "{dtype}")
        print(jax_reprise.explain(attention, rows, rows, rows))
    """
    text = python(script, REPRISE_DEBUG="contractions=flash").stdout
    assert text.startswith("The attention at <string>:4 ")
    assert reason in text


def test_explain_names_a_gradient_in_f32(python):
    script = """
        import jax, jax_reprise
        def loss(q, k, v):
            scores = jax.numpy.matmul(q, k.mT, precision="high", preferred_element_type="float32")
            return (jax.nn.softmax(scores).astype(v.dtype) @ v).sum()
        rows = jax.ShapeDtypeStruct((4, 1024, 64), "bfloat16")
        print(jax_reprise.explain(jax.value_and_grad(loss), rows, rows, rows))
    """
    assert "BF16_BF16_F32" in python(script, REPRISE_DEBUG="contractions=flash").stdout


def test_a_function_with_a_callback_is_profiled_in_one_run():
    seen = []

    def noisy(x):
        jax.debug.callback(seen.append, x.sum())
        return jnp.tanh(x)

    assert "tanh" in jax_reprise.profile(noisy, X)
    assert seen == [X.size]


def test_profile_and_explain_leave_the_default_platform_alone(python):
    script = """
        import jax, jax_reprise
        x = jax.numpy.ones(8)
        assert "tanh" in jax_reprise.profile(jax.numpy.tanh, x)
        assert "no loop" in jax_reprise.explain(jax.numpy.tanh, x)
        print((x + 1).device.platform, jax.numpy.ones(2).device.platform)
    """
    assert python(script, JAX_PLATFORMS="cpu").stdout == "cpu cpu\n"


def test_save_says_what_to_do_about_a_callback(tmp_path):
    with pytest.raises(ValueError, match=r"calls back into Python.*EQX_ON_ERROR=nan"):
        jax_reprise.save(tmp_path / "f.reprise", lambda x: jax.debug.print("{}", x), X)
