"""The source's imports follow the code map in docs/architecture.md."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# These are built only for tests and fuzzing, and may reach anywhere.
SCAFFOLDING = {"fuzz", "simulation", "tests", "transcript"}


def rows_of_the_code_map():
    """Each module's row, from the top. `error` is below them all."""
    page = (ROOT / "docs/architecture.md").read_text()
    cells = re.findall(r"^\| (`\w+/`[^|]*)\|", page, re.MULTILINE)
    rows = {name: row for row, cell in enumerate(cells) for name in re.findall(r"\w+", cell)}
    return rows | {"error": len(cells)}


def modules_named(source):
    """The top-level modules that some Rust names, outside its comments and its inline tests."""
    code = re.sub(r"//.*", "", source.partition("\nmod tests {")[0])
    names = set(re.findall(r"\bcrate::(\w+)", code))
    for listed in re.findall(r"\bcrate::\{([^;]*)\};", code):
        names.update(re.findall(r"(?:^|,)\s*(\w+)", re.sub(r"\{[^}]*\}", "", listed)))
    return names


def imports():
    """Yields a file, its module, and another module that it uses."""
    for path in sorted((ROOT / "src").rglob("*.rs")):
        parts = path.relative_to(ROOT / "src").with_suffix("").parts
        if SCAFFOLDING.isdisjoint(parts) and parts[0] not in ("lib", "main"):
            for used in modules_named(path.read_text()) - SCAFFOLDING - {parts[0]}:
                yield str(path.relative_to(ROOT)), parts[0], used


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("use crate::broker::{Broker, Caller};", {"broker"}),
        ("use crate::{http, link::{Inbound, Link},\n    kafka};", {"http", "link", "kafka"}),
        ("let log = crate::storage::open(); // See crate::cli.", {"storage"}),
        ("#[cfg(test)]\nmod tests {\n    use crate::cli;\n}", set()),
    ],
)
def test_each_way_of_naming_a_module_is_seen(source, expected):
    assert modules_named(source) == expected


def test_imports_point_down_the_code_map():
    rows = rows_of_the_code_map()
    assert [(path, used) for path, module, used in imports() if rows[used] < rows[module]] == []


def test_modules_of_one_row_import_each_other_one_way():
    order = graphlib.TopologicalSorter()
    for _, module, used in imports():
        order.add(module, used)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        pytest.fail(f"these modules import each other: {error.args[1]}")
