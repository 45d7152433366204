"""Our Avro against fastavro's, on generated schemas and values."""

import io
import json
import random
import struct

import fastavro

from support.avro import Generator, is_shown_as
from support.batches import batch
from support.calls import Client
from support.shell import Shell

SCHEMA_COUNT = 40
VALUES_PER_SCHEMA = 20


def framed(schema_id, schema, value):
    data = io.BytesIO()
    fastavro.schemaless_writer(data, schema, value)
    return struct.pack(">bi", 0, schema_id) + data.getvalue()


def test_what_fastavro_writes_is_printed_right_and_produced_again_byte_for_byte(registry):
    leat = Shell(registry.broker.address)
    leat.environment["LEAT_REGISTRY"] = registry.broker.http_url
    with Client(registry.broker) as client:
        for seed in range(SCHEMA_COUNT):
            generator, topic = Generator(random.Random(seed)), client.create_topic()
            schema = {"type": "array", "items": generator.schema()}
            schema_id = registry.register(f"{topic}-value", schema)
            stored = fastavro.parse_schema(registry.schema(schema_id))
            pairs = [generator.value(schema) for _ in range(VALUES_PER_SCHEMA)]
            theirs = [framed(schema_id, stored, value) for value, _ in pairs]
            client.append(topic, batch(*theirs))

            printed = leat("consume", topic, "--avro")
            for (_, expected), line in zip(pairs, printed.splitlines(), strict=True):
                assert is_shown_as(expected, json.loads(line)), (schema, expected, line)
            leat("produce", topic, "--avro", stdin=printed)
            assert client.values(topic) == theirs * 2, (schema, printed)
