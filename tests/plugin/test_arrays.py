import gc
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable
from numpy.testing import assert_array_equal

GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "array",
    [
        GRID,
        GRID.T,
        GRID[::-1, :, ::-2],
        np.broadcast_to(GRID[0, 0], (5, 4)),
        GRID[:, :0],
        np.float32(3),
        GRID > 5,
        GRID.astype(jnp.bfloat16)[:, 1],
        (GRID + 1j).astype(np.complex64).T,
        GRID.astype(jnp.float8_e4m3fn),
    ],
)
def test_arrays_come_back_as_they_were(array):
    on_device = jax.device_put(array)
    assert on_device.device == jax.devices("reprise")[0]
    assert on_device.dtype == array.dtype
    assert_array_equal(on_device, array)


def test_int4_keeps_its_sign():
    array = np.arange(-8, 8).astype(jnp.int4)
    assert_array_equal(jax.device_put(array).astype(np.int32), np.arange(-8, 8))
    assert np.asarray(jnp.arange(-8, 8).astype(jnp.int4)).tobytes() == array.tobytes()


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4, jnp.float4_e2m1fn])
@pytest.mark.parametrize("shape", [(), (0, 3), (7, 9), (6, 1), (300, 301)])
def test_elements_of_four_bits_are_packed(dtype, shape):
    array = np.random.default_rng(0).integers(0, 16, shape, np.uint8).view(dtype)
    placed = jax.device_put(array)
    sizes = jax.jit(lambda x: x.T).lower(placed).compile().memory_analysis()
    assert sizes.output_size_in_bytes == (array.size + 1) // 2
    assert np.asarray(placed).tobytes() == array.tobytes()
    same, turned, wide, constant = jax.jit(
        lambda x, zero: (x, x.T, x.astype("f"), jnp.asarray(array).astype("f") + zero),
        donate_argnums=0,
    )(placed, 0.0)
    assert np.asarray(same).tobytes() == array.tobytes()
    assert np.asarray(turned).tobytes() == array.T.tobytes()
    assert_array_equal(wide, array.astype("f"))
    assert_array_equal(constant, array.astype("f"))


def test_a_scan_reads_packed_layers_where_they_lie():
    def layers(weights, x):
        def layer(x, w):
            return (x @ w.astype(np.int32)) % 5, None

        return jax.lax.scan(layer, x + weights[0, 0].astype(np.int32), weights)[0]

    weights = np.random.default_rng(0).integers(-8, 8, (12, 512, 512))
    expected = np.arange(512) + weights[0, 0]
    for w in weights:
        expected = (expected @ w) % 5
    arguments = weights.astype(jnp.int4), np.arange(512, dtype=np.int32)
    compiled = jax.jit(layers).lower(*arguments).compile()
    assert compiled.memory_analysis().argument_size_in_bytes == weights.size // 2 + 4 * 512
    assert compiled.memory_analysis().temp_size_in_bytes < 512 * 512
    assert_array_equal(compiled(*arguments), expected)
    again = serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled))
    assert_array_equal(again(*arguments), expected)


def test_arrays_move_to_and_from_the_cpu_platform():
    there = jax.device_put(jnp.asarray(GRID) + 1, jax.devices("cpu")[0])
    assert_array_equal(jax.device_put(there, jax.devices()[0]) * 2, (GRID + 1) * 2)


def test_a_donated_array_is_deleted_and_its_memory_is_the_result():
    x = jnp.ones(1000)
    address = x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert x.is_deleted()
    assert y.unsafe_buffer_pointer() == address
    assert_array_equal(y, np.full(1000, 2))


def test_donation_is_right_where_the_argument_is_read_out_of_order():
    x = jnp.arange(5000.0)
    assert_array_equal(jax.jit(lambda x: x[::-1], donate_argnums=0)(x), np.arange(5000.0)[::-1])


def test_donation_leaves_the_callers_numpy_array_alone():
    host = np.ones(100, np.float32)
    jax.jit(lambda x: x * 2, donate_argnums=0)(host).block_until_ready()
    assert_array_equal(host, np.ones(100))


def test_an_upload_does_not_overwrite_what_a_queued_run_has_yet_to_read():
    gate = threading.Event()
    jax.jit(lambda: jax.debug.callback(gate.wait))()
    try:
        doubled = jax.device_put(np.full(777, 1, np.float32)) * 2
        later = jax.device_put(np.full(777, 50, np.float32))
        assert not doubled.is_ready()
    finally:
        gate.set()
    assert_array_equal(doubled, np.full(777, 2))
    assert_array_equal(later, np.full(777, 50))


def test_addresses_recur_from_call_to_call():
    step = jax.jit(lambda x: x + 1)
    x, addresses = jnp.zeros(12345), set()
    for _ in range(100):
        x = step(x)
        addresses.add(x.unsafe_buffer_pointer())
    assert len(addresses) <= 3
    assert_array_equal(x, np.full(12345, 100))


def test_memory_statistics_follow_the_arrays():
    def in_use():
        gc.collect()
        return jax.devices()[0].memory_stats()["bytes_in_use"]

    before = in_use()
    x = jax.device_put(np.zeros(1 << 20, np.uint8))
    assert in_use() == before + (1 << 20)
    del x
    assert in_use() == before


def test_many_threads_call_at_once():
    step = jax.jit(lambda x, k: x + k, donate_argnums=0)
    results = {}

    def count(k):
        x = jnp.zeros(64, np.int32)
        for _ in range(300):
            x = step(x, k)
        results[k] = np.asarray(x)

    threads = [threading.Thread(target=count, args=(k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for k in range(4):
        assert_array_equal(results[k], np.full(64, 300 * k))
