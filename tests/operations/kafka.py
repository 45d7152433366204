"""Kafka's calls, each in every version that is served.

A request carries the fields of all its versions, and the codec leaves out those that one lacks.
"""

from types import SimpleNamespace

from support.access import (
    ALTER,
    ALTER_CONFIGS,
    CLUSTER,
    CLUSTER_ACTION,
    CREATE,
    DELETE,
    DESCRIBE,
    DESCRIBE_CONFIGS,
    GROUP,
    IDEMPOTENT_WRITE,
    PRODUCE_RATE,
    READ,
    TOPIC,
    TRANSACTIONAL_ID,
    WRITE,
    acl,
    acl_filter,
    quota,
)
from support.batches import batch
from support.calls import BROKER_RESOURCE, TOPIC_RESOURCE, unique_name
from support.errors import Error
from support.schema import Assorted
from support.security import SHA_512, upsertion
from support.wire import api_key, kafka_versions

from .row import HIDDEN, Row

TRANSACTOR = (TRANSACTIONAL_ID, WRITE)
NO_MEMBER = (Error.UNKNOWN_MEMBER_ID, Error.MEMBER_ID_REQUIRED)


def error_codes(value):
    """All that are anywhere in a reply."""
    if isinstance(value, list):
        return set().union(*map(error_codes, value))
    fields = vars(value) if isinstance(value, SimpleNamespace) else {}
    own = {it for name, it in fields.items() if name in ("error_code", "partition_error_code")}
    return (own - {Error.NONE}).union(*map(error_codes, fields.values()))


def served_versions(scene, api):
    listed = scene.admin.client.call("ApiVersions", 0).api_keys
    [newest] = (it.max_version for it in listed if it.api_key == api_key(api))
    return [version for version in kafka_versions(api) if version <= newest]


def call(api, fields, *needs, case="", since=0, until=99, shows=None, connect=None, **options):
    """`shows(scene)` is the name that a listing must give only to those with the right."""

    def attempt(person, scene):
        connection = connect(person) if connect else person.kafka()
        for version in served_versions(scene, api):
            if since <= version <= until:
                reply = connection.call(api, version, **fields(scene))
                is_hidden = shows and shows(scene) not in repr(reply)
                yield error_codes(reply) | ({HIDDEN} if is_hidden else set())

    options |= {"denial": HIDDEN} if shows else {}
    return Row(api_key(api), f"{api} {case}".strip(), attempt, needs, **options)


def topics(s, **fields):
    """The scene's topic and its first partition, by every name that a request has for them."""
    named = {"name": s.topic, "topic": s.topic, "topic_id": s.topic_id}
    return [Assorted(named | {"partitions": [{}], "partition_indexes": [0]} | fields)]


def numbered(s):
    return topics(s, partitions=[0])


def produce(s, records):
    data = topics(s, partition_data=[{"records": records}])
    return {"acks": -1, "timeout_ms": 30_000, "topic_data": data}


def fetch(s):
    return {"topics": topics(s, partitions=[{"partition_max_bytes": 1000}])}


def new_topic(s):
    return {
        "topics": [Assorted(name=s.topic + unique_name(), num_partitions=1, replication_factor=-1)]
    }


def deletion(s):
    by_id = [{"name": None, "topic_id": s.topic_id}]
    return {"topic_names": [s.topic], "topics": by_id, "timeout_ms": 30_000}


def settings(kind):
    def fields(s):
        resource = {"resource_name": s.topic if kind == TOPIC_RESOURCE else ""}
        return {"resources": [resource | {"resource_type": kind}]}

    return fields


def group(s, **fields):
    return {"group_id": s.group, **fields}


def join(s):
    protocols = [{"name": "range"}]
    fields = {"member_id": "nobody", "protocol_type": "consumer", "protocols": protocols}
    return group(s, session_timeout_ms=30_000, rebalance_timeout_ms=30_000, **fields)


def sync(s):
    return group(s, protocol_type="consumer", protocol_name="range")


def leave(s):
    return group(s, member_id="nobody", members=[{"member_id": "nobody"}])


def offsets(s):
    return group(s, topics=topics(s))


def beat(s):
    fields = {"member_id": unique_name(), "rebalance_timeout_ms": 30_000, "topic_partitions": []}
    return group(s, subscribed_topic_names=[s.topic], **fields)


def find(key_type):
    def fields(s):
        key = s.transactional_id if key_type else s.group
        return {"key_type": key_type, "key": key, "coordinator_keys": [key]}

    return fields


def transactor(s, **fields):
    return {"transactional_id": s.transactional_id, **s.producer, **fields}


def add_partitions(s):
    return {f"v3_and_below_{k}": v for k, v in transactor(s, topics=numbered(s)).items()}


