"""The row about the schema registry."""

import json
import random
import select
import socket
import time
from collections.abc import Iterator

from brokers import Leat
from results import GENERATOR_BOUND, LEAT, Figures, Result, Runs
from rig import MIB, Rig
from rows.row import Row, Verdict, at_least, at_most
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


def look_ups(seconds: float) -> Iterator[bytes]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for schema_id in random.choices(range(1, SCHEMAS + 1), k=256):
            yield b"GET /schemas/ids/%d HTTP/1.1\r\nHost: localhost\r\n\r\n" % schema_id


def exchange(leat: Leat, requests: Iterator[bytes]) -> int:
    """Keeps one request in flight on each connection, and counts the replies."""
    host, _, port = leat.http_address.rpartition(":")
    opened = (socket.create_connection((host, int(port))) for _ in range(CONNECTIONS))
    links, count = {link.fileno(): link for link in opened}, 0
    with select.epoll() as poller:
        for link in links.values():
            poller.register(link, select.EPOLLIN)
            link.sendall(next(requests))
        while links:
            for descriptor, _ in poller.poll():
                reply = links[descriptor].recv(8192)
                if not (reply.startswith(b"HTTP/1.1 200") and reply.endswith(b"}")):
                    raise RuntimeError(f"the registry answered {reply!r}")
                count += 1
                if request := next(requests, None):
                    links[descriptor].sendall(request)
                else:
                    links.pop(descriptor).close()
    return count


def measure(rig: Rig) -> Runs:
    with rig.own_leat() as leat:
        tenth, costs = SCHEMAS // 10, []
        for first in range(0, SCHEMAS, tenth):
            with Usage(leat.pid) as usage:
                exchange(leat, map(registration, range(first, first + tenth)))
            costs.append(usage.cpu_seconds / tenth * 1e6)

        def run() -> Figures:
            exchange(leat, look_ups(rig.plan.warmup_seconds))
            started, own_cpu = time.monotonic(), time.process_time()
            with Usage(leat.pid) as usage:
                count = exchange(leat, look_ups(rig.plan.seconds))
            seconds = time.monotonic() - started
            return {
                RATE: count / seconds,
                CPU: usage.cpu_seconds / count * 1e6,
                FIRST: costs[0],
                LAST: costs[-1],
                "resident, MiB": leat.memory_bytes("VmRSS") / MIB,
                GENERATOR_BOUND: (time.process_time() - own_cpu) / seconds >= 0.9,
            }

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
