"""The fixture that starts programs, ends them, and shows their logs when a test fails."""

import pytest

from .programs import Programs

LOG_CHARACTERS_SHOWN = 20_000


@pytest.fixture
def programs(scratch):
    programs = Programs(scratch)
    yield programs
    for program in programs:
        program.kill()
        print(f"-- {program.command}\n{program.log()[-LOG_CHARACTERS_SHOWN:]}")
