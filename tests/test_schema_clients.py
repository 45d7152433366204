"""confluent-kafka's Avro serializers and the command line, against the registry and each other."""

import datetime
import decimal
import json
import uuid

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext

from support.registry import optional, record, reference
from support.shell import Shell

TOPIC = "orders"
CONTEXT = SerializationContext(TOPIC, MessageField.VALUE)


@pytest.fixture
def leat(registry):
    shell = Shell(registry.broker.address)
    shell.environment["LEAT_REGISTRY"] = registry.broker.http_url
    shell("topic", "create", TOPIC, "--partitions=1")
    return shell


def new_client(registry):
    return SchemaRegistryClient({"url": registry.broker.http_url})


def send(registry, schema, *values, **settings):
    schema = schema if isinstance(schema, Schema) else json.dumps(schema)
    serialize = AvroSerializer(new_client(registry), schema, conf=settings)
    producer = Producer({"bootstrap.servers": registry.broker.address})
    for value in values:
        producer.produce(TOPIC, serialize(value, CONTEXT))
    assert producer.flush(60) == 0


def receive(registry, count, schema=None):
    deserialize = AvroDeserializer(new_client(registry), schema and json.dumps(schema))
    with Consumer({"bootstrap.servers": registry.broker.address, "group.id": "g"}) as consumer:
        consumer.assign([TopicPartition(TOPIC, 0, 0)])
        return [deserialize(it.value(), CONTEXT) for it in consumer.consume(count, 60)]


def state(*symbols):
    return {"type": "enum", "name": "State", "symbols": symbols, "default": "NEW"}


@pytest.mark.usefixtures("leat")
def test_schemas_evolve_between_producers_and_consumers(registry):
    old = record(id="int", who="string", state=state("NEW"))
    new = record(id="int", who="string", state=state("NEW", "PAID"), note=optional("string"))
    newest = record(id="long", buyer=("string", {"aliases": ["who"]}), note=optional("string"))
    send(registry, old, {"id": 1, "who": "ada", "state": "NEW"})
    send(registry, new, {"id": 2, "who": "bo", "state": "PAID", "note": "gift"})
    assert receive(registry, 2, old) == [
        {"id": 1, "who": "ada", "state": "NEW"},
        {"id": 2, "who": "bo", "state": "NEW"},
    ]
    send(registry, newest, {"id": 1 << 40, "buyer": "cy"})
    assert receive(registry, 3, newest) == [
        {"id": 1, "buyer": "ada", "note": None},
        {"id": 2, "buyer": "bo", "note": "gift"},
        {"id": 1 << 40, "buyer": "cy", "note": None},
    ]
    with pytest.raises(SchemaRegistryError, match="field total is not written") as refusal:
        send(registry, record(id="long", total="int"), {"id": 4, "total": 1})
    assert (refusal.value.http_status_code, refusal.value.error_code) == (409, 40901)

    registered = {"auto.register.schemas": False}
    send(registry, old, {"id": 5, "who": "di", "state": "NEW"}, **registered)
    send(registry, newest, {"id": 6, "buyer": "ed"}, **registered, **{"use.latest.version": True})
    assert [it["id"] for it in receive(registry, 5)] == [1, 2, 1 << 40, 5, 6]


def test_the_python_client_administers_the_registry(registry):
    client, schema = new_client(registry), Schema(json.dumps(record(id="int")))
    assert client.test_compatibility("a/b", schema)
    assert client.register_schema("a/b", schema, normalize_schemas=True) == 1
    assert client.lookup_schema("a/b", schema).version == 1
    assert not client.test_compatibility("a/b", Schema('"string"'))
    client.set_compatibility("a/b", "none")
    assert client.get_compatibility("a/b") == "NONE"
    assert client.test_compatibility_all_versions("a/b", Schema('"string"'))
    assert client.update_mode("a/b", "IMPORT", force=True) == client.get_mode("a/b") == "IMPORT"
    assert client.get_subjects() == client.get_subjects_by_schema_id(1) == ["a/b"]
    assert client.delete_subject("a/b") == [1]
    assert client.get_versions("a/b", deleted=True) == [1]
    assert client.delete_subject("a/b", permanent=True) == [1]


