"""The Python package: many small appends beside deltalake, a merge of a huge stream, and its cost over the shell."""

import multiprocessing
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

import datafusion_weir as weir
import numpy as np
import pyarrow as pa

import fixtures
import peers
import run
from shell import expect, parser, timed

LIMIT_MIB = 256
PROMISE_MIB = LIMIT_MIB + 128
BATCH_ROWS = 6000
COMMITS = 2000
# What a process may gain between the end of its first tenth of the commits, and the last.
FLAT_MIB = 32
ROW_BYTES = 1000


def mebibytes(label: str) -> int:
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index(label) + 1]) >> 10


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def commit_many(package: str, table: str) -> tuple[float, list[int]]:
    """The seconds of all the appends, and the process's size after each tenth of them."""
    library, seconds, sizes = import_module(package), 0.0, []
    weir.set_default_connection(weir.connect(memory_limit=LIMIT_MIB << 20))
    for commit in range(COMMITS):
        ids = np.arange(commit * BATCH_ROWS, (commit + 1) * BATCH_ROWS)
        rows = pa.table({"id": ids, "amount": ids % 977 / 8, "note": fixtures.text(ids)})
        start = time.perf_counter()
        # Keeping the table open spares deltalake reading its log each time.
        if commit == 0:
            library.write_deltalake(table, rows)
            opened = library.DeltaTable(table)
        else:
            library.write_deltalake(opened, rows, mode="append")
        seconds += time.perf_counter() - start
        sizes += [mebibytes("VmRSS:")] if (commit + 1) % (COMMITS // 10) == 0 else []
    expect("the count", peers.delta_query(Path(table), "SELECT count(*) FROM t"), [(COMMITS * BATCH_ROWS,)])
    return seconds, sizes


def commits(work: Path) -> bool:
    results = {own: in_new_process(commit_many, own, str(work / own)) for own in ("datafusion_weir", "deltalake")}
    for package, (seconds, sizes) in results.items():
        print(f"{package:16} {1000 * seconds / COMMITS:6.1f} ms a commit; {sizes[0]} MiB, and at last {sizes[-1]} MiB")
    (ours, sizes), (theirs, _) = results.values()
    print(f"ratio {theirs / ours:.2f}, target 2")
    return theirs >= 2 * ours and max(sizes) - sizes[0] <= FLAT_MIB


def wide_rows(ids: Any, text: Any) -> Iterator[pa.Table]:
    for start in range(0, len(ids), len(text)):
        some = ids[start : start + len(text)]
        yield pa.table({"id": some, "text": text.take(some % len(text))})


def merge_stream(table: str, gigabytes: float) -> tuple[float, int]:
    """Upserts shuffled rows, a fifth of which the table has. Returns the seconds, and the MiB that that added."""
    rng, count = np.random.default_rng(1), int(gigabytes * 1e9) // ROW_BYTES
    text, ids = pa.array([rng.bytes(ROW_BYTES // 2).hex() for _ in range(4000)]), rng.permutation(count)
    next(wide_rows(ids, text))
    before, lake = mebibytes("VmRSS:"), weir.connect(memory_limit=LIMIT_MIB << 20, spill_dir=table + "-spill")
    lake.sql("CREATE TABLE t (id BIGINT, text STRING) LOCATION ?", [table])
    lake.table("t").append(wide_rows(np.arange(count // 5), text))
    seconds, done = timed(lambda: lake.table("t").upsert(wide_rows(ids, text), on="id"))
    added = mebibytes("VmHWM:") - before
    expect("the updates", done.rows_updated, count // 5)
    sums = peers.delta_query(Path(table), "SELECT count(*), sum(id) FROM t")
    expect("the rows", sums, [(count, count * (count - 1) // 2)])
    return seconds, added


def stream(work: Path, gigabytes: float) -> bool:
    seconds, added = in_new_process(merge_stream, str(work / "stream"), gigabytes)
    print(f"a merge of a {gigabytes:g} GB stream: {seconds:.1f} s, adding {added} MiB of the {PROMISE_MIB} promised")
    return added <= PROMISE_MIB


def run_in_python(script: str, work: Path) -> float:
    """The job's SQL, in which an Arrow source comes through Python as a stream."""
    start = time.perf_counter()
    with weir.connect(memory_limit=LIMIT_MIB << 20) as lake:
        if (work / "source.arrow").exists():
            lake.register("s", peers.arrow_source(work))
            script = "\n".join(line for line in script.splitlines() if "STORED AS ARROW" not in line)
        lake.sql(script)
    return time.perf_counter() - start


def overhead(name: str, cli: str, data: Path, scale: float, runs: int) -> bool:
    def in_shell(script: str, _: Path) -> float:
        command = [cli, "--memory-limit", f"{LIMIT_MIB}MiB", "-c", script]
        return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))[0]

    def in_python(script: str, work: Path) -> float:
        return in_new_process(run_in_python, script, work)

    fixture = Path(run.ask("fixture", name, data, scale))
    times: dict[Callable[[str, Path], float], list[float]] = {in_shell: [], in_python: []}
    for turn in range(runs):
        for way in [*times][:: -1 if turn % 2 else 1]:
            with run.working_copy(fixture, data) as work:
                script = run.ask("sql", name, work)
                run.warm(work)
                times[way].append(way(script, work))
                if turn == 0:
                    run.ask("check", name, work)
    shell, python = map(statistics.median, times.values())
    print(f"{name}: {shell:.2f} s in the shell, {python:.2f} s in Python: {python / shell - 1:+.1%}, target under 5%")
    return python < 1.05 * shell


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="*", default=["commits", "stream", "append", "merge-rows"])
    arguments.add_argument("--scale", type=float, default=1.0, help="of the fixtures of append and merge-rows")
    arguments.add_argument("--runs", type=int, default=5)
    arguments.add_argument("--gigabytes", type=float, default=5.0, help="of the stream")
    args = arguments.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    missed = []
    for part in args.parts:
        work = Path(tempfile.mkdtemp(dir=args.data))
        try:
            if part in ("commits", "stream"):
                holds = commits(work) if part == "commits" else stream(work, args.gigabytes)
            else:
                holds = overhead(part, args.cli, args.data.resolve(), args.scale, args.runs)
        finally:
            shutil.rmtree(work)
        missed += [] if holds else [part]
    print(f"missed: {', '.join(missed) or 'none'}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
