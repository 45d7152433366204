"""A transactional producer, in either protocol, that sends exactly what a test says."""

import contextlib
import copy
from collections import Counter

from .batches import CONTROL, LENGTH_END, batch, records_in, split
from .calls import Client, fetch_fields, fetched, produce_fields, produced, unique_name
from .errors import Error
from .wire import eventually

TRANSACTIONAL = 0x10
READ_COMMITTED = 1
ABORT_KEY = bytes(4)
# The version of each call, before KIP-890 and since.
PROTOCOLS = {
    "old": {"Produce": 11, "EndTxn": 4, "TxnOffsetCommit": 4},
    "new": {"Produce": 12, "EndTxn": 5, "TxnOffsetCommit": 5},
}
TRANSIENT = {
    Error.NOT_LEADER_OR_FOLLOWER,
    Error.REQUEST_TIMED_OUT,
    Error.COORDINATOR_LOAD_IN_PROGRESS,
    Error.COORDINATOR_NOT_AVAILABLE,
    Error.NOT_COORDINATOR,
    Error.NOT_ENOUGH_REPLICAS,
    Error.CONCURRENT_TRANSACTIONS,
}


class Brokers:
    """Puts a request to each running broker in turn, until one gives a lasting answer."""

    def __init__(self, *brokers):
        self.all = brokers
        self.transient = set(TRANSIENT)

    def ask(self, api, version, pick=lambda reply: reply, /, **fields):
        """`pick` takes from the reply the part that has the `error_code`. It gains a `broker`."""

        def attempt():
            for broker in (each for each in self.all if each.running):
                with contextlib.suppress(ConnectionError), Client(broker) as client:
                    result = pick(client.call(api, version, **fields))
                    if result.error_code not in self.transient:
                        result.broker = broker
                        return result
            return None

        return eventually(attempt)

    def read_committed(self, topic, partition=0):
        """The values that a consumer is given, once no transaction is open."""

        def fetch(offset):
            fields = fetch_fields(topic, {partition: offset}, isolation_level=READ_COMMITTED)
            return self.ask("Fetch", 12, lambda reply: fetched(reply)[partition], **fields)

        eventually(lambda: (it := fetch(0)).last_stable_offset == it.high_watermark)
        values, offset = [], 0
        while offset < (result := fetch(offset)).last_stable_offset:
            values += without_aborted(result)
            offset = split(result.records)[-1].next_offset
        return values

    def fetch_offset(self, group, topic, require_stable=True):
        def pick(reply):
            return reply if reply.error_code else reply.topics[0].partitions[0]

        self.ask("FindCoordinator", 3, key=group)
        topics = [{"name": topic, "partition_indexes": [0]}]
        fields = {"group_id": group, "topics": topics, "require_stable": require_stable}
        return self.ask("OffsetFetch", 7, pick, **fields)

    def stable_offset(self, group, topic):
        """The group's offset in partition 0, once no transaction can change it."""
        found = eventually(lambda: (it := self.fetch_offset(group, topic)).error_code == 0 and it)
        return found.committed_offset


def without_aborted(result):
    aborted, data, values = list(result.aborted_transactions or []), result.records, []
    for each in split(data):
        size = LENGTH_END + each.length
        records, data = records_in(data[:size]), data[size:]
        own = [a for a in aborted if a.producer_id == each.producer_id]
        covering = [a for a in own if a.first_offset <= each.base_offset]
        if not each.attributes & CONTROL:
            values += [] if covering else [record.value for record in records]
        elif records[0].key == ABORT_KEY:
            aborted = [a for a in aborted if a not in covering]
    return values


