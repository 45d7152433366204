"""The frames of the native protocol."""

import dataclasses
import struct

from support import native
from support.access import DESCRIBE, READ, TOPIC, WRITE
from support.batches import batch
from support.errors import Error

from .kafka import TRANSACTOR, membership
from .row import Row


def frame(kind, name, code_of, *needs, **options):
    def attempt(person, scene):
        yield {code_of(person.native(), scene)} - {Error.NONE}

    return Row(kind, name, attempt, needs, **options)


def unanswered(kind, name, body):
    def tell(connection, _):
        connection.tell(kind, body)
        connection.ping()
        return Error.NONE

    return frame(kind, name, tell)


def subscription(kind, name):
    def first_push(connection, scene):
        connection.subscribe(scene.handle, kind=kind)
        return connection.push()[0]

    return frame(kind, name, first_push, (TOPIC, READ))


def produce_in_transaction(connection, s):
    return connection.produce(s.handle, s.transactional_batch(), s.transactional_id)


ROWS = [
    frame(native.RESOLVE, "Resolve", lambda it, s: it.resolve(s.topic)[0], (TOPIC, DESCRIBE)),
    frame(
        native.PRODUCE, "Produce", lambda it, s: it.produce(s.handle, batch(b"")), (TOPIC, WRITE)
    ),
    frame(
        native.PRODUCE_IN_TRANSACTION,
        "ProduceInTransaction",
        produce_in_transaction,
        TRANSACTOR,
        (TOPIC, WRITE),
    ),
    subscription(native.SUBSCRIBE, "Subscribe"),
    subscription(native.SUBSCRIBE_COMMITTED, "SubscribeCommitted"),
    unanswered(native.UNSUBSCRIBE, "Unsubscribe", b""),
    unanswered(native.CREDIT, "Credit", struct.pack(">I", 1)),
    unanswered(native.IDENTIFY, "Identify", native.string("app")),
    frame(native.PING, "Ping", lambda it, _: it.ping() or Error.NONE),
    *(
        dataclasses.replace(row, key=native.GROUP, name=f"Group with {row.name}")
        for row in membership(connect=lambda person: native.Tunnel(person.native()))
    ),
]
