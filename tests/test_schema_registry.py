"""The schema registry's REST API, call by call, with its error codes."""

import json

import pytest

from support import web
from support.disk import segments_holding
from support.registry import optional, record, reference, submission
from support.wire import eventually

V1, V2 = record(id="int"), record(id="int", note=optional("string"))


def test_a_schema_has_one_id_and_a_version_in_each_subject(registry):
    assert [registry.register(*it) for it in (("a", V1), ("a", V2), ("a", V1))] == [1, 2, 1]
    assert registry.register("b%2Fc", V2) == 2
    assert registry.get("/subjects") == registry.get("/subjects/") == ["a", "b/c"]
    assert registry.get("/subjects?subjectPrefix=b") == registry.get("/subjects?offset=1&limit=1")
    assert registry.get("/subjects/a/versions") == [1, 2]
    text = json.dumps(V2, separators=(",", ":"))
    latest = {"subject": "a", "version": 2, "id": 2, "schema": text}
    assert registry.get("/subjects/a/versions/latest") == latest
    assert registry("POST", "/subjects/a", {"schema": json.dumps(V2, indent=2)}) == latest
    assert registry.get("/schemas?latestOnly=true&subjectPrefix=a") == [latest]
    assert registry.get("/schemas/ids/2") == {"schema": text}
    assert registry.get("/schemas/ids/2/schema") == V2
    assert registry.get("/subjects/a/versions/1/schema") == V1
    assert registry.get("/schemas/ids/2/subjects") == ["a", "b/c"]
    assert registry.get("/schemas/ids/1/versions") == [{"subject": "a", "version": 1}]
    assert registry.get("/schemas/types") == ["AVRO"]


def test_each_mistake_has_its_code(registry):
    registry.register("a", V1)
    add = "POST", "/subjects/a/versions"
    for code, *call in [
        (40401, "GET", "/subjects/b/versions"),
        (40401, "GET", "/subjects/b/versions/latest"),
        (40401, "POST", "/subjects/b", submission(V1)),
        (40401, "DELETE", "/subjects/b"),
        (40401, "DELETE", "/config/a"),
        (40402, "GET", "/subjects/a/versions/2"),
        (40402, "POST", "/compatibility/subjects/a/versions/2", submission(V1)),
        (40403, "GET", "/schemas/ids/2"),
        (40403, "GET", "/schemas/ids/99999999999"),
        (40403, "POST", "/subjects/a", submission(V2)),
        (40408, "GET", "/config/a"),
        (40409, "GET", "/mode/a"),
        (40901, *add, submission("string")),
        (42201, *add, {}),
        (42201, *add, submission(record(id=("int", {"default": "one"})))),
        (42201, *add, submission(V2, references=[reference("b")])),
        (42201, *add, submission(V2, metadata={"properties": {"owner": "ada"}})),
        (42202, "GET", "/subjects/a/versions/0"),
        (42203, "PUT", "/config", {"compatibility": "SIDEWAYS"}),
        (42203, "PUT", "/config/a", {"alias": "b"}),
        (42204, "PUT", "/mode", {"mode": "ASLEEP"}),
        (42205, *add, submission(V2, id=7)),
        (42208, "POST", "/subjects/a%0Ab/versions", submission(V1)),
        (400, *add, {"schema": V2}),
        (400, "GET", "/subjects?limit=many"),
    ]:
        assert registry.refusal(*call).code == code, call
    assert "only AVRO" in registry.rejection("a", {}, schemaType="PROTOBUF").message
    as_a_form = {"body": json.dumps(submission(V2)), "headers": {"Content-Type": "text/plain"}}
    assert web.get(registry.broker, add[1], "POST", **as_a_form)[0] == 415
    assert registry.get("/subjects/a/versions") == [1]


