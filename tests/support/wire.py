"""A bare Kafka connection: it sends exactly what a test says, and never retries."""

import io
import socket
import struct
import time
from collections import deque

from .schema import Codec, load, read_number, versions


def eventually(condition, seconds=60):
    """Polls until `condition()` is truthy, and returns that value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.05)
    return value


def framed(payload):
    return struct.pack(">i", len(payload)) + payload


def request(api, version, correlation_id=0, client_id="tests", /, **fields):
    """A request's header and body, without the length."""
    body = Codec(f"{api}Request", version)
    header = Codec("RequestHeader", 2 if body.flexible else 1).encode(
        {
            "request_api_key": api_key(api),
            "request_api_version": version,
            "correlation_id": correlation_id,
            "client_id": client_id,
        }
    )
    return header + body.encode(fields)


def api_key(api):
    return load(f"{api}Request")["apiKey"]


def kafka_versions(api):
    """The versions that Apache Kafka serves."""
    schema = load(f"{api}Request")
    valid = versions(schema["validVersions"])
    return valid[:-1] if schema.get("latestVersionUnstable") else valid


class Connection:
    """For example: connection.call("Metadata", 12, topics=None).brokers[0].port"""

    def __init__(self, broker, client_id="tests"):
        self.socket = socket.create_connection((broker.host, broker.port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client_id = client_id
        self._correlation_id = 0
        self._awaited = deque()

    def call(self, api, version, /, **fields):
        self.send(api, version, **fields)
        return self.receive()

    def send(self, api, version, /, **fields):
        """Sends without waiting, so that requests can be pipelined or left pending."""
        self._correlation_id += 1
        if (api, fields.get("acks")) != ("Produce", 0):
            self._awaited.append((api, version, self._correlation_id))
        payload = request(api, version, self._correlation_id, self.client_id, **fields)
        self.send_frame(payload)

    def send_frame(self, payload):
        self.socket.sendall(framed(payload))

    def receive(self):
        """The reply to the oldest unanswered request."""
        api, version, correlation_id = self._awaited.popleft()
        stream = io.BytesIO(self.read_frame())
        body = Codec(f"{api}Response", version)
        header = Codec("ResponseHeader", int(body.flexible and api != "ApiVersions"))
        assert header.decode(stream).correlation_id == correlation_id
        reply = body.decode(stream)
        assert stream.read() == b"", "bytes follow the reply"
        return reply

    def read_frame(self):
        return self._read(read_number(io.BytesIO(self._read(4)), ">i"))

    def is_silent_for(self, seconds):
        """Whether that long passes with neither a reply nor a hang-up."""
        timeout = self.socket.gettimeout()
        self.socket.settimeout(seconds)
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except TimeoutError:
            return True
        finally:
            self.socket.settimeout(timeout)
        return False

    def is_closed_by_broker(self):
        """Waits for the broker's next move, and says whether it was to hang up."""
        try:
            return self.socket.recv(1, socket.MSG_PEEK) == b""
        except ConnectionError:
            return True

    def close(self):
        self.socket.close()

    def _read(self, size):
        data = bytearray()
        while len(data) < size:
            if not (chunk := self.socket.recv(min(size - len(data), 1 << 20))):
                raise ConnectionResetError("the broker closed the connection")
            data += chunk
        return bytes(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
