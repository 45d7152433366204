"""Looks at a broker's files from outside."""

import contextlib
import os


def stored_bytes(broker):
    """The disk space of the data directory, apart from Leat's journals, whose size is fixed."""
    total = 0
    for directory, _, names in os.walk(broker.data_dir):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                if not name.endswith(".journal"):
                    total += os.stat(f"{directory}/{name}").st_blocks * 512
    return total
