"""Shorthand for the requests that most tests make."""

import uuid

from .batches import records_in, split
from .errors import Error
from .wire import Connection, eventually

EARLIEST, LATEST, MAX_TIMESTAMP = -2, -1, -3
TOPIC_RESOURCE, BROKER_RESOURCE = 2, 4
MIB = 1 << 20


def unique_name():
    return f"t{uuid.uuid4().hex[:12]}"


def config_list(configs):
    return [{"name": name, "value": str(value)} for name, value in (configs or {}).items()]


def produce_fields(topic, batches, acks=-1):
    """A Produce request, given a batch for each partition."""
    data = [{"index": partition, "records": batch} for partition, batch in batches.items()]
    topics = [{"name": topic, "partition_data": data}]
    return {"acks": acks, "timeout_ms": 30_000, "topic_data": topics}


def fetch_fields(topic, offsets, partition_max_bytes=MIB, current_leader_epoch=-1, **fields):
    """A Fetch request, given an offset for each partition."""
    shared = {
        "partition_max_bytes": partition_max_bytes,
        "current_leader_epoch": current_leader_epoch,
    }
    partitions = [{"partition": p, "fetch_offset": at, **shared} for p, at in offsets.items()]
    return {"topics": [{"topic": topic, "partitions": partitions}] if offsets else [], **fields}


def produced(reply):
    """The results in a Produce reply, by partition."""
    return {p.index: p for topic in reply.responses for p in topic.partition_responses}


def fetched(reply):
    """The results in a Fetch reply, by partition."""
    return {p.partition_index: p for topic in reply.responses for p in topic.partitions}


class Client(Connection):
    """Unless a method says otherwise, it returns the broker's answer, errors included."""

    def try_create_topic(self, name, partitions=1, configs=None, validate_only=False, **fields):
        topic = {"name": name, "num_partitions": partitions, "replication_factor": -1}
        topic |= {"configs": config_list(configs), **fields}
        return self.call("CreateTopics", 7, topics=[topic], validate_only=validate_only).topics[0]

    def create_topic(self, partitions=1, configs=None):
        """Returns the name of a new topic that is ready for use."""
        name = unique_name()
        result = self.try_create_topic(name, partitions, configs)
        assert result.error_code == Error.NONE, result
        self.await_partitions(name, partitions)
        return name

    def await_partitions(self, topic, count):
        """Kafka, unlike Leat, answers a creation before it can serve the partitions."""
        eventually(lambda: all(a.error_code == 0 for a in self.list_offsets(topic, range(count))))

    def delete_topic(self, name):
        reply = self.call("DeleteTopics", 5, topic_names=[name], timeout_ms=30_000)
        return reply.responses[0]

    def describe_topic(self, name, create=False):
        reply = self.call("Metadata", 12, topics=[{"name": name}], allow_auto_topic_creation=create)
        return reply.topics[0]

    def topic_names(self):
        return {topic.name for topic in self.call("Metadata", 12, topics=None).topics}

    def change_configs(self, topic, configs, operation=0, validate_only=False):
        changes = [{**config, "config_operation": operation} for config in config_list(configs)]
        resource = {"resource_type": TOPIC_RESOURCE, "resource_name": topic, "configs": changes}
        fields = {"resources": [resource], "validate_only": validate_only}
        return self.call("IncrementalAlterConfigs", 1, **fields).responses[0]

    def produce(self, topic, batch, partition=0, acks=-1, version=12):
        reply = self.call("Produce", version, **produce_fields(topic, {partition: batch}, acks))
        return produced(reply)[partition]

    def append(self, topic, batch, partition=0):
        """Produces, which must succeed, and returns the batch's first offset."""
        result = self.produce(topic, batch, partition)
        assert result.error_code == Error.NONE, result
        return result.base_offset

    def new_producer_id(self):
        def attempt():
            reply = self.call("InitProducerId", 4, transactional_id=None)
            return reply.error_code == Error.NONE and reply

        return eventually(attempt).producer_id

    def fetch(self, topic, offset=0, partition=0, version=12, **fields):
        reply = self.call("Fetch", version, **fetch_fields(topic, {partition: offset}, **fields))
        return fetched(reply)[partition]

    def scan(self, topic, partition=0):
        """Yields every record of a partition, all of which must be readable."""
        offset, end = self.bounds(topic, partition)
        while offset < end:
            result = self.fetch(topic, offset, partition)
            assert result.error_code == Error.NONE, result
            yield from (record for record in records_in(result.records) if record.offset >= offset)
            offset = split(result.records)[-1].next_offset

    def values(self, topic, partition=0):
        return [record.value for record in self.scan(topic, partition)]

    def list_offsets(self, topic, partitions, timestamp=LATEST, version=7, **fields):
        queries = [{"partition_index": p, "timestamp": timestamp, **fields} for p in partitions]
        topics = [{"name": topic, "partitions": queries}]
        return self.call("ListOffsets", version, replica_id=-1, topics=topics).topics[0].partitions

    def list_offset(self, topic, timestamp=LATEST, partition=0, **fields):
        return self.list_offsets(topic, [partition], timestamp, **fields)[0]

    def bounds(self, topic, partition=0):
        """The first and the next offset of a partition, which must be online."""
        answers = [self.list_offset(topic, which, partition) for which in (EARLIEST, LATEST)]
        assert [answer.error_code for answer in answers] == [Error.NONE] * 2
        return tuple(answer.offset for answer in answers)

    def delete_records(self, topic, offset, partition=0):
        topics = [{"name": topic, "partitions": [{"partition_index": partition, "offset": offset}]}]
        reply = self.call("DeleteRecords", 2, topics=topics, timeout_ms=30_000)
        return reply.topics[0].partitions[0]
