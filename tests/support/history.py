"""What clients were told and shown, and the check of that against the log as it ended up."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple


class Name(NamedTuple):
    """Every record has its own. A producer sends its numbers in rising order."""

    producer: str
    number: int


class Sighting(NamedTuple):
    partition: int
    # None when librdkafka infers that a batch is stored, from the success of the one after it.
    offset: int | None
    name: Name


@dataclass
class History:
    sent: set[Name] = field(default_factory=set)
    acknowledged: list[Sighting] = field(default_factory=list)
    # A list for each stretch that some consumer read without a seek or a rebalance.
    readings: list[list[Sighting]] = field(default_factory=list)
    # Failed sends, and errors that a consumer cannot get over.
    errors: list[str] = field(default_factory=list)

    def copy(self):
        """What has happened so far, while clients go on. It shares `sent`, which only grows."""
        readings = [list(reading) for reading in list(self.readings)]
        return History(self.sent, list(self.acknowledged), readings, list(self.errors))


def by_partition(sightings):
    grouped = defaultdict(list)
    for sighting in sightings:
        grouped[sighting.partition].append(sighting)
    return grouped.values()


def anomalies(history, log):
    """Examples of each kind of broken promise. `log` is all of the topic, read after `history`."""
    found = defaultdict(list)
    for kind, example in (*_in_log(history, log), *_against_log(history, log)):
        found[kind].append(example)
    for reading in (log, *history.readings):
        for kind, example in _in_reading(reading):
            found[kind].append(example)
    if history.errors:
        found["client error"] = history.errors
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


def _in_reading(reading):
    for sightings in by_partition(reading):
        for before, after in pairwise(sightings):
            if after.offset <= before.offset:
                yield "read out of order", (before, after)
            elif after.offset > before.offset + 1:
                yield "skipped", (before, after)


def summary(found):
    return "\n".join(f"{kind}: {len(cases)}, such as {cases[0]}" for kind, cases in found.items())