def init(s):
    return {"transactional_id": s.transactional_id, "transaction_timeout_ms": 60_000}


def membership(**options):
    """The calls that the native protocol carries too."""

    def row(*arguments, **own):
        return call(*arguments, **own, **options)

    return [
        row("FindCoordinator", find(0), (GROUP, DESCRIBE)),
        row("JoinGroup", join, (GROUP, READ), tolerated=NO_MEMBER),
        row("SyncGroup", sync, (GROUP, READ), tolerated=NO_MEMBER),
        row("Heartbeat", group, (GROUP, READ), tolerated=NO_MEMBER),
        row("LeaveGroup", leave, (GROUP, READ), tolerated=NO_MEMBER),
        row("ConsumerGroupHeartbeat", beat, (GROUP, READ), (TOPIC, DESCRIBE)),
        row("OffsetCommit", offsets, (GROUP, READ), (TOPIC, READ)),
        row(
            "OffsetFetch",
            lambda s: offsets(s) | {"groups": [offsets(s)]},
            (GROUP, DESCRIBE),
            (TOPIC, DESCRIBE),
        ),
    ]


ANYONE = [
    call(
        "ApiVersions",
        lambda s: {"client_software_name": "tests", "client_software_version": "1"},
        needs_login=False,
    ),
    call("SaslHandshake", lambda s: {"mechanism": SHA_512}, since=1, needs_login=False),
    call("SaslAuthenticate", lambda s: {}, tolerated=(Error.ILLEGAL_SASL_STATE,)),
    call("DescribeCluster", lambda s: {}),
]

RECORDS = [
    call("Produce", lambda s: produce(s, batch(b"value")), (TOPIC, WRITE)),
    call("Fetch", fetch, (TOPIC, READ)),
    call("ListOffsets", lambda s: {"topics": topics(s)}, (TOPIC, DESCRIBE)),
    call("OffsetForLeaderEpoch", lambda s: {"topics": topics(s)}, (TOPIC, DESCRIBE)),
    call(
        "DeleteRecords",
        lambda s: {"topics": topics(s, partitions=[{"offset": 1}])},
        (TOPIC, DELETE),
    ),
    call("DescribeProducers", lambda s: {"topics": topics(s)}, (TOPIC, READ)),
    call(
        "InitProducerId",
        lambda s: {"transactional_id": None},
        (CLUSTER, IDEMPOTENT_WRITE),
        instead=((TOPIC, WRITE),),
    ),
]

TOPICS = [
    call("Metadata", lambda s: {"topics": [{"name": s.topic}]}, (TOPIC, DESCRIBE)),
    call("Metadata", lambda s: {"topics": topics(s)}, (TOPIC, DESCRIBE), case="by id", since=12),
    call(
        "Metadata",
        lambda s: {"topics": None},
        (TOPIC, DESCRIBE),
        case="of all",
        since=1,
        shows=lambda s: s.topic,
    ),
    call("Metadata", new_topic, (TOPIC, DESCRIBE), (TOPIC, CREATE), case="that creates"),
    call("CreateTopics", new_topic, (TOPIC, CREATE), instead=((CLUSTER, CREATE),)),
    call(
        "DeleteTopics",
        deletion,
        (TOPIC, DELETE),
        instead=((CLUSTER, DELETE),),
        tolerated=(Error.UNKNOWN_TOPIC_OR_PARTITION, Error.UNKNOWN_TOPIC_ID),
    ),
    call(
        "CreatePartitions",
        lambda s: {
            "topics": topics(s, count=2, assignments=None),
            "validate_only": True,
            "timeout_ms": 30_000,
        },
        (TOPIC, ALTER),
    ),
    call("DescribeConfigs", settings(TOPIC_RESOURCE), (TOPIC, DESCRIBE_CONFIGS)),
    call("AlterConfigs", settings(TOPIC_RESOURCE), (TOPIC, ALTER_CONFIGS)),
    call("IncrementalAlterConfigs", settings(TOPIC_RESOURCE), (TOPIC, ALTER_CONFIGS)),
]

GROUPS = [
    *membership(),
    call("DescribeGroups", lambda s: {"groups": [s.group]}, (GROUP, DESCRIBE)),
    call(
        "ConsumerGroupDescribe",
        lambda s: {"group_ids": [s.group]},
        (GROUP, DESCRIBE),
        tolerated=(Error.GROUP_ID_NOT_FOUND,),
    ),
    call(
        "ListGroups",
        lambda s: {},
        (GROUP, DESCRIBE),
        instead=((CLUSTER, DESCRIBE),),
        shows=lambda s: s.group,
    ),
    call(
        "DeleteGroups",
        lambda s: {"groups_names": [s.group]},
        (GROUP, DELETE),
        tolerated=(Error.GROUP_ID_NOT_FOUND,),
    ),
    call("OffsetDelete", offsets, (GROUP, DELETE), (TOPIC, READ)),
]

