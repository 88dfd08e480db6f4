import os
import re
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent


@pytest.mark.parametrize("name", ["on_several_devices.py", "on_sharded_arrays.py"])
def test_four_host_devices_in_one_process(name):
    cases = FOLDER / name
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", cases],
        env={**os.environ, "REPRISE_DEVICE": "host", "REPRISE_HOST_DEVICES": "4"},
        timeout=900,
        check=False,
    )
    assert done.returncode == 0


@pytest.mark.parametrize("name", ["REPRISE_HOST_DEVICES", "REPRISE_PEER_TIMEOUT"])
def test_a_bad_variable_is_named(python, name):
    assert f"{name} is '0'" in python("import jax; jax.devices()", **{name: "0"}).stderr


PREAMBLE = """
import os, time
import jax, numpy as np, sharded_models
from jax.sharding import PartitionSpec as P

jax.distributed.initialize(ADDRESS, 2, PROCESS, coordinator_bind_address=ADDRESS, **DEVICES)

def add_up():
    mesh = sharded_models.line_of_devices()
    total = jax.shard_map(lambda a: jax.lax.psum(a, "x"), mesh=mesh, in_specs=P("x"), out_specs=P())
    return float(jax.jit(total)(sharded_models.place(np.ones(4, "f"), mesh, P("x"))).sum())

def fails():
    # It leaves at once, since jax.distributed would wait for the other process.
    try:
        add_up()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        print(error, flush=True)
        os._exit(3)
"""


TRANSPORTS = {
    "gloo": {"REPRISE_DEVICE": "host", "REPRISE_HOST_DEVICES": "2", "GLOO_SOCKET_IFNAME": "lo"},
    "nccl": {
        "REPRISE_DEVICE": "cuda",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
        "NCCL_NET_PLUGIN": "none",
        "NCCL_RAS_ENABLE": "0",
    },
}


@pytest.fixture(params=TRANSPORTS)
def two_processes(request):
    """Starts a script in each, on the loopback interface.

    Each has two host devices, or both have the first GPU. NCCL allows that only if it takes them
    for two machines.
    """
    started, devices = [], {}
    if request.param == "nccl":
        request.getfixturevalue("needs_gpu")
        devices = {"local_device_ids": [0]}

    def start(*scripts, timeout=120):
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = f"127.0.0.1:{server.getsockname()[1]}"
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")} | {
            "JAX_PLATFORMS": "reprise",
            "REPRISE_PEER_TIMEOUT": str(timeout),
            **TRANSPORTS[request.param],
        }
        for process, script in enumerate(scripts):
            names = f"ADDRESS, PROCESS, DEVICES = {address!r}, {process}, {devices}"
            text = f"{names}{PREAMBLE}{textwrap.dedent(script)}"
            started.append(
                subprocess.Popen(
                    [sys.executable, "-B", "-c", text],
                    cwd=FOLDER,
                    env=environment | {"NCCL_HOSTID": f"machine{process}"},
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
        return started

    yield start
    for process in started:
        process.kill()
        process.communicate()


def failure_of(process):
    output = process.communicate(timeout=90)[0]
    assert process.returncode == 3
    return output


def test_two_processes_match_one_device(two_processes):
    script = """
        each = jax.local_device_count()
        assert [device.process_index for device in jax.devices()] == [0] * each + [1] * each
        assert [device.id - each * PROCESS for device in jax.local_devices()] == list(range(each))
        sharded_models.check_data_parallel_training()
        sharded_models.check_tensor_parallel_mlp()
        from jax.experimental import multihost_utils
        assert list(multihost_utils.process_allgather(np.int32(PROCESS + 5))) == [5, 6]
    """
    assert [process.wait(300) for process in two_processes(script, script)] == [0, 0]


def test_a_sharded_jit_in_two_processes_matches_one_device(two_processes):
    script = """
        import sharded_transformer
        for strategy in sharded_transformer.STRATEGIES:
            sharded_transformer.check_training(strategy, is_explicit=False)
            sharded_transformer.check_training(strategy, is_explicit=True)
    """
    assert [process.wait(600) for process in two_processes(script, script)] == [0, 0]


def test_collectives_in_loops_with_and_without_a_trip_count(two_processes):
    script = """
        mesh = sharded_models.line_of_devices()
        turn = lambda _, a: a / 2 + jax.lax.pmean(a, "x")
        loops = jax.shard_map(
            lambda a, n: jax.lax.fori_loop(0, 5 if n is None else n, turn, a),
            mesh=mesh, in_specs=(P("x"), P()), out_specs=P("x"),
        )
        for start in range(4):
            whole = expected = np.arange(start, start + mesh.size, dtype="f")
            for _ in range(5):
                expected = expected / 2 + expected.mean()
            for trips in (None, 5):
                found = jax.jit(loops)(sharded_models.place(whole, mesh, P("x")), trips)
                sharded_models.assert_shards_close(found, expected)
    """
    assert [process.wait(300) for process in two_processes(script, script)] == [0, 0]


def test_a_last_send_arrives_although_its_sender_is_done(two_processes):
    script = """
        mesh = sharded_models.line_of_devices()
        last = mesh.size - 1
        whole = np.arange(mesh.size << 17, dtype="f").reshape(mesh.size, -1)
        send = jax.jit(jax.shard_map(
            lambda a: jax.lax.ppermute(a, "x", [(0, last)]),
            mesh=mesh, in_specs=P("x"), out_specs=P("x"),
        ))
        rows = sharded_models.place(whole, mesh, P("x"))
        send(rows).block_until_ready()
        time.sleep(2 * PROCESS)
        expected = np.zeros_like(whole)
        expected[last] = whole[0]
        sharded_models.assert_shards_close(send(rows), expected)
    """
    assert [process.wait(300) for process in two_processes(script, script)] == [0, 0]


def test_a_killed_process_is_an_error_in_the_other(two_processes):
    survivor, victim = two_processes(
        """
        assert add_up() == 4
        print(flush=True)
        fails()
        """,
        "add_up(); time.sleep(300)",
        timeout=60,
    )
    survivor.stdout.readline()
    victim.kill()
    assert "left" in failure_of(survivor)


def test_a_process_that_stops_taking_part_is_an_error_after_the_timeout(two_processes):
    survivor, _ = two_processes(
        "assert add_up() == 4; fails()", "add_up(); time.sleep(300)", timeout=8
    )
    assert "late" in failure_of(survivor)


def test_a_process_that_never_arrives_is_an_error_after_the_timeout(two_processes):
    survivor, _ = two_processes("fails()", "jax.devices(); time.sleep(300)", timeout=5)
    assert re.search("did not (arrive|join) within 5 s", failure_of(survivor))