def test_the_command_line_and_python_agree_on_every_type(registry, leat):
    def logical(kind, name, **more):
        return {"type": kind, "logicalType": name, **more}

    instant = datetime.datetime(1969, 7, 20, 20, 17, 40, 5000, datetime.UTC)
    # Each field's type, its value in JSON, and its value in Python.
    fields = {
        "flag": ("boolean", True, True),
        "count": ("long", -(1 << 62), -(1 << 62)),
        "ratio": ("double", 0.1 + 0.2, 0.1 + 0.2),
        "text": ("string", 'naïve "🍞"\n', 'naïve "🍞"\n'),
        "raw": ("bytes", "\x00ÿ", b"\x00\xff"),
        "state": (state("NEW", "PAID"), "PAID", "PAID"),
        "tags": ({"type": "map", "values": {"type": "array", "items": "int"}}, *[{"a": [1]}] * 2),
        "list": ("Link", *[{"next": {"next": None}}] * 2),
        "price": (logical("bytes", "decimal", precision=30, scale=2), "-" + "9" * 24 + ".05", None),
        "day": (logical("int", "date"), "2024-02-29", datetime.date(2024, 2, 29)),
        "time": (logical("long", "time-micros"), "20:17:40.005", instant.time()),
        "at": (logical("long", "timestamp-millis"), "1969-07-20T20:17:40.005Z", instant),
        "key": (logical("string", "uuid"), str(uuid.UUID(int=7)), uuid.UUID(int=7)),
    }
    kinds, as_json, in_python = ({name: it[n] for name, it in fields.items()} for n in range(3))
    in_python["price"] = decimal.Decimal(as_json["price"])
    registry.register("Link", record("Link", next=["null", "Link"]))
    text = json.dumps(record(**kinds))
    leat("schema", "register", "orders-value", "--reference=Link=Link", stdin=text.encode())

    leat("produce", TOPIC, "--avro", stdin=json.dumps(as_json).encode())
    send(registry, Schema(text, "AVRO", [SchemaReference(**reference("Link"))]), in_python)
    assert receive(registry, 2) == [in_python] * 2
    assert [it["value"] for it in leat.records(TOPIC, "--avro")] == [as_json] * 2
    assert registry.get("/subjects/orders-value/versions") == [1]


def test_keys_tombstones_and_groups_take_avro_too(registry, leat):
    key_id = registry.register("orders-key", "string")
    for schema in record(id="int"), record(id="int", note=optional("string")):
        registry.register("orders-value", schema)
    schemas = f"--key-schema={key_id}", "--value-schema=orders-value:1"
    leat("produce", TOPIC, *schemas, "-K", "=", stdin=b'\xef\xbb\xbf"a"={"id":1}\r\n\r\n')
    lines = b'{"key":"b","value":{"id":2}}\n{"key":"a","value":null}\n'
    leat("produce", TOPIC, "--avro", "--key-schema=orders-key", "--json", stdin=lines)
    printed = leat("consume", TOPIC, "--avro", "--avro-keys", "-K", "=", "--group=g")
    assert printed == b'"a"={"id":1}\n"b"={"id":2,"note":null}\n"a"=\n'

    complaint = leat.failure("produce", TOPIC, "--avro", stdin=b'{"id":3}\n{"id":"4"}\n')
    assert 'line 2: field id: "4" does not fit the type int (1 record acknowledged)' in complaint
    assert "Subject 'other-value' not found" in leat.failure("produce", "other", "--avro")
    leat("produce", TOPIC, stdin=b"plain text")
    assert "offset 4 of partition 0: it does not begin" in leat.failure("consume", TOPIC, "--avro")


def test_the_command_line_manages_schemas(leat, scratch):
    def schema(*words):
        return leat("schema", *words).decode()

    first, second = scratch / "first.avsc", scratch / "second.avsc"
    first.write_text(json.dumps(record(id="int"), indent=2), encoding="utf-16", newline="\r\n")
    second.write_text(json.dumps(record(id="int", total="int")))
    assert schema("register", "a", first) == "registered in a with id 1\n"
    assert "field total is not written" in leat.failure("schema", "check", "a", second)
    assert "FORWARD_TRANSITIVE" in schema("config", "a", "--compatibility=forward-transitive")
    assert schema("check", "a", second) == "compatible\n"
    assert schema("mode", "b", "--set=import") == "IMPORT\n"
    assert json.loads(schema("register", "b", second, "--id=9", "--json")) == {"id": 9}
    assert schema("mode", "b", "--reset") == "READWRITE\n"
    assert schema("show", "b") == schema("show", "--id=9")
    assert json.loads(schema("show", "a")) == record(id="int")
    assert schema("delete", "a", "--version=latest") == "deleted version 1 of a\n"
    assert schema("list").split() == ["SUBJECT", "b"]
    assert schema("list", "a", "--deleted").split()[3:] == ["1", "1", "deleted"]
    assert schema("delete", "a", "--permanent") == "deleted 1 version of a permanently\n"
    assert "--registry" in leat.failure(
        "schema", "list", "--registry", leat.environment["LEAT_BROKER"]
    )
