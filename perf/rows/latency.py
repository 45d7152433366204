"""The rows that measure latency."""

import json
from collections.abc import Iterator

import results
from ceilings import ECHO, WRITE_LATENCY
from results import (
    END_P99,
    END_P999,
    KAFKA,
    LEAT,
    MACHINE,
    NATIVE,
    PRODUCE_P50,
    PRODUCE_P99,
    RATE,
    SYNC,
    Figures,
    Result,
    Runs,
)
from rig import Rig, settle, timing
from rows.row import Row, Verdict, at_most, by_latency, each, or_tie
from rows.throughput import EVERYONE, KEYED

DELETING, UNDISTURBED = "Leat, deleting", "Leat, steady"
DELETED = "share of records deleted by the end"
ADAPTIVE = "adaptive"
UNDISTURBED_SECONDS_MAX = 120


def measure_ping(rig: Rig) -> Runs:
    def run(who: str) -> Figures:
        return by_latency(rig.bench(who, "ping", seconds=rig.plan.seconds / 2))

    rig.warm_kafka("small")
    return rig.alternate(each(EVERYONE, run)) | rig.ceilings(ECHO, WRITE_LATENCY)


def judge_ping(result: Result) -> Iterator[Verdict]:
    floor = result.median(MACHINE, ECHO) + result.median(MACHINE, WRITE_LATENCY)
    p50 = result.median(LEAT, PRODUCE_P50)
    yield at_most("p50 against an echo plus a durable write", p50 / floor, 1.3)
    yield at_most("p99 against Kafka, sync", result.ratio(PRODUCE_P99, LEAT, SYNC), 0.5)
    native = at_most(
        "native p50 against Kafka's protocol", result.ratio(PRODUCE_P50, NATIVE, LEAT), 1
    )
    yield or_tie(native, result, PRODUCE_P50)


PING = Row("One 100 B record in flight.", measure_ping, judge_ping, charted=PRODUCE_P50)


def steady_rate(rig: Rig) -> int:
    """Half of Kafka's rate in the saved keyed row, which is measured now if there is none."""
    keyed = Result.load(rig.results_dir, "keyed")
    if keyed is None:
        keyed = rig.measure("keyed", KEYED.measure)
        keyed.save(rig.results_dir)
    return round(keyed.median(KAFKA, RATE) / 2)


def measure_steady(rig: Rig) -> Runs:
    rate = steady_rate(rig)
    rig.warm_kafka("keyed")
    # Smaller requests take paths that the flat-out runs left cold.
    rig.bench(KAFKA, "steady", "--rate", rate, seconds=rig.plan.jit_seconds / 4)
    return rig.alternate(
        each(
            (LEAT, NATIVE, KAFKA), lambda who: by_latency(rig.bench(who, "steady", "--rate", rate))
        )
    )


def judge_steady(result: Result) -> Iterator[Verdict]:
    # The latency of a broker that falls behind depends on the run's length, and voids the ratios.
    behind = sum(sum(figures[results.FELL_BEHIND]) for figures in result.runs.values())
    yield at_most(results.FELL_BEHIND, behind, 0, "")
    yield at_most("end-to-end p99 against Kafka", result.ratio(END_P99, LEAT, KAFKA), 0.5)
    yield at_most("end-to-end p99.9 against Kafka", result.ratio(END_P999, LEAT, KAFKA), 0.5)
    native = at_most("native p99 against Kafka's protocol", result.ratio(END_P99, NATIVE, LEAT), 1)
    yield or_tie(native, result, END_P99)


STEADY = Row(
    "keyed, open-loop, at half of Kafka's rate there.",
    measure_steady,
    judge_steady,
    charted=END_P99,
)


def measure_retention(rig: Rig) -> Runs:
    rate, seconds = steady_rate(rig), rig.plan.retention_seconds
    age_ms = round(min(seconds / 4, 30) * 1000)
    ages = [f"--topic-config={key}.ms={age_ms}" for key in ("segment", "retention")]

    def deleting() -> Figures:
        with rig.topic(LEAT) as topic:
            run = rig.bench(LEAT, "retention", "--rate", rate, *ages, seconds=seconds, topic=topic)
            described = json.loads(rig.leat(rig.broker(LEAT), "topic", "describe", topic, "--json"))
        deleted = sum(partition["start_offset"] for partition in described["partitions"])
        if deleted == 0:
            raise RuntimeError("retention deleted nothing: raise --retention-seconds")
        return by_latency(run) | {DELETED: deleted / run.result["checked_records"]}

    def undisturbed() -> Figures:
        # A shorter run would meet fewer checkpoints. Nothing is deleted, so the disk sets a limit.
        length = min(seconds, UNDISTURBED_SECONDS_MAX)
        return by_latency(rig.bench(LEAT, "steady", "--rate", rate, seconds=length))

    return rig.alternate({DELETING: deleting, UNDISTURBED: undisturbed})


def judge_retention(result: Result) -> Iterator[Verdict]:
    ratio = result.ratio(END_P99, DELETING, UNDISTURBED)
    yield at_most("end-to-end p99 against steady", ratio, 1.2)


RETENTION = Row(
    "steady, with every partition rolling and deleting segments throughout. The run that deletes "
    f"nothing is as long, up to {UNDISTURBED_SECONDS_MAX} s.",
    measure_retention,
    judge_retention,
)


def measure_sweep(rig: Rig) -> Runs:
    out, seconds = rig.directory / "sweep", min(rig.plan.seconds / 4, 5)
    words = ["--protocol=native", "--record-size=100", "--lingers=0s,1ms", "--json", f"--out={out}"]
    runs: Runs = {}
    same_rates: list[str] = []
    for _ in range(rig.plan.repeats):
        flags = (*words, *timing(seconds, seconds / 3), *same_rates)
        points = json.loads(rig.leat(rig.broker(NATIVE), "bench", "sweep", *flags))["points"]
        settle(rig.broker(NATIVE))
        rates = sorted({point["rate"] for point in points})
        same_rates = same_rates or [f"--rates={','.join(map(str, rates))}"]
        for point in filter(lambda point: point["sustained"], points):
            results.add(
                runs, point["setting"], {f"p99 at {point['rate']:,}/s, ms": point["p99_ms"]}
            )
    (rig.results_dir / "trade-off.svg").write_bytes((out / "trade-off.svg").read_bytes())
    return {
        setting: {rate: p99s for rate, p99s in figures.items() if 2 * len(p99s) > rig.plan.repeats}
        for setting, figures in runs.items()
    }


def judge_sweep(result: Result) -> Iterator[Verdict]:
    fixed = {setting: figures for setting, figures in result.runs.items() if setting != ADAPTIVE}
    for rate in dict.fromkeys(rate for figures in fixed.values() for rate in figures):
        best = min(result.median(setting, rate) for setting in fixed if rate in fixed[setting])
        sustained = rate in result.runs.get(ADAPTIVE, {})
        what = f"adaptive {rate.removesuffix(', ms')} against the best fixed setting"
        verdict = at_most(what, result.median(ADAPTIVE, rate) / best if sustained else 0, 1.2)
        yield verdict if sustained else Verdict(verdict.target, "fell behind", False)


SWEEP = Row(
    "`leat bench sweep` over the native protocol: 100 B, 16 partitions, a producer and a "
    "consumer, end-to-end latency. A blank is a rate that most repeats did not sustain. The chart "
    "is of the last repeat.",
    measure_sweep,
    judge_sweep,
)
