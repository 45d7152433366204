"""Several brokers of brokers.py as one cluster, for tests and benchmarks."""

import random
from collections.abc import Iterable, Mapping
from typing import Self

from brokers import Broker, Kafka, Leat

# Every member has an address of its own, so they can all use one port.
PEER_PORT = 19093


def private_subnet() -> str:
    """A part of loopback for one cluster, so that nobody takes the port of a stopped member."""
    return f"127.{random.SystemRandom().randrange(1, 255)}.{random.SystemRandom().randrange(256)}"


def peer_address(broker: Broker) -> str:
    return f"{broker.host}:{PEER_PORT}"


def enlist_leat(leat: Leat, node: int, seeds: Iterable[Broker]) -> None:
    leat.settings |= {"node-id": node, "peer-listen": peer_address(leat)}
    if addresses := ",".join(map(peer_address, seeds)):
        leat.settings["seeds"] = addresses


def enlist_kafka(kafka: Kafka, node: int, controller: Broker) -> None:
    """`controller` is node 1, and the only one: it never has to be elected again."""
    listeners = f"PLAINTEXT://{kafka.address}"
    if kafka is controller:
        listeners += f",CONTROLLER://{peer_address(kafka)}"
    kafka.settings |= {
        "node.id": node,
        "process.roles": "broker,controller" if kafka is controller else "broker",
        "controller.quorum.voters": f"1@{peer_address(controller)}",
        "listeners": listeners,
    }


class Members:
    """Brokers by node id. A `with` block starts them all, and kills them at its end."""

    def __init__(self, brokers: Mapping[int, Broker]) -> None:
        self.brokers = dict(brokers)

    def __getitem__(self, node: int) -> Broker:
        return self.brokers[node]

    @property
    def address(self) -> str:
        return ",".join(broker.address for broker in self.brokers.values())

    @property
    def pids(self) -> list[int]:
        return [broker.pid for broker in self.brokers.values()]

    def log(self) -> str:
        return "".join(f"-- {node}\n{broker.log()}" for node, broker in self.brokers.items())

    def start(self, *nodes: int) -> Self:
        """Starts these, or all, side by side, since one may wait for another."""
        for node in nodes or self.brokers:
            self[node].launch()
        for node in nodes or self.brokers:
            self[node].await_ready()
        return self

    def kill(self, *nodes: int) -> None:
        """kill -9 of these, or of all."""
        for node in nodes or self.brokers:
            self[node].kill()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.kill()
