"""Runs workloads under JAX, on XLA or on Reprise: answers each JSON request with a JSON line.

XLA reads its flags once, so each set of flags needs a process of its own.
"""

import gc
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
from accuracy import relative_errors, sample_of
from export_programs import build, in_f32, mode_of, stablehlo
from workloads import LARGE_SETS, WORKLOADS

# In seconds. Calls that take longer vary too little to be worth many runs.
SLOW_CALL = 0.3


def seconds(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def numbered(prefix: str, tree: Any) -> dict[str, Any]:
    return {f"{prefix}{i}": np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(tree))}


@dataclass
class Case:
    """One workload. Each step does the earlier ones if they are missing, as after a restart."""

    name: str
    folder: str
    small: bool
    f32: bool

    @property
    def is_large(self) -> bool:
        """Each process draws such a one's inputs itself, and samples of its results are checked."""
        return WORKLOADS[self.name][0] in LARGE_SETS

    def checked(self, results: Any) -> dict[str, Any]:
        whole = numbered("result", results)
        return {name: sample_of(one) for name, one in whole.items()} if self.is_large else whole

    def export(self) -> None:
        """Writes the program, its inputs, and its results in f32 at the highest precision."""
        folder = Path(self.folder)
        folder.mkdir(parents=True, exist_ok=True)
        function, args = build(self.name, small=self.small, f32=self.f32, abstract=False)
        # Those call back into Python, so they run nowhere else.
        if WORKLOADS[self.name][0] not in ("library", "science"):
            (folder / "program.mlir").write_text(stablehlo(function, args))
        if not self.is_large:
            np.savez(folder / "inputs.npz", **numbered("arg", args))
        function, args = in_f32(function, args)
        if WORKLOADS[self.name][0] == "operations":
            # As int32, the expected product comes from none of the libraries that are timed.
            args = jax.tree.map(lambda a: a.astype(np.int32) if a.dtype == np.int8 else a, args)
        np.savez(folder / "expected.npz", **self.checked(jax.jit(function)(*args)))

    @cached_property
    def traced(self) -> tuple[Any, Any]:
        function, types = build(self.name, small=self.small, f32=self.f32, abstract=True)
        return jax.jit(function).lower(*types), types

    @cached_property
    def args(self) -> Any:
        if self.is_large:
            drawn = build(self.name, small=self.small, f32=self.f32, abstract=False)[1]
            return jax.block_until_ready(jax.device_put(drawn))
        types, structure = jax.tree.flatten(self.traced[1])
        with np.load(Path(self.folder) / "inputs.npz") as stored:
            leaves = [stored[f"arg{i}"].view(type_.dtype) for i, type_ in enumerate(types)]
        return jax.block_until_ready(jax.device_put(jax.tree.unflatten(structure, leaves)))

    @cached_property
    def compiled(self) -> Any:
        return self.traced[0].compile()

    def trace(self) -> None:
        _ = self.traced

    def load(self) -> None:
        _ = self.args

    def call_and_wait(self) -> Any:
        return jax.block_until_ready(self.compiled(*self.args))

    def compile(self) -> float:
        """The seconds from the lowered program to its first result."""
        self.trace()
        self.load()
        return round(seconds(self.call_and_wait), 3)

    def errors(self) -> list[float]:
        with np.load(Path(self.folder) / "expected.npz") as expected:
            return relative_errors(self.checked(self.call_and_wait()), expected)

    def measure(self) -> dict[str, float]:
        compiled, args = self.compiled, self.args
        # Otherwise the collector walks the other workloads' traces while we time this one.
        gc.freeze()

        def call_and_wait() -> None:
            jax.block_until_ready(compiled(*args))

        def burst() -> None:
            for _ in range(runs - 1):
                compiled(*args)
            call_and_wait()

        first = seconds(call_and_wait)
        if first > SLOW_CALL:
            runs = 2
        else:
            runs = int(np.clip(0.3 / min(seconds(call_and_wait) for _ in range(5)), 10, 500))
        latency = statistics.median(seconds(call_and_wait) for _ in range(runs))
        return {
            "latency_us": round(1e6 * latency, 1),
            "pipelined_us": round(1e6 * seconds(burst) / runs, 1),
            "temp_mb": round(compiled.memory_analysis().temp_size_in_bytes / 2**20, 1),
        }


def serve(answer_to: Callable[[str, dict[str, Any]], Any]) -> None:
    """Calls it with each request's step and case."""
    # Whatever a library prints must not end up among the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            answer = {"value": answer_to(request["step"], request["case"])}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


def main() -> None:
    cases: dict[str, Case] = {}

    def answer_to(step: str, settings: dict[str, Any]) -> Any:
        case = cases.setdefault(settings["name"], Case(**settings))
        with mode_of(case.name):
            return getattr(case, step)()

    serve(answer_to)


if __name__ == "__main__":
    main()
