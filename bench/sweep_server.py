"""Runs the sweep's programs, as jax_server.py runs workloads."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from accuracy import relative_error, sample_of
from export_programs import in_f32, stablehlo
from jax_server import seconds, serve
from random_programs import RandomProgram

# In seconds. A sweep has hundreds of programs.
BURST = 0.02
# A call that takes longer is timed once, so that it does not hold up the rest.
SLOW_CALL = 0.5


def microseconds_a_call(function: Callable[..., Any], args: tuple[Any, ...]) -> float:
    """Issued back to back: the best of three bursts."""

    def burst(calls: int) -> float:
        def issue() -> None:
            for _ in range(calls - 1):
                function(*args)
            jax.block_until_ready(function(*args))

        return seconds(issue) / calls

    if (first := burst(1)) > SLOW_CALL:
        return 1e6 * first
    calls = int(np.clip(BURST / first, 1, 200))
    return 1e6 * min(burst(calls) for _ in range(3))


class Steps:
    def __init__(self) -> None:
        # By seed, until it has been timed. Its arguments wait on the host, since XLA's allocator
        # never shrinks, and all processes together would fill the card.
        self.ready: dict[int, tuple[Any, tuple[Any, ...]]] = {}

    def compile(self, seed: int, small: bool) -> tuple[RandomProgram, Any]:
        program = RandomProgram(seed, small)
        args = program.arguments()
        lowered = jax.jit(lambda *args: program(*args)).lower(*args)
        self.ready[seed] = lowered.compile(), args
        return program, lowered

    def prepare(self, seed: int, small: bool, expected: str, is_first: bool) -> dict[str, Any]:
        """Compiles and checks it. The first contender also works out what is expected."""
        program, lowered = self.compile(seed, small)
        compiled, args = self.ready[seed]
        result = np.asarray(compiled(*args))
        figures: dict[str, Any] = {}

        def error_of(results: Any) -> float:
            return relative_error(sample_of(np.asarray(results)), np.load(expected))

        if is_first:
            is_narrow = args[0].dtype != np.float64
            precise, wide = in_f32(program, args) if is_narrow else (program, args)
            np.save(expected, sample_of(np.asarray(jax.jit(precise)(*wide))))
            peers = [result]
            if program.inputs[0].dtype in ("bfloat16", "float16"):
                # XLA skips roundings that the program has, and Reprise keeps them.
                peers.append(lowered.compile({"xla_allow_excess_precision": False})(*args))
            figures = {
                "peer_error": max(map(error_of, peers)),
                "program": str(program),
                "dtype": program.inputs[0].dtype,
                "bytes": result.nbytes + sum(one.nbytes for one in args),
                "flops": max((lowered.cost_analysis() or {}).get("flops", 0), 0),
            }
        return figures | {
            "error": error_of(result),
            "temp_mb": compiled.memory_analysis().temp_size_in_bytes / 2**20,
        }

    def export(self, seed: int, small: bool, folder: str) -> None:
        """For `reprise verify`, which can tell whose fault a difference is."""
        program = RandomProgram(seed, small)
        args = program.arguments()
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{seed}.mlir").write_text(stablehlo(lambda *args: program(*args), args))
        np.savez(Path(folder, f"{seed}.npz"), *args)

    def time(self, seed: int, small: bool) -> float:
        # A failure of another program may have replaced this process.
        if seed not in self.ready:
            self.compile(seed, small)
        compiled, args = self.ready.pop(seed)
        args = jax.device_put(args)
        jax.block_until_ready(compiled(*args))
        return microseconds_a_call(compiled, args)

    def ceilings(self, small: bool) -> dict[str, float]:
        """The most bytes, and operations of each float type, that the device does in 1 µs."""
        side = 256 if small else 8192
        matrix = jax.random.normal(jax.random.key(0), (side, side), np.float32)
        rates = {"bytes": 2 * matrix.nbytes / microseconds_a_call(jax.jit(jnp.negative), (matrix,))}
        for dtype in ("bfloat16", "float32", "float64"):
            pair = (matrix.astype(dtype),) * 2
            rates[dtype] = 2 * side**3 / microseconds_a_call(jax.jit(jnp.matmul), pair)
        return rates


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    steps = Steps()
    serve(lambda step, case: getattr(steps, step)(**case))
