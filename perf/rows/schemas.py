"""The row about the schema registry."""

import json
import random
from collections.abc import Iterable, Iterator

import results
from exchange import Conversation, Exchange, converse
from results import LEAT, Figures, Result, Runs
from rig import MIB, Rig
from rows.row import Row, Verdict, at_least, at_most, by_exchange
from usage import Usage

SCHEMAS, CONNECTIONS = 100_000, 32
RATE, CPU = "look-ups/s", "CPU per look-up, µs"
FIRST, LAST = "CPU to register one of the first tenth, µs", "one of the last tenth, µs"


def registration(number: int) -> bytes:
    fields = [{"name": f"field_{n}", "type": ["null", "string"], "default": None} for n in range(8)]
    schema = {"type": "record", "name": f"Event{number}", "fields": fields}
    body = json.dumps({"schema": json.dumps(schema)})
    head = f"POST /subjects/topic-{number}-value/versions HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return f"{head}\r\n{body}".encode()


def asking(requests: Iterable[bytes]) -> Conversation:
    for request in requests:
        reply = yield request
        if not (reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"}")):
            raise RuntimeError(f"the registry answered {reply!r}")


def look_ups() -> Iterator[bytes]:
    while True:
        for schema_id in random.choices(range(1, SCHEMAS + 1), k=256):
            yield b"GET /schemas/ids/%d HTTP/1.1\r\nHost: localhost\r\n\r\n" % schema_id


def measure(rig: Rig) -> Runs:
    with rig.own_leat() as leat:
        tenth, costs = SCHEMAS // 10, []
        for first in range(0, SCHEMAS, tenth):
            requests = map(registration, range(first, first + tenth))
            with Usage(leat.pid) as usage:
                converse(leat.http_address, [asking(requests) for _ in range(CONNECTIONS)])
            costs.append(usage.cpu_seconds / tenth * 1e6)

        def run() -> Figures:
            exchange = Exchange(leat.http_address, [asking(look_ups()) for _ in range(CONNECTIONS)])
            figures = by_exchange(rig, leat, exchange, rig.plan.seconds / 2)
            return {
                RATE: figures.pop(results.RATE),
                CPU: figures.pop(results.CPU_PER_RECORD),
                FIRST: costs[0],
                LAST: costs[-1],
                "resident, MiB": leat.memory_bytes() / MIB,
            } | figures

        return rig.alternate({LEAT: run})


def judge(result: Result) -> Iterator[Verdict]:
    yield at_least("look-ups by id", result.median(LEAT, RATE), 20_000, "/s")
    growth = result.median(LEAT, LAST) / result.median(LEAT, FIRST)
    yield at_most("cost of the last registrations against the first", growth, 1.25)


LOOK_UPS = Row(
    "100,000 schemas of eight fields are registered. Then 32 connections each keep one look-up of "
    "a random id in flight. Kafka has no registry to compare with.",
    measure,
    judge,
)
