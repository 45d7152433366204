"""Writes the saved results into the marked parts of docs/performance.md and README.md."""

import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import chart
import results
from brokers import ROOT
from results import KAFKA, LEAT, MACHINE, SYNC, Result, Runs
from rows import ROWS
from rows.row import Verdict, number

PAGE, README = ROOT / "docs" / "performance.md", ROOT / "README.md"
RESULTS = ROOT / "perf" / "results"
COLUMNS_MAX = 4
COUNTED = (results.GENERATOR_BOUND, results.FELL_BEHIND)
HEADLINES = (
    ("small", "Small records, one a request", results.RATE),
    ("keyed", "Keyed records over 288 partitions", results.RATE),
    ("steady", "The same at a steady rate", results.END_P99),
    ("ping", "One record in flight", results.PRODUCE_P50),
    ("bulk", "1 MB batches", results.BANDWIDTH),
    ("bulk", "1 MB batches", results.CPU_PER_GB),
)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def outcome(verdict: Verdict) -> str:
    return "yes" if verdict.met else "tie" if verdict.tie else "**no**"


def verdicts(saved: Sequence[Result]) -> str:
    rows = [
        (result.row, verdict.target, verdict.measured, outcome(verdict))
        for result in saved
        for verdict in ROWS[result.row].judge(result)
    ]
    return table(("Row", "Target", "Measured", "Met"), rows)


def cell(figure: str, values: Sequence[float]) -> str:
    if not values:
        return ""
    if figure in COUNTED:
        return f"{sum(values):.0f} of {len(values)}"
    least, median, most = map(number, (min(values), statistics.median(values), max(values)))
    return median if least == most else f"{median} ({least}-{most})"


def figures_table(columns: Runs) -> str:
    names = [
        name
        for name in dict.fromkeys(name for figures in columns.values() for name in figures)
        if name not in COUNTED or any(any(each.get(name, ())) for each in columns.values())
    ]
    grid = [["", *columns]]
    grid += [
        [name, *(cell(name, each.get(name, ())) for each in columns.values())] for name in names
    ]
    # A page has room for more lines than columns.
    if len(columns) > max(len(names), COLUMNS_MAX):
        grid = [list(line) for line in zip(*grid, strict=True)]
    return table(grid[0], grid[1:])


def section(result: Result, charts: str) -> str:
    columns = {name: figures for name, figures in result.runs.items() if name != MACHINE}
    parts = [f"### {result.row}", ROWS[result.row].shape, figures_table(columns)]
    if ceilings := result.runs.get(MACHINE):
        rows = [[name, cell(name, values)] for name, values in ceilings.items()]
        parts.append(table(("The machine alone", ""), rows))
    if result.row == "sweep":
        parts.append(f"![p99 latency against throughput, by batching]({charts}trade-off.svg)")
    return "\n\n".join(parts)


def setting(saved: Sequence[Result]) -> str:
    """What most rows were measured with, and then the exceptions."""
    lines = []
    for key in saved[0].setting:
        usual = statistics.mode(result.setting[key] for result in saved)
        lines.append(f"- **{key}:** {usual}")
        for other in dict.fromkeys(result.setting[key] for result in saved):
            if other != usual:
                rows = (result.row for result in saved if result.setting[key] == other)
                lines.append(f"  - {', '.join(rows)}: {other}")
    return "\n".join(lines)


def headline(saved: Sequence[Result]) -> str:
    by_row, rows = {result.row: result for result in saved}, []
    for row, title, figure in HEADLINES:
        if result := by_row.get(row):
            cells = [f"{title}: {figure}", number(result.median(LEAT, figure))]
            for peer in (KAFKA, SYNC):
                if peer in result.runs:
                    ratio = number(result.ratio(figure, LEAT, peer))
                    cells.append(f"{number(result.median(peer, figure))} (Leat {ratio}×)")
                else:
                    cells.append("")
            rows.append(cells)
    return table(
        ("One broker on one core", "Leat, syncing", "Kafka, not syncing", "Kafka, syncing"), rows
    )


def fill(text: str, parts: dict[str, str]) -> str:
    """Replaces what lies between <!-- NAME --> and <!-- /NAME -->."""

    def filled(found: re.Match[str]) -> str:
        name = found[1]
        return f"<!-- {name} -->\n{parts[name]}\n<!-- /{name} -->"

    return re.sub(rf"<!-- ({'|'.join(parts)}) -->.*?<!-- /\1 -->", filled, text, flags=re.DOTALL)


def write(saved: Sequence[Result], out: Path | None) -> Path:
    """Updates the project's pages, or with `out` writes a copy of the performance page there."""
    if not saved:
        raise SystemExit("there are no saved results: run perf/compare first")
    ((out or RESULTS) / chart.NAME).write_text(chart.draw(saved), encoding="utf-8")
    charts = "" if out else "../perf/results/"
    parts = {
        "headline": headline(saved),
        "setting": setting(saved),
        "chart": f"![{chart.TITLE}]({charts}{chart.NAME})",
        "targets": verdicts(saved),
        "rows": "\n\n".join(section(result, charts) for result in saved),
    }
    pages = {PAGE: out / PAGE.name} if out else {PAGE: PAGE, README: README}
    for source, target in pages.items():
        target.write_text(fill(source.read_text(encoding="utf-8"), parts), encoding="utf-8")
    return pages[PAGE]
