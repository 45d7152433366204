"""The private APIs, whose bodies are in postcard's encoding."""

import io
import struct

from support.access import ALTER, CLUSTER, DESCRIBE
from support.errors import Error
from support.schema import read_uvarint

from .row import Row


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


def sized(text):
    return bytes([len(text)]) + text.encode()


NO_BROKER = (Error.BROKER_ID_NOT_REGISTERED,)
ROWS = [
    private(21_000, "Administer Status", lambda s: b"\0", (CLUSTER, DESCRIBE)),
    administer("Drain", 1, tolerated=NO_BROKER),
    administer("Undrain", 2, tolerated=NO_BROKER),
    administer("Remove", 3, tolerated=NO_BROKER),
    administer("SetReplicationFactor", 4, lambda s: sized(s.topic) + bytes([1 << 1])),
    private(21_010, "Monitor", lambda s: b"", (CLUSTER, DESCRIBE)),
]