class Transactor:
    """Methods return the broker's error code. In the old protocol they enrol first, if need be."""

    def __init__(self, brokers, protocol="new", transactional_id=None):
        self.brokers, self.protocol, self.versions = brokers, protocol, PROTOCOLS[protocol]
        self.id = unique_name() if transactional_id is None else transactional_id
        self.producer_id, self.epoch, self._sequences = -1, -1, Counter()

    def twin(self):
        """A producer that stays as this one is now, and so sends its delayed requests."""
        twin = copy.copy(self)
        twin._sequences = self._sequences.copy()
        return twin

    def successor(self):
        return Transactor(self.brokers, self.protocol, self.id).started()

    def started(self, **options):
        assert self.init(**options) == Error.NONE
        return self

    def identity(self, prefix=""):
        own = {"producer_id": self.producer_id, "producer_epoch": self.epoch}
        return {prefix + name: it for name, it in (own | {"transactional_id": self.id}).items()}

    def init(self, version=5, timeout_ms=60_000):
        self.brokers.ask("FindCoordinator", 3, key=self.id, key_type=1)
        fields = self.identity() | {"transaction_timeout_ms": timeout_ms}
        return self._become(self.brokers.ask("InitProducerId", version, **fields))

    def add_partitions(self, topic, partitions, version=3):
        """Returns an error code for each partition."""

        def pick(reply):
            results = reply.results_by_topic_v3_and_below[0].results_by_partition
            codes = {it.partition_index: it.partition_error_code for it in results}
            reply.error_code, reply.codes = codes[partitions[0]], [codes[p] for p in partitions]
            return reply

        fields = self.identity("v3_and_below_")
        fields["v3_and_below_topics"] = [{"name": topic, "partitions": partitions}]
        return self.brokers.ask("AddPartitionsToTxn", version, pick, **fields).codes

    def add_group(self, group, version=4):
        fields = self.identity() | {"group_id": group}
        return self.brokers.ask("AddOffsetsToTxn", version, **fields).error_code

    def send(self, topic, value, partition=0, enrol=True):
        if (
            self.protocol == "old"
            and enrol
            and (code := self.add_partitions(topic, [partition])[0])
        ):
            return code
        place = self.producer_id, self.epoch, topic, partition
        own = {"producer_id": self.producer_id, "producer_epoch": self.epoch}
        data = batch(value, attributes=TRANSACTIONAL, sequence=self._sequences[place], **own)
        fields = produce_fields(topic, {partition: data}) | {"transactional_id": self.id}
        version = self.versions["Produce"]
        result = self.brokers.ask("Produce", version, lambda r: produced(r)[partition], **fields)
        self._sequences[place] += result.error_code == Error.NONE
        return result.error_code

    def send_offset(self, group, topic, offset, enrol=True, version=None, **member):
        self.brokers.ask("FindCoordinator", 3, key=group)
        if self.protocol == "old" and enrol and (code := self.add_group(group)):
            return code
        version = self.versions["TxnOffsetCommit"] if version is None else version
        named = {"topic_id" if version >= 6 else "name": topic}
        topics = [named | {"partitions": [{"committed_offset": offset}]}]
        fields = self.identity() | {"group_id": group, "topics": topics} | member
        return self.brokers.ask(
            "TxnOffsetCommit", version, lambda reply: reply.topics[0].partitions[0], **fields
        ).error_code

    def commit(self, version=None):
        return self._end(True, version)

    def abort(self, version=None):
        return self._end(False, version)

    def describe(self):
        def pick(reply):
            return reply.transaction_states[0]

        return self.brokers.ask("DescribeTransactions", 0, pick, transactional_ids=[self.id])

    def await_state(self, state):
        eventually(lambda: self.describe().transaction_state == state)

    def _end(self, committed, version):
        version = self.versions["EndTxn"] if version is None else version
        reply = self.brokers.ask("EndTxn", version, committed=committed, **self.identity())
        return self._become(reply) if version >= 5 else reply.error_code

    def _become(self, reply):
        if reply.error_code == Error.NONE:
            self.producer_id, self.epoch = reply.producer_id, reply.producer_epoch
        return reply.error_code
