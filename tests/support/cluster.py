"""A cluster of Leats, and the questions that tests ask of one.

Leadership may move at any moment, so whatever needs a leader finds it anew and tries again.
"""

import contextlib
import itertools
import json
import shutil
import time
from collections import Counter

from clusters import Members, enlist_leat, private_subnet

from .batches import batch, records_in, split
from .calls import Client, unique_name
from .disk import segments_holding
from .errors import Error
from .shell import Shell
from .wire import eventually

RETRIABLE = {
    Error.UNKNOWN_TOPIC_OR_PARTITION,
    Error.LEADER_NOT_AVAILABLE,
    Error.NOT_LEADER_OR_FOLLOWER,
    Error.REQUEST_TIMED_OUT,
    Error.NOT_ENOUGH_REPLICAS,
    Error.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    Error.KAFKA_STORAGE_ERROR,
}


class Cluster(Members):
    def __init__(self, new_leat, subnet=None):
        super().__init__({})
        self.subnet = subnet or private_subnet()
        self.paused = set()
        self._new_leat, self._hosts = new_leat, itertools.count(1)
        self._producer_id, self._sequences = None, Counter()

    def new_broker(self, settings=()):
        """A broker on this cluster's network that is neither started nor one of its members."""
        leat = self._new_leat({"memory": "128MiB", **dict(settings)})
        leat.host = f"{self.subnet}.{next(self._hosts)}"
        return leat

    def plan(self, size, settings=lambda node: ()):
        """Makes the first members, each with all of them as its seeds, and starts none."""
        self.brokers = {node: self.new_broker(settings(node)) for node in range(1, size + 1)}
        for node, leat in self.brokers.items():
            enlist_leat(leat, node, self.brokers.values())
        return self

    def form(self, size, settings=lambda node: ()):
        self.plan(size, settings).start().await_brokers()
        self.await_rest()
        return self

    def join(self, node, seeds=None):
        """Starts a new member that names `seeds`, or all of the others."""
        leat = self.new_broker()
        enlist_leat(leat, node, [self[seed] for seed in seeds or self.brokers])
        self.brokers[node] = leat.start()
        self.await_brokers()

    def wipe(self, node):
        self.kill(node)
        shutil.rmtree(self[node].data_dir)

    @contextlib.contextmanager
    def pausing(self, *nodes):
        for node in nodes:
            self[node].pause()
        self.paused |= set(nodes)
        try:
            yield
        finally:
            self.paused -= set(nodes)
            for node in nodes:
                self[node].resume()

    @property
    def live(self):
        return [node for node in self.brokers if self[node].running and node not in self.paused]

    def others(self, *nodes):
        return [node for node in self.brokers if node not in nodes]

    def client(self, node=None):
        return Client(self[node or self.live[0]])

    @property
    def shell(self):
        return Shell(",".join(self[node].address for node in self.live))

    def call(self, api, version, /, via=None, **fields):
        with self.client(via) as client:
            return client.call(api, version, **fields)

    def metadata(self, via=None):
        return self.call("Metadata", 12, via, topics=None)

    def await_brokers(self):
        """Waits until every live broker says that exactly the live ones are up."""

        def up(via):
            return {broker.broker_id for broker in self.call("DescribeCluster", 1, via).brokers}

        for via in self.live:
            eventually(lambda via=via: up(via) == {*self.live})

    def await_rest(self):
        """Waits until the cluster's own groups, too, have all replicas in place and in sync."""

        def unrest():
            status = json.loads(self.shell("cluster", "status", "--json"))
            return any(status[key] for key in ("moving", "under_replicated", "leaderless"))

        eventually(lambda: not unrest())

    def partitions(self, topic, via=None):
        with self.client(via) as client:
            return sorted(client.describe_topic(topic).partitions, key=lambda p: p.partition_index)

    def replicas(self, topic):
        return [partition.replica_nodes for partition in self.partitions(topic)]

    def await_partitions(self, topic, condition, seconds=60):
        """Waits until every live broker says that every partition meets `condition`."""
        views = {}

        def met():
            views.update({via: self.partitions(topic, via) for via in self.live})
            return all(view and all(map(condition, view)) for view in views.values())

        try:
            eventually(met, seconds)
        except AssertionError as error:
            unmet = {via: [p for p in view if not condition(p)] for via, view in views.items()}
            raise AssertionError(f"{topic}, by the broker asked: {unmet}") from error
        return views[self.live[0]]

    def await_in_sync(self, topic, nodes=None):
        """Waits until the in-sync replicas are `nodes`, or else all of them."""
        return self.await_partitions(
            topic, lambda p: {*p.isr_nodes} == set(nodes or p.replica_nodes)
        )

    def await_settled(self, topic):
        """Waits until all replicas are in sync, and the preferred ones lead."""
        return self.await_partitions(
            topic,
            lambda p: {*p.isr_nodes} == {*p.replica_nodes} and p.leader_id == p.replica_nodes[0],
        )

    def create_topic(self, partitions=1, configs=None, on=None, **fields):
        """Returns the name of a settled topic. `on` is a list of replicas for all partitions."""
        name = unique_name()
        if on:
            places = [{"partition_index": index, "broker_ids": on} for index in range(partitions)]
            partitions, fields = -1, {"assignments": places}
        with self.client() as client:
            result = client.try_create_topic(name, partitions, configs, **fields)
        assert result.error_code == Error.NONE, result
        self.await_settled(name)
        return name

    def on_leader(self, topic, partition, ask):
        """The first successful `ask(client)`. Any failure before it must be a retriable one."""

        def attempt():
            for node in self.live:
                with self.client(node) as client:
                    result = ask(client)
                if result.error_code == Error.NONE:
                    return result
                assert result.error_code in RETRIABLE, (topic, partition, node, result)
            return None

        return eventually(attempt)

    def append(self, topic, *records, partition=0):
        """Appends one batch exactly once, and returns its offset."""
        if self._producer_id is None:
            with self.client() as client:
                self._producer_id = client.new_producer_id()
        sequence = self._sequences[topic, partition]
        self._sequences[topic, partition] += len(records)
        data = batch(*records, producer_id=self._producer_id, producer_epoch=0, sequence=sequence)
        return self.produce(topic, data, partition).base_offset

    def produce(self, topic, data, partition=0):
        return self.on_leader(topic, partition, lambda c: c.produce(topic, data, partition))

    def expect_no_writes(self, topic, nodes, seconds):
        """For that long, these brokers refuse every write, with an error that clients retry."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for node in nodes:
                with self.client(node) as client:
                    assert client.produce(topic, batch(b"refused")).error_code in RETRIABLE
            time.sleep(0.1)

    def stores(self, node, marker):
        return bool(segments_holding(self[node].data_dir, marker))

    def end(self, topic, partition=0):
        return self.on_leader(
            topic, partition, lambda client: client.list_offset(topic, partition=partition)
        ).offset

    def scan(self, topic, partition=0, offset=0):
        found = []
        while True:
            result = self.on_leader(
                topic, partition, lambda c, o=offset: c.fetch(topic, o, partition)
            )
            if offset >= result.high_watermark:
                return found
            found += [record for record in records_in(result.records) if record.offset >= offset]
            offset = max([offset, *(each.next_offset for each in split(result.records))])

    def values(self, topic, partition=0):
        return [record.value for record in self.scan(topic, partition)]

    def reassign(self, topic, replicas, partition=0):
        """Returns the error code. None for `replicas` cancels."""
        moves = [{"partition_index": partition, "replicas": replicas}]
        reply = self.call(
            "AlterPartitionReassignments", 0, topics=[{"name": topic, "partitions": moves}]
        )
        return reply.error_code or reply.responses[0].partitions[0].error_code

    def reassignments(self, topic):
        reply = self.call("ListPartitionReassignments", 0, topics=None)
        assert reply.error_code == Error.NONE
        return [move for each in reply.topics if each.name == topic for move in each.partitions]

    def move(self, topic, replicas):
        """Puts a topic of one partition on just these brokers, and waits for the first to lead."""
        assert self.reassign(topic, replicas) == Error.NONE
        self.await_partitions(topic, lambda p: p.replica_nodes == replicas)
        self.await_settled(topic)

    def coordinator(self, group):
        """The live broker that answers for the group."""

        def find():
            node = self.call("FindCoordinator", 0, key=group).node_id
            if node not in self.live:
                return None
            return self.call("OffsetFetch", 7, node, group_id=group).error_code == 0 and node

        return eventually(find)

    def transaction_coordinator(self, transactional_id):
        """The live broker that is said to coordinate it."""

        def find():
            node = self.call("FindCoordinator", 3, key=transactional_id, key_type=1).node_id
            return node in self.live and node

        return eventually(find)

    def commit(self, group, topic, offset):
        fields = {"group_id": group, "generation_id_or_member_epoch": -1}
        fields["topics"] = [{"name": topic, "partitions": [{"committed_offset": offset}]}]

        def attempt():
            reply = self.call("OffsetCommit", 9, self.coordinator(group), **fields)
            return reply.topics[0].partitions[0].error_code == Error.NONE

        eventually(attempt)

    def committed(self, group):
        """The offsets of a group, in a list."""

        def attempt():
            node = self.coordinator(group)
            reply = self.call("OffsetFetch", 7, node, group_id=group, topics=None)
            return reply.error_code == Error.NONE and reply

        return [p.committed_offset for t in eventually(attempt).topics for p in t.partitions]
