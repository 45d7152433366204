"""Looks at a broker's files from outside, and damages them."""

import contextlib
import os
from pathlib import Path

# In the kernel's Documentation/block/stat.rst.
FLUSHES_FIELD = 15


def stored_bytes(broker, within="."):
    """The disk space of the data directory, apart from Leat's journals, whose size is fixed."""
    total = 0
    for directory, _, names in os.walk(broker.data_dir / within):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                if not name.endswith(".journal"):
                    total += os.stat(f"{directory}/{name}").st_blocks * 512
    return total


def cache_flushes(path):
    """How often the disk under `path` has been flushed, by anyone. None if a durable write
    needs no flush there, or the kernel does not count them."""
    number = path.stat().st_dev
    disk = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
    if (disk / "partition").exists():
        disk = disk.parent
    if not (disk / "mq").exists():
        return None
    cache, fua = ((disk / "queue" / name).read_text().strip() for name in ("write_cache", "fua"))
    if (cache, fua) != ("write back", "0"):
        return None
    return int((disk / "stat").read_text().split()[FLUSHES_FIELD])


def flip_bit_at(path, position):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, position)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), position)


def segments_holding(data_dir, marker):
    found = []
    for path in data_dir.rglob("*.segment"):
        with contextlib.suppress(FileNotFoundError):
            if marker in path.read_bytes():
                found.append(path)
    return found


def flip_a_bit(data_dir, marker):
    """Changes the byte after `marker` in the one segment that holds it, and returns that file."""
    [segment] = segments_holding(data_dir, marker)
    flip_bit_at(segment, segment.read_bytes().index(marker) + len(marker))
    return segment
