"""How perf/compare counts a broker's CPU, judges a row and writes it down."""

import subprocess
import sys
import time

import pytest

import document
from results import CPU_PER_RECORD, GENERATOR_BOUND, KAFKA, LEAT, RATE, Result
from usage import Usage, cpu_seconds

BURNER = "import time\ninput()\nwhile time.process_time() < 0.5: pass\nprint(flush=True)\ninput()"


def commits(generator_bound):
    leat = {RATE: [150, 900, 140], CPU_PER_RECORD: [2, 2, 2], GENERATOR_BOUND: generator_bound}
    kafka = {RATE: [100, 100, 100], CPU_PER_RECORD: [6, 6, 6], GENERATOR_BOUND: [0, 0, 0]}
    return Result("commits", {"Date": "today"}, {LEAT: leat, KAFKA: kafka})


@pytest.mark.parametrize(
    ("generator_bound", "verdict"),
    [
        ([0, 1, 0], "| 1.5× | **no** |"),
        ([1, 1, 0], "| 3× by CPU; 1.5× by rate, limited by the generator | yes |"),
    ],
)
def test_medians_are_judged_by_cpu_only_where_the_generator_was_the_limit(generator_bound, verdict):
    assert document.verdicts([commits(generator_bound)]).endswith(verdict)


def test_a_saved_result_reaches_the_page_with_its_spread(tmp_path):
    commits([0, 1, 0]).save(tmp_path)
    page = document.write([Result.load(tmp_path, "commits")], tmp_path).read_text()
    assert "| records/s | 150 (140-900) | 100 |" in page
    assert "| runs limited by the generator | 1 of 3 | 0 of 3 |" in page
    assert "## Method" in page


def test_cpu_is_charged_to_the_time_in_which_it_was_used():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", BURNER], **pipes) as burner:
        with Usage(burner.pid) as usage:
            start = time.time()
            burner.stdin.write(b"\n")
            burner.stdout.readline()
            time.sleep(1)
            middle = time.time()
            time.sleep(0.5)
        assert cpu_seconds(burner.pid) == pytest.approx(0.5, abs=0.1)
        burner.stdin.write(b"\n")
    assert usage.cpu_seconds_between(start, middle) > 0.3
    assert usage.cpu_seconds_between(middle, time.time()) < 0.1 * usage.cpu_seconds
