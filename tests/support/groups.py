"""Members of a group, in either protocol, that send exactly what a test says."""

import struct
import uuid

from .calls import Client, unique_name
from .errors import Error
from .wire import eventually


def subscription(*topics):
    """A classic consumer's metadata, in version 0."""
    names = b"".join(struct.pack(">h", len(topic)) + topic.encode() for topic in topics)
    return struct.pack(">hi", 0, len(topics)) + names + struct.pack(">i", -1)


def assignment(topic, partitions):
    """A classic consumer's share of one topic, in version 0."""
    head = struct.pack(">hih", 0, 1, len(topic)) + topic.encode()
    return head + struct.pack(f">i{len(partitions)}ii", len(partitions), *partitions, -1)


class Outsider(Client):
    """A connection that concerns itself with one group, as a tool does."""

    member_id, epoch, instance_id = "", -1, None

    def __init__(self, broker, group=None):
        super().__init__(broker)
        self.broker = broker
        self.group = unique_name() if group is None else group
        self.await_coordinator()

    def await_coordinator(self):
        """Kafka, unlike Leat, makes and loads its coordinators after it has begun to listen."""
        eventually(lambda: self.call("FindCoordinator", 0, key=self.group).error_code == 0)
        eventually(lambda: self.call("OffsetFetch", 7, group_id=self.group).error_code == 0)

    def reconnect(self):
        self.close()
        Client.__init__(self, self.broker)
        self.await_coordinator()

    def identity(self):
        return {
            "group_id": self.group,
            "member_id": self.member_id,
            "group_instance_id": self.instance_id,
            "generation_id": self.epoch,
        }

    def send_commit(self, topic, offsets, version=9, epoch=None, **extras):
        """`topic` is a name, or from version 10 an id. `extras` go with every partition."""
        fields = self.identity()
        own_epoch = fields.pop("generation_id")
        fields["generation_id_or_member_epoch"] = own_epoch if epoch is None else epoch
        partitions = [
            {"partition_index": partition, "committed_offset": offset, **extras}
            for partition, offset in offsets.items()
        ]
        named = {"topic_id" if version >= 10 else "name": topic, "partitions": partitions}
        self.send("OffsetCommit", version, topics=[named], **fields)

    def commit_errors(self):
        errors = {
            p.partition_index: p.error_code for t in self.receive().topics for p in t.partitions
        }
        return [errors[partition] for partition in sorted(errors)]

    def commit(self, topic, offsets, **options):
        """Returns an error code for each partition."""
        self.send_commit(topic, offsets, **options)
        return self.commit_errors()

    def committed(self):
        """All of the group's offsets, by topic and partition."""
        reply = self.call("OffsetFetch", 7, group_id=self.group, topics=None)
        assert reply.error_code == Error.NONE
        partitions = ((t.name, p) for t in reply.topics for p in t.partitions)
        return {(name, p.partition_index): p.committed_offset for name, p in partitions}

    def describe(self, version=5):
        return self.call("DescribeGroups", version, groups=[self.group]).groups[0]

    def describe_consumers(self, version=1):
        return self.call("ConsumerGroupDescribe", version, group_ids=[self.group]).groups[0]

    def await_state(self, state):
        eventually(lambda: self.describe().group_state == state)

    def delete(self, version=2):
        return self.call("DeleteGroups", version, groups_names=[self.group]).results[0].error_code

    def delete_offset(self, topic, partition=0):
        topics = [{"name": topic, "partitions": [{"partition_index": partition}]}]
        reply = self.call("OffsetDelete", 0, group_id=self.group, topics=topics)
        return reply.error_code or reply.topics[0].partitions[0].error_code


