"""The memory that Leat promises to stay within."""

from .calls import MIB


def assert_within_budget(leat):
    """At no time since its start: `--memory`, a tenth more, and 32 MiB for the program itself.

    An unoptimised build's code alone outgrows that, so code counts for at most 24 MiB of it.
    """
    budget_mib = int(leat.settings["memory"].removesuffix("MiB"))
    debug_bytes = max(0, leat.memory_bytes("RssFile") - 24 * MIB)
    peak_mib = (leat.memory_bytes("VmHWM") - debug_bytes) / MIB
    assert peak_mib <= budget_mib * 1.1 + 32, f"{peak_mib:.0f} MiB resident"
