"""What a row of the table is, and the things that it is tried on."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass

from support.access import CLUSTER, CLUSTER_NAME, GROUP, TOPIC, TRANSACTIONAL_ID, acl_filter
from support.batches import batch
from support.calls import unique_name
from support.errors import Error
from support.registry import record, submission
from support.wire import eventually

# Outcomes that are not Kafka's codes: a list that leaves the thing out, and HTTP's 403.
HIDDEN, FORBIDDEN = "hidden", "forbidden"


@dataclass(frozen=True)
class Row:
    """`attempt(person, scene)` gives, for each version, the error codes in the answer.

    It raises ConnectionError if the broker has no dealings with the person at all.
    """

    key: object
    name: str
    attempt: Callable
    # Each is a type of resource and an operation.
    needs: tuple
    # Other rights that do in the place of those.
    instead: tuple = ()
    # How a missing right shows, if not by Kafka's code for its type of resource.
    denial: object = None
    # Errors that come after the check, as when a made-up member is not found.
    tolerated: tuple = ()
    needs_login: bool = True


class Scene:
    """A topic with a record, a group with an offset, and a transactional id.

    Rights go by prefix, so those on the topic cover any that a row names after it.
    """

    def __init__(self, admin):
        self.admin, client = admin, admin.client
        self.topic = client.create_topic()
        self.group, self.transactional_id = unique_name(), unique_name()
        self.subject, self.schema = f"{self.topic}-value", submission(record(self.topic))
        self.topic_id = client.describe_topic(self.topic).topic_id
        client.append(self.topic, batch(b"value"))
        topics = [{"name": self.topic, "partitions": [{"committed_offset": 1}]}]
        client.call("OffsetCommit", 8, group_id=self.group, topics=topics)
        self.names = {
            TOPIC: self.topic,
            GROUP: self.group,
            TRANSACTIONAL_ID: self.transactional_id,
            CLUSTER: CLUSTER_NAME,
        }

    @functools.cached_property
    def producer(self):
        def init():
            fields = {"transactional_id": self.transactional_id, "transaction_timeout_ms": 60_000}
            reply = self.admin.client.call("InitProducerId", 4, **fields)
            return reply.error_code == Error.NONE and reply

        reply = eventually(init)
        return {"producer_id": reply.producer_id, "producer_epoch": reply.producer_epoch}

    @functools.cached_property
    def handle(self):
        with self.admin.native() as native:
            return native.resolve(self.topic)[1]

    @functools.cached_property
    def schema_id(self):
        """Of a schema that only the topic's subject has."""
        status, text = self.admin.http("POST", f"/subjects/{self.subject}/versions", self.schema)
        assert status == 200, text
        assert self.admin.http("PUT", f"/config/{self.subject}", {"normalize": True})[0] == 200
        assert self.admin.http("PUT", f"/mode/{self.subject}", {"mode": "READWRITE"})[0] == 200
        return json.loads(text)["id"]

    def state(self):
        """What the rows change when they are allowed."""
        client, offsets = self.admin.client, [{"name": self.topic, "partition_indexes": [0]}]
        of_subject = ("/subjects/{}/versions", "/config/{}", "/mode/{}")
        return (
            sorted(it for it in client.topic_names() if it.startswith(self.topic)),
            client.bounds(self.topic),
            client.call("OffsetFetch", 7, group_id=self.group, topics=offsets),
            client.call("DescribeAcls", 3, **acl_filter("other")),
            client.call("DescribeUserScramCredentials", 0, users=[{"name": "other"}]),
            [self.admin.http("GET", path.format(self.subject)) for path in of_subject],
        )

    def known_transactional_id(self):
        return self.producer and self.transactional_id

    def transactional_batch(self):
        return batch(b"value", attributes=0x10, sequence=0, **self.producer)
