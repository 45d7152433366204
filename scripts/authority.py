"""A throwaway certificate authority, for tests and benchmarks."""

import itertools
import subprocess
from pathlib import Path

NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


class Authority:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self._numbers = directory, itertools.count()
        usage = ("-addext", "keyUsage=critical,keyCertSign")
        self.cert, self._key = self._make(f"authority {directory.name}", *usage)

    def issue(self, name: str, host: str = "127.0.0.1") -> tuple[Path, Path]:
        """The files of a new certificate and its key, for a user or for the broker at `host`."""
        return self._make(
            name,
            *("-CA", self.cert, "-CAkey", self._key),
            *("-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=IP:{host}"),
        )

    def leat_settings(self, host: str = "127.0.0.1") -> dict[str, str]:
        cert, key = self.issue("broker", host)
        return {"tls-cert-file": str(cert), "tls-key-file": str(key)}

    def kafka_settings(self) -> dict[str, str]:
        """They put TLS on the listener that is named PLAINTEXT."""
        cert, key = self.issue("broker")
        store = cert.with_suffix(".store")
        store.write_text(key.read_text() + cert.read_text())
        return {
            "listener.security.protocol.map": "PLAINTEXT:SSL,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "PLAINTEXT",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(store),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.cert),
        }

    def _make(self, name: str, *options: str | Path) -> tuple[Path, Path]:
        cert = self.directory / f"{next(self._numbers)}.pem"
        key = cert.with_suffix(".key")
        command = ["openssl", "req", "-x509", *NEW_KEY, "-days", "2", "-subj", f"/CN={name}"]
        files: list[str | Path] = ["-out", cert, "-keyout", key]
        subprocess.run([*command, *files, *options], check=True, capture_output=True)
        return cert, key
