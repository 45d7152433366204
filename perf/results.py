"""A row's measurements, as they are saved."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

# What one run measured, by the names that the tables show.
Figures = dict[str, float]
# The values of every repeat, by column (a broker or a variant) and then by figure.
Runs = dict[str, dict[str, list[float]]]

LEAT, NATIVE, KAFKA, SYNC = "Leat", "Leat, native", "Kafka", "Kafka, sync"
MACHINE = "Machine"

RATE, BANDWIDTH = "records/s", "MB/s"
CPU_PER_RECORD, CPU_PER_GB = "broker CPU, µs a record", "broker CPU, s a GB"
PRODUCE_P50, PRODUCE_P99 = "produce p50, ms", "produce p99, ms"
END_P50, END_P99, END_P999 = "end-to-end p50, ms", "end-to-end p99, ms", "end-to-end p99.9, ms"
# These two are 1 or 0 for each run.
GENERATOR_BOUND, FELL_BEHIND = "runs limited by the generator", "runs that fell behind"
READY, RESIDENT = "ready after, ms", "resident memory, MiB"
RESIDENT_SHARE = "peak resident memory ÷ (budget + 10% + 32 MiB)"


@dataclass
class Result:
    row: str
    # The date, the plan, the machine and the versions.
    setting: dict[str, str]
    runs: Runs

    def median(self, column: str, figure: str) -> float:
        return statistics.median(self.runs[column][figure])

    def ratio(self, figure: str, column: str, to: str) -> float:
        return self.median(column, figure) / self.median(to, figure)

    def generator_bound(self, column: str) -> bool:
        return statistics.median(self.runs[column].get(GENERATOR_BOUND, [0])) >= 0.5

    def cases(self) -> dict[str, tuple[str, str]]:
        """Leat's column and that of Kafka's default mode, for each case that has both."""
        suffixes = (column.removeprefix(LEAT) for column in self.runs if column.startswith(LEAT))
        return {
            suffix.removeprefix(", "): (LEAT + suffix, KAFKA + suffix)
            for suffix in suffixes
            if KAFKA + suffix in self.runs
        }

    @staticmethod
    def path(directory: Path, row: str) -> Path:
        return directory / f"{row}.json"

    def save(self, directory: Path) -> None:
        text = json.dumps(asdict(self), indent=1, ensure_ascii=False)
        self.path(directory, self.row).write_text(text + "\n", encoding="utf-8")

    @classmethod
    def load(cls, directory: Path, row: str) -> Self | None:
        path = cls.path(directory, row)
        return cls(**json.loads(path.read_text(encoding="utf-8"))) if path.exists() else None


def broker_cpu(figures: Iterable[str]) -> str:
    """Which of the figures is the broker's CPU, if any is."""
    return next((name for name in figures if name.startswith("broker CPU")), "")


def add(runs: Runs, column: str, figures: Figures) -> None:
    for name, value in figures.items():
        runs.setdefault(column, {}).setdefault(name, []).append(float(f"{value:.5g}"))


def note(runs: Runs, column: str, figures: Figures) -> None:
    """Adds a run, and shows it to whoever is waiting."""
    add(runs, column, figures)
    shown = "; ".join(f"{name} {value:.4g}" for name, value in figures.items())
    print(f"  {column}: {shown}", flush=True)
