"""How perf/compare checks its loads, counts a broker's CPU, judges a row and writes it down."""

import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

import chart
import clients
import conversations
import document
import lines
from exchange import converse
from results import CPU_PER_RECORD, END_P99, GENERATOR_BOUND, KAFKA, LEAT, NATIVE, RATE, Result
from rows import ROWS
from rows.row import native_keeps_up
from support.batches import Record, batch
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


@pytest.mark.parametrize(
    ("native_rates", "outcome"),
    [([99, 101, 102], "yes"), ([90, 91, 98], "tie"), ([90, 91, 97], "**no**")],
)
def test_the_native_protocol_ties_only_where_the_ranges_overlap(native_rates, outcome):
    rates = {LEAT: [98, 100, 103], NATIVE: native_rates}
    runs = {who: {RATE: rates[who], CPU_PER_RECORD: [1]} for who in rates}
    assert document.outcome(native_keeps_up(Result("small", {}, runs))) == outcome


def test_a_saved_result_reaches_the_page_with_its_spread(tmp_path):
    commits([0, 1, 0]).save(tmp_path)
    page = document.write([Result.load(tmp_path, "commits")], tmp_path).read_text()
    assert "| records/s | 150 (140-900) | 100 |" in page
    assert "| runs limited by the generator | 1 of 3 | 0 of 3 |" in page
    assert "## Method" in page


def test_the_page_and_the_chart_can_be_written_from_the_committed_results(tmp_path):
    saved = [result for row in ROWS if (result := Result.load(document.RESULTS, row))]
    page = document.write(saved, tmp_path).read_text()
    assert all(f"### {result.row}\n" in page for result in saved)
    assert "small" in ElementTree.parse(tmp_path / chart.NAME).getroot().itertext()


def test_the_chart_puts_a_longer_time_and_more_cpu_on_the_losing_side():
    leat, kafka = (
        {RATE: [9], END_P99: [4], CPU_PER_RECORD: [5]},
        {END_P99: [2], CPU_PER_RECORD: [4]},
    )
    lost = Result("steady", {}, {LEAT: leat, KAFKA: kafka, NATIVE: leat})
    assert list(chart.lines(lost)) == [chart.Line("steady", END_P99, speed=0.5, cpu=0.8)]
    assert chart.BEHIND in chart.draw([lost]) and chart.AHEAD not in chart.draw([lost])


@pytest.mark.parametrize("spoil", ["sed 1d", "sed 1p", "sed 1s/0/9/", "sed '1d;2p'", "true"])
def test_a_consumer_may_interleave_lines_but_not_lose_repeat_or_change_one(broker, topic, spoil):
    sent = lines.Lines(lines.numbers(10), total_bytes=1000)
    clients.send(broker, clients.KCAT.produce(broker.address, topic), sent)
    consume = " ".join(clients.KCAT.consume(broker.address, topic, sent.count))
    receiver = clients.Receiver(sent)
    receiver.receive(broker, [["sh", "-c", f"{consume} | tac"]])
    with pytest.raises(RuntimeError, match="did not print each of the 1,000 lines once"):
        receiver.receive(broker, [["sh", "-c", f"{consume} | {spoil}"]])


def test_a_look_up_that_finds_another_offset_fails_its_run(broker, client, topic):
    client.produce(topic, batch(Record(b"value", timestamp=5000)))
    converse(broker.address, [conversations.look_ups(topic, [(5000, 0)])])
    with pytest.raises(RuntimeError, match="a look-up was answered with"):
        converse(broker.address, [conversations.look_ups(topic, [(5000, 1)])])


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
