"""The memory that Leat promises to stay within."""

from .calls import MIB


def assert_within_budget(leat):
    """At no time since its start: `--memory`, a tenth more, and 32 MiB for the program itself."""
    budget_mib = int(leat.settings["memory"].removesuffix("MiB"))
    assert leat.memory_bytes("VmHWM") / MIB <= budget_mib * 1.1 + 32
