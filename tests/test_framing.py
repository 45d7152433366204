"""Framing, ordering and version negotiation."""

import io
import struct

import pytest

from support.batches import batch, values_in
from support.calls import Client, fetch_fields, fetched, produce_fields, produced
from support.errors import Error
from support.schema import Codec, api_names
from support.wire import api_key, framed, kafka_versions, request

DATA_APIS = ["Metadata", "Produce", "Fetch", "ListOffsets", "OffsetForLeaderEpoch"]
DATA_APIS += ["ApiVersions", "InitProducerId", "CreateTopics", "DeleteTopics"]


def advertised(client, version=3):
    software = {"client_software_name": "tests", "client_software_version": "1"}
    reply = client.call("ApiVersions", version, **software)
    assert reply.error_code == Error.NONE
    return {api.api_key: range(api.min_version, api.max_version + 1) for api in reply.api_keys}


@pytest.mark.parametrize("version", kafka_versions("ApiVersions"))
def test_every_version_that_kafka_serves_is_advertised(client, version):
    offered = advertised(client, version)
    for api in DATA_APIS:
        assert set(kafka_versions(api)) <= set(offered[api_key(api)]), api


def kafka_apis_served(client):
    """The versions of each, by name. Leat's private calls are left out."""
    offered = advertised(client)
    return {name: offered[key] for key, name in api_names().items() if key in offered}


def test_no_api_lags_behind_the_others(client):
    """Some clients tell the broker's release from one API, and assume the rest."""
    served = kafka_apis_served(client)
    assert {api: served[api][-1] for api in served} == {
        api: kafka_versions(api)[-1] for api in served
    }


@pytest.mark.leat_only("Kafka leaves some of these unanswered")
def test_every_advertised_version_of_every_api_gives_a_well_formed_answer(broker, client):
    """Requests with every field at its default are mostly refused, and a refusal is where a null
    creeps into a field that cannot have one. Decoding is strict about that."""
    for api, versions in kafka_apis_served(client).items():
        for version in set(versions) & set(kafka_versions(api)):
            with Client(broker) as connection:
                print(api, version)
                connection.call(api, version, **({"acks": 1} if api == "Produce" else {}))


def test_the_old_versions_that_librdkafka_looks_for_are_advertised(client):
    offered = advertised(client)
    assert 0 in offered[api_key("Produce")]
    assert 0 in offered[api_key("FindCoordinator")]


def test_api_versions_from_the_future_gets_a_version_0_refusal_and_may_try_again(client):
    header = struct.pack(">hhih", api_key("ApiVersions"), 99, 7, -1)
    client.socket.sendall(framed(header + b"\0who knows what"))
    reply = io.BytesIO(client.read_frame())
    assert Codec("ResponseHeader", 0).decode(reply).correlation_id == 7
    refusal = Codec("ApiVersionsResponse", 0).decode(reply)
    assert refusal.error_code == Error.UNSUPPORTED_VERSION
    own_range = next(api for api in refusal.api_keys if api.api_key == api_key("ApiVersions"))
    assert advertised(client, own_range.max_version)


def test_features_that_start_at_level_0_are_hidden_from_old_clients(client):
    reply = client.call("ApiVersions", 3, client_software_name="a", client_software_version="1")
    assert [feature for feature in reply.supported_features if feature.min_version == 0] == []


def test_a_quick_reply_waits_behind_a_slow_one(client, topic):
    client.send("Fetch", 12, **fetch_fields(topic, {0: 0}, min_bytes=1, max_wait_ms=300))
    client.send("ApiVersions", 0)
    client.send("Metadata", 12, topics=[])
    assert fetched(client.receive())[0].error_code == Error.NONE
    assert client.receive().api_keys
    assert client.receive().brokers


def test_pipelined_requests_take_effect_in_order(client):
    topic = client.create_topic(partitions=2)
    values = [b"%d" % number for number in range(200)]
    for number, value in enumerate(values):
        client.send("Produce", 12, **produce_fields(topic, {number % 2: batch(value)}))
    client.send("Fetch", 12, **fetch_fields(topic, {0: 0, 1: 0}))
    for number in range(len(values)):
        assert produced(client.receive())[number % 2].base_offset == number // 2
    results = fetched(client.receive())
    assert [values_in(results[p].records) for p in (0, 1)] == [values[0::2], values[1::2]]


def test_a_request_may_arrive_a_byte_at_a_time(client):
    frame = framed(request("Metadata", 1, 42, topics=[]))
    for position in range(len(frame)):
        assert client.is_silent_for(0.005)
        client.socket.sendall(frame[position : position + 1])
    assert client.read_frame().startswith(struct.pack(">i", 42))


def test_the_client_id_may_be_null(client):
    client.client_id = None
    assert client.call("Metadata", 12, topics=[]).brokers


def test_unknown_tagged_fields_are_skipped(client):
    one_unknown_tag = b"\x01\x63\x03abc"
    client.socket.sendall(framed(request("Metadata", 12, 42, topics=[])[:-1] + one_unknown_tag))
    assert client.read_frame().startswith(struct.pack(">i", 42))


def test_a_client_that_expects_another_broker_is_told_to_start_over(client):
    def error(**expected):
        software = {"client_software_name": "tests", "client_software_version": "1"}
        return client.call("ApiVersions", 5, **software, **expected).error_code

    metadata = client.call("Metadata", 12, topics=[])
    cluster_id, node_id = metadata.cluster_id, metadata.brokers[0].node_id
    assert error(cluster_id=cluster_id, node_id=node_id) == Error.NONE
    assert error(cluster_id=cluster_id, node_id=node_id + 1) == Error.REBOOTSTRAP_REQUIRED
    assert error(cluster_id="another", node_id=node_id) == Error.REBOOTSTRAP_REQUIRED
    assert error(node_id=node_id) == Error.INVALID_REQUEST
