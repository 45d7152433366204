"""Runs a cluster under faults, and checks all that its clients saw. See docs/testing.md."""

import argparse
import contextlib
import itertools
import logging
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from brokers import ROOT, Leat
from support.calls import MIB
from support.cluster import Cluster
from support.history import summary
from support.traffic import Traffic
from support.transaction_traffic import TransactionTraffic

from .endurance import Churn
from .flatness import staying_flat
from .nemesis import (
    COMMIT_FAULTS,
    DISK_FAULTS,
    FAULTS,
    NETWORK_FAULTS,
    PROCESS_FAULTS,
    SPARING_FAULTS,
    Nemesis,
)
from .network import SUBNET, Network

PARTITIONS = 6
FIRST_PARTITION_LOG = 1024
AUDIT_SECONDS = 120
# An audit reads everything so far, so in a long run they come further apart.
AUDITS_MAX = 6
# From well below the two seconds of silence that make a peer count as dead, to well above.
FAULT_SECONDS = (0.3, 6)
BRIEF_FAULT_SECONDS = (2.5, 3.5)

say = logging.getLogger("faults").info


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    known = (*FAULTS, *COMMIT_FAULTS, "forget")
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=", ".join(known))
    parser.add_argument("--transactions", action="store_true", help="write and read in them")
    parser.add_argument("--minutes", type=float, help="go on this long (default: each fault once)")
    parser.add_argument("--endure", action="store_true", help="add churn, and watch for leaks")
    parser.add_argument("--brokers", type=int, choices=(3, 5), default=3)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="picks faults")
    arguments = parser.parse_args()
    if unknown := set(arguments.faults) - set(known):
        parser.error(f"no such fault: {', '.join(sorted(unknown))}")
    if set(arguments.faults) & set(COMMIT_FAULTS) and not arguments.transactions:
        parser.error("a fault that strikes during a commit needs --transactions")
    if arguments.endure:
        if arguments.faults or (arguments.minutes or 0) < 6:
            parser.error("--endure picks its own faults, and needs --minutes 6 or more")
        arguments.faults = SPARING_FAULTS
    elif not arguments.faults:
        arguments.faults = FAULTS + COMMIT_FAULTS if arguments.transactions else FAULTS
    return arguments


def rounds(faults, minutes, rng):
    """Yields the faults to have at once, and for how long."""
    if minutes is None:
        yield from (([fault], rng.uniform(*BRIEF_FAULT_SECONDS)) for fault in faults)
        return
    deadline = time.monotonic() + minutes * 60
    network_faults = [fault for fault in faults if fault in NETWORK_FAULTS]
    while time.monotonic() < deadline:
        chosen = [rng.choice(faults)]
        if chosen[0] in PROCESS_FAULTS and network_faults and rng.random() < 0.5:
            chosen.append(rng.choice(network_faults))
        yield chosen, rng.uniform(*FAULT_SECONDS)


def new_cluster(directory, network):
    secret, hosts = directory / "secret", itertools.count(1)
    secret.write_text(random.randbytes(32).hex())
    shared = {"cluster-secret-file": secret, "allow-anonymous": ""}

    def new_leat(settings):
        host = next(hosts)
        # Unequal numbers of shards, so that a peer's messages have to be sorted among them.
        settings = {"shards": 1 + host % 2, "group-initial-rebalance-delay": "0s", **settings}
        return Leat(directory / str(host), settings=settings | shared, wrapper=network.inside(host))

    return Cluster(new_leat, SUBNET)


