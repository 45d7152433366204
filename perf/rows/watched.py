"""The row about what metrics and ACLs cost."""

import os
import urllib.request
from base64 import b64encode
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from background import repeating
from brokers import Leat
from contenders import ReleaseLeat, running_once
from results import CPU_PER_RECORD, LEAT, Figures, Result, Runs
from rig import Rig
from rows.row import Row, Verdict, at_most, by_record

WATCHED, BASELINE = "Leat, ACLs and scrapes", "Baseline"
PASSWORD = "for the comparison only"
SCRAPE_SECONDS = 1
# A third are prefixes, in several lengths, each of which costs a look-up.
OTHER_TOPICS = [f"--topic=t{number}{'' if number % 3 else '*'}" for number in range(2000)]


def scraping(leat: Leat) -> AbstractContextManager[None]:
    login = b64encode(f"admin:{PASSWORD}".encode()).decode()
    request = urllib.request.Request(f"{leat.http_url}/metrics")
    request.add_header("Authorization", f"Basic {login}")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape() -> None:
        with opener.open(request) as reply:
            reply.read()

    return repeating(scrape, SCRAPE_SECONDS)


def run_watched(rig: Rig) -> Figures:
    """The load logs in as an ordinary user, since an administrator's requests skip the ACLs."""
    leat = rig.new_leat()
    password = leat.directory / "password"
    password.write_text(PASSWORD)
    leat.settings["admin-password-file"] = str(password)
    with running_once(leat):
        with rig.logged_in("admin", PASSWORD):
            rig.leat(leat, "user", "create", "load", "--password-file", password)
            everything = ("--topic", "topic*", "--group", "*")
            rig.leat(leat, "acl", "allow", "load", "--operation", "all", *everything)
            for user in ("load", "*", "other"):
                rig.leat(leat, "acl", "allow", user, "--operation", "read", *OTHER_TOPICS)
        with rig.logged_in("load", PASSWORD), scraping(leat):
            return run_keyed(rig, leat)


def run_plain(rig: Rig, binary: str | None) -> Figures:
    leat = rig.new_leat()
    if binary:
        leat.binary, leat.settings["http-listen"] = Path(binary), None
    with running_once(leat):
        return run_keyed(rig, leat)


def run_keyed(rig: Rig, leat: ReleaseLeat) -> Figures:
    rig.grow_journal(leat)
    return by_record(rig.bench(LEAT, "keyed", on=leat))


def measure(rig: Rig) -> Runs:
    columns = {LEAT: lambda: run_plain(rig, None), WATCHED: lambda: run_watched(rig)}
    if baseline := os.environ.get("BASELINE_BINARY"):
        columns[BASELINE] = lambda: run_plain(rig, baseline)
    return rig.alternate(columns)


def judge(result: Result) -> Iterator[Verdict]:
    for than in (LEAT, BASELINE):
        if than in result.runs:
            extra = 100 * (result.ratio(CPU_PER_RECORD, WATCHED, than) - 1)
            yield at_most(f"extra CPU a record against {than}", extra, 3, "%")


ROW = Row(
    "keyed, on a broker without logins that nobody scrapes, and on one where the load is held to "
    "6,000 ACLs and /metrics is scraped every second. Both count, as that cannot be turned off. "
    "To include its cost, set BASELINE_BINARY to a build that has no metrics.",
    measure,
    judge,
)
