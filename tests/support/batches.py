"""Builds record batches, sound or not, and takes fetched ones apart."""

import gzip
import io
import struct
import time
from types import SimpleNamespace
from typing import NamedTuple

import lz4.frame
import zstandard
from crc32c import crc32c
from kafka.codec import snappy_decode, snappy_encode

from .schema import read_exactly, read_uvarint, uvarint

HEADER = struct.Struct(">qiibIhiqqqhii")
HEADER_FIELDS = (
    *("base_offset", "length", "leader_epoch", "magic", "crc", "attributes", "last_offset_delta"),
    *("base_timestamp", "max_timestamp", "producer_id", "producer_epoch", "sequence", "count"),
)
LENGTH_END = 12
CRC_END = 21
LOG_APPEND_TIME = 0x08
CONTROL = 0x20

# Name: Kafka's number for it, and the compressor.
CODECS = {
    "none": (0, bytes),
    "gzip": (1, gzip.compress),
    "snappy": (2, snappy_encode),
    "raw snappy": (2, lambda data: snappy_encode(data, xerial_compatible=False)),
    "lz4": (3, lambda data: lz4.frame.compress(data, block_linked=False)),
    "zstd": (4, zstandard.compress),
}
DECOMPRESSORS = (
    bytes,
    gzip.decompress,
    snappy_decode,
    lz4.frame.decompress,
    lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
)


class Record(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    timestamp: int | None = None
    headers: tuple = ()
    offset: int | None = None


def now_ms():
    return int(time.time() * 1000)


def varint(number):
    return uvarint(number << 1 ^ number >> 63)


def sized(data):
    return varint(-1) if data is None else varint(len(data)) + data


def encode_record(record, offset_delta=0, timestamp_delta=0):
    fields = [b"\0", varint(timestamp_delta), varint(offset_delta)]
    fields += [sized(record.key), sized(record.value), varint(len(record.headers))]
    fields += [sized(name.encode()) + sized(value) for name, value in record.headers]
    return sized(b"".join(fields))


def batch(*records, codec="none", payload=None, **overrides):
    """A batch of Records or bare values.

    `payload` replaces the encoded records and `overrides` any of HEADER_FIELDS, so as to tell a
    lie under a correct checksum.
    """
    records = [r if isinstance(r, Record) else Record(r) for r in records]
    times = [now_ms() if r.timestamp is None else r.timestamp for r in records] or [now_ms()]
    codec_number, compress = CODECS[codec]
    if payload is None:
        encoded = (encode_record(r, i, times[i] - times[0]) for i, r in enumerate(records))
        payload = compress(b"".join(encoded))
    length = HEADER.size - LENGTH_END + len(payload)
    sound = (0, length, -1, 2, 0, codec_number, len(records) - 1, times[0], max(times))
    header = dict(zip(HEADER_FIELDS, (*sound, -1, -1, -1, len(records)), strict=True)) | overrides
    if "crc" not in overrides:
        header["crc"] = crc32c(HEADER.pack(*header.values())[CRC_END:] + payload)
    return HEADER.pack(*header.values()) + payload


def split(data):
    """The whole batches in a fetched record set, with their checksums verified."""
    found, position = [], 0
    while position + HEADER.size <= len(data):
        header = dict(zip(HEADER_FIELDS, HEADER.unpack_from(data, position), strict=True))
        end = position + LENGTH_END + header["length"]
        if end > len(data):
            break
        assert crc32c(data[position + CRC_END : end]) == header["crc"], "bad checksum"
        next_offset = header["base_offset"] + header["last_offset_delta"] + 1
        payload = data[position + HEADER.size : end]
        found.append(SimpleNamespace(**header, next_offset=next_offset, payload=payload))
        position = end
    return found


def records_in(data):
    return [record for each in split(data) for record in _decode_records(each)]


def values_in(data):
    return [record.value for record in records_in(data)]


def _decode_records(parsed):
    stream = io.BytesIO(DECOMPRESSORS[parsed.attributes & 7](parsed.payload))

    def number():
        zigzag = read_uvarint(stream)
        return zigzag >> 1 ^ -(zigzag & 1)

    def blob():
        return None if (size := number()) < 0 else read_exactly(stream, size)

    for _ in range(parsed.count):
        _length, _attributes = number(), stream.read(1)
        timestamp, offset = parsed.base_timestamp + number(), parsed.base_offset + number()
        key, value = blob(), blob()
        headers = tuple((blob().decode(), blob()) for _ in range(number()))
        if parsed.attributes & LOG_APPEND_TIME:
            timestamp = parsed.max_timestamp
        yield Record(value, key, timestamp, headers, offset)
    assert stream.read() == b"", "bytes follow the last record"