class ClassicMember(Outsider):
    def __init__(self, broker, group, metadata=b"", instance_id=None, protocol_type="consumer"):
        super().__init__(broker, group)
        self.instance_id = instance_id
        self.protocol_type = protocol_type
        self.protocols = [{"name": "range", "metadata": metadata}]

    def send_join(self, version=9, **overrides):
        fields = self.identity() | {
            "protocol_type": self.protocol_type,
            "protocols": self.protocols,
        }
        fields |= {"session_timeout_ms": 120_000, "rebalance_timeout_ms": 120_000}
        del fields["generation_id"]
        self.send("JoinGroup", version, **fields | overrides)

    def joined(self):
        reply = self.receive()
        if reply.error_code in (Error.NONE, Error.MEMBER_ID_REQUIRED):
            self.member_id, self.epoch = reply.member_id, reply.generation_id
        return reply

    def join(self, version=9, **overrides):
        self.send_join(version, **overrides)
        return self.joined()

    def begin_join(self, version=9, **overrides):
        """Gets an id if it must, and leaves the real join unanswered."""
        if version >= 4 and not self.member_id and not self.instance_id:
            assert self.join(version, **overrides).error_code == Error.MEMBER_ID_REQUIRED
        self.send_join(version, **overrides)

    def send_sync(self, shares=None, version=5, **overrides):
        shares = [{"member_id": m.member_id, "assignment": s} for m, s in (shares or {}).items()]
        fields = self.identity() | {"protocol_type": self.protocol_type, "protocol_name": "range"}
        self.send("SyncGroup", version, assignments=shares, **fields | overrides)

    def sync(self, shares=None, version=5, **overrides):
        self.send_sync(shares, version, **overrides)
        return self.receive()

    def found(self, share=b"", **overrides):
        """Joins an empty group and makes it stable."""
        self.begin_join(**overrides)
        assert self.joined().error_code == Error.NONE
        assert self.sync({self: share}).error_code == Error.NONE
        return self

    def admit(self, newcomer, own_share=b"", other_share=b"", **overrides):
        """As the only member so far, rebalances with `newcomer` until the group is stable."""
        newcomer.begin_join(**overrides)
        eventually(lambda: self.heartbeat() == Error.REBALANCE_IN_PROGRESS)
        assert self.join().leader == newcomer.joined().leader == self.member_id
        assert self.sync({self: own_share, newcomer: other_share}).assignment == own_share
        assert newcomer.sync().assignment == other_share
        return newcomer

    def heartbeat(self, version=4, **overrides):
        return self.call("Heartbeat", version, **self.identity() | overrides).error_code

    def leave(self, version=5):
        who = {"member_id": self.member_id}
        fields = {"members": [who]} if version >= 3 else who
        reply = self.call("LeaveGroup", version, group_id=self.group, **fields)
        return reply.error_code or (reply.members[0].error_code if version >= 3 else Error.NONE)


class Consumer(Outsider):
    """A member in the consumer protocol. `assigned` holds indexes, so keep to one topic."""

    def __init__(self, broker, group, instance_id=None):
        super().__init__(broker, group)
        self.instance_id = instance_id
        self.member_id, self.epoch = str(uuid.uuid4()), 0
        self.assignment = []

    @property
    def assigned(self):
        return {partition for topic in self.assignment for partition in topic["partitions"]}

    def beat(self, version=1, **overrides):
        fields = {"group_id": self.group, "member_id": self.member_id, "member_epoch": self.epoch}
        fields["instance_id"] = self.instance_id
        reply = self.call("ConsumerGroupHeartbeat", version, **fields | overrides)
        if reply.error_code == Error.NONE:
            self.member_id, self.epoch = reply.member_id, reply.member_epoch
            if reply.assignment is not None:
                topics = reply.assignment.topic_partitions
                self.assignment = [
                    {"topic_id": t.topic_id, "partitions": t.partitions} for t in topics
                ]
        return reply

    def join(self, *topics, **overrides):
        fields = {"member_epoch": 0, "rebalance_timeout_ms": 120_000, "topic_partitions": []}
        return self.beat(**fields | {"subscribed_topic_names": list(topics)} | overrides)

    def acknowledge(self):
        """Says that it owns just what it was last assigned."""
        assert self.beat(topic_partitions=self.assignment).error_code == Error.NONE

    def await_count(self, count):
        """Heartbeats, without giving anything up, until it is assigned that many partitions."""
        eventually(lambda: self.beat().error_code == Error.NONE and len(self.assigned) == count)
        return self
