"""Times random programs beside XLA and against the device's limits, and lists the worst."""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import report
from accuracy import first_fault, tolerances
from contenders import Server, StepError

# seed, program, floor_us, and figures under "reprise" and "xla" as in a report.Row.
Row = dict[str, Any]

COLUMNS = ["seed", "program", "Reprise µs", "best XLA µs", "vs best", "floor µs", "temporaries MiB"]
WORST = 25
# The programs that a bench holds, on average, with their arguments, until they are timed.
PROGRAMS_A_ROUND = 25


class Bench:
    """A process for each contender, all on one program at a time."""

    def __init__(
        self, xla: dict[str, Server], reprise: Server, expected: Path, keep: Path | None
    ) -> None:
        self.xla, self.reprise, self.expected, self.keep = xla, reprise, expected, keep

    def contenders(self, row: Row) -> Iterator[tuple[Server, dict[str, Any]]]:
        for flags, server in self.xla.items():
            yield server, row["xla"][flags]
        yield self.reprise, row["reprise"]

    def prepare(self, seed: int, small: bool) -> Row:
        row: Row = {"seed": seed, "xla": {flags: {} for flags in self.xla}, "reprise": {}}
        first = row["xla"]["default"]
        case = {"seed": seed, "small": small, "expected": str(self.expected)}
        for server, figures in self.contenders(row):
            if "fault" in first:
                figures["fault"] = "not run: its tolerance needs XLA's result"
                continue
            try:
                figures.update(server.ask("prepare", {**case, "is_first": figures is first}))
            except StepError as error:
                figures["fault"] = str(error)
                continue
            if fault := first_fault([figures["error"]], tolerances([first["peer_error"]])):
                figures["fault"] = fault
        if self.keep and "program" in first and report.faults(row):
            self.xla["default"].ask(
                "export", {"seed": seed, "small": small, "folder": str(self.keep)}
            )
        return row | {key: first.pop(key, None) for key in ("program", "dtype", "bytes", "flops")}

    def time(self, row: Row, small: bool) -> None:
        for server, figures in self.contenders(row):
            try:
                if "fault" not in figures:
                    figures["pipelined_us"] = server.ask(
                        "time", {"seed": row["seed"], "small": small}
                    )
            except StepError as error:
                figures["fault"] = str(error)

    def ceilings(self, small: bool) -> dict[str, float]:
        return dict(self.xla["default"].ask("ceilings", {"small": small}))

    def stop(self) -> None:
        for server in [*self.xla.values(), self.reprise]:
            server.stop()


def floor_us(row: Row, ceilings: Mapping[str, float]) -> float | None:
    """To move each argument and the result once, or to do its arithmetic as a matmul would."""
    if row["program"] is None:
        return None
    rate = ceilings.get(row["dtype"], ceilings["bfloat16"])
    return max(row["bytes"] / ceilings["bytes"], row["flops"] / rate)


def run(
    benches: Sequence[Bench], seeds: Sequence[int], small: bool, record: Callable[[Row], None]
) -> list[Row]:
    """The benches compile side by side, and are then timed one at a time."""
    rows = []

    def work(bench: Bench, waiting: Iterator[int]) -> list[tuple[Bench, Row]]:
        if bench is benches[0]:
            # This compiles their programs. The others disturb the figures.
            bench.ceilings(small)
        return [(bench, bench.prepare(seed, small)) for seed in waiting]

    try:
        with ThreadPoolExecutor(len(benches)) as pool:
            for start in range(0, len(seeds), size := PROGRAMS_A_ROUND * len(benches)):
                waiting = list(seeds[start : start + size])
                try:
                    work_of_each = pool.map(work, benches, [iter(waiting)] * len(benches))
                    ready = [pair for pairs in work_of_each for pair in pairs]
                finally:
                    # After an interrupt, the workers take no further program.
                    waiting.clear()
                ceilings = benches[0].ceilings(small)
                for bench, row in sorted(ready, key=lambda pair: pair[1]["seed"]):
                    bench.time(row, small)
                    rows.append(row | {"floor_us": floor_us(row, ceilings)})
                    record(rows[-1])
    finally:
        for bench in benches:
            bench.stop()
    return rows


def gain(row: Row) -> float | None:
    return report.ratio(row, report.best_flags(row))


def cells(row: Row) -> list[str]:
    ours, best = row["reprise"], row["xla"].get(report.best_flags(row), {})
    return [
        str(row["seed"]),
        row["program"] or "-",
        *(report.microseconds(figures.get("pipelined_us")) for figures in (ours, best)),
        report.number(gain(row), 2),
        report.microseconds(row["floor_us"]),
        " / ".join(report.number(figures.get("temp_mb"), 1) for figures in (ours, best)),
    ]


def markdown(rows: Sequence[Row]) -> str:
    timed = [row for row in rows if gain(row) is not None]
    gains = [one for row in timed if (one := gain(row))]
    parts = [f"{len(timed)} of {len(rows)} programs were right under both, and timed."]
    if timed:
        parts += [
            f"Against best XLA: geometric mean {statistics.geometric_mean(gains):.2f}, "
            f"median {statistics.median(gains):.2f}, worst {min(gains):.2f}; "
            f"{sum(one >= 0.9 for one in gains) / len(gains):.1%} are at 0.9 or better, "
            f"and {sum(one < 0.5 for one in gains)} below 0.5."
        ]
        orders: dict[str, Callable[[Row], float]] = {
            "The slowest beside XLA:": lambda row: gain(row) or math.inf,
            "The most time above the floor:": lambda row: (
                row["floor_us"] - row["reprise"]["pipelined_us"]
            ),
        }
        for title, order in orders.items():
            parts += [
                title,
                report.table(COLUMNS, [cells(row) for row in sorted(timed, key=order)[:WORST]]),
            ]
    parts += [
        f"Seed {row['seed']}, {row['program']}: {'; '.join(faults)}"
        for row in rows
        if (faults := report.faults(row))
    ]
    return "\n\n".join(parts)
