"""A broker with logins, its administrator, and shorthand for ACLs and quotas."""

import base64
import contextlib
import json

from . import web
from .calls import unique_name
from .errors import Error
from .native import Native
from .security import ADMIN, ADMIN_PASSWORD, SecureClient

TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID = range(2, 6)
ALL, READ, WRITE, CREATE, DELETE, ALTER, DESCRIBE = range(2, 9)
CLUSTER_ACTION, DESCRIBE_CONFIGS, ALTER_CONFIGS, IDEMPOTENT_WRITE = range(9, 13)
ANY, MATCH, LITERAL, PREFIXED = range(1, 5)
DENY, ALLOW = 2, 3
CLUSTER_NAME = "kafka-cluster"
PRODUCE_RATE, CONSUME_RATE = "producer_byte_rate", "consumer_byte_rate"
DENIALS = {
    TOPIC: Error.TOPIC_AUTHORIZATION_FAILED,
    GROUP: Error.GROUP_AUTHORIZATION_FAILED,
    CLUSTER: Error.CLUSTER_AUTHORIZATION_FAILED,
    TRANSACTIONAL_ID: Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}


def acl(user, operation, kind=CLUSTER, name=CLUSTER_NAME, permission=ALLOW, **fields):
    return {
        "resource_type": kind,
        "resource_name": name,
        "resource_pattern_type": LITERAL,
        "principal": f"User:{user}",
        "host": "*",
        "operation": operation,
        "permission_type": permission,
        **fields,
    }


def acl_filter(user=None, **fields):
    codes = ("resource_type_filter", "pattern_type_filter", "operation", "permission_type")
    names = {"resource_name_filter": None, "host_filter": None}
    return (
        dict.fromkeys(codes, ANY) | names | {"principal_filter": user and f"User:{user}"} | fields
    )


def quota(entity, rates):
    """A name of None is the default, and a rate of None removes it."""
    return {
        "entity": [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()],
        "ops": [{"key": k, "value": v or 0, "remove": v is None} for k, v in rates.items()],
    }


class Person:
    """The ways in for one user, or with no name for somebody who does not log in."""

    def __init__(self, broker, name=None, password=None):
        self.broker, self.name, self.password = broker, name, password
        self._open = contextlib.ExitStack()

    def kafka(self):
        return self._enter(SecureClient(self.broker))

    def native(self, **options):
        return self._enter(Native(self.broker, **options))

    def http(self, method, path, body=None):
        headers = {"Content-Type": "application/json"}
        if self.name:
            both = base64.b64encode(f"{self.name}:{self.password}".encode())
            headers["Authorization"] = f"Basic {both.decode()}"
        return web.get(self.broker, path, method, body=body and json.dumps(body), headers=headers)

    def hang_up(self):
        self._open.close()

    def _enter(self, connection):
        self._open.enter_context(connection)
        return connection.login(self.name, self.password) if self.name else connection


class Administrator(Person):
    """`client` is a connection that lasts."""

    def __init__(self, broker):
        super().__init__(broker, ADMIN, ADMIN_PASSWORD)
        self.client = self.kafka()

    def new_user(self):
        user = Person(self.broker, unique_name(), unique_name())
        self.client.set_password(user.name, user.password)
        self._open.callback(user.hang_up)
        return user

    def try_create(self, *acls):
        return self.client.call("CreateAcls", 3, creations=acls).results

    def create(self, *acls):
        assert all(result.error_code == Error.NONE for result in self.try_create(*acls))

    def allow(self, user, *right, **fields):
        self.create(acl(user.name, *right, **fields))

    def revoke(self, user, **fields):
        """Returns the ACLs that were removed."""
        filters = [acl_filter(user.name, **fields)]
        [result] = self.client.call("DeleteAcls", 3, filters=filters).filter_results
        assert result.error_code == Error.NONE
        return result.matching_acls

    def try_quota(self, entity, rates, **fields):
        entries = [quota(entity, rates)]
        return self.client.call("AlterClientQuotas", 1, entries=entries, **fields).entries[0]

    def set_quota(self, entity, rates):
        assert self.try_quota(entity, rates).error_code == Error.NONE

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
