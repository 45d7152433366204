"""Random Avro schemas, and values for them as fastavro takes them and as `leat` prints them."""

import datetime
import decimal
import itertools
import struct

EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
LOGICAL = (
    {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 3},
    {"type": "long", "logicalType": "timestamp-micros"},
    {"type": "int", "logicalType": "date"},
)
SPECIAL_FLOATS = ("NaN", "Infinity", "-Infinity")
# Some look like a value, or the label, of another branch.
TEXTS = ("", 'é\n"{[', "string", "map", "A", "12.5", "1970-01-02", *SPECIAL_FLOATS)


class Generator:
    def __init__(self, random):
        self.random, self.numbers, self.named = random, itertools.count(), {}

    def schema(self, depth=4):
        choose = self.random.choice
        kinds = ["primitive", "logical", "enum", "fixed", "mention"]
        kind = choose(kinds + ["array", "map", "record", "union", "union"] * depth)
        if kind == "mention" and self.named:
            return choose(list(self.named))
        if kind in ("array", "map"):
            return {"type": kind, "items" if kind == "array" else "values": self.schema(depth - 1)}
        if kind == "union":
            return self._union(depth)
        if kind in ("enum", "fixed", "record"):
            return self._define(kind, depth)
        return choose(LOGICAL if kind == "logical" else PRIMITIVES)

    def _union(self, depth):
        branches = {}
        for _ in range(self.random.randint(1, 5)):
            named, branch = dict(self.named), self.schema(self.random.randrange(depth))
            if isinstance(branch, list) or self.label(branch) in branches:
                self.named = named
            else:
                branches[self.label(branch)] = branch
        return list(branches.values()) or ["null"]

    def _define(self, kind, depth):
        name = f"{self.random.choice(['a', 'a.b'])}.T{next(self.numbers)}"
        schema = {"type": kind, "name": name}
        if kind == "enum":
            schema["symbols"] = self.random.sample(["A", "B", "NaN"], 2)
        elif kind == "fixed":
            schema["size"] = self.random.randint(1, 3)
        else:
            names = self.random.sample(["x", "y", "string", "map"], self.random.randrange(4))
            schema["fields"] = [{"name": it, "type": self.schema(depth - 1)} for it in names]
            if self.random.random() < 0.3:
                schema["fields"].append({"name": "next", "type": ["null", name]})
        self.named[name] = schema
        return schema

    @staticmethod
    def label(schema):
        return schema if isinstance(schema, str) else schema.get("name", schema["type"])

    def value(self, schema):
        """For fastavro, and in JSON. There a union's value is a pair, with its label."""
        if isinstance(schema, list):
            branch = self.random.choice(schema)
            label, (value, shown) = self.label(branch), self.value(branch)
            return (label, value), (label, shown)
        if isinstance(schema, str):
            return self.value(self.named[schema]) if schema in self.named else self._plain(schema)
        if "logicalType" in schema:
            return self._logical(schema["logicalType"])
        kind, count = schema["type"], self.random.randrange(3)
        if kind == "enum":
            return (self.random.choice(schema["symbols"]),) * 2
        if kind == "fixed":
            return self._bytes(schema["size"])
        if kind == "array":
            items = [self.value(schema["items"]) for _ in range(count)]
            return [it[0] for it in items], [it[1] for it in items]
        if kind == "map":
            inner = {key: schema["values"] for key in self.random.sample(TEXTS, count)}
        else:
            inner = {field["name"]: field["type"] for field in schema["fields"]}
        pairs = {key: self.value(it) for key, it in inner.items()}
        return tuple({key: it[side] for key, it in pairs.items()} for side in (0, 1))

    def _plain(self, kind):
        choose = self.random.choice
        if kind == "bytes":
            return self._bytes(self.random.randrange(4))
        if kind in ("float", "double"):
            special = choose(SPECIAL_FLOATS)
            [any_double] = struct.unpack("d", struct.pack("Q", self.random.getrandbits(62)))
            number = any_double if kind == "double" else self.random.randint(-999, 999) / 8
            return choose([(number, number), (float(special), special)])
        if kind in ("int", "long"):
            bound = 1 << self.random.randrange(32 if kind == "int" else 64)
            return (choose([-bound, bound - 1]),) * 2
        return (choose({"null": [None], "boolean": [True, False], "string": TEXTS}[kind]),) * 2

    def _bytes(self, count):
        data = self.random.randbytes(count)
        return data, data.decode("latin-1")

    def _logical(self, name):
        count = self.random.randint(-(10**16), 10**16)
        if name == "decimal":
            number = decimal.Decimal(count // 10 ** self.random.randrange(17) | 1).scaleb(-3)
            return number, f"{number:f}"
        time = EPOCH + datetime.timedelta(microseconds=count)
        if name == "date":
            return (time - EPOCH).days, f"{time:%Y-%m-%d}"
        return count, f"{time:%Y-%m-%dT%H:%M:%S.%f}".rstrip("0").rstrip(".") + "Z"


def is_shown_as(expected, shown):
    """A union's value may be bare, or under its label."""
    if isinstance(expected, tuple):
        label, value = expected
        return is_shown_as(value, shown) or is_shown_as({label: value}, shown)
    if isinstance(expected, dict):
        same_keys = isinstance(shown, dict) and list(shown) == list(expected)
        return same_keys and is_shown_as(list(expected.values()), list(shown.values()))
    if isinstance(expected, list):
        same_length = isinstance(shown, list) and len(shown) == len(expected)
        return same_length and all(map(is_shown_as, expected, shown))
    return type(shown) is type(expected) and shown == expected
