"""What a row was measured on, and with which options."""

import dataclasses
import datetime
import os
import platform
import subprocess
from pathlib import Path

from brokers import Settings
from contenders import ReleaseLeat, kafka_jars
from plan import Plan, flag


def first_line(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).splitlines()[0]


def describe(directory: Path, plan: Plan, kafka_settings: Settings) -> dict[str, str]:
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0]
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    file_system = first_line("findmnt", "-no", "FSTYPE", "--target", directory)
    [jar] = kafka_jars().glob("kafka-clients-*.jar")
    options = [f"`{flag(name)} {value:g}`" for name, value in dataclasses.asdict(plan).items()]
    options += [f"`--kafka {name}={value}`" for name, value in kafka_settings.items()]
    return {
        "Date": datetime.date.today().isoformat(),
        "Machine": f"{os.cpu_count()} cores ({cpu.partition(': ')[2] or platform.machine()}), "
        f"{memory_gib:.0f} GiB, {file_system}, Linux {platform.release().partition('-')[0]}",
        "Versions": f"{first_line(ReleaseLeat.binary, '--version')}, "
        f"Kafka {jar.stem.removeprefix('kafka-clients-')} on {first_line('java', '--version')}",
        "Options": " ".join(options),
    }
