"""The rows about records of unusual sizes, compressed batches and skewed keys."""

from functools import partial

import lines
from clients import leat_cli
from results import Figures, Runs
from rig import Rig
from rows.programs import RoundTrip
from rows.row import Row, beside_kafka, by_record, no_slower

OVER_KAFKA = "--protocol=kafka"
ROUND_TRIP = "through `leat produce` and then `leat consume`, whose time and CPU are added up"


def measure_sizes(rig: Rig) -> Runs:
    def large(who: str) -> dict[str, Figures]:
        flags = ("--record-size", "900KB", "--partitions", 8, "--in-flight", 8)
        return {"900 KB": by_record(rig.bench(who, None, *flags, seconds=rig.plan.seconds / 3))}

    # The records of `leat bench` have at least 16 bytes.
    tiny = partial(RoundTrip(rig, lines.numbers(10), 1 / 100).in_all, "10 B", leat_cli(OVER_KAFKA))
    return beside_kafka(rig, tiny) | beside_kafka(rig, large)


SIZES = Row(
    f"Records of 10 B go {ROUND_TRIP}. Those of 900 KB come from `leat bench`, with eight in "
    "flight and one consumer. Both use 8 partitions.",
    measure_sizes,
    no_slower,
)


def measure_codecs(rig: Rig) -> Runs:
    trip, runs = RoundTrip(rig, lines.events(), 1 / 30), Runs()
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        client = leat_cli(OVER_KAFKA, producing=[f"--compression={codec}"])
        runs |= beside_kafka(rig, partial(trip.in_all, codec, client))
    return runs


CODECS = Row(
    f"JSON records of about 200 B go {ROUND_TRIP}. Both brokers decompress each batch to check it.",
    measure_codecs,
    no_slower,
)


def measure_skew(rig: Rig) -> Runs:
    trip = RoundTrip(rig, lines.with_skewed_keys(lines.noise(1024)), 1 / 10, partitions=64)
    client = leat_cli(OVER_KAFKA, f"--key-separator={lines.KEY_SEPARATOR}")
    return beside_kafka(rig, partial(trip.in_all, "", client))


SKEW = Row(
    f"1 KiB records go {ROUND_TRIP}. Their 100,000 keys follow Zipf's law, so that one of the 64 "
    "partitions gets a fifth of the records.",
    measure_skew,
    no_slower,
)
