"""Each limit is as the manual says: it can be reached, and one step past it is refused.

A row is a function that asks for `n` of something, and raises RefusedError if it may not.
"""

import json
import os
import re
import struct
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import zstandard

from brokers import ROOT, StartError
from support import web
from support.access import (
    PRODUCE_RATE,
    READ,
    TOPIC,
    Administrator,
    acl,
    acl_filter,
    quota,
)
from support.batches import Record, batch, encode_record
from support.calls import MIB, Client, unique_name
from support.errors import Error
from support.groups import Consumer, Outsider
from support.limits import assert_within_budget
from support.native import PING, SUBSCRIBE, Native
from support.registry import RefusedError, Registry, record, reference
from support.schema import uvarint
from support.security import Site, upsertion
from support.shell import Shell
from support.transactions import Brokers, Transactor
from support.wire import eventually, request

KIB = 1 << 10
# Far more than a refusal needs, and less than any of the broker's own timeouts that it might hit.
REFUSAL_SECONDS = 9


class Limit(NamedTuple):
    page: str
    label: str
    value: int
    refusal: str
    memory_mib: int
    logins: bool
    ask: Callable


LIMITS = []


def limit(page, label, value, refusal, memory_mib=32, logins=False):
    """`label` is on the line of `page` that states the value, and `refusal` is a pattern."""
    return lambda ask: LIMITS.append(Limit(page, label, value, refusal, memory_mib, logins, ask))


def check(*results):
    for result in results:
        if result.error_code != Error.NONE:
            raise RefusedError(Error(result.error_code).name, getattr(result, "error_message", ""))


def check_code(code):
    if code != Error.NONE:
        raise RefusedError(Error(code).name, "")


def send(leat, frame):
    """If the broker hangs up instead of answering, its log has the cause."""
    logged = len(leat.log())
    with Client(leat) as client:
        try:
            client.send_frame(frame)
            client.read_frame()
        except ConnectionError:
            cause = eventually(lambda: re.search("clos.*", leat.log()[logged:]), REFUSAL_SECONDS)
            raise RefusedError("closed", cause[0]) from None


def padded(size, api, version, **fields):
    """A flexible request of exactly that size, filled with a tagged field that nobody knows."""
    head = request(api, version, **fields)[:-1] + uvarint(1) + uvarint(99)
    filler = size - len(head) - len(uvarint(size))
    frame = head + uvarint(filler) + bytes(filler)
    assert len(frame) == size
    return frame


def call(leat, api, version, **fields):
    with Client(leat) as client:
        return client.call(api, version, **fields)


def create_topic(leat, partitions=1, configs=None, **fields):
    with Client(leat) as client:
        check(client.try_create_topic(unique_name(), partitions, configs, **fields))


def produce(leat, data, configs=None):
    with Client(leat) as client:
        check(client.produce(client.create_topic(1, configs), data))


def file(leat, text):
    return Site(leat.log_path.parent).file(text)


def start_another(leat, settings):
    other = type(leat)(leat.log_path.parent / unique_name(), settings)
    try:
        with other:
            pass
    except StartError:
        raise RefusedError("exited", other.log()) from None


def command(leat, *words, stdin=b""):
    shell = Shell(leat.address)
    shell.environment["LEAT_REGISTRY"] = f"http://{leat.http_address}"
    status, _, complaint = shell.run(*words, stdin=stdin)
    if status != 0:
        raise RefusedError(status, complaint)


@limit("limits", "Partitions of a topic", 10_000, "INVALID_PARTITIONS.*10000", memory_mib=256)
def partitions_of_a_topic(leat, n):
    create_topic(leat, n, validate_only=True)


@limit("limits", "Partitions in all", 50_000, "INVALID_PARTITIONS.*50000", memory_mib=2048)
def partitions_in_all(leat, n):
    with Client(leat) as client:
        missing = n - 10_000 * len(client.topic_names())
    while missing > 0:
        create_topic(leat, min(missing, 10_000))
        missing -= 10_000


@limit("limits", "The value of a topic setting", 32_767, "INVALID_CONFIG.*32767")
def setting_bytes(leat, n):
    create_topic(leat, configs={"retention.ms": "1".zfill(n)})


