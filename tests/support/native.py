"""A bare connection in the native protocol, written from docs/native-protocol.md."""

import io
import struct

from .schema import read_exactly, read_number
from .security import SHA_512, Scram
from .wire import Connection, framed

RESOLVE, PRODUCE, SUBSCRIBE, UNSUBSCRIBE, CREDIT, GROUP, PING = range(1, 8)
SUBSCRIBE_COMMITTED, PRODUCE_IN_TRANSACTION, IDENTIFY, LOGIN = 0x10, 0x11, 0x20, 0x40
GOODBYE = 0xFF
ANY_SHARD = 0xFFFF
WELCOME_BYTES = 14


def string(text):
    return struct.pack(">H", len(text.encode())) + text.encode()


def blob(stream):
    return read_exactly(stream, read_number(stream, ">I"))


class Native(Connection):
    """Methods return the broker's error code, with what follows it if there is anything."""

    def __init__(self, broker, shard=ANY_SHARD):
        super().__init__(broker)
        self.socket.sendall(b"\xccEAT" + struct.pack(">HHH", 2, 2, shard))
        self._read(WELCOME_BYTES)

    def tell(self, kind, body=b""):
        self.socket.sendall(framed(struct.pack(">H", kind) + body))

    def hear(self, skip=0):
        """The next frame's body, from `skip` bytes in."""
        frame = self.read_frame()
        if frame[:2] == struct.pack(">H", GOODBYE):
            raise ConnectionResetError(frame[6:].decode())
        return io.BytesIO(frame[2 + skip :])

    def login(self, user, password):
        def step(token):
            self.tell(LOGIN, string(SHA_512) + framed(token))
            reply = self.hear()
            assert read_number(reply, ">h") == 0
            return blob(reply)

        scram = Scram(user, password)
        assert step(scram.answer(step(scram.first))) == scram.expected
        return self

    def ping(self):
        self.tell(PING, bytes(4))
        assert self.hear().read() == bytes(4)

    def resolve(self, topic):
        """With the handle of the first partition."""
        self.tell(RESOLVE, bytes(4) + string(topic))
        reply = self.hear(skip=4)
        code = read_number(reply, ">h")
        return code, None if code else struct.unpack(">16xQ", reply.read(24))[0]

    def send_produce(self, handle, batch, transactional_id=None):
        kind = PRODUCE_IN_TRANSACTION if transactional_id else PRODUCE
        named = string(transactional_id) if transactional_id else b""
        self.tell(kind, bytes(4) + named + struct.pack(">Q", handle) + framed(batch))

    def produce(self, *arguments):
        self.send_produce(*arguments)
        return read_number(self.hear(skip=6), ">h")

    def subscribe(self, handle, offset=0, kind=SUBSCRIBE):
        self.tell(kind, struct.pack(">IQqI", 0, handle, offset, 1 << 20))
        self.tell(CREDIT, struct.pack(">I", 1 << 30))

    def push(self):
        """With the batches."""
        reply = self.hear(skip=4)
        code = read_number(reply, ">h")
        reply.read(16)
        return code, None if code else blob(reply)


class Tunnel(Connection):
    """Kafka's group calls, in the Group frames of a native connection."""

    def __init__(self, native):
        self.__dict__.update(native.__dict__)
        self._native = native

    def send_frame(self, payload):
        self._native.tell(GROUP, bytes(4) + framed(payload))

    def read_frame(self):
        return blob(self._native.hear(skip=4))
