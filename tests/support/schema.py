"""Encodes and decodes any Kafka message from the JSON schemas in Kafka's own client jar.

It shares no code with the broker, and it is strict: a null in a field that cannot be null, or a
byte left over, fails the test. Messages go in as dicts and come out as namespaces, with Kafka's
field names in snake case. A field left out takes its default; one the version lacks is ignored.
"""

import functools
import io
import json
import re
import struct
import subprocess
import uuid
import zipfile
from pathlib import Path
from types import SimpleNamespace

from brokers import ROOT

NUMBERS = {
    "bool": ">?",
    "int8": ">b",
    "int16": ">h",
    "uint16": ">H",
    "int32": ">i",
    "int64": ">q",
    "float64": ">d",
}
BLOBS = ("string", "bytes", "records")
NO_ID = uuid.UUID(int=0)


class Assorted(dict):
    """Fields for several kinds of structure, of which each takes those that it has."""


@functools.cache
def kafka_jars(name="kafka"):
    return Path(subprocess.check_output([ROOT / "scripts/fetch-kafka", name], text=True).strip())


def client_jar():
    return next(kafka_jars().glob("kafka-clients-*.jar"))


@functools.cache
def api_names():
    """All of Kafka's APIs, by key."""
    with zipfile.ZipFile(client_jar()) as jar:
        names = re.findall(r"common/message/(\w+)Request\.json", "\n".join(jar.namelist()))
    return {load(f"{name}Request")["apiKey"]: name for name in names}


@functools.cache
def load(name):
    with zipfile.ZipFile(client_jar()) as jar:
        text = jar.read(f"common/message/{name}.json").decode()
    return json.loads(re.sub(r"(?m)^\s*//.*", "", text))


@functools.cache
def versions(spec):
    """The range that "3-7", "3+", "3" or "none" stands for."""
    if spec == "none":
        return range(0)
    low, _, high = spec.replace("+", "-32767").partition("-")
    return range(int(low), int(high or low) + 1)


@functools.cache
def snake_case(name):
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def uvarint(number):
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def read_exactly(stream, size):
    data = stream.read(size)
    assert len(data) == size, "the message ends too soon"
    return data


def read_number(stream, layout):
    return struct.unpack(layout, read_exactly(stream, struct.calcsize(layout)))[0]


def read_uvarint(stream):
    byte = read_number(stream, "B")
    return byte if byte < 0x80 else byte & 0x7F | read_uvarint(stream) << 7


class Codec:
    """One version of one message, such as Codec("FetchRequest", 12)."""

    def __init__(self, name, version):
        schema = load(name)
        self.version = version
        self.flexible = version in versions(schema["flexibleVersions"])
        self.root = {"name": name, "type": name, "fields": schema["fields"]}
        self.structs = {s["name"]: s["fields"] for s in schema.get("commonStructs", [])}

    def encode(self, message):
        return self._encode(self.root, self.root["type"], message)

    def decode(self, stream):
        return self._decode(self.root, self.root["type"], stream)

    def _members(self, field, kind):
        members = field["fields"] if "fields" in field else self.structs[kind]
        return {snake_case(member["name"]): member for member in members}

    def _holds(self, field, key):
        return self.version in versions(field.get(key, "none"))

    def _compact(self, field):
        return (
            self._holds(field, "flexibleVersions") if "flexibleVersions" in field else self.flexible
        )

    def _default(self, field):
        kind, default = field["type"], str(field.get("default", "")).lower()
        if default == "null" or kind == "records":
            return None
        if kind.startswith("[]"):
            return []
        if kind == "bool":
            return default == "true"
        if kind in NUMBERS:
            return int(default or "0", 0)
        return {"string": field.get("default", ""), "bytes": b"", "uuid": NO_ID}.get(kind, {})

    def _encode(self, field, kind, value):
        if kind in NUMBERS:
            return struct.pack(NUMBERS[kind], value)
        if kind == "uuid":
            return value.bytes
        if kind in BLOBS or kind.startswith("[]"):
            value = value.encode() if isinstance(value, str) else value
            length = -1 if value is None else len(value)
            if self._compact(field):
                prefix = uvarint(length + 1)
            else:
                prefix = struct.pack(">h" if kind == "string" else ">i", length)
            if kind in BLOBS:
                return prefix + (value or b"")
            return prefix + b"".join(self._encode(field, kind[2:], item) for item in value or [])
        if kind == field["type"] and self._holds(field, "nullableVersions"):
            return b"\xff" if value is None else b"\x01" + self._encode_struct(field, kind, value)
        return self._encode_struct(field, kind, value)

    def _encode_struct(self, field, kind, value):
        value = value if isinstance(value, dict) else vars(value)
        members = self._members(field, kind)
        unknown = not isinstance(value, Assorted) and value.keys() - members.keys()
        assert not unknown, f"{kind} has no {unknown}"
        plain, tagged = [], []
        for name, member in members.items():
            if not self._holds(member, "versions") or ("tag" in member and name not in value):
                continue
            data = self._encode(member, member["type"], value.get(name, self._default(member)))
            if "tag" in member:
                tagged.append(uvarint(int(member["tag"])) + uvarint(len(data)) + data)
            else:
                plain.append(data)
        return b"".join([*plain, uvarint(len(tagged)), *sorted(tagged)] if self.flexible else plain)

    def _decode(self, field, kind, stream):
        if kind in NUMBERS:
            return read_number(stream, NUMBERS[kind])
        if kind == "uuid":
            return uuid.UUID(bytes=read_exactly(stream, 16))
        nullable = kind == field["type"] and self._holds(field, "nullableVersions")
        if kind in BLOBS or kind.startswith("[]"):
            if self._compact(field):
                length = read_uvarint(stream) - 1
            else:
                length = read_number(stream, ">h" if kind == "string" else ">i")
            if length < 0:
                assert nullable, f"{field['name']} is null in version {self.version}"
                return None
            if kind not in BLOBS:
                return [self._decode(field, kind[2:], stream) for _ in range(length)]
            data = read_exactly(stream, length)
            return data.decode() if kind == "string" else data
        if nullable and read_number(stream, ">b") < 0:
            return None
        return self._decode_struct(field, kind, stream)

    def _decode_struct(self, field, kind, stream):
        values, tags = {}, {}
        for name, member in self._members(field, kind).items():
            if "tag" in member:
                tags[int(member["tag"])] = name, member
            if self._holds(member, "versions") and "tag" not in member:
                values[name] = self._decode(member, member["type"], stream)
            else:
                values[name] = self._default(member)
        for _ in range(read_uvarint(stream) if self.flexible else 0):
            name, member = tags[read_uvarint(stream)]
            data = read_exactly(stream, read_uvarint(stream))
            values[name] = self._decode(member, member["type"], io.BytesIO(data))
        return SimpleNamespace(**values)
