"""What a row is, and the figures and kinds of target that rows have in common."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import results
from brokers import Broker
from exchange import Exchange
from results import KAFKA, LEAT, NATIVE, Figures, Result, Runs
from rig import MIB, Rig, Run
from usage import BUSY_SHARE, Usage


@dataclass(frozen=True)
class Verdict:
    target: str
    measured: str
    met: bool
    tie: bool = False


@dataclass(frozen=True)
class Row:
    shape: str
    measure: Callable[[Rig], Runs]
    judge: Callable[[Result], Iterator[Verdict]]
    # The figure that stands for speed in the chart, where a column has it. Otherwise the first.
    charted: str = ""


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
    if not result.generator_bound(column):
        return by_rate
    measured = f"{by_cpu.measured} by CPU; {by_rate.measured} by rate, limited by the generator"
    return Verdict(by_cpu.target, measured, by_cpu.met)


def no_slower(result: Result) -> Iterator[Verdict]:
    for case, (leat, kafka) in result.cases().items():
        yield faster(result, leat, kafka, 1, case and f"{case}, against Kafka")


def or_tie(
    verdict: Verdict, result: Result, figure: str, columns: tuple[str, str] = (NATIVE, LEAT)
) -> Verdict:
    """For the native protocol's "never slower": a miss is a tie if the two ranges overlap."""
    one, other = (result.runs[column][figure] for column in columns)
    return replace(
        verdict, tie=not verdict.met and min(one) <= max(other) and min(other) <= max(one)
    )


def native_keeps_up(result: Result) -> Verdict:
    verdict = faster(result, NATIVE, LEAT, 1, "native rate against Kafka's protocol")
    judged = results.CPU_PER_RECORD if result.generator_bound(NATIVE) else results.RATE
    return or_tie(verdict, result, judged)


def within_budget(result: Result, column: str = LEAT) -> Verdict:
    share = 100 * max(result.runs[column][results.RESIDENT_SHARE])
    return at_most("peak memory, of budget + 10% + 32 MiB,", share, 100, "%")


def each(columns: Iterable[str], run: Callable[[str], Figures]) -> dict[str, Callable[[], Figures]]:
    return {who: partial(run, who) for who in columns}


def beside_kafka(rig: Rig, run: Callable[[str], Mapping[str, Figures]], repeats: int = 0) -> Runs:
    """Accustoms Kafka to a run, and then alternates the brokers. A run gives figures by case."""
    rig.accustom_kafka(lambda: sum(each[results.broker_cpu(each)] for each in run(KAFKA).values()))
    runs: Runs = {}
    for who in rig.turns((LEAT, KAFKA), repeats):
        for case, figures in run(who).items():
            results.note(runs, f"{who}, {case}" if case else who, figures)
    return runs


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


def by_count(count: int, *parts: Usage) -> Figures:
    """The figures of a load other than `leat bench`, which handled that many records."""
    seconds = sum(part.seconds for part in parts)
    return {
        results.RATE: count / seconds,
        results.CPU_PER_RECORD: sum(part.cpu_seconds for part in parts) / count * 1e6,
        results.GENERATOR_BOUND: sum(part.load_cpu_seconds for part in parts) / seconds
        >= BUSY_SHARE,
    }


def by_exchange(rig: Rig, broker: Broker, exchange: Exchange, seconds: float) -> Figures:
    """A record here is a request."""
    with exchange:
        exchange.run(rig.plan.warmup_seconds)
        with Usage(broker.pid) as usage:
            replies = exchange.run(seconds)
    return by_count(replies, usage)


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
