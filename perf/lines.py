"""Input for the clients that send a record for each line, and the check of what they print."""

import base64
import itertools
import os
import random
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

KEY_SEPARATOR = "|"
SKEWED_KEYS, ZIPF_EXPONENT = 100_000, 1.2


def memory_file() -> BinaryIO:
    """A file on a disk would charge its write-back to the broker."""
    return open(os.memfd_create("lines"), "wb", buffering=0)


def digest(descriptor: int) -> int:
    """The same for the same lines in any order, since partitions interleave."""
    os.lseek(descriptor, 0, os.SEEK_SET)
    with open(descriptor, "rb", buffering=1 << 20, closefd=False) as file:
        return sum(map(zlib.crc32, file))


class Lines:
    def __init__(self, lines: Iterable[bytes], total_bytes: float) -> None:
        """Takes lines, each with its newline, until they make up `total_bytes`."""
        self.file, self.count, self.bytes = memory_file(), 0, 0
        source = iter(lines)
        while self.bytes < total_bytes and (some := list(itertools.islice(source, 1000))):
            self.bytes += self.file.write(b"".join(some))
            self.count += len(some)
        self._digest = digest(self.file.fileno())

    def check(self, printed: int) -> None:
        if digest(printed) != self._digest:
            raise RuntimeError(f"the consumer did not print each of the {self.count:,} lines once")


def numbers(line_bytes: int) -> Iterator[bytes]:
    return (b"%0*d\n" % (line_bytes, number) for number in itertools.count())


def noise(line_bytes: int) -> Iterator[bytes]:
    pool = base64.b64encode(os.urandom(1 << 20))
    for number in itertools.count():
        start = number * line_bytes % (len(pool) - line_bytes)
        yield b"%010d%s\n" % (number, pool[start : start + line_bytes - 10])


def events() -> Iterator[bytes]:
    """JSON of about 200 B, which compresses as a log of events does."""
    chance = random.Random(0)
    actions = (b"view", b"search", b"add_to_cart", b"checkout", b"log_in", b"log_out")
    shape = (
        b'{"id":%d,"time":%d,"user":"user-%d","session":"%08x","action":"%s",'
        b'"page":"/catalog/items/%d","agent":"Mozilla/5.0 (X11; Linux x86_64)","status":200}\n'
    )
    for number in itertools.count():
        bits = chance.getrandbits(64)
        user, session, action, item = bits % 100_000, bits >> 32, actions[bits % 6], bits % 4999
        yield shape % (number, 1_700_000_000_000 + 3 * number, user, session, action, item)


def with_skewed_keys(lines: Iterable[bytes]) -> Iterator[bytes]:
    """By Zipf's law, so that the commonest key has a fifth of the records."""
    chance, ranks = random.Random(0), range(1, SKEWED_KEYS + 1)
    weights = list(itertools.accumulate(rank**-ZIPF_EXPONENT for rank in ranks))
    for line in lines:
        [rank] = chance.choices(ranks, cum_weights=weights)
        yield b"key-%d%s%s" % (rank, KEY_SEPARATOR.encode(), line)