@limit("limits", "one request, decompressed", 256 * MIB, "MESSAGE_TOO_LARGE.*268435456")
def decompressed_bytes(leat, n):
    """Noise makes the batch large enough to be allowed the most."""
    noise = encode_record(Record(os.urandom(MIB)))
    overhead = len(encode_record(Record(bytes(255 * MIB // 2)), 1)) - 255 * MIB // 2
    size = n - len(noise) - 2 * overhead
    packer = zstandard.ZstdCompressor(level=1).compressobj()
    halves = (Record(bytes(half)) for half in (size // 2, size - size // 2))
    payload = packer.compress(noise)
    payload += b"".join(packer.compress(encode_record(it, i)) for i, it in enumerate(halves, 1))
    data = batch(b"", b"", b"", codec="zstd", payload=payload + packer.flush())
    produce(leat, data, {"max.message.bytes": 2 * MIB})


@limit("limits", "The window of a zstd frame", 32 * MIB, "INVALID_RECORD.*window.*32 MiB")
def zstd_window(leat, n):
    """A window is a power of two, and up to seven eighths more."""
    packer = zstandard.ZstdCompressor().compressobj()
    frame = bytearray(packer.compress(encode_record(Record(b"x"))) + packer.flush())
    frame[5] = (n.bit_length() - 11) << 3 | (n.bit_count() > 1)
    produce(leat, batch(b"x", codec="zstd", payload=bytes(frame)))


@limit("limits", "Any request", 6 * MIB, "memory budget allows 6291456")
def request_bytes(leat, n):
    send(leat, padded(n, "Produce", 12, acks=-1))


@limit("limits", "A Produce request", 100 * MIB, "limit of 104857600", memory_mib=544)
def produce_bytes(leat, n):
    send(leat, padded(n, "Produce", 12, acks=-1))


@limit("limits", "ApiVersions, InitProducerId", 128 * KIB, "limit of 131072")
def small_request_bytes(leat, n):
    send(leat, padded(n, "InitProducerId", 4, transactional_id=None))


@limit("limits", "Another Kafka request", 4 * MIB, "limit of 4194304")
def other_request_bytes(leat, n):
    send(leat, padded(n, "Metadata", 12, topics=[]))


@limit("limits", "entries in Produce or Fetch", 131_072, "over 131072")
def fetch_entries(leat, n):
    topic = struct.pack(">h1si", 1, b"t", n - 1) + struct.pack(">iqi", 0, 0, 1) * (n - 1)
    send(leat, request("Fetch", 4, topics=[])[:-4] + struct.pack(">i", 1) + topic)


@limit("limits", "Items in one list", 65_536, "a list may have 65536")
def list_items(leat, n):
    send(leat, request("Metadata", 1, topics=[])[:-4] + struct.pack(">i", n) + b"\0\1." * n)


@limit("groups", "Different patterns in a group", 32, "GROUP_MAX_SIZE_REACHED.*32")
def group_patterns(leat, n):
    group = unique_name()
    for number in range(n):
        with Consumer(leat, group) as member:
            check(member.join(subscribed_topic_regex=f"t{number}"))


@limit("groups", "Members of a group", 5000, "GROUP_MAX_SIZE_REACHED", memory_mib=2048)
def group_members(leat, n):
    """All but the first wait in one rebalance, which they stay in after hanging up."""
    fields = {"group_id": "g", "protocol_type": "consumer", "protocols": [{"name": "range"}]}
    fields |= {"session_timeout_ms": 10**6, "rebalance_timeout_ms": 10**6}
    join = request("JoinGroup", 3, **fields)
    with Outsider(leat, "g") as observer, Client(leat) as last:

        def count():
            return len(observer.describe().members)

        for _ in range(count(), n - 1):
            with Client(leat) as member:
                member.send_frame(join)
        eventually(lambda: count() == n - 1)
        last.send("JoinGroup", 3, **fields)
        eventually(lambda: not last.is_silent_for(0.1) or count() == n)
        if not last.is_silent_for(0.01):
            check(last.receive())


@limit("groups", "A group, member, instance or rack id", 32_767, "INVALID_REQUEST.*32767")
def group_id_bytes(leat, n):
    with Consumer(leat, "g") as member:
        check(member.join("t", group_id="g" * n))


@limit("groups", "A group, member, instance or rack id", 32_767, "INVALID_REQUEST.*32767")
def member_id_bytes(leat, n):
    with Consumer(leat, "g") as member:
        check(member.join("t", member_id="m" * n))


@limit("groups", "or a pattern", 32_767, "INVALID_REQUEST.*32767")
def pattern_bytes(leat, n):
    with Consumer(leat, "g") as member:
        check(member.join(subscribed_topic_regex="(?x)t".ljust(n)))


@limit("native-protocol", "Length of any other frame", MIB, "1048576")
def native_frame_bytes(leat, n):
    """A frame of the right length is read, and only then found to be too long for a Ping."""
    with Native(leat) as client, pytest.raises(ConnectionError) as goodbye:
        client.socket.sendall(struct.pack(">IH", n, PING) + bytes(n - 2 if n <= MIB else 0))
        client.hear()
    if str(MIB) in str(goodbye.value):
        raise RefusedError("goodbye", goodbye.value)


@limit("native-protocol", "Subscriptions on a", 16_384, "at most 16384", memory_mib=128)
def native_subscriptions(leat, n):
    with Client(leat) as admin, Native(leat) as client:
        _, handle = client.resolve(admin.create_topic())
        entries = [struct.pack(">IQqI", number, handle, 0, 1) for number in range(n)]
        for some in (entries[:1], entries[1:]):
            client.tell(SUBSCRIBE, b"".join(some))
        try:
            client.ping()
        except ConnectionError as goodbye:
            raise RefusedError("goodbye", goodbye) from None


@limit("transactions", "A transactional id |", 32_767, "INVALID_REQUEST")
def transactional_id_bytes(leat, n):
    check_code(Transactor(Brokers(leat), transactional_id="t" * n).init())


@limit("schemas", "| A schema |", MIB, "42209.*1 MiB")
def schema_bytes(leat, n):
    empty = record() | {"doc": ""}
    Registry(leat).register("s", empty | {"doc": "x" * (n - len(json.dumps(empty)))})


@limit("schemas", "| A schema |", 127, "42201.*127 levels")
def schema_levels(leat, n):
    nested = "int"
    for _ in range(n):
        nested = {"type": "array", "items": nested}
    Registry(leat).register(unique_name(), nested)


@limit("schemas", "A name has", 512, "42201.*512 bytes")
def schema_name_bytes(leat, n):
    Registry(leat).register(unique_name(), record("N" * n))


@limit("schemas", "All that it refers to", 1000, "42209.*1000 schemas")
def schema_references(leat, n):
    registry = Registry(leat)
    registry.register("part", record("Part"))
    references = [reference("part") | {"name": f"r{number}"} for number in range(n)]
    registry.register(unique_name(), record(part="Part"), references=references)


@limit("schemas", "All that it refers to", 4 * MIB, "42209.*4 MiB", memory_mib=256)
def referred_bytes(leat, n):
    """What counts is the stored text, which has no white space."""
    registry, sizes = Registry(leat), [n // 5] * 4 + [n - n // 5 * 4]
    names = [unique_name() for _ in sizes]
    for name, size in zip(names, sizes, strict=True):
        empty = record(name) | {"doc": ""}
        filler = size - len(json.dumps(empty, separators=",:"))
        registry.register(name, empty | {"doc": "x" * filler})
    registry.register(unique_name(), record(), references=list(map(reference, names)))


@limit("schemas", "All that it refers to", 256, "42201.*256 levels")
def type_levels(leat, n):
    """JSON allows too few levels for one schema, so each of a chain adds up to 100."""
    registry, inner, references = Registry(leat), "int", []
    for done in range(0, n, 100):
        for _ in range(min(n - done, 100) - 1):
            inner = {"type": "array", "items": inner}
        name = unique_name()
        registry.register(name, record(name, field=inner), references=references)
        inner, references = name, [reference(name)]


@limit("schemas", "| A subject", 512, "42208.*512 bytes")
def subject_bytes(leat, n):
    Registry(leat).register("s" * n, record())


@limit("schemas", "| A subject", 10_000, "42205.*10000 versions")
def subject_versions(leat, n):
    """Importing spares each version the comparison with those before."""
    registry = Registry(leat)
    registry("PUT", "/mode?force=true", {"mode": "IMPORT"})
    registry.register("s", "int", id=1, version=1)
    missing = range(len(registry.get("/subjects/s/versions")) + 1, n + 1)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda it: registry.register("s", "int", id=1, version=it), missing))


def encode_value(leat, schema, text):
    topic = unique_name()
    Registry(leat).register(f"{topic}-value", schema)
    command(leat, "produce", topic, "--avro", stdin=text.encode())


def print_value(leat, schema, value):
    schema_id = Registry(leat).register(unique_name(), schema)
    with Client(leat) as client:
        topic = client.create_topic()
        client.append(topic, batch(struct.pack(">BI", 0, schema_id) + value))
    command(leat, "consume", topic, "--avro")


TREE = record("Tree", twigs={"type": "array", "items": "Tree"})
FOREST = {"type": "array", "items": TREE}


@limit("schemas", "that `produce` encodes", 127, "line 1.*127 levels")
def encoded_levels(leat, n):
    trees, is_odd = divmod(n, 2)
    text = '{"twigs":[' * trees + "]}" * trees
    encode_value(leat, *((FOREST, f"[{text}]") if is_odd else (TREE, text)))


@limit("schemas", "that `consume` prints", 256, "too deep")
def printed_levels(leat, n):
    """The levels are those below the outermost. All arrays but the last hold one tree."""
    arrays = n // 2 + 1
    print_value(leat, TREE if n % 2 else FOREST, b"\2" * (arrays - 1) + bytes(arrays))


@limit("schemas", "| A decimal", 1000, "line 1.*decimal")
def decimal_digits(leat, n):
    schema = {"type": "bytes", "logicalType": "decimal", "precision": 1000}
    encode_value(leat, schema, json.dumps("9" * n))


@limit("monitoring", "for a body", 2 * MIB, "413.*2 MiB")
def http_body_bytes(leat, n):
    """The claim alone is refused, and a client that went on sending might not see the reply."""
    body = b'{"compatibility": "FULL"}'.ljust(n) if n <= 2 * MIB else None
    headers = {"Content-Length": str(n), "Content-Type": "application/json"}
    status, text = web.get(leat, "/config", "PUT", body=body, headers=headers)
    if status != 200:
        raise RefusedError(status, text)


def set_users(leat, names, iterations=4096):
    credential = upsertion("", "password", iterations=iterations)
    users = [credential | {"name": name} for name in names]
    with Administrator(leat) as admin:
        check(*admin.client.call("AlterUserScramCredentials", 0, upsertions=users).results)


@limit("security", "Users of a cluster", 10_000, "POLICY_VIOLATION.*10000", logins=True)
def users(leat, n):
    set_users(leat, (f"u{number}" for number in range(n)))


@limit("security", "A user's name", 255, "UNACCEPTABLE_CREDENTIAL.*255", logins=True)
def user_name_bytes(leat, n):
    set_users(leat, ["u" * n])


@limit("security", "Iterations", 16_384, "UNACCEPTABLE_CREDENTIAL.*16384", logins=True)
def iterations(leat, n):
    set_users(leat, ["u"], n)


@limit("security", "A password given", 1024, "1024 bytes", logins=True)
def password_bytes(leat, n):
    site = Site(leat.log_path.parent)
    with Administrator(leat) as admin:
        admin.client.set_password("u", "p" * n)
    command(leat, "topic", "list", "--profile", site.profile("u", "p" * n))


@limit("limits", "A configuration file", MIB, "at most 1 MiB")
def configuration_bytes(leat, n):
    start_another(leat, {"config": file(leat, "#" * n)})


@limit("limits", "`--shards`", 1024, "--shards.*1024")
def shards(leat, n):
    """So many would need 32 GiB, so it is enough that only the memory is then found wanting."""
    with pytest.raises(RefusedError) as refusal:
        start_another(leat, {"shards": n, "memory": "32MiB"})
    if "--memory" not in refusal.value.message:
        raise refusal.value


@limit("limits", "The cluster's secret", 4096, "4096 bytes")
def secret_bytes(leat, n):
    start_another(leat, {"peer-listen": "127.0.0.1:0", "cluster-secret-file": file(leat, "s" * n)})


@limit("limits", "A group's timeouts", 24, "at most 24d")
def group_timeout_days(leat, n):
    start_another(leat, {"group-max-session-timeout": f"{n}d"})


@limit("limits", "A profile", 4 * MIB, "larger than 4 MiB")
def profile_bytes(leat, n):
    command(leat, "topic", "list", "--profile", file(leat, "#" * n))


def add_acls(leat, names):
    for start in range(0, len(names), 5000):
        with Administrator(leat) as admin:
            some = names[start : start + 5000]
            check(*admin.try_create(*(acl("u", READ, TOPIC, name) for name in some)))


@limit("access", "| ACLs |", 50_000, "POLICY_VIOLATION.*50000 ACLs", memory_mib=800, logins=True)
def acls(leat, n):
    """The broker has the first 50,000 when it is asked for more."""
    add_acls(leat, [f"t{number}" for number in range(50_000 * (n > 50_000), n)])


@limit("access", "| ACLs |", 4 * MIB, "POLICY_VIOLATION.*4 MiB", memory_mib=256, logins=True)
def acl_names_bytes(leat, n):
    """With the user's, the names of an ACL have 512 bytes. Only the last one is ever longer."""
    names = [f"{number:0511}" for number in range(n // 512)]
    with Administrator(leat) as admin:
        last = acl_filter("u", resource_name_filter=names[-1])
        check(*admin.client.call("DeleteAcls", 3, filters=[last]).filter_results)
    add_acls(leat, [*names[:-1], names[-1] + "x" * (n % 512)])


@limit("access", "filters in one DeleteAcls", 1000, "POLICY_VIOLATION.*1000 ", logins=True)
def acl_filters(leat, n):
    with Administrator(leat) as admin:
        check(*admin.client.call("DeleteAcls", 3, filters=[acl_filter("u")] * n).filter_results)


@limit("access", "The name of a user, a resource", 512, "INVALID_REQUEST.*512", logins=True)
def acl_name_bytes(leat, n):
    with Administrator(leat) as admin:
        check(*admin.try_create(acl("u", READ, TOPIC, "t" * n)))


@limit("access", "client ids with quotas", 10_000, "POLICY_VIOLATION.*10000 users")
def quotas(leat, n):
    entries = [quota({"client-id": f"c{number}"}, {PRODUCE_RATE: MIB}) for number in range(n)]
    for some in (entries[:1], entries[1:]):
        check(*call(leat, "AlterClientQuotas", 1, entries=some).entries)


@pytest.mark.parametrize("row", LIMITS, ids=lambda row: row.ask.__name__)
def test_a_limit_is_stated_can_be_reached_and_cannot_be_passed(row, new_leat, scratch):
    lines = (ROOT / "docs" / f"{row.page}.md").read_text().splitlines()
    [line] = (line for line in lines if line.startswith("|") and row.label in line)
    spellings = f"{row.value:,}|{row.value / KIB} KiB|{row.value / MIB} MiB".replace(".0 ", " ")
    assert re.search(rf" ({spellings})(?!,?\d)", line)

    settings = {"shards": 1, "memory": f"{row.memory_mib}MiB"}
    with new_leat(settings | (Site(scratch).settings() if row.logins else {})) as leat:
        row.ask(leat, row.value)
        started = time.monotonic()
        with pytest.raises(RefusedError, match=row.refusal):
            row.ask(leat, row.value + 1)
        assert time.monotonic() - started < REFUSAL_SECONDS
        assert web.get(leat, "/readyz")[0] == 200
        assert_within_budget(leat)


def test_a_pattern_that_compiles_to_too_much_is_refused(new_leat):
    with new_leat({"shards": 1, "memory": "32MiB"}) as leat, Consumer(leat, "g") as member:
        refusal = member.join(subscribed_topic_regex="(t{1000}){1000}")
        assert refusal.error_code == Error.INVALID_REGULAR_EXPRESSION
        assert str(MIB) in refusal.error_message
        check(member.join(subscribed_topic_regex="(t{1000}){10}"))
        assert_within_budget(leat)


@pytest.mark.leat_only("Kafka has no schema registry")
def test_a_few_bytes_of_avro_are_printed_as_no_more_than_16_mib(broker):
    def print_nulls(count):
        print_value(broker, {"type": "array", "items": "null"}, uvarint(2 * count) + b"\0")

    fitting = 16 * MIB // len("null,")
    print_nulls(fitting)
    with pytest.raises(RefusedError, match="too large"):
        print_nulls(fitting + 2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--rate 1000000001", "1 to 1000000000"),
        (f"--record-size {64 * MIB + 1}", "64 MiB"),
        ("--partitions 1000001", "1 to 1000000"),
        ("--producers 50000 --consumers 1", "at most 50000"),
        ("--partitions 16385 --producers 8192", "at most 134217728"),
        ("--duration 7d --warmup 1s", "7 days"),
    ],
)
def test_a_run_past_a_limit_of_the_load_generator_does_not_start(broker, flags, cause):
    assert cause in Shell(broker.address).failure("bench", *flags.split())