def test_each_level_checks_its_direction_and_its_reach(registry):
    filled = ("int", {"default": 0})
    history = record(a="int"), record(a="int", b=filled), record(a=filled, b=filled)
    # What each fails at: reading the latest or the first, and being read by those.
    candidates = {
        "reads the first": record(a=filled, b="int"),
        "is read by the first": record(b=filled),
        "reads the latest": record(a=filled, b=filled, c="int"),
        "is read by the latest": record(a=("long", {"default": 0}), b=filled),
    }
    backward, forward = {"reads the latest"}, {"is read by the latest"}
    all_backward, all_forward = {"reads the first", *backward}, {"is read by the first", *forward}
    for level, failing in {
        "NONE": set(),
        "BACKWARD": backward,
        "BACKWARD_TRANSITIVE": all_backward,
        "FORWARD": forward,
        "FORWARD_TRANSITIVE": all_forward,
        "FULL": backward | forward,
        "FULL_TRANSITIVE": all_backward | all_forward,
    }.items():
        for number, (name, candidate) in enumerate(candidates.items()):
            subject = f"{level}-{number}"
            for schema in history:
                registry.register(subject, schema)
            registry("PUT", f"/config/{subject}", {"compatibility": level})
            check = f"/compatibility/subjects/{subject}/versions"
            verdict = registry("POST", check, submission(candidate))
            assert verdict == {"is_compatible": name not in failing}, (level, name)
            if name in failing:
                assert registry.rejection(subject, candidate).code == 40901
            else:
                registry.register(subject, candidate)


def test_a_refusal_names_the_field(registry):
    registry.register("a", record(buyer=record("Person", age="long")))
    narrower = record(buyer=record("Person", age="int"))
    problem = "BACKWARD: reading version 1 with it, field buyer.age is int, and cannot read long"
    assert problem in registry.rejection("a", narrower).message
    path = "/compatibility/subjects/a/versions/latest?verbose=true"
    assert registry("POST", path, submission(narrower))["messages"] == [problem]


def test_a_subject_inherits_the_settings_that_it_lacks(registry):
    assert registry.get("/config") == {"compatibilityLevel": "BACKWARD"}
    assert registry("PUT", "/config", {"compatibility": "full"}) == {"compatibility": "FULL"}
    registry("PUT", "/config/a", {"normalize": True})
    assert registry.get("/config/a") == {"compatibilityLevel": "FULL", "normalize": True}
    assert registry("DELETE", "/config") == {"compatibilityLevel": "FULL"}
    assert registry.get("/config/b?defaultToGlobal=true") == {"compatibilityLevel": "BACKWARD"}


def test_normalisation_ignores_the_order_of_custom_attributes(registry):
    one, other = {**V1, "x": 1, "y": 2}, {**V1, "y": 2, "x": 1}
    assert registry.register("a", other) == registry.register("a", one, "?normalize=True") == 1
    registry("PUT", "/config/a", {"normalize": True})
    assert registry.register("a", one) == 1
    assert registry.register("b", one) == 2


def test_deletion_is_soft_and_then_permanent(registry):
    for schema in V1, V2:
        registry.register("a", schema)
    assert registry.refusal("DELETE", "/subjects/a?permanent=true").code == 40405
    assert registry.refusal("DELETE", "/subjects/a/versions/2?permanent=true").code == 40407
    assert registry("DELETE", "/subjects/a/versions/latest") == 2
    assert registry.refusal("DELETE", "/subjects/a/versions/2").code == 40406
    assert registry.get("/subjects/a/versions") == [1]
    assert registry.get("/subjects/a/versions?deleted=true") == [1, 2]
    assert registry("POST", "/subjects/a?deleted=true", submission(V2))["deleted"]
    assert registry.schema(2) == V2
    assert registry.register("a", V2) == 2
    assert registry("DELETE", "/subjects/a") == [1, 3]
    assert registry.refusal("DELETE", "/subjects/a").code == 40404
    assert (registry.get("/subjects"), registry.get("/subjects?deleted=true")) == ([], ["a"])
    assert registry.register("b", V1) == 1
    assert registry("DELETE", "/subjects/a?permanent=true") == [1, 2, 3]
    assert registry.refusal("GET", "/schemas/ids/2").code == 40403
    assert registry.schema(1) == V1
    assert registry.register("a", V2) == 3


def test_references_are_followed_checked_and_protected(registry):
    money = record("Money", cents="int")
    registry.register("money", money)
    registry.register("line", record("Line", price="Money"), references=[reference("money")])
    order = record(line="Line", total="Money")
    assert registry.rejection("order", order).code == 42201
    both = [reference("line"), reference("money")]
    assert registry.register("order", order, references=both) == 3
    assert registry.get("/schemas/ids/3")["references"] == both
    assert registry.get("/subjects/money/versions/1/referencedby") == [2, 3]

    resolved = registry.get("/schemas/ids/3/schema?format=resolved")
    assert resolved == record(line=record("Line", price=money), total="Money")
    assert registry("POST", "/subjects/order", submission(resolved))["id"] == 3

    registry.register("text", record("Money", cents="string"))
    changed = registry.rejection("order", record(total="Money"), references=[reference("text")])
    assert "field total.cents is string" in changed.message

    assert registry.refusal("DELETE", "/subjects/line").code == 42206
    registry("DELETE", "/subjects/order")
    registry("DELETE", "/subjects/line")
    assert registry.refusal("DELETE", "/subjects/line?permanent=true").code == 42206


