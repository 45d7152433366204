"""What a row is, and the figures and kinds of target that rows have in common."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import results
from brokers import Broker
from results import LEAT, Figures, Result, Runs
from rig import MIB, Rig, Run


@dataclass(frozen=True)
class Verdict:
    target: str
    measured: str
    met: bool


@dataclass(frozen=True)
class Row:
    shape: str
    measure: Callable[[Rig], Runs]
    judge: Callable[[Result], Iterator[Verdict]]


def number(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def at_least(what: str, value: float, bound: float, unit: str = "×") -> Verdict:
    return Verdict(f"{what} ≥ {number(bound)}{unit}", number(value) + unit, value >= bound)


def at_most(what: str, value: float, bound: float, unit: str = "×") -> Verdict:
    return Verdict(f"{what} ≤ {number(bound)}{unit}", number(value) + unit, value <= bound)


def faster(result: Result, column: str, than: str, bound: float, what: str = "") -> Verdict:
    """Judges by rate, or by the broker's CPU per record where the generator held `column` back."""
    what = what or f"rate against {than}"
    by_rate = at_least(what, result.ratio(results.RATE, column, than), bound)
    by_cpu = at_least(what, result.ratio(results.CPU_PER_RECORD, than, column), bound)
    if result.median(column, results.GENERATOR_BOUND) < 0.5:
        return by_rate
    measured = f"{by_cpu.measured} by CPU; {by_rate.measured} by rate, limited by the generator"
    return Verdict(by_cpu.target, measured, by_cpu.met)


def native_keeps_up(result: Result) -> Verdict:
    return faster(result, results.NATIVE, LEAT, 1, "native rate against Kafka's protocol")


def within_budget(result: Result, column: str = LEAT) -> Verdict:
    share = 100 * max(result.runs[column][results.RESIDENT_SHARE])
    return at_most("peak memory, of budget + 10% + 32 MiB,", share, 100, "%")


def each(columns: Iterable[str], run: Callable[[str], Figures]) -> dict[str, Callable[[], Figures]]:
    return {who: partial(run, who) for who in columns}


def resident_share(leat: Broker) -> Figures:
    budget_mib = int(str(leat.settings["memory"]).removesuffix("MiB"))
    return {results.RESIDENT_SHARE: leat.memory_bytes("VmHWM") / MIB / (budget_mib * 1.1 + 32)}


def generator(run: Run) -> Figures:
    return {results.GENERATOR_BOUND: run.result["generator"]["bottleneck"]}


def by_record(run: Run) -> Figures:
    flow, consumed = run.flow(), run.result["consumed"]
    return {
        results.RATE: flow["records_per_second"],
        # Flat out, consumers can fall behind, and then the rate leaves out some of the work.
        **({"consumed, records/s": consumed["records_per_second"]} if consumed else {}),
        results.CPU_PER_RECORD: run.cpu_seconds() / flow["records"] * 1e6,
        "records a batch": flow["records_per_batch"],
        **({} if run.journal_laps is None else {"laps of the journal": run.journal_laps}),
        **generator(run),
    }


def by_byte(run: Run, cpu_seconds: float) -> Figures:
    bandwidth = run.flow()["bytes_per_second"]
    return {
        results.BANDWIDTH: bandwidth / 1e6,
        results.CPU_PER_GB: cpu_seconds / (bandwidth * run.result["seconds"] / 1e9),
        **generator(run),
    }


def by_latency(run: Run) -> Figures:
    produce, end_to_end = run.result["produce"], run.result["end_to_end"]
    figures = {
        results.RATE: run.flow()["records_per_second"],
        results.PRODUCE_P50: produce["p50_ms"],
        results.PRODUCE_P99: produce["p99_ms"],
    }
    if end_to_end:
        figures[results.END_P50] = end_to_end["p50_ms"]
        figures[results.END_P99] = end_to_end["p99_ms"]
        figures[results.END_P999] = end_to_end["p999_ms"]
    figures[results.CPU_PER_RECORD] = run.cpu_seconds() / run.flow()["records"] * 1e6
    if run.result["sustained"] is not None:
        figures[results.FELL_BEHIND] = not run.result["sustained"]
    return figures | generator(run)
