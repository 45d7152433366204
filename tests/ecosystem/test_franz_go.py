"""franz-go's own tests, built from its module. KGO_TEST_RECORDS sets how much they send."""

import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

from support.drivers import built
from support.security import Site

RECORDS = 20_000
# The suite skips by itself. It may do so only with these words.
REASONS_TO_SKIP = (
    "broker does not support share groups",
    "skipping OAUTHBEARER test",
    # Produce is advertised from version 0, as Kafka 4.4 does for the sake of old librdkafka.
    "broker still takes produce v2",
)
# These take Kafka's internal topic for granted. They run, and may complain of nothing else.
NEED_THE_OFFSETS_TOPIC = {"TestConsumeRegex", "Test848RegexBrokerResolves"}


def messages_by_test(output):
    messages, test = defaultdict(list), None
    for line in output.splitlines():
        if heading := re.match(r"=== (?:RUN|CONT|NAME) +(\S+)", line):
            test = heading[1]
        elif re.match(r" +\w+\.go:\d+: ", line) and not re.search("deleting", line, re.IGNORECASE):
            messages[test].append(line.strip())
    return messages


def test_franz_gos_own_suite_passes(cluster, new_leat, scratch):
    site, suite = Site(scratch), Path(built("franz-go-tests"))
    with_logins = new_leat(site.settings()).start()
    with site.connect(with_logins) as admin:
        admin.login().set_password("franz", "its-password")
    settings = {"KGO_SEEDS": cluster.address, "KGO_TEST_RECORDS": str(RECORDS)}
    settings |= {
        "KGO_TEST_SCRAM_SEEDS": with_logins.address,
        "KGO_TEST_SCRAM": "franz:its-password",
    }
    command = [suite / "kgo.test", "-test.v", "-test.parallel=8", "-test.timeout=18m"]
    done = subprocess.run(
        command, cwd=suite / "package", env=settings | os.environ, capture_output=True, text=True
    )
    print(done.stderr[-50_000:])

    tests, messages = defaultdict(set), messages_by_test(done.stdout)
    for outcome, test in re.findall(r"^ *--- (PASS|FAIL|SKIP): (\S+)", done.stdout, re.MULTILINE):
        tests[outcome].add(test)
    print({outcome: len(names) for outcome, names in tests.items()})
    assert {test: messages[test] for test in tests["FAIL"] - NEED_THE_OFFSETS_TOPIC} == {}
    assert done.stdout.splitlines()[-1] in ("PASS", "FAIL"), "it did not run to its end"
    assert tests["PASS"] >= {"TestGroupETL", "TestTxnEtl", "TestSCRAMAuth"}
    for test in tests["FAIL"]:
        assert all("__consumer_offsets" in message for message in messages[test]), messages[test]
    for test in tests["SKIP"]:
        assert any(reason in messages[test][-1] for reason in REASONS_TO_SKIP), messages[test]
