"""A mirror between secured clusters: a profile for each side, and the rights that it needs."""

from support.batches import batch
from support.mirror import Mirror
from support.security import Site

PASSWORD = "a mirror's password"


def test_a_mirror_logs_in_to_each_side_and_needs_the_documented_rights(scratch, new_leat):
    sites = []
    for name in ("source", "target"):
        (scratch / name).mkdir()
        sites.append(Site(scratch / name, tls=True))
    source, target = (new_leat(site.settings()).start() for site in sites)
    with sites[0].connect(source).login() as theirs, sites[1].connect(target).login() as ours:
        topic = theirs.create_topic()
        theirs.append(topic, batch(bytes(500_000)))
        theirs.set_password("reader", PASSWORD)
        ours.set_password("writer", PASSWORD)
        profiles = "--from-profile", sites[0].profile("reader", PASSWORD)
        profiles += "--to-profile", sites[1].profile("writer", PASSWORD)
        mirror = Mirror(scratch, source, target, topic, *profiles)
        mirror.to += profiles[2:]
        at_source, at_target = sites[0].shell(source), sites[1].shell(target)

        at_source("acl", "allow", "reader", "-o", "read,describe-configs", "--topic", topic)
        rights = "create,write,alter-configs"
        at_target("acl", "allow", "writer", "-o", rights, "--topic", topic)
        assert "no ACL allows ClusterAction" in mirror.failure()
        at_target("acl", "allow", "writer", "-o", "cluster-action", "--cluster")
        mirror.once()
        assert ours.values(topic) == [bytes(500_000)]

        assert "no ACL allows Alter" in mirror.failure("promote")
        at_target("acl", "allow", "writer", "-o", "alter", "--topic", topic)
        mirror.promote(with_source=False)
        assert ours.append(topic, batch(b"local")) == 1
