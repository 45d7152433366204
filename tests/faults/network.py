"""A namespace for each broker, joined by a bridge in the clients' own. Links can be cut."""

import contextlib
import os
import subprocess

SUBNET = "10.77.0"
CLIENTS = 254
FILTER = "add table ip faults; add chain ip faults input { type filter hook input priority 0; }"


def run(*command):
    subprocess.run(command, check=True)


class Network:
    """Host N has the address SUBNET.N. This process is the host CLIENTS, and must already be in
    a network namespace of its own."""

    def __init__(self, hosts):
        self._names = {host: f"leat-{os.getpid()}-{host}" for host in hosts}

    def inside(self, host):
        """What to put before a command so that it runs on that host."""
        return [] if host == CLIENTS else ["ip", "netns", "exec", self._names[host]]

    @contextlib.contextmanager
    def cutting(self, links):
        """Silently drops the packets of each (source, target), in that direction only."""
        try:
            for source, target in links:
                self._nft(target, f"add rule ip faults input ip saddr {SUBNET}.{source} drop")
            yield
        finally:
            for target in {target for _, target in links}:
                self._nft(target, "flush chain ip faults input")

    def _nft(self, host, commands):
        run(*self.inside(host), "nft", commands)

    def _bring_up(self, host, device):
        run(*self.inside(host), "ip", "address", "add", f"{SUBNET}.{host}/24", "dev", device)
        for link in ("lo", device):
            run(*self.inside(host), "ip", "link", "set", link, "up")
        self._nft(host, FILTER)

    def __enter__(self):
        if subprocess.check_output(["ip", "route"]):
            raise SystemExit("this is not a new network namespace: use scripts/faults")
        with contextlib.ExitStack() as made:
            run("ip", "link", "add", "name", "switch", "type", "bridge")
            self._bring_up(CLIENTS, "switch")
            for host, name in self._names.items():
                run("ip", "netns", "add", name)
                made.callback(run, "ip", "netns", "delete", name)
                far_end = ("peer", "name", "eth0", "netns", name)
                run("ip", "link", "add", "name", f"port{host}", "type", "veth", *far_end)
                run("ip", "link", "set", f"port{host}", "master", "switch", "up")
                self._bring_up(host, "eth0")
            self._made = made.pop_all()
        return self

    def __exit__(self, *_):
        self._made.close()
