"""Draws Leat's ratio to Kafka in every case that both brokers ran, as one SVG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from html import escape

import results
from results import Result
from rows import ROWS
from rows.row import number

NAME = "against-kafka.svg"
TITLE = "How many times better Leat does than Kafka in its default mode"
# The chart brings its own background, so that it reads the same on any page.
PAPER, STRIPE, GRID, INK, FAINT = "#ffffff", "#f3f5f7", "#d0d7de", "#1f2328", "#59636e"
AHEAD, BEHIND = "#0b6bcb", "#c4420a"
WIDTH, TOP, LINE_HEIGHT, MARGIN = 940, 100, 18, 16
FIGURE_X, SPEED_X, CPU_X = 205, 505, 780
DOUBLING_WIDTH, TICKS = 24, (1 / 16, 1 / 4, 1, 4, 16)


@dataclass(frozen=True)
class Line:
    case: str
    figure: str
    # Each is above 1 where Leat is ahead.
    speed: float
    cpu: float | None


def lines(result: Result) -> Iterator[Line]:
    for case, (leat, kafka) in result.cases().items():
        figures, charted = result.runs[leat], ROWS[result.row].charted
        figure = charted if charted in figures else next(iter(figures))
        is_time = figure.endswith((", s", ", ms"))
        speed = result.ratio(figure, *((kafka, leat) if is_time else (leat, kafka)))
        cpu = results.broker_cpu(figures)
        yield Line(
            ", ".join(filter(None, (result.row, case))),
            figure + (" *" if result.generator_bound(leat) else ""),
            speed,
            result.ratio(cpu, kafka, leat) if cpu else None,
        )


def text(x: float, y: float, words: str, fill: str = INK, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{fill}"{style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" fill="{fill}"/>'


def offset(ratio: float) -> float:
    return DOUBLING_WIDTH * math.log2(min(max(ratio, TICKS[0]), TICKS[-1]))


def axis(x: int, heading: str, height: int) -> Iterator[str]:
    yield text(x + offset(TICKS[0]) - 10, TOP - 26, heading, style=' font-weight="bold"')
    for tick in TICKS:
        yield text(x + offset(tick), TOP - 6, str(Fraction(tick)), FAINT, ' text-anchor="middle"')
        yield box(x + offset(tick), TOP, 1, height, INK if tick == 1 else GRID)


def bar(x: int, y: int, ratio: float) -> Iterator[str]:
    length, colour = offset(ratio), AHEAD if ratio >= 1 else BEHIND
    yield box(x + min(length, 0), y + 4, abs(length), LINE_HEIGHT - 8, colour)
    yield text(x + max(length, 0) + 5, y + 13, f"{number(ratio)}×", colour)


def draw(saved: Sequence[Result]) -> str:
    shown = [line for result in saved for line in lines(result)]
    plot_height = LINE_HEIGHT * len(shown)
    height, tops = TOP + plot_height + 2 * MARGIN, range(TOP, TOP + plot_height, LINE_HEIGHT)
    legend = (
        "Ratios of medians. The scale is logarithmic and stops at 16. A bar to the left is a loss."
    )
    footnote = "* The load generator or client was the limit, so compare the CPU."
    parts = [
        box(0, 0, WIDTH, height, PAPER),
        text(MARGIN, 26, TITLE, style=' font-size="16" font-weight="bold"'),
        text(MARGIN, 46, legend, FAINT),
        text(MARGIN, height - 11, footnote, FAINT),
        *(box(0, y, WIDTH, LINE_HEIGHT, STRIPE) for y in tops[::2]),
        *axis(SPEED_X, "Times as fast", plot_height),
        *axis(CPU_X, "Times the work for the broker's CPU", plot_height),
    ]
    for y, line in zip(tops, shown, strict=True):
        parts += [text(MARGIN, y + 13, line.case), text(FIGURE_X, y + 13, line.figure, FAINT)]
        parts += bar(SPEED_X, y, line.speed)
        parts += bar(CPU_X, y, line.cpu) if line.cpu else ()
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'role="img" font-family="Helvetica, Arial, sans-serif" font-size="12">'
    )
    return "\n".join([opening, f"<title>{TITLE}</title>", *parts, "</svg>\n"])
