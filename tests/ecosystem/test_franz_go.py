"""franz-go's own tests, built from its module. KGO_TEST_RECORDS sets how much they send."""

import os
import re
import subprocess

from support.drivers import built

RECORDS = 20_000
# The suite skips by itself. These are the only reasons for which it may.
EXCUSES = {
    "broker does not support share groups": "they are not advertised",
    "skipping OAUTHBEARER test": "that mechanism is not offered",
    "broker still takes produce v2": "Produce is advertised from version 0, as Kafka 4.4 does",
}


def test_franz_gos_own_suite_passes(cluster, scratch):
    settings = {"KGO_SEEDS": cluster.address, "KGO_TEST_RECORDS": str(RECORDS)}
    command = [f"{built('franz-go-tests')}/kgo.test", "-test.v", "-test.timeout=18m"]
    with (scratch / "clients.log").open("w+") as log:
        done = subprocess.run(
            command, env=settings | os.environ, stdout=subprocess.PIPE, stderr=log, text=True
        )
        log.seek(0)
        print(done.stdout, log.read()[-50_000:])

    outcomes = re.findall(r"^ *--- (PASS|FAIL|SKIP): (\S+)", done.stdout, re.MULTILINE)
    assert [name for outcome, name in outcomes if outcome == "FAIL"] == []
    assert done.returncode == 0
    assert {("PASS", "TestGroupETL"), ("PASS", "TestTxnEtl")} <= set(outcomes)
    last_words = dict(
        (name, words) for words, name in re.findall(r"(.*)\n *--- SKIP: (\S+)", done.stdout)
    )
    assert not {n: w for n, w in last_words.items() if not any(e in w for e in EXCUSES)}
