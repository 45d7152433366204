"""Every operation, tried without a login, without each right that it takes, and with just those.

The rows are in tests/operations. An operation that has no row fails the last tests here.
"""

import contextlib
from http import HTTPStatus

import pytest

from operations import http, kafka, native, private
from operations.row import Scene
from support.access import ALL, CLUSTER, DENIALS, DENY, LITERAL, PREFIXED, Person, acl

TABLES = {"kafka": kafka, "private": private, "native": native, "http": http}
ROWS = {f"{name} {row.name}": row for name, table in TABLES.items() for row in table.ROWS}


def as_acls(user, scene, rights, **fields):
    def one(kind, operation):
        pattern = {"resource_pattern_type": LITERAL if kind == CLUSTER else PREFIXED}
        return acl(user.name, operation, kind, scene.names[kind], **pattern, **fields)

    return [one(*right) for right in rights]


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_an_operation_takes_a_login_and_exactly_its_rights(keeper, user, row):
    scene = Scene(keeper)

    def outcomes(allowed, denied=()):
        keeper.revoke(user)
        keeper.create(
            *as_acls(user, scene, allowed), *as_acls(user, scene, denied, permission=DENY)
        )
        by_version = list(row.attempt(user, scene))
        assert by_version
        return by_version

    with contextlib.ExitStack() as stack:
        stack.callback((stranger := Person(keeper.broker)).hang_up)
        if row.needs_login:
            stack.enter_context(pytest.raises(ConnectionError))
        assert not next(row.attempt(stranger, scene))

    before = scene.state()

    def denial(kind):
        return row.denial or DENIALS[kind]

    if row.needs:
        for codes in outcomes(allowed=[]):
            assert len(codes) == 1
            assert codes <= {denial(kind) for kind, _ in row.needs}
    everything = [(kind, ALL) for kind in DENIALS]
    for kind, operation in row.needs:
        # A right on the cluster can stand in for the same one on each topic or group.
        stand_ins = [*row.instead, *[(CLUSTER, operation)] * (kind != CLUSTER)]
        for codes in outcomes(everything, denied=[(kind, operation), *stand_ins]):
            assert codes == {denial(kind)}
    assert scene.state() == before
    for rights in (row.needs, *([right] for right in row.instead)):
        for codes in outcomes(rights):
            assert codes <= set(row.tolerated)


def test_every_api_has_a_row(keeper):
    served = {api.api_key for api in keeper.client.call("ApiVersions", 3).api_keys}
    assert served == {row.key for row in (*kafka.ROWS, *private.ROWS)}


def test_every_kind_of_native_frame_has_a_row(keeper):
    """An empty frame is refused or ignored, but is called unserved only if its kind is."""

    def is_served(kind):
        with keeper.native() as connection:
            connection.tell(kind)
            try:
                connection.ping()
            except ConnectionResetError as goodbye:
                return "not served" not in str(goodbye)
        return True

    assert set(filter(is_served, range(0x80))) == {row.key for row in native.ROWS}


def test_every_method_of_every_http_path_has_a_row(keeper):
    """A test in src/http sees to it that no path is missing."""
    scene, listed = Scene(keeper), {row.key for row in http.ROWS}
    for path in {path for _, path in listed} - http.UNSERVED:
        for method in ("GET", "POST", "PUT", "DELETE", "PATCH"):
            if (method, path) not in listed:
                status, _ = keeper.http(method, http.filled(path, scene))
                assert status == HTTPStatus.METHOD_NOT_ALLOWED, (method, path)
