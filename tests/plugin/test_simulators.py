"""Steps of many small worlds, written as physics engines and samplers write them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose
from operation_checks import RNG, on_cpu, run

PARENTS = np.array([0, 0, 1, 0, 3, 3, 5])


@pytest.fixture(params=["block", "graph"])
def rung(request, monkeypatch):
    monkeypatch.setenv("REPRISE_DEBUG", f"verify_passes,loop_rung={request.param}")
    return request.param


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def rotate(vector, turn):
    s, u = turn[0], turn[1:]
    return 2 * (u @ vector) * u + (s * s - u @ u) * vector + 2 * s * jnp.cross(u, vector)


def multiply(a, b):
    return jnp.hstack(
        [a[0] * b[0] - a[1:] @ b[1:], a[0] * b[1:] + b[0] * a[1:] + jnp.cross(a[1:], b[1:])]
    )


def step_of_a_world(place, turn):
    for _ in range(3):
        pull = jax.vmap(rotate)(place[PARENTS] - place, turn)
        torque = jax.ops.segment_sum(jnp.cross(pull, place), PARENTS, len(PARENTS))
        spin = jnp.zeros_like(turn).at[:, 0].set(1).at[:, 1:].set(0.01 * torque)
        turn = jax.vmap(multiply)(turn, spin)
        turn /= jnp.linalg.norm(turn, axis=1, keepdims=True)
        place += 0.05 * pull
    return place, turn


@pytest.mark.parametrize("worlds", [24, 29])
def test_linked_bodies(rung, worlds):
    def rollout(*state):
        return lax.fori_loop(0, 4, lambda _, now: jax.vmap(step_of_a_world)(*now), state)

    args = normal(worlds, 7, 3), normal(worlds, 7, 4) / 2
    found, compiled = run(rollout, *args)
    plan = compiled.as_text()
    assert "scatter-add" not in plan
    assert ("short axes unrolled" in plan) == (rung == "block")
    for one, expected in zip(found, on_cpu(rollout, *args), strict=True):
        assert_allclose(one, expected, atol=1e-4)


def test_particles_climb_a_logistic_likelihood(rung):
    def climb(x, y, particles):
        slope = jax.vmap(jax.grad(lambda w: (y * (x @ w) - jax.nn.softplus(x @ w)).sum()))
        with jax.default_matmul_precision("highest"):
            return lax.fori_loop(0, 5, lambda _, w: w + 0.01 * slope(w), particles)

    args = normal(50, 6), (normal(50) > 0).astype(np.float32), normal(37, 6)
    assert_allclose(run(climb, *args)[0], on_cpu(climb, *args), atol=1e-5)


def test_the_table_of_a_repeat_is_made_while_compiling():
    def spread(x):
        return jnp.repeat(x, jnp.array([2, 0, 3, 1]), axis=0, total_repeat_length=6) + 1

    x = normal(4, 5)
    found, compiled = run(spread, x)
    assert compiled.as_text().count("kernel ") == 1
    assert_allclose(found, np.repeat(x, [2, 0, 3, 1], 0) + 1)


def test_a_factorization_and_a_short_transform_are_steps_of_a_kernel(rung):
    def iterate(a, x):
        def step(_, x):
            factor = jnp.linalg.cholesky(a @ a.T + jnp.diag(1 + x * x))
            x = jax.scipy.linalg.cho_solve((factor, True), jnp.fft.irfft(1j * jnp.fft.rfft(x)) + 1)
            return x + jnp.linalg.eigh(factor + factor.T)[0] / 10

        return lax.fori_loop(0, 3, step, x)

    def batch(a, x):
        with jax.default_matmul_precision("highest"):
            return jax.vmap(iterate)(a, x)

    args = normal(5, 12, 12) / 4, normal(5, 12)
    found, compiled = run(batch, *args)
    assert ("note: one kernel" in compiled.as_text()) == (rung == "block")
    assert_allclose(found, on_cpu(batch, *args), atol=1e-4)


@pytest.mark.parametrize("update", ["set", "add", "max"])
def test_an_update_of_all_elements_is_a_step_of_a_kernel(rung, update):
    """JAX writes it as a scatter with empty indices, and its gradient as such a gather."""

    def loss(state, forces):
        def turn(state, force):
            return jnp.sin(getattr(state.at[:], update)(force * state)), None

        return lax.scan(turn, state, forces)[0].sum()

    args = normal(6, 5), normal(40, 6, 5)
    both = jax.value_and_grad(loss, (0, 1))
    found, compiled = run(both, *args)
    assert compiled.as_text().count("one kernel: a block") == (2 if rung == "block" else 0)
    for one, expected in zip(*map(jax.tree.leaves, (found, on_cpu(both, *args))), strict=True):
        assert_allclose(one, expected, atol=1e-5)
