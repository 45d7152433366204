"""Brokers with logins and TLS, and a SCRAM client that owes nothing to the broker's code."""

import base64
import hashlib
import hmac
import json
import os
import ssl

from authority import Authority

from .calls import Client, unique_name
from .errors import Error
from .shell import Shell

ADMIN, ADMIN_PASSWORD = "admin", "first:sécret 1"
SHA_256, SHA_512, PLAIN = "SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"
HASHES = {SHA_256: "sha256", SHA_512: "sha512"}
CODES = {SHA_256: 1, SHA_512: 2}


def b64(data):
    return base64.b64encode(data).decode()


def attributes(token):
    return dict(part.split("=", 1) for part in token.decode().split(","))


def upsertion(name, password, mechanism=SHA_512, iterations=4096):
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac(HASHES[mechanism], password.encode(), salt, iterations)
    fields = {"iterations": iterations, "salt": salt, "salted_password": salted}
    return {"name": name, "mechanism": CODES[mechanism], **fields}


class Scram:
    def __init__(self, user, password, mechanism=SHA_512, extensions=""):
        self.password, self.hash, self.nonce = password, HASHES[mechanism], unique_name()
        name = user.replace("=", "=3D").replace(",", "=2C")
        self.bare = f"n={name},r={self.nonce}{extensions}"
        self.first = f"n,,{self.bare}".encode()
        self.expected = None

    def answer(self, challenge, nonce_prefix=""):
        fields = attributes(challenge)
        salt, rounds = base64.b64decode(fields["s"]), int(fields["i"])
        salted = hashlib.pbkdf2_hmac(self.hash, self.password.encode(), salt, rounds)
        client_key, server_key = (self._mac(salted, f"{side} Key") for side in ("Client", "Server"))
        unproven = f"c=biws,r={nonce_prefix}{fields['r']}"
        transcript = f"{self.bare},{challenge.decode()},{unproven}"
        signature = self._mac(hashlib.new(self.hash, client_key).digest(), transcript)
        self.expected = f"v={b64(self._mac(server_key, transcript))}".encode()
        proof = bytes(a ^ b for a, b in zip(client_key, signature, strict=True))
        return f"{unproven},p={b64(proof)}".encode()

    def _mac(self, key, text):
        return hmac.digest(key, text.encode(), self.hash)


class SecureClient(Client):
    def __init__(self, broker, context=None):
        super().__init__(broker)
        if context:
            self.socket = context.wrap_socket(self.socket, server_hostname=broker.host)

    def handshake(self, mechanism, version=1):
        return self.call("SaslHandshake", version, mechanism=mechanism)

    def authenticate(self, token, version=2):
        return self.call("SaslAuthenticate", version, auth_bytes=token)

    def try_login(self, user, password, mechanism=SHA_512):
        """The last reply of the exchange."""
        assert self.handshake(mechanism).error_code == Error.NONE
        if mechanism == PLAIN:
            return self.authenticate(f"\0{user}\0{password}".encode())
        scram = Scram(user, password, mechanism)
        reply = self.authenticate(scram.answer(self.authenticate(scram.first).auth_bytes))
        assert reply.error_code or reply.auth_bytes == scram.expected
        return reply

    def login(self, user=ADMIN, password=ADMIN_PASSWORD, mechanism=SHA_512):
        reply = self.try_login(user, password, mechanism)
        assert reply.error_code == Error.NONE, reply
        return self

    def alter_users(self, upsertions=(), deletions=()):
        """The error code for each user."""
        fields = {"upsertions": list(upsertions), "deletions": list(deletions)}
        reply = self.call("AlterUserScramCredentials", 0, **fields)
        return {result.user: result.error_code for result in reply.results}

    def set_password(self, user, password):
        both = [upsertion(user, password, mechanism) for mechanism in HASHES]
        assert self.alter_users(both) == {user: Error.NONE}

    def is_closed_by_broker(self):
        """Like the original, for a socket that may have TLS, which cannot peek."""
        try:
            return self.socket.recv(1) == b""
        except ConnectionError:
            return True

    def is_served(self):
        try:
            return bool(self.call("Metadata", 12, topics=[]).brokers)
        except (ConnectionError, ssl.SSLError):
            return False


class Site:
    """The files that secure some brokers, and the ways for a client to reach them."""

    def __init__(self, directory, tls=False):
        self.directory = directory
        self.authority = Authority(directory / "ours") if tls else None

    def file(self, text):
        path = self.directory / unique_name()
        path.write_text(text)
        return path

    def settings(self, host="127.0.0.1"):
        settings = {"admin-password-file": self.file(f"{ADMIN_PASSWORD}\n")}
        if self.authority:
            settings |= self.authority.leat_settings(host)
            settings["tls-client-ca-file"] = self.authority.cert
        return settings

    def member_settings(self, host="127.0.0.1"):
        """For a broker with peers."""
        return self.settings(host) | {"cluster-secret-file": self.file("what all brokers know")}

    def context(self, identity=()):
        if not self.authority:
            return None
        context = ssl.create_default_context(cafile=self.authority.cert)
        if identity:
            context.load_cert_chain(*identity)
        return context

    def connect(self, broker, identity=()):
        return SecureClient(broker, self.context(identity))

    def profile(self, user=ADMIN, password=ADMIN_PASSWORD, **keys):
        """A key of None is left out."""
        ca_file = self.authority and self.authority.cert
        keys = {"user": user, "password": password, "ca_file": ca_file, **keys}
        lines = (f"{k} = {json.dumps(v, default=str)}\n" for k, v in keys.items() if v is not None)
        return self.file("".join(lines))

    def shell(self, broker, *login, **keys):
        shell = Shell(broker.address)
        shell.environment["LEAT_PROFILE"] = str(self.profile(*login, **keys))
        return shell
