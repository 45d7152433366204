"""Who may use which subject, over TLS, with the ACLs of the subject's topic."""

import json

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from support.access import DESCRIBE, TOPIC
from support.calls import unique_name
from support.registry import record, reference, submission
from support.security import Site


def test_a_subject_is_governed_by_its_topic(new_leat, scratch):
    site = Site(scratch, tls=True)
    leat = new_leat(site.settings()).start()
    with site.connect(leat).login() as connection:
        connection.set_password("ada", "her password")
    admin = site.shell(leat, http=leat.http_address)
    for subject, name in ("orders-value", "Order"), ("wages-value", "Wage"):
        admin("schema", "register", subject, stdin=json.dumps(record(name)).encode())

    def client(password="her password"):
        trust = {"url": f"https://{leat.http_address}", "ssl.ca.location": str(site.authority.cert)}
        return SchemaRegistryClient({**trust, "basic.auth.user.info": f"ada:{password}"})

    def refusal(call, *arguments):
        with pytest.raises(SchemaRegistryError) as raised:
            call(*arguments)
        return raised.value.error_code

    def allow(operation):
        admin("acl", "allow", "ada", "--topic=orders", f"--operation={operation}")

    order = Schema(json.dumps({**record(), "doc": "new"}))
    borrowing = Schema('"Wage"', "AVRO", [SchemaReference(**reference("wages-value"))])
    assert refusal(client("wrong").get_schema, 1) == 401
    assert refusal(client().get_schema, 1) == 40301
    assert client().get_subjects() == []

    allow("describe")
    assert json.loads(client().get_schema(1).schema_str) == record()
    assert client().get_subjects() == ["orders-value"]
    assert refusal(client().register_schema, "orders-value", order) == 40301

    allow("write")
    allow("alter-configs")
    ada = client()
    assert ada.register_schema("orders-value", order) == 3
    ada.set_compatibility("orders-value", "NONE")
    for call in [
        (ada.get_schema, 2),
        (ada.get_subjects_by_schema_id, 2),
        (ada.get_latest_version, "wages-value"),
        (ada.get_versions, "unheard-of"),
        (ada.get_compatibility,),
        (ada.register_schema, "orders-value", borrowing),
        (ada.test_compatibility, "orders-value", borrowing),
        (ada.delete_subject, "orders-value"),
        (ada.set_compatibility, None, "NONE"),
        (ada.update_mode, "orders-value", "IMPORT", True),
    ]:
        assert refusal(*call) == 40301, call


def test_spelling_out_references_takes_the_right_to_each_of_them(keeper, user):
    inner, middle, outer = (unique_name() for _ in range(3))
    for subject, schema, referred in [
        (inner, record("Wage", bonus="int"), []),
        (middle, record("Clerk", wage="Wage"), [inner]),
        (outer, record("Order", clerk="Clerk"), [middle]),
    ]:
        body = submission(schema, references=list(map(reference, referred)))
        assert keeper.http("POST", f"/subjects/{subject}/versions", body)[0] == 200
    for subject, expected in [(outer, 403), (middle, 403), (inner, 200)]:
        keeper.allow(user, DESCRIBE, TOPIC, subject)
        status, text = user.http("GET", f"/subjects/{outer}/versions/1?format=resolved")
        assert (status, "bonus" in text) == (expected, expected == 200)
