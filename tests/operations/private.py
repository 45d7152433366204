"""The private APIs, whose bodies are in postcard's encoding."""

import functools
import io
import struct

from support.access import ALTER, CLUSTER, CLUSTER_ACTION, DESCRIBE, TOPIC, WRITE
from support.batches import batch
from support.errors import Error
from support.schema import read_uvarint, uvarint

from .row import HIDDEN, Row


def ask(connection, key, body):
    """The reply's body."""
    connection.send_frame(struct.pack(">hhih", key, 0, 0, -1) + body)
    return io.BytesIO(connection.read_frame()[4:])


def refusal(reply):
    """Reads the start of a result: the code if it is an error, which is a zigzag number."""
    return {read_uvarint(reply) >> 1} if read_uvarint(reply) else set()


def private(key, name, body, *needs, outcome=lambda reply, _: refusal(reply), **options):
    def attempt(person, scene):
        yield outcome(ask(person.kafka(), key, body(scene)), scene)

    return Row(key, name, attempt, needs, **options)


def administer(name, variant, arguments=lambda s: bytes([9 << 1]), **options):
    """By default it concerns a broker that there is not."""

    def body(scene):
        return bytes([variant]) + arguments(scene)

    return private(21_000, f"Administer {name}", body, (CLUSTER, ALTER), **options)


def sized(data):
    return uvarint(len(data)) + data


def begin_copy(topic_id):
    return sized(topic_id.bytes) + sized(b"source") + sized(bytes(16))


@functools.cache
def copy_id(scene):
    """Of an empty topic that a mirror may write to."""
    client = scene.admin.client
    topic_id = client.try_create_topic(f"{scene.topic}-copy").topic_id
    assert not refusal(ask(client, 21_003, begin_copy(topic_id)))
    return sized(topic_id.bytes)


def append_copies(scene):
    partition, start, data = copy_id(scene) + b"\0", b"\0", batch(b"value", leader_epoch=0)
    return b"\1" + partition + start + start + sized(data)


def first_of_list(reply, _):
    assert (refusal(reply), read_uvarint(reply)) == (set(), 1)
    return refusal(reply)


def shows_copy(reply, scene):
    return refusal(reply) | (set() if copy_id(scene) in reply.read() else {HIDDEN})


MIRROR = (CLUSTER, CLUSTER_ACTION), (TOPIC, WRITE)
NO_BROKER = (Error.BROKER_ID_NOT_REGISTERED,)
ROWS = [
    private(21_000, "Administer Status", lambda s: b"\0", (CLUSTER, DESCRIBE)),
    administer("Drain", 1, tolerated=NO_BROKER),
    administer("Undrain", 2, tolerated=NO_BROKER),
    administer("Remove", 3, tolerated=NO_BROKER),
    administer("SetReplicationFactor", 4, lambda s: sized(s.topic.encode()) + bytes([1 << 1])),
    private(21_001, "AppendCopies", append_copies, *MIRROR, outcome=first_of_list),
    private(
        21_002,
        "ListCopies",
        lambda s: copy_id(s)[:0],
        (TOPIC, DESCRIBE),
        outcome=shows_copy,
        denial=HIDDEN,
    ),
    private(21_003, "BeginCopy", lambda s: begin_copy(s.topic_id), *MIRROR),
    private(
        21_004, "FindTips", lambda s: b"\1" + copy_id(s) + b"\0", *MIRROR, outcome=first_of_list
    ),
    private(21_005, "Promote", copy_id, (TOPIC, ALTER)),
    private(21_010, "Monitor", lambda s: b"", (CLUSTER, DESCRIBE)),
]