TRANSACTIONS = [
    call("FindCoordinator", find(1), (TRANSACTIONAL_ID, DESCRIBE), case="of an id", since=1),
    call("InitProducerId", init, TRANSACTOR, case="of an id"),
    call(
        "Produce",
        lambda s: produce(s, s.transactional_batch()) | {"transactional_id": s.transactional_id},
        TRANSACTOR,
        (TOPIC, WRITE),
        case="in a transaction",
        tolerated=(Error.INVALID_TXN_STATE, Error.TRANSACTION_ABORTABLE),
    ),
    call("AddPartitionsToTxn", add_partitions, TRANSACTOR, (TOPIC, WRITE), until=3),
    call(
        "AddPartitionsToTxn",
        lambda s: {"transactions": [transactor(s, topics=numbered(s))]},
        (CLUSTER, CLUSTER_ACTION),
        TRANSACTOR,
        (TOPIC, WRITE),
        case="from a broker",
        since=4,
    ),
    call("AddOffsetsToTxn", lambda s: transactor(s, **group(s)), TRANSACTOR, (GROUP, READ)),
    call(
        "TxnOffsetCommit",
        lambda s: transactor(s, **offsets(s)),
        TRANSACTOR,
        (GROUP, READ),
        (TOPIC, READ),
        tolerated=(Error.INVALID_TXN_STATE, Error.TRANSACTION_ABORTABLE),
    ),
    call("EndTxn", transactor, TRANSACTOR, tolerated=(Error.INVALID_TXN_STATE,)),
    call(
        "DescribeTransactions",
        lambda s: {"transactional_ids": [s.known_transactional_id()]},
        (TRANSACTIONAL_ID, DESCRIBE),
    ),
    call(
        "ListTransactions",
        lambda s: {"transactional_id_pattern": s.known_transactional_id()},
        (TRANSACTIONAL_ID, DESCRIBE),
        shows=lambda s: s.transactional_id,
    ),
    call(
        "WriteTxnMarkers",
        lambda s: {"markers": [s.producer | {"topics": topics(s)}]},
        (CLUSTER, ALTER),
        instead=((CLUSTER, CLUSTER_ACTION),),
    ),
]

BROKER = settings(BROKER_RESOURCE)
CLUSTER_CALLS = [
    call("DescribeConfigs", BROKER, (CLUSTER, DESCRIBE_CONFIGS), case="of a broker"),
    call("AlterConfigs", BROKER, (CLUSTER, ALTER_CONFIGS), case="of a broker"),
    call("IncrementalAlterConfigs", BROKER, (CLUSTER, ALTER_CONFIGS), case="of a broker"),
    call("DescribeLogDirs", lambda s: {"topics": None}, (CLUSTER, DESCRIBE), since=3),
    call(
        "DescribeLogDirs",
        lambda s: {"topics": None},
        (CLUSTER, DESCRIBE),
        case="without an error code",
        until=2,
        shows=lambda s: s.topic,
    ),
    call(
        "ElectLeaders",
        lambda s: {"topic_partitions": numbered(s)},
        (CLUSTER, ALTER),
        tolerated=(Error.ELECTION_NOT_NEEDED,),
    ),
    call("AlterPartitionReassignments", lambda s: {}, (CLUSTER, ALTER)),
    call("ListPartitionReassignments", lambda s: {}, (CLUSTER, DESCRIBE)),
    call("DescribeAcls", lambda s: acl_filter(), (CLUSTER, DESCRIBE)),
    call("CreateAcls", lambda s: {"creations": [acl("other", DESCRIBE)]}, (CLUSTER, ALTER)),
    call("DeleteAcls", lambda s: {"filters": [acl_filter("other")]}, (CLUSTER, ALTER)),
    call("DescribeClientQuotas", lambda s: {}, (CLUSTER, DESCRIBE_CONFIGS)),
    call(
        "AlterClientQuotas",
        lambda s: {"entries": [quota({"user": "other"}, {PRODUCE_RATE: None})]},
        (CLUSTER, ALTER_CONFIGS),
    ),
    call("DescribeUserScramCredentials", lambda s: {"users": None}, (CLUSTER, DESCRIBE)),
    call(
        "AlterUserScramCredentials",
        lambda s: {"upsertions": [upsertion("other", "password")]},
        (CLUSTER, ALTER),
    ),
]

ROWS = [*ANYONE, *RECORDS, *TOPICS, *GROUPS, *TRANSACTIONS, *CLUSTER_CALLS]
