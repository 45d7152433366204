"""The rows that compare client programs, each with its default settings."""

from collections.abc import Iterator
from functools import partial

import clients
import lines
from clients import Client, Receiver
from results import LEAT, RATE, Figures, Result, Runs
from rig import Rig
from rows.row import Row, Verdict, at_least, beside_kafka, by_count, no_slower
from usage import Usage

STAGES = ("produce", "consume")


class RoundTrip:
    """Has a client send lines to a new topic and print them again, and checks what it prints."""

    def __init__(
        self, rig: Rig, source: Iterator[bytes], share: float, partitions: int = 8
    ) -> None:
        """`share` is the input's size, as a share of a bulk run's."""
        self._rig, self._partitions = rig, partitions
        self._lines = lines.Lines(source, rig.plan.bulk_gb * 1e9 * share)
        self._receiver = Receiver(self._lines)

    def by_stage(self, case: str, client: Client, who: str) -> dict[str, Figures]:
        stages = zip(STAGES, self._run(client, who), strict=True)
        return {f"{case} {stage}": by_count(self._lines.count, usage) for stage, usage in stages}

    def in_all(self, case: str, client: Client, who: str) -> dict[str, Figures]:
        return {case: by_count(self._lines.count, *self._run(client, who))}

    def _run(self, client: Client, who: str) -> tuple[Usage, Usage]:
        broker = self._rig.broker(who)
        with self._rig.ready_topic(who, self._partitions) as topic:
            sending = clients.send(broker, client.produce(broker.address, topic), self._lines)
            consumer = client.consume(broker.address, topic, self._lines.count)
            return sending, self._receiver.receive(broker, [consumer])


def measure_clients(rig: Rig) -> Runs:
    trip, runs = RoundTrip(rig, lines.events(), 1 / 30), Runs()
    libraries = {"Java": clients.java(), "librdkafka": clients.KCAT, "franz-go": clients.franz_go()}
    for name, client in libraries.items():
        runs |= beside_kafka(rig, partial(trip.by_stage, name, client))
    return runs


CLIENTS = Row(
    "Each library, with its default settings, sends JSON records of about 200 B to 8 partitions "
    "and then reads them, without a group. librdkafka is driven by kcat. The time includes the "
    "program's start.",
    measure_clients,
    no_slower,
)


def measure_cli(rig: Rig) -> Runs:
    trip, runs = RoundTrip(rig, lines.noise(1024), 1 / 3), Runs()
    for name, client in (("leat", clients.leat_cli()), ("kcat", clients.KCAT)):
        runs |= beside_kafka(rig, partial(trip.by_stage, name, client))
    return runs


def judge_cli(result: Result) -> Iterator[Verdict]:
    yield from no_slower(result)
    for stage in STAGES:
        kcat = max(result.median(column, RATE) for column in result.cases()[f"kcat {stage}"])
        ratio = result.median(f"{LEAT}, leat {stage}", RATE) / kcat
        yield at_least(f"leat {stage}, against kcat on either broker", ratio, 1)


CLI = Row(
    "`leat produce` and `leat consume` beside kcat, on a gigabyte or more of 1 KiB lines in 8 "
    "partitions. `leat` speaks its native protocol to Leat, as it does by default.",
    measure_cli,
    judge_cli,
)
