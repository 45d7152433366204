"""Runs the `leat` command as a user's shell does."""

import contextlib
import json
import os
import subprocess
from subprocess import PIPE

import pytest

from brokers import StartError, leat_binary

TIMEOUT_SECONDS = 60


class Shell:
    def __init__(self, address):
        self.environment = {**os.environ, "LEAT_BROKER": address}

    def start(self, *words, **streams):
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, **streams}
        return subprocess.Popen([leat_binary(), *map(str, words)], env=self.environment, **streams)

    def run(self, *words, stdin=b"", **streams):
        with self.start(*words, **streams) as process:
            try:
                stdout, stderr = process.communicate(stdin, TIMEOUT_SECONDS)
            finally:
                process.kill()
        return process.returncode, stdout, stderr.decode()

    def __call__(self, *words, stdin=b""):
        """The output of a command that must succeed without complaint."""
        status, stdout, stderr = self.run(*words, stdin=stdin)
        assert (status, stderr) == (0, "")
        return stdout

    def failure(self, *words, **streams):
        """The one line from a command that must fail."""
        status, _, stderr = self.run(*words, **streams)
        assert status in (1, 2), stderr
        assert stderr.startswith("leat: ")
        assert stderr.count("\n") == 1
        return stderr

    def records(self, topic, *words):
        return [json.loads(line) for line in self("consume", topic, "--json", *words).splitlines()]


@contextlib.contextmanager
def unread_pipe():
    """An output whose reader has left, as `head` does."""
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as unread:
        yield unread


def complaint(leat):
    """The one line with which a broker refuses to start."""
    with pytest.raises(StartError):
        leat.start(timeout_seconds=30)
    assert leat.process.returncode in (1, 2)
    [line] = leat.log().splitlines()
    return line
