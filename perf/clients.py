"""The client programs that send lines as records and print them again, and how they are timed."""

import os
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from brokers import JVM_PRODUCTION, ROOT, Broker
from contenders import ReleaseLeat, kafka_jars
from lines import Lines, memory_file
from usage import Usage

# `Popen.wait` polls when it has a timeout, which would blur the timing.
TIME_LIMIT = ("timeout", "--foreground", "300")


@dataclass(frozen=True)
class Client:
    """Command lines, given an address and a topic. A consumer is also told how many to expect."""

    produce: Callable[[str, str], list[str]]
    consume: Callable[[str, str, int], list[str]]


KCAT = Client(
    lambda address, topic: ["kcat", "-P", "-b", address, "-t", topic],
    lambda address, topic, count: ["kcat", "-Cq", "-b", address, "-t", topic, "-c", str(count)],
)


def leat_cli(*flags: str, producing: Sequence[str] = ()) -> Client:
    leat = str(ReleaseLeat.binary)
    return Client(
        lambda address, topic: [leat, "produce", topic, "-b", address, *flags, *producing],
        lambda address, topic, _: [leat, "consume", topic, "-b", address, *flags],
    )


def java() -> Client:
    options = [*JVM_PRODUCTION.split(), "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return _driver("java", *options, "-cp", f"{_built('java')}:{kafka_jars()}/*", "Lines")


def franz_go() -> Client:
    return _driver(f"{_built('go')}/driver", "franz-go")


def _built(language: str) -> str:
    return subprocess.check_output([ROOT / "scripts/build-client", language], text=True).strip()


def _driver(*program: str) -> Client:
    return Client(
        lambda address, topic: [*program, "send-lines", address, topic],
        lambda address, topic, count: [*program, "print-lines", address, topic, str(count)],
    )


def send(broker: Broker, command: Sequence[str], lines: Lines) -> Usage:
    lines.file.seek(0)
    with Usage(broker.pid) as usage:
        subprocess.run([*TIME_LIMIT, *command], stdin=lines.file, check=True)
    return usage


class Receiver:
    """Runs consumers, all at once, and checks what each of them prints."""

    def __init__(self, lines: Lines, consumers: int = 1) -> None:
        self._lines = lines
        # Every run writes over the same pages, so that none pays for fresh memory.
        self._outputs = [memory_file() for _ in range(consumers)]
        for output in self._outputs:
            os.posix_fallocate(output.fileno(), 0, lines.bytes)

    def receive(self, broker: Broker, commands: Sequence[Sequence[str]]) -> Usage:
        for output in self._outputs:
            output.seek(0)
        with Usage(broker.pid) as usage:
            consumers = [
                subprocess.Popen([*TIME_LIMIT, *command], stdout=output)
                for command, output in zip(commands, self._outputs, strict=True)
            ]
            statuses = [consumer.wait() for consumer in consumers]
        if any(statuses):
            raise RuntimeError(f"{' '.join(commands[0])} exited with status {max(statuses)}")
        for output in self._outputs:
            output.truncate()
            self._lines.check(output.fileno())
        return usage
