"""Two small networks under shard_map, on all devices of all processes, against one device."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

_random = np.random.default_rng(0)
X, Y, *PARAMETERS = (
    _random.standard_normal(shape, np.float32) / 2
    for shape in [(16, 6), (16, 3), (6, 8), (8,), (8, 3), (3,)]
)


def line_of_devices():
    return Mesh(np.array(jax.devices()), ("x",))


def place(array, mesh, spec):
    return jax.make_array_from_callback(array.shape, NamedSharding(mesh, spec), array.__getitem__)


def assert_shards_close(sharded, whole):
    for shard in sharded.addressable_shards:
        assert_allclose(shard.data, np.asarray(whole)[shard.index], rtol=1e-5, atol=1e-6)


def mlp(parameters, x, total=lambda partial: partial):
    w1, b1, w2, b2 = parameters
    hidden = jnp.tanh(jnp.dot(x, w1, precision="highest") + b1)
    return total(jnp.dot(hidden, w2, precision="highest")) + b2


def loss(parameters, x, y):
    return jnp.mean((mlp(parameters, x) - y) ** 2)


def training_step(loss_function):
    def step(parameters, x, y):
        value, gradients = jax.value_and_grad(loss_function)(parameters, x, y)
        return [p - 0.1 * g for p, g in zip(parameters, gradients, strict=True)], value

    return jax.jit(step, donate_argnums=0)


def check_data_parallel_training():
    mesh = line_of_devices()
    mean_loss = jax.shard_map(
        lambda *args: lax.pmean(loss(*args), "x"),
        mesh=mesh,
        in_specs=(P(), P("x"), P("x")),
        out_specs=P(),
    )
    step, step_alone = training_step(mean_loss), training_step(loss)
    spread, alone = [place(p, mesh, P()) for p in PARAMETERS], PARAMETERS
    x, y = place(X, mesh, P("x")), place(Y, mesh, P("x"))
    losses = []
    for _ in range(5):
        spread, value = step(spread, x, y)
        alone, value_alone = step_alone(alone, X, Y)
        assert_shards_close(value, value_alone)
        losses.append(float(value))
    assert losses[-1] < losses[0]
    for found, expected in zip(spread, alone, strict=True):
        assert_shards_close(found, expected)


def check_tensor_parallel_mlp():
    mesh = line_of_devices()
    specs = [P(None, "x"), P("x"), P("x", None), P()]
    forward = jax.shard_map(
        lambda parameters, x: mlp(parameters, x, lambda partial: lax.psum(partial, "x")),
        mesh=mesh,
        in_specs=(specs, P()),
        out_specs=P(),
    )
    parameters = [place(p, mesh, spec) for p, spec in zip(PARAMETERS, specs, strict=True)]
    x = place(X, mesh, P())
    assert_shards_close(jax.jit(forward)(parameters, x), jax.jit(mlp)(PARAMETERS, X))

    def gradients(network):
        return jax.jit(jax.grad(lambda parameters, x: jnp.sum(network(parameters, x) ** 2) / 16))

    found = gradients(forward)(parameters, x)
    for one, expected, given in zip(found, gradients(mlp)(PARAMETERS, X), parameters, strict=True):
        assert one.sharding.is_equivalent_to(given.sharding, one.ndim)
        assert_shards_close(one, expected)