class Trial:
    def __init__(self, cluster, nemesis, traffic):
        self.cluster, self.nemesis, self.traffic = cluster, nemesis, traffic
        self.counts = Counter()
        # Each round commits to a group of its own, so that a late retry can undo nothing.
        self.commits = {}

    def suffer(self, faults, seconds):
        if set(faults) & set(DISK_FAULTS):
            self.cluster.await_rest()
        group = f"round-{len(self.commits)}"
        self.cluster.commit(group, self.traffic.topic, len(self.commits))
        self.commits[group] = [len(self.commits)]
        with contextlib.ExitStack() as undo:
            for fault in faults:
                say("%s %s", fault, undo.enter_context(getattr(self.nemesis, fault)()))
            if "forget" in faults:
                self.traffic.await_progress()
            time.sleep(seconds)
        self.counts.update(faults)
        self._expect_all_running()
        if "forget" not in faults:
            healed = time.monotonic()
            try:
                self.traffic.await_progress()
            except AssertionError:
                self._check()  # What went wrong with the log says more than a client's complaint.
                raise
            say("  serving %.1f s after it ended", time.monotonic() - healed)
        if set(faults) & set(DISK_FAULTS):
            self.cluster.await_rest()
        self._expect_all_running()

    def audit(self):
        self.cluster.await_settled(self.traffic.topic)
        self._check()

    def _check(self):
        found = self.traffic.audit()
        if lost := [
            g for g, offsets in self.commits.items() if self.cluster.committed(g) != offsets
        ]:
            found["lost commit"] = lost
        history = self.traffic.history
        counts = self.counts.total(), len(history.acknowledged), sum(map(len, history.readings))
        say("checked: %d faults, %d records acknowledged, %d read", *counts)
        say("  reports of truncation by librdkafka: %d", len(self.traffic.alarms.positions))
        if history.transactions is not None:
            outcomes = Counter(each.outcome.name.lower() for each in list(history.transactions))
            say("  transactions: %s; %d producers gave up", dict(outcomes), len(history.gave_up))
        assert not found, f"anomalies:\n{summary(found)}"

    def _expect_all_running(self):
        dead = self.cluster.others(*self.cluster.live)
        assert not dead, f"these brokers ended by themselves: {dead}"


def run(arguments, directory):
    rng, size = random.Random(arguments.seed), arguments.brokers
    with (
        Network(range(1, size + 1)) as network,
        new_cluster(directory, network).plan(size) as cluster,
    ):
        cluster.await_brokers()
        cluster.await_rest()
        topic = cluster.create_topic(PARTITIONS, {"segment.bytes": MIB}, replication_factor=size)
        with contextlib.ExitStack() as stack:
            kind = TransactionTraffic if arguments.transactions else Traffic
            traffic = stack.enter_context(kind(cluster, topic))
            traffic.await_progress()
            spared, churn = [], None
            if arguments.endure:
                growing_logs = range(FIRST_PARTITION_LOG, FIRST_PARTITION_LOG + PARTITIONS)
                samples_path = directory.with_suffix(".csv")
                stack.enter_context(staying_flat(cluster[1], growing_logs, samples_path, say))
                spared, churn = [1], stack.enter_context(Churn(cluster, say))
            trial = Trial(cluster, Nemesis(cluster, network, traffic, rng, spared), traffic)
            audit_seconds = max(AUDIT_SECONDS, (arguments.minutes or 0) * 60 / AUDITS_MAX)
            audited = time.monotonic()
            for faults, seconds in rounds(arguments.faults, arguments.minutes, rng):
                trial.suffer(faults, seconds)
                if churn:
                    churn.raise_failures()
                if time.monotonic() > audited + audit_seconds:
                    trial.audit()
                    audited = time.monotonic()
            trial.audit()
    say("no anomalies under %s", dict(trial.counts))


def main():
    arguments = parse_arguments()
    (ROOT / "target").mkdir(exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix="faults-", dir=ROOT / "target"))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", stream=sys.stdout)
    clients = logging.getLogger("librdkafka")
    clients.propagate = False
    clients.setLevel(logging.DEBUG)
    clients.addHandler(logging.FileHandler(directory / "clients.log"))
    clients.handlers[0].setFormatter(logging.getLogger().handlers[0].formatter)
    # Leaving by an exception stops the brokers and removes their namespaces.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    say("seed %d; after a failure, logs and data stay in %s", arguments.seed, directory)
    run(arguments, directory)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
