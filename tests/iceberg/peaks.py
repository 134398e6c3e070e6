"""Prints the time and peak memory of queries over large Iceberg tables, at a limit of 256 MiB.

Usage: peaks.py WEIR FOLDER. Tables that FOLDER lacks are made first. It needs Linux.
"""

import copy
import os
import subprocess
import sys
import time
from dataclasses import replace
from multiprocessing import Process
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from builder import Table
from values import field

MILLION = 1_000_000
PROMISE_MIB = 256 + 128


def numbers(start, count, step=1):
    return pa.arange(start, start + count * step, step)


def many_files(folder, count):
    """One real file among `count`. A manifest of 10,000 others is listed again and again."""
    table = Table(folder, [field(n, f"c{n}", "long") for n in range(1, 6)])
    other = table.data_file({f"c{n}": [0] for n in range(1, 6)})
    paths = (other.uri.replace(".parquet", f"-{n}.parquet") for n in range(10_000))
    table.commit([replace(other, entry=other.entry | {"file_path": path}) for path in paths])
    table.manifests = [(copy.copy(listed), []) for listed, _ in table.manifests * (count // 10_000)]
    real = table.data_file({f"c{n}": [1, 2] for n in range(1, 6)})
    table.commit([real, table.position_deletes({real: [1]})])
    table.save(hint=True)


def equality_deletes(folder, count):
    """`count` deletes by keys of 100 bytes, of which every tenth matches. Half of the rows stay."""
    table = Table(folder, [field(1, "key", "string")])

    def keys(start, step):
        return {"key": pc.utf8_lpad(numbers(start, 100_000, step).cast(pa.string()), 100, "0")}

    options = {"metrics": False, "compression": "zstd"}
    table.commit([table.data_file(keys(n, 10), **options) for n in range(0, 2 * count, MILLION)])
    starts = range(0, count, 100_000)
    table.commit([table.equality_deletes(keys(n, 1), [1], **options) for n in starts])
    table.save(hint=True)


def few_equality_deletes(folder, count):
    """`count` deletes, spread evenly over a million rows."""
    table = Table(folder, [field(1, "id", "long")])
    table.commit([table.data_file({"id": numbers(0, MILLION)}, metrics=False)])
    keys = {"id": numbers(0, count, MILLION // count)}
    table.commit([table.equality_deletes(keys, [1], metrics=False)])
    table.save(hint=True)


# A table's maker, its sizes, a query, and that query's answer at a size.
SHAPES = [
    (many_files, [MILLION, 10 * MILLION], "count(*) FROM '{}' WHERE c1 >= 1", lambda _: 1),
    (many_files, [MILLION, 10 * MILLION], "count(*) FROM '{}'", lambda size: size + 1),
    (
        equality_deletes,
        [5 * MILLION, 50 * MILLION],
        "count(key) FROM '{}'",
        lambda size: size // 10,
    ),
    (few_equality_deletes, [100_000], "count(id) FROM '{}' WHERE id >= 0", lambda n: MILLION - n),
]


def main(weir, root):
    for make, sizes, query, answer in SHAPES:
        for size in sizes:
            folder = Path(root, f"{make.__name__}-{size}")
            if not folder.exists():
                # In a process of its own, since a child's peak starts at its parent's size.
                maker = Process(target=make, args=(folder, size))
                maker.start()
                maker.join()
            sql = "SELECT " + query.format(folder)
            command = [weir, "--memory-limit", "256MiB", "--format", "csv", "-c", sql]
            start = time.monotonic()
            with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
                output = child.stdout.read()
                peak = os.wait4(child.pid, 0)[2].ru_maxrss >> 10
            print(f"{time.monotonic() - start:6.2f} s {peak:4} MiB  {sql}", flush=True)
            assert int(output.split()[-1]) == answer(size) and peak <= PROMISE_MIB


if __name__ == "__main__":
    main(*sys.argv[1:])
