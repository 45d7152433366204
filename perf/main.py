"""Compares Leat with Apache Kafka on this machine. docs/performance.md gives the method.

Each row's result is saved as it finishes, so rows can be run, and run again, one at a time.
Every call ends by writing the tables and charts of docs/performance.md from all the saved results.
"""

import argparse
import dataclasses
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import document
from brokers import ROOT, Settings
from plan import FULL, QUICK, Plan, flag
from results import Result
from rig import Rig
from rows import ROWS


def assignment(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="perf/compare", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="short runs: about 40 minutes in all")
    parser.add_argument("--render", action="store_true", help="measure nothing, only write pages")
    parser.add_argument("--out", type=Path, help="put results and tables here, and leave the docs")
    parser.add_argument(
        "--scratch", type=Path, default=ROOT / "target", help="a directory on the disk to measure"
    )
    parser.add_argument(
        "--kafka",
        type=assignment,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a line for Kafka's server.properties (repeatable)",
    )
    for field in dataclasses.fields(Plan):
        full, quick = getattr(FULL, field.name), getattr(QUICK, field.name)
        parser.add_argument(
            flag(field.name),
            type=int if field.type is int else float,
            metavar="N",
            help=f"{field.metadata['help']} (default: {full}; quick: {quick})",
        )
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}; there are {', '.join(ROWS)}")
    for field in dataclasses.fields(Plan):
        if (value := getattr(arguments, field.name)) is not None and value <= 0:
            parser.error(f"{flag(field.name)} must be above zero")
    return arguments


def measure(
    names: list[str], plan: Plan, scratch: Path, results: Path, kafka: Settings
) -> list[str]:
    """Returns the rows that failed. A failed row loses its old result, and stops no other."""
    failed = []
    scratch.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="compare-", dir=scratch) as directory,
        Rig(Path(directory), plan, results, kafka) as rig,
    ):
        for name in names:
            print(f"== {name}", flush=True)
            started = time.monotonic()
            try:
                result = rig.measure(name, ROWS[name].measure)
                print(document.verdicts([result]))
                result.save(results)
            except Exception:
                traceback.print_exc()
                Result.path(results, name).unlink(missing_ok=True)
                failed.append(name)
            print(f"({time.monotonic() - started:.0f} s)", flush=True)
    return failed


def main() -> None:
    arguments = parse_arguments()
    given = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(Plan)}
    changes = {name: value for name, value in given.items() if value is not None}
    plan = dataclasses.replace(QUICK if arguments.quick else FULL, **changes)
    results = arguments.out or document.RESULTS
    results.mkdir(parents=True, exist_ok=True)

    # Leaving by an exception stops the brokers and removes their data.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    names = [name for name in ROWS if name in (arguments.rows or ROWS)]
    failed = []
    if not arguments.render:
        failed = measure(names, plan, arguments.scratch, results, dict(arguments.kafka))

    saved = [result for name in ROWS if (result := Result.load(results, name))]
    page = document.write(saved, arguments.out)
    print(f"The tables are in {page}")
    if failed:
        sys.exit(f"These rows have no result: {', '.join(failed)}")


if __name__ == "__main__":
    main()