def test_import_mode_keeps_ids_and_versions(registry):
    registry.register("a", V1)
    assert registry.refusal("PUT", "/mode", {"mode": "IMPORT"}).code == 42205
    registry("PUT", "/mode/b", {"mode": "IMPORT"})
    tolerated_elsewhere = record(id=("string", {"default": None}))
    for _ in range(2):
        assert registry.register("b", tolerated_elsewhere, id=500, version=7) == 500
        assert registry.register("b", V1, id=40, version=3) == 40
    for clash in {"id": 1}, {"id": 41, "version": 3}, {}:
        assert registry.rejection("b", V2, **clash).code == 42205
    assert registry("DELETE", "/mode/b") == {"mode": "IMPORT"}
    assert registry.get("/subjects/b/versions") == [3, 7]
    assert registry.register("b", tolerated_elsewhere) == 500
    assert registry.register("a", V2) == 501


def test_read_only_mode_refuses_changes(registry):
    registry.register("a", V1)
    registry("PUT", "/mode/b", {"mode": "READWRITE"})
    registry("PUT", "/mode", {"mode": "READONLY"})
    assert registry.rejection("a", V2).code == 42205
    assert registry.refusal("DELETE", "/subjects/a").code == 42205
    registry.register("b", V1)
    registry("PUT", "/mode", {"mode": "READONLY_OVERRIDE"})
    assert registry.rejection("b", V2).code == 42205


def test_a_schema_too_large_or_too_deep_is_refused(registry):
    assert registry.rejection("a", {**V1, "doc": "x" * (1 << 20)}).code == 42209
    refusal = registry.refusal("POST", "/subjects/a/versions", {"schema": "[" * 500_000})
    assert "nested too deeply" in refusal.message

    def register_ever_deeper():
        registry.register("t0", record("T0"))
        for number in range(1, 20):
            nested = f"T{number - 1}"
            for _ in range(100):
                nested = {"type": "array", "items": nested}
            previous = [reference(f"t{number - 1}")]
            registry.register(f"t{number}", record(f"T{number}", a=nested), references=previous)

    with pytest.raises(Exception, match="nested too deeply"):
        register_ever_deeper()
    assert registry.get("/subjects") == ["t0", "t1", "t2"]


@pytest.mark.parametrize(("ending", "shards"), [("stop", 3), ("kill", 1)])
def test_everything_outlasts_a_restart(registry, ending, shards):
    registry.register("a", V1)
    registry.register("b", V2)
    registry("PUT", "/config/a", {"compatibility": "NONE"})
    registry("DELETE", "/subjects/b")
    registry("DELETE", "/subjects/b?permanent=true")
    getattr(registry.broker, ending)()
    registry.broker.settings["shards"] = shards
    registry.broker.start()
    assert registry.schema(1) == V1
    assert registry.get("/subjects?deleted=true") == ["a"]
    assert registry.register("a", "string") == 3


def test_deleted_schemas_leave_the_disk_and_none_is_in_a_checkpoint(registry):
    def padded(mark):
        return {**V1, "doc": mark + "x" * 900_000}

    data_dir = registry.broker.data_dir
    registry.register("kept", padded("kept-mark"))
    for number in range(20):
        registry.register("brief", padded(f"mark-{number}-"))
        assert number or segments_holding(data_dir, b"mark-0-")
        registry("DELETE", "/subjects/brief")
        registry("DELETE", "/subjects/brief?permanent=true")
    eventually(lambda: not segments_holding(data_dir, b"mark-0-"))
    registry.broker.stop()
    assert 0 < max(path.stat().st_size for path in data_dir.rglob("checkpoint*")) < 100_000
    registry.broker.start()
    assert registry.schema(1) == padded("kept-mark")
    assert registry.get("/subjects?deleted=true") == ["kept"]
    assert registry.register("a", V1) == 22
