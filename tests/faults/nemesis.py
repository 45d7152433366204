"""The faults. Each is a context manager that says what it did, and undoes it at its end."""

import contextlib
import itertools
import shutil
import time

from support.disk import flip_bit_at

from .network import CLIENTS

FLIPS = 6
NETWORK_FAULTS = ("isolate", "bridge", "deafen", "mute", "one_way", "lose_replies", "scatter")
PROCESS_FAULTS = ("kill", "pause", "terminate", "kill_majority", "kill_all")
DISK_FAULTS = ("corrupt", "wipe")
FAULTS = NETWORK_FAULTS + PROCESS_FAULTS + DISK_FAULTS
SPARING_FAULTS = tuple(it for it in FAULTS if it not in ("kill_majority", "kill_all"))
# These strike while a transaction commits.
COMMIT_FAULTS = ("kill_coordinator", "kill_leader", "kill_offsets", "isolate_coordinator")


class Nemesis:
    def __init__(self, cluster, network, traffic, rng, spared=()):
        self.cluster, self.network, self.traffic, self.rng = cluster, network, traffic, rng
        self.nodes = list(cluster.brokers)
        self.victims = cluster.others(*spared)
        # Damage can lie unnoticed for any time, so it must always be the same minority's.
        self.bad_disks = self._minority()

    def isolate(self):
        """A minority and the rest cannot reach each other. Clients reach both."""
        return self._isolating(self._minority())

    def bridge(self):
        """Two brokers cannot reach each other, but the others reach both."""
        return self._cutting(list(itertools.permutations(self.rng.sample(self.nodes, 2))))

    def deafen(self):
        return self._cutting([link[::-1] for link in self._links_from(self._minority())])

    def mute(self):
        return self._cutting(self._links_from(self._minority()))

    def one_way(self):
        return self._cutting([tuple(self.rng.sample(self.nodes, 2))])

    def lose_replies(self):
        """Requests arrive and their answers do not, so producers send the same batches again."""
        return self._cutting([(self.rng.choice(self.nodes), CLIENTS)])

    def scatter(self):
        return self._cutting(list(itertools.permutations(self.nodes, 2)))

    def kill(self):
        return self._down(self._minority())

    def kill_majority(self):
        return self._down(self.cluster.others(*self._minority()))

    def kill_all(self):
        return self._down(self.nodes)

    def kill_coordinator(self):
        return self._down(self._mid_commit(self._coordinator_of))

    def isolate_coordinator(self):
        """It lives on, and may send its markers after its successor has."""
        return self._isolating(self._mid_commit(self._coordinator_of))

    def kill_leader(self):
        """Of a partition that the transaction wrote to."""

        def leader(commit):
            partitions = self.cluster.await_partitions(
                self.traffic.topic, lambda p: p.leader_id > 0
            )
            return partitions[self.rng.choice(commit.partitions)].leader_id

        return self._down(self._mid_commit(leader))

    def kill_offsets(self):
        """The coordinator of the group whose offset the transaction sets."""
        return self._down(self._mid_commit(lambda commit: self.cluster.coordinator(commit.group)))

    def terminate(self):
        node = self.rng.choice(self.victims)
        status = self.cluster[node].stop()
        assert status == 0, f"broker {node} answered SIGTERM with status {status}"
        return self._down([node])

    @contextlib.contextmanager
    def pause(self):
        nodes = self._minority()
        with self.cluster.pausing(*nodes):
            yield nodes

    @contextlib.contextmanager
    def corrupt(self):
        """Flips bits in segments, journals and checkpoints."""
        with self._down(self.bad_disks):
            yield [self._flip(node) for node in self.bad_disks for _ in range(FLIPS)]

    def wipe(self):
        for node in self.bad_disks:
            self.cluster.wipe(node)
        return self._down(self.bad_disks)

    @contextlib.contextmanager
    def forget(self):
        """The planted bug, which no cluster can survive: every disk loses its latest writes, as
        if the brokers had acknowledged them without a sync."""
        directories = [self.cluster[node].data_dir for node in self.nodes]
        with self._down(self.nodes):
            for directory in directories:
                shutil.copytree(directory, directory.with_name("earlier"))
        yield self.nodes
        with self._down(self.nodes):
            for directory in directories:
                shutil.rmtree(directory)
                directory.with_name("earlier").rename(directory)

    def _coordinator_of(self, commit):
        return self.cluster.transaction_coordinator(commit.transactional_id)

    def _mid_commit(self, choose):
        """Returns the broker chosen for a commit, at some moment of that commit. A producer hears
        the outcome about half way through, before the markers are written."""
        with self.traffic.holding_a_commit() as commit:
            node = choose(commit)
        time.sleep(self.rng.uniform(0, 2 * commit.usual_seconds))
        return [node]

    def _isolating(self, nodes):
        links = self._links_from(nodes)
        return self._cutting(links + [link[::-1] for link in links])

    def _minority(self):
        return sorted(self.rng.sample(self.victims, len(self.nodes) // 2))

    def _links_from(self, nodes):
        return list(itertools.product(nodes, self.cluster.others(*nodes)))

    @contextlib.contextmanager
    def _cutting(self, links):
        with self.network.cutting(links):
            yield links

    @contextlib.contextmanager
    def _down(self, nodes):
        self.cluster.kill(*nodes)
        yield nodes
        self.cluster.start(*nodes)

    def _flip(self, node):
        """Files are mostly zeros that nobody reads, so this aims at the bytes that are not."""
        directory = self.cluster[node].data_dir
        pattern = self.rng.choice(["*.segment", "*.segment", "*.journal", "checkpoint.a"])
        paths = sorted(directory.rglob(pattern))
        for path in self.rng.sample(paths, len(paths)):
            if written_bytes := len(path.read_bytes().rstrip(b"\0")):
                flip_bit_at(path, position := self.rng.randrange(written_bytes))
                return f"{node}:{path.relative_to(directory)}@{position}"
        return f"{node}: no {pattern}"
