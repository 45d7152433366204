"""The files of `leat bench --out`, opened by the programs that they are for."""

import json
import os
import re
import subprocess
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from brokers import ROOT
from support.shell import Shell

NAME = '<img src=x onerror="alert(1)"> & more'
SHAPE = ["--warmup", "0s", "--partitions", 2, "--record-size", 100]

# Runs in a page that frames the report, and describes what the browser laid out.
INSPECTOR = """<iframe src="report.html" width="1000" onload="
  const page = this.contentDocument, texts = (root, query) =>
    [...root.querySelectorAll(query)].map(node => node.textContent);
  const within = (inner, outer) => ['left', 'top'].every(side => inner[side] >= outer[side])
    && ['right', 'bottom'].every(side => inner[side] <= outer[side]);
  document.body.textContent = encodeURIComponent(JSON.stringify({
    title: page.querySelector('h1').textContent,
    text: page.body.innerText,
    outside: page.querySelectorAll('[src], [href], script').length,
    charts: [...page.querySelectorAll('svg')].map(svg => ({
      name: svg.getAttribute('aria-label'),
      labels: texts(svg, 'text'),
      lines: texts(svg, '.line > text'),
      drawn: [...svg.querySelectorAll('polyline')].every(line => line.points.length > 0),
      fits: [...svg.querySelectorAll('text, polyline')].every(
        part => within(part.getBoundingClientRect(), svg.getBoundingClientRect())),
    })),
  }))"></iframe>"""


def in_browser(directory):
    (directory / "inspector.html").write_text(INSPECTOR)
    quiet = ["background-networking", "component-update", "sync", "gpu", "quic"]
    command = ["chromium", "--headless", "--no-first-run", "--allow-file-access-from-files"]
    command += [f"--disable-{feature}" for feature in quiet]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += [f"--user-data-dir={directory}/profile", "--dump-dom", directory / "inspector.html"]
    dom = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    page = json.loads(unquote(re.search("<body>(.*)</body>", dom)[1]))
    assert page["outside"] == 0
    assert all(chart["drawn"] and chart["fits"] for chart in page["charts"])
    return page


@pytest.fixture(scope="module")
def run(shared_broker, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    flags = ["--name", NAME, "--rate", 1000, "--duration", "2s", "--out", out]
    summary = Shell(shared_broker.address)("bench", *SHAPE, *flags).decode()
    assert "Checked 2,000 records: none lost" in summary
    return out


def test_the_page_draws_its_charts_and_shows_a_name_as_text(run):
    page = in_browser(run)
    assert page["title"] == NAME
    percentiles, *over_time = page["charts"]
    assert "99.999%" in percentiles["labels"]
    assert percentiles["lines"] == ["end to end", "produce"]
    assert [chart["name"].split()[0] for chart in over_time] == [
        "End-to-end",
        "Produce",
        "Throughput",
    ]
    assert "open loop at 1,000 records/s" in page["text"]
    assert os.uname().release in page["text"]


def test_runs_are_overlaid_in_one_page(broker, run, tmp_path):
    leat = Shell(broker.address)
    flags = ["--name", "other", "--rate", 100, "--duration", "1s", "--consumers", 0]
    leat("bench", *SHAPE, *flags, "--out", tmp_path / "other")
    leat("bench", "report", run, tmp_path / "other/result.json", "--out", tmp_path / "report.html")
    lines = in_browser(tmp_path)["charts"][0]["lines"]
    assert lines == [f"{NAME}, end to end", f"{NAME}, produce", "other, produce"]


def test_a_sweep_plots_every_setting_that_kept_up_and_names_the_best(broker, tmp_path):
    grid = ["--batch-sizes", "16KiB", "--lingers", "0s,20ms", "--rates", "20,10", "--p99", "1m"]
    timing = ["--duration", "2s", "--warmup", "500ms", "--out", tmp_path]
    summary = Shell(broker.address)("bench", "sweep", *SHAPE[2:], *grid, *timing).decode()
    points = json.loads((tmp_path / "sweep.json").read_text())["points"]
    settings = ["adaptive", "16 KiB, linger 0s", "16 KiB, linger 20ms"]
    assert [(point["setting"], point["rate"]) for point in points[:3]] == [
        (s, 10) for s in settings
    ]
    assert points[2]["p50_ms"] >= 20

    sustained = [point for point in points if point["sustained"]]
    best = min((-point["rate"], point["p99_ms"]) for point in sustained)
    assert any(
        f"{point['setting']} ({point['flags']}), with {point['rate']} records/s" in summary
        for point in sustained
        if (-point["rate"], point["p99_ms"]) == best
    )
    [chart] = in_browser(tmp_path)["charts"]
    assert set(chart["lines"]) == {point["setting"] for point in sustained}
    assert ElementTree.parse(tmp_path / "trade-off.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("flow", ["produce", "end-to-end"])
def test_hdrhistograms_java_reader_adds_the_log_up_to_the_same_percentiles(run, flow):
    def rows(text):
        return [line.split() for line in text.splitlines() if re.match(r" +\d", line)]

    jars = subprocess.check_output([ROOT / "scripts/fetch-kafka"], text=True).strip()
    reader = ["java", "-cp", f"{jars}/*", "org.HdrHistogram.HistogramLogProcessor"]
    theirs = rows(subprocess.check_output([*reader, "-i", run / f"{flow}.hlog"], text=True))
    ours = rows((run / f"{flow}.hgrm").read_text())
    latency = json.loads((run / "result.json").read_text())[flow.replace("-", "_")]
    for table in (theirs, ours):
        median = next(float(row[0]) for row in table if float(row[1]) == 0.5)
        assert median == pytest.approx(latency["p50_ms"], abs=0.001)
        assert float(table[-1][0]) == pytest.approx(latency["max_ms"], abs=0.001)
        assert int(table[-1][2]) == 2000
