"""The speed of the disk, which bounds any job that syncs what it writes."""

import os
import statistics
import tempfile
import time
from pathlib import Path

BLOCK_BYTES = 8 << 20
BLOCKS = 128


def seconds_to_write(folder: Path, block: bytes) -> float:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        start = time.monotonic()
        for number in range(BLOCKS):
            file.write(block)
            # This advice starts the block's writeback, so the disk is busy from the first byte.
            os.posix_fadvise(file.fileno(), number * BLOCK_BYTES, BLOCK_BYTES, os.POSIX_FADV_DONTNEED)
        os.fsync(file.fileno())
        return time.monotonic() - start


def bytes_per_second(folder: Path) -> float:
    """How fast a gibibyte of random bytes is written and synced there, as the median of three."""
    os.sync()
    block = os.urandom(BLOCK_BYTES)
    return BLOCKS * BLOCK_BYTES / statistics.median(seconds_to_write(folder, block) for _ in range(3))


def seconds_to_sync() -> float:
    """How long it takes for all that has been written to reach the disk."""
    start = time.monotonic()
    os.sync()
    return time.monotonic() - start
