"""What clients were told and shown, and the check of that against the log as it ended up."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

# Clients have bugs that make them give up now and then. If many do, suspect the broker.
GIVE_UPS_EXCUSED, TRANSACTIONS_A_GIVE_UP = 2, 2000


class Name(NamedTuple):
    """Every record has its own. A producer sends its numbers in rising order."""

    producer: str
    number: int


class Sighting(NamedTuple):
    partition: int
    # None when librdkafka infers that a batch is stored, from the success of the one after it.
    offset: int | None
    name: Name


class Outcome(Enum):
    COMMITTED = auto()
    # It was aborted, abandoned or fenced: no commit was asked for while one could succeed.
    ABORTED = auto()
    # A commit was asked for, and no answer came while anybody waited.
    UNKNOWN = auto()


class Transaction(NamedTuple):
    """A producer numbers its transactions upwards. Each sets the offset of the producer's group
    to its own number."""

    producer: str
    number: int
    names: tuple[Name, ...]
    outcome: Outcome
    # The group's offset between this transaction and the next, if it was read. None set is -1.
    offset_after: int | None = None


@dataclass
class History:
    sent: set[Name] = field(default_factory=set)
    acknowledged: list[Sighting] = field(default_factory=list)
    # A list for each stretch that some consumer read without a seek or a rebalance.
    readings: list[list[Sighting]] = field(default_factory=list)
    # Failed sends, and errors that a consumer cannot get over.
    errors: list[str] = field(default_factory=list)
    # Those that have ended, or None if the producers use none. With transactions, every reader is
    # read_committed, and a record counts as acknowledged once its commit is.
    transactions: list[Transaction] | None = None
    # Why each producer that ran out of time, and was replaced, did so.
    gave_up: list[str] = field(default_factory=list)

    def copy(self):
        """What has happened so far, while clients go on. It shares `sent`, which only grows."""
        readings = [list(reading) for reading in list(self.readings)]
        return replace(
            self,
            acknowledged=list(self.acknowledged),
            readings=readings,
            errors=list(self.errors),
            gave_up=list(self.gave_up),
            transactions=None if self.transactions is None else list(self.transactions),
        )


def by_partition(sightings):
    grouped = defaultdict(list)
    for sighting in sightings:
        grouped[sighting.partition].append(sighting)
    return grouped.values()


def anomalies(history, log):
    """Examples of each kind of broken promise. `log` is all of the topic, read after `history`."""
    found = defaultdict(list)
    for check in (_in_log, _against_log, _in_readings, _in_transactions):
        for kind, example in check(history, log):
            found[kind].append(example)
    if history.errors:
        found["client error"] = history.errors
    excused = GIVE_UPS_EXCUSED + len(history.transactions or ()) // TRANSACTIONS_A_GIVE_UP
    if len(history.gave_up) > excused:
        found["too many gave up"] = history.gave_up
    return dict(found)


def _in_log(history, log):
    first_places, latest = {}, {}
    for sighting in log:
        name = sighting.name
        if name not in history.sent:
            yield "never sent", sighting
        elif first_places.setdefault(name, sighting) != sighting:
            yield "duplicated", (first_places[name], sighting)
        else:
            before = latest.get((sighting.partition, name.producer), sighting)
            if before.name.number > name.number:
                yield "reordered", (before, sighting)
            latest[sighting.partition, name.producer] = sighting


def _against_log(history, log):
    names = {sighting.name for sighting in log}
    places = {sighting[:2]: sighting.name for sighting in log}
    read = (sighting for reading in history.readings for sighting in reading)
    for missing, sightings in (("lost", history.acknowledged), ("uncommitted read", read)):
        for sighting in sightings:
            now = places.get(sighting[:2])
            if sighting.name not in names:
                yield missing, sighting
            elif now is None and sighting.offset is not None:
                yield "moved", sighting
            if now not in (None, sighting.name):
                yield "offset changed its record", (sighting, now)


def _in_readings(history, log):
    places = sorted(sighting[:2] for sighting in log)

    def is_gap(before, after):
        if history.transactions is None:
            return after.offset > before.offset + 1
        # Markers and aborted records take offsets too, so only a record of the log can be missed.
        following = bisect_right(places, before[:2])
        return following < len(places) and places[following] < after[:2]

    for reading in (log, *history.readings):
        for sightings in by_partition(reading):
            # librdkafka can repeat records when a leader changes, with Kafka too (its bug 4953).
            # The log is read at peace. A broker that rewound a reader would cause a client error.
            firsts = sightings if reading is log else dict.fromkeys(sightings)
            for before, after in pairwise(firsts):
                if after.offset <= before.offset:
                    yield "read out of order", (before, after)
                elif is_gap(before, after):
                    yield "skipped", (before, after)


def _in_transactions(history, log):
    in_log = {sighting.name for sighting in log}
    seen = in_log | {sighting.name for reading in history.readings for sighting in reading}
    offsets = defaultdict(lambda: -1)
    for transaction in history.transactions or ():
        producer, number, names, outcome, offset_after = transaction
        present = [name in in_log for name in names]
        if outcome is Outcome.ABORTED and not seen.isdisjoint(names):
            yield "aborted read", transaction
        if any(present) and not all(present):
            yield "torn transaction", transaction
        if any(present):
            offsets[producer] = number
        if offset_after not in (None, offsets[producer]):
            yield "torn offset", (transaction, offsets[producer])


def summary(found):
    return "\n".join(f"{kind}: {len(cases)}, such as {cases[0]}" for kind, cases in found.items())
