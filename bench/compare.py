"""Times workloads under Reprise and under XLA on the same device, and checks every result.

docs/internals/development.md describes the method.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import report
import sweep
from accuracy import first_fault, tolerances
from contenders import Server, StepError, plugin_environment, reprise_binary, xla_environment
from workloads import LARGE_SETS, SETS, WORKLOADS

GRAPHS = (
    "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL,+CONVOLUTION,+DYNAMIC_SLICE_FUSION "
    "--xla_gpu_graph_min_graph_size=1"
)
# Each set of flags, and the workloads that it can help.
FLAG_SETS = {
    "default": ("", set(WORKLOADS)),
    "graphs": (GRAPHS, set(WORKLOADS)),
    "concurrent": (
        f"{GRAPHS} --xla_gpu_command_buffer_scheduling_mode=CONCURRENT",
        {
            name
            for name, (kind, _) in WORKLOADS.items()
            if kind not in ("throughput", "models", "operations")
        },
    ),
    "unrolled": (
        f"{GRAPHS} --xla_gpu_command_buffer_unroll_loops=true",
        {name for name, (kind, _) in WORKLOADS.items() if kind == "loop"}
        - {"conjugate_gradient", "adaptive_ode"}
        | {"flax_training"},
    ),
}
# With another process's choices, XLA first calls cuDNN while capturing a graph, and that fails.
TUNED_AFRESH = {name for name in WORKLOADS if name.startswith(("resnet", "inception", "mobilenet"))}
# Nobody times the program that gives the expected results.
UNTUNED = "--xla_gpu_autotune_level=0"
START = time.monotonic()


def progress(message: str) -> None:
    sys.stderr.write(f"[{time.monotonic() - START:5.1f} s] {message}\n")


def side_by_side(jobs: int, tasks: Iterable[Callable[[], None]]) -> None:
    with ThreadPoolExecutor(jobs) as pool:
        for future in [pool.submit(task) for task in tasks]:
            future.result()


def describe_setup(options: argparse.Namespace) -> str:
    def output(*command: str) -> str:
        try:
            done = subprocess.run(command, capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            return ""
        return done.stdout.strip()

    machine = f"CPU, {os.cpu_count()} cores"
    if options.device == "cuda":
        card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        query = ["--query-gpu=name,driver_version", "--format=csv,noheader", f"--id={card}"]
        machine = output("nvidia-smi", *query).replace(", ", ", driver ") or "an unknown GPU"
    ours = output(str(reprise_binary()), "--version").removeprefix("reprise ") or "(no version)"
    size = "shrunk" if options.small else "full size"
    return f"{machine}; Reprise {ours}; JAX {version('jax')}; {size}"


class Comparison:
    def __init__(self, options: argparse.Namespace, scratch: Path, names: list[str]) -> None:
        self.options = options
        self.scratch = scratch
        self.names = names
        self.environment = xla_environment(options.device)
        # With a cache folder JAX shares the autotuner's choices; executables are not to be kept.
        shared_tuning = {
            **self.environment,
            "JAX_COMPILATION_CACHE_DIR": str(scratch / "xla"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "1e9",
        }
        chosen = ["default", *options.flags]
        self.xla = {f: Server(FLAG_SETS[f][0], shared_tuning, options.timeout) for f in chosen}
        self.unshared = {
            f: Server(FLAG_SETS[f][0], self.environment, options.timeout)
            for f in chosen
            if f != "default"
        }
        self.figures: dict[str, dict[str, dict[str, Any]]] = {
            name: {flags: {} for flags in self.xla if name in FLAG_SETS[flags][1]}
            for name in self.names
        }
        self.reprise: dict[str, Server] = {}
        self.errors: dict[tuple[str, str], list[float]] = {}

    def label(self, name: str) -> str:
        return f"{name}_f32" if self.options.f32 else name

    def folder(self, name: str) -> Path:
        return (self.options.keep or self.scratch) / self.label(name)

    def case(self, name: str) -> dict[str, Any]:
        sizes = {"small": self.options.small, "f32": self.options.f32}
        return {"name": name, "folder": str(self.folder(name)), **sizes}

    def tunes_afresh(self, flags: str, name: str) -> bool:
        return flags in self.unshared and name in TUNED_AFRESH

    def ask(self, flags: str, name: str, step: str) -> Any:
        """Gives None where these flags are not for this workload, or have failed on it."""
        figures = self.figures[name].get(flags)
        if figures is None or "fault" in figures:
            return None
        servers = self.unshared if self.tunes_afresh(flags, name) else self.xla
        try:
            return servers[flags].ask(step, self.case(name))
        except StepError as error:
            figures["fault"] = str(error)
            progress(f"{name}: XLA {flags}: {error}")
            return None

    def ask_all(self, flags: str, step: str) -> None:
        for name in self.names:
            self.ask(flags, name, step)

    def export(self, name: str) -> None:
        exporter = Server(UNTUNED, self.environment, self.options.timeout)
        try:
            exporter.ask("export", self.case(name))
            progress(f"{name}: exported")
        except StepError as error:
            for figures in self.figures[name].values():
                figures["fault"] = str(error)
            progress(f"{name}: {error}")
        finally:
            exporter.stop()

    def check_xla(self, flags: str) -> None:
        for name in self.names:
            if (errors := self.ask(flags, name, "errors")) is not None:
                self.errors[name, flags] = errors
        progress(f"XLA {flags}: ready")

    def prepare(self) -> None:
        jobs = self.options.jobs
        traces = [partial(self.ask_all, flags, "trace") for flags in self.xla]
        # The throughput class comes last in the list and takes the longest.
        exports = [partial(self.export, name) for name in reversed(self.names)]
        side_by_side(jobs, traces + exports)
        side_by_side(jobs, [partial(self.ask_all, flags, "load") for flags in self.xla])
        # The autotuner times its candidates here, so nothing else may run.
        for name in self.names:
            if (seconds := self.ask("default", name, "compile")) is not None:
                self.figures[name]["default"]["compile_s"] = seconds
                progress(f"{name}: XLA compiled in {seconds:.1f} s")
            for flags in self.unshared:
                if self.tunes_afresh(flags, name):
                    self.ask(flags, name, "compile")
        tuned = self.tuned_entries()
        side_by_side(jobs, [partial(self.check_xla, flags) for flags in self.xla])
        if self.options.device == "cuda":
            later = self.tuned_entries() - tuned
            progress(f"XLA's autotuner saved {tuned} choices with the default flags, {later} later")

    def tuned_entries(self) -> int:
        return sum(path.is_file() for path in (self.scratch / "xla").rglob("*"))

    def reprise_server(self, name: str) -> Server:
        """A process for this workload alone, whose caches start empty."""
        if name not in self.reprise:
            environment = plugin_environment(
                self.options.device, tempfile.mkdtemp(dir=self.scratch)
            )
            if WORKLOADS[name][0] == "science" and self.options.device == "host":
                environment["REPRISE_PLATFORM"] = "gpu"  # MJX knows no name of a host device.
            self.reprise[name] = Server("", environment, self.options.timeout)
        return self.reprise[name]

    def compile_ahead(self) -> None:
        """A failure shows again when the workload is measured."""
        for name in self.names:
            with contextlib.suppress(StepError):
                self.reprise_server(name).ask("compile", self.case(name))

    def measure_reprise(self, name: str, allowed: list[float]) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        server = self.reprise_server(name)
        try:
            figures["compile_s"] = server.ask("compile", self.case(name))
            fault = first_fault(server.ask("errors", self.case(name)), allowed)
            figures.update(server.ask("measure", self.case(name)))
            if self.options.warm:
                server.stop()
                figures["warm_s"] = server.ask("compile", self.case(name))
        except StepError as error:
            fault = str(error)
        finally:
            server.stop()
        return {**figures, "fault": fault} if fault else figures

    def measure(self, name: str) -> report.Row:
        xla = self.figures[name]
        row = {"name": self.label(name), "class": WORKLOADS[name][0], "xla": xla}
        if "fault" in xla["default"]:
            for figures in xla.values():
                figures.setdefault("fault", "not run")
            return {**row, "reprise": {"fault": "not run: its tolerances need XLA's results"}}
        allowed = tolerances(self.errors[name, "default"])
        (self.folder(name) / "l2").write_text(" ".join(map(str, allowed)) + "\n")
        for flags, figures in xla.items():
            figures.update(self.ask(flags, name, "measure") or {})
            if "fault" not in figures and (fault := first_fault(self.errors[name, flags], allowed)):
                figures["fault"] = fault
        return {**row, "reprise": self.measure_reprise(name, allowed)}

    def stop(self) -> None:
        for server in [*self.xla.values(), *self.unshared.values(), *self.reprise.values()]:
            server.stop()


def rounds(options: argparse.Namespace) -> list[list[list[str]]]:
    """The workloads of each comparison, for the comparisons that get ready side by side."""
    names = options.names
    if not options.together:
        large = [name for name in names if WORKLOADS[name][0] in LARGE_SETS]
        # Those would not all fit the GPU's memory at once.
        groups = [[name for name in names if name not in large], *([name] for name in large)]
        return [[group] for group in groups if group]
    starts = range(0, len(names), options.together)
    return [[[name] for name in names[first : first + options.together]] for first in starts]


def run(options: argparse.Namespace, scratch: Path) -> Iterator[report.Row]:
    setup = describe_setup(options)
    progress(setup)
    for groups in rounds(options):
        with contextlib.ExitStack() as stack:
            comparisons = []
            for names in groups:
                folder = stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))
                comparisons.append(Comparison(options, Path(folder), names))
                stack.callback(comparisons[-1].stop)
            if options.together:
                tasks = [task for one in comparisons for task in (one.prepare, one.compile_ahead)]
                side_by_side(len(tasks), tasks)
            else:
                comparisons[0].prepare()
            for comparison in comparisons:
                for name in comparison.names:
                    yield {**comparison.measure(name), "setup": setup}


def record(row: report.Row, options: argparse.Namespace) -> report.Row:
    if options.together:
        for figures in (row["reprise"], *row["xla"].values()):
            figures.pop("compile_s", None)
    progress(" | ".join(report.cells(row)[:-1] + (report.faults(row) or ["right"])))
    append_to(options.json, row)
    return row


def append_to(path: Path | None, row: dict[str, Any]) -> None:
    if path:
        with path.open("a") as file:
            print(json.dumps(row), file=file)


def run_sweep(options: argparse.Namespace, scratch: Path) -> int:
    def bench(number: int) -> sweep.Bench:
        server = partial(Server, timeout=options.timeout, script="sweep_server.py")
        # The other flags are for loops.
        chosen = [f for f in ("default", "graphs") if f == "default" or f in options.flags]
        xla = {
            flags: server(FLAG_SETS[flags][0], xla_environment(options.device)) for flags in chosen
        }
        ours = server("", plugin_environment(options.device, str(scratch / "cache")))
        return sweep.Bench(xla, ours, scratch / f"expected{number}.npy", options.keep)

    def note(row: sweep.Row) -> None:
        progress(" | ".join(sweep.cells(row) + report.faults(row)))
        append_to(options.json, row)

    benches = [bench(number) for number in range(options.together or max(options.jobs // 2, 1))]
    rows = sweep.run(
        benches, range(options.seed, options.seed + options.sweep), options.small, note
    )
    print(f"{describe_setup(options)}\n\n{sweep.markdown(rows)}")
    return (
        1
        if any("fault" in row["reprise"] and "fault" not in row["xla"]["default"] for row in rows)
        else 0
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        default=["standard"],
        help=f"a workload, or a set: {' '.join(SETS)}",
    )
    add("--device", choices=["cuda", "host"], default="cuda")
    add("--small", action="store_true", help="shrink the workloads for a CPU")
    add("--f32", action="store_true", help="run in f32 at the highest precision: a tight check")
    add(
        "--flags",
        type=lambda text: text.split(","),
        default=",".join(FLAG_SETS),
        help="XLA's sets of flags, among %(default)s; default always runs",
    )
    add("--json", type=Path, metavar="FILE", help="append a line per workload, for report.py")
    add("--chart", type=Path, metavar="FILE", help="draw the ratios to best XLA, as SVG")
    add("--warm", action="store_true", help="also time a compile with Reprise's caches filled")
    add("--keep", type=Path, metavar="FOLDER", help="leave the exported cases here")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="processes that prepare")
    add(
        "--together",
        type=int,
        default=0,
        metavar="N",
        help="compile N workloads at once: quick, but it disturbs the tuners",
    )
    add(
        "--sweep",
        type=int,
        nargs="?",
        const=100,
        metavar="N",
        help="instead of workloads, run N random programs (default: %(const)s)",
    )
    add("--seed", type=int, default=0, help="of the sweep's first program")
    add("--timeout", type=float, default=120, help="seconds for one step (default: %(default)s)")
    options = parser.parse_intermixed_args()
    options.names = list(
        dict.fromkeys(one for name in options.names for one in SETS.get(name, [name]))
    )
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload {min(unknown)}; there are: {' '.join(WORKLOADS)}")
    if unknown := set(options.flags) - set(FLAG_SETS):
        parser.error(f"no set of flags {min(unknown)}; there are: {' '.join(FLAG_SETS)}")
    if options.jobs < 1 or options.timeout <= 0 or options.together < 0:
        parser.error("--jobs, --timeout and --together must be positive")
    if options.sweep is not None and (options.sweep < 1 or options.seed < 0):
        parser.error("--sweep must be positive, and --seed not negative")
    for flag, path in [("--json", options.json), ("--chart", options.chart)]:
        if path and not path.parent.is_dir():
            parser.error(f"no folder {path.parent} for {flag}")
    for needed in (reprise_binary(), reprise_binary().with_name("libreprise_pjrt.so")):
        if not needed.is_file():
            parser.error(f"no {needed}: run ./dev bench, or set REPRISE_BIN")
    if options.device == "cuda" and not shutil.which("nvidia-smi"):
        parser.error("no NVIDIA GPU found; on a CPU use --small --device host")
    return options


def main() -> int:
    options = parse_options()
    # Leave by an exception, so that gigabytes of files do not stay behind in memory.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    memory = Path("/dev/shm")
    roomy = memory.is_dir() and shutil.disk_usage(memory).free > 12 << 30
    with tempfile.TemporaryDirectory(prefix="reprise-", dir=memory if roomy else None) as scratch:
        if options.sweep:
            return run_sweep(options, Path(scratch))
        rows = [record(row, options) for row in run(options, Path(scratch))]
    print(report.markdown(rows))
    if options.chart:
        options.chart.write_text(report.picture(rows))
    return 1 if any(map(report.faults, rows)) else 0


if __name__ == "__main__":
    sys.exit(main())
