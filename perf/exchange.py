"""A load generator for small requests, which client libraries send too slowly to load a broker."""

import select
import socket
import time
from collections.abc import Generator, Iterable
from typing import Self

# What is said on one connection: it yields a request, and is sent the reply. A reply must be small
# enough to arrive in one piece, and the conversation raises an error if it is not the right one.
Conversation = Generator[bytes, bytes, None]

REPLY_BYTES_MAX = 8192
PATIENCE_SECONDS = 120


class Exchange:
    """Keeps one request in flight on each connection. All stay open until the block ends."""

    def __init__(self, address: str, conversations: Iterable[Conversation]) -> None:
        host, _, port = address.rpartition(":")
        self._poller = select.epoll()
        self._links: dict[int, tuple[socket.socket, Conversation]] = {}
        for conversation in conversations:
            link = socket.create_connection((host, int(port)))
            self._links[link.fileno()] = (link, conversation)
            self._poller.register(link, select.EPOLLIN)
            link.sendall(next(conversation))
        self.unfinished = len(self._links)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._poller.close()
        for link, _conversation in self._links.values():
            link.close()

    def run(self, seconds: float) -> int:
        """Goes on for that long, or until every conversation ends, and counts the replies."""
        replies, deadline = 0, time.monotonic() + seconds
        while self.unfinished and time.monotonic() < deadline:
            for descriptor, _ in self._poller.poll(1):
                link, conversation = self._links[descriptor]
                if not (reply := link.recv(REPLY_BYTES_MAX)):
                    raise RuntimeError("the broker closed a connection")
                replies += 1
                try:
                    link.sendall(conversation.send(reply))
                except StopIteration:
                    self.unfinished -= 1
        return replies


def converse(address: str, conversations: Iterable[Conversation]) -> None:
    """Holds the conversations to their ends."""
    with Exchange(address, conversations) as exchange:
        exchange.run(PATIENCE_SECONDS)
        if exchange.unfinished:
            raise RuntimeError(f"the requests had not succeeded after {PATIENCE_SECONDS} s")
