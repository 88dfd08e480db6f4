"""Prints what a call of a jitted function costs the host, on JAX's default platform."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

CALLS = 200


def microseconds_per_call(function: Callable[[list[jax.Array]], Any], arguments: int) -> float:
    """The median over bursts of calls. It leaves out the wait for the device after each burst."""
    arrays = jax.device_put([np.full(4, i, np.float32) for i in range(arguments)])
    jitted = jax.jit(function, keep_unused=True)
    times = []
    for _ in range(9):
        start = time.perf_counter()
        for _ in range(CALLS):
            result = jitted(arrays)
        times.append(time.perf_counter() - start)
        jax.block_until_ready(result)
    return 1e6 * statistics.median(times) / CALLS


def main() -> None:
    for label, function, arguments in [
        ("1 argument, 1 result", lambda xs: xs[0] + 1, 1),
        ("200 arguments, 1 result", lambda xs: xs[0] + 1, 200),
        ("200 arguments, 200 results", lambda xs: [x + 1 for x in xs], 200),
    ]:
        cost = microseconds_per_call(function, arguments)
        print(f"{jax.default_backend()}: {label}: {cost:.1f} us")


if __name__ == "__main__":
    main()
