"""How long and how often the comparison measures."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Plan:
    repeats: int = field(metadata={"help": "runs of each broker in each row"})
    slow_repeats: int = field(metadata={"help": "the same, in the rows that are slow to set up"})
    seconds: float = field(metadata={"help": "the length of a run"})
    warmup_seconds: float = field(metadata={"help": "the warm-up before each run"})
    jit_seconds: float = field(metadata={"help": "the longest that Kafka is warmed for a workload"})
    retention_seconds: float = field(metadata={"help": "the length of a retention run"})
    bulk_gb: float = field(metadata={"help": "what a bulk run writes; other sizes follow from it"})
    memory_mib: int = field(metadata={"help": "Leat's memory budget"})
    backlog_memory_mib: int = field(metadata={"help": "its budget in the backlog row"})


def flag(name: str) -> str:
    """The option that sets a field of the plan."""
    return f"--{name.replace('_', '-')}"


FULL = Plan(
    repeats=3,
    slow_repeats=3,
    seconds=30,
    warmup_seconds=5,
    jit_seconds=120,
    retention_seconds=600,
    bulk_gb=8,
    memory_mib=1024,
    backlog_memory_mib=1024,
)
QUICK = Plan(
    repeats=3,
    slow_repeats=1,
    seconds=3,
    warmup_seconds=0.7,
    jit_seconds=40,
    retention_seconds=8,
    bulk_gb=3,
    memory_mib=1024,
    backlog_memory_mib=512,
)
