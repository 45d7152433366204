"""Drives confluent-kafka or kafka-python, as the first argument says. See README.md."""

import json
import os
import select
import sys

import confluent_kafka
import kafka

TIMING = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 500}
COMMITS = {"auto.offset.reset": "earliest", "auto.commit.interval.ms": 500}


def encode(text):
    return None if text is None else text.encode()


def decode(data):
    return None if data is None else data.decode()


def input_records():
    for line in sys.stdin:
        record = json.loads(line)
        fields = {name: encode(record[name]) for name in ("key", "value")}
        headers = [(name, encode(value)) for name, value in record["headers"]]
        yield record["timestamp"], {"partition": record["partition"], "headers": headers, **fields}


def input_is_open():
    return not select.select([sys.stdin], [], [], 0)[0]


class Reporter(kafka.ConsumerRebalanceListener):
    def __init__(self, name):
        self.name = name

    def event(self, event, **fields):
        line = json.dumps({"event": event, "member": self.name, **fields})
        os.write(sys.stdout.fileno(), f"{line}\n".encode())

    def on_partitions_assigned(self, assigned):
        self.event("assigned", partitions=[each.partition for each in assigned])

    def on_partitions_revoked(self, revoked):
        self.event("revoked", partitions=[each.partition for each in revoked])

    def record(self, key, value, headers, **place):
        headers = [(name, decode(data)) for name, data in headers or []]
        self.event("record", key=decode(key), value=decode(value), headers=headers, **place)


def confluent_connection(address):
    if "KAFKA_USER" not in os.environ:
        return {"bootstrap.servers": address}
    return {
        "bootstrap.servers": address,
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": os.environ["KAFKA_CA_FILE"],
        "sasl.mechanism": os.environ["KAFKA_MECHANISM"],
        "sasl.username": os.environ["KAFKA_USER"],
        "sasl.password": os.environ["KAFKA_PASSWORD"],
    }


def confluent_produce(address, topic, codec):
    producer = confluent_kafka.Producer(confluent_connection(address) | {"compression.type": codec})
    errors = []
    for timestamp, fields in input_records():
        producer.produce(
            topic, timestamp=timestamp, on_delivery=lambda error, _: errors.append(error), **fields
        )
    producer.flush()
    assert not any(errors), errors


def confluent_consume(address, topic, mode, group, name):
    by_mode = {
        "assign": {"enable.auto.commit": False},
        "eager": TIMING,
        "cooperative": TIMING | {"partition.assignment.strategy": "cooperative-sticky"},
        "static": TIMING | {"group.instance.id": name},
        "consumer": {"group.protocol": "consumer"},
    }
    common = confluent_connection(address) | {"group.id": group, "check.crcs": True, **COMMITS}
    consumer, reporter = confluent_kafka.Consumer(common | by_mode[mode]), Reporter(name)
    if mode == "assign":
        consumer.assign(
            [confluent_kafka.TopicPartition(topic, 0, confluent_kafka.OFFSET_BEGINNING)]
        )
    else:
        consumer.subscribe(
            [topic],
            on_assign=lambda _, partitions: reporter.on_partitions_assigned(partitions),
            on_revoke=lambda _, partitions: reporter.on_partitions_revoked(partitions),
        )
    while input_is_open():
        if (message := consumer.poll(0.1)) is not None:
            assert not message.error(), message.error()
            reporter.record(
                message.key(),
                message.value(),
                message.headers(),
                partition=message.partition(),
                offset=message.offset(),
                timestamp=message.timestamp()[1],
            )
    consumer.close()


def kafka_python_produce(address, topic, codec):
    compression = None if codec == "none" else codec
    producer = kafka.KafkaProducer(bootstrap_servers=address, compression_type=compression)
    sent = [producer.send(topic, timestamp_ms=at, **fields) for at, fields in input_records()]
    for delivery in sent:
        delivery.get(timeout=60)
    producer.close()


def kafka_python_consume(address, topic, mode, group, name):
    settings = {key.replace(".", "_"): value for key, value in (TIMING | COMMITS).items()}
    group_id = {"assign": None, "eager": group}[mode]
    consumer = kafka.KafkaConsumer(bootstrap_servers=address, group_id=group_id, **settings)
    reporter = Reporter(name)
    if mode == "assign":
        consumer.assign([kafka.TopicPartition(topic, 0)])
    else:
        consumer.subscribe([topic], listener=reporter)
    while input_is_open():
        for records in consumer.poll(timeout_ms=100).values():
            for r in records:
                place = {"partition": r.partition, "offset": r.offset, "timestamp": r.timestamp}
                reporter.record(r.key, r.value, r.headers, **place)
    consumer.close()


COMMANDS = {
    ("confluent-kafka", "produce"): confluent_produce,
    ("confluent-kafka", "consume"): confluent_consume,
    ("kafka-python", "produce"): kafka_python_produce,
    ("kafka-python", "consume"): kafka_python_consume,
}

if __name__ == "__main__":
    library, command, *arguments = sys.argv[1:]
    COMMANDS[library, command](*arguments)
