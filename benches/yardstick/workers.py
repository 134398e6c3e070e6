"""How much faster more workers are, what the coordinator costs, and the memory of each. All on loopback."""

import argparse
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import run
from shell import Process, Shell, attach, expect, parser, timed
from slow_store import SlowStore

LIMIT_MIB = 256
CAPPED_BYTES_A_SECOND = 10e6
os.environ["WEIR_WORKER_TOKEN"] = "benchmark"


class Worker(Process):
    """A worker with one thread."""

    def __init__(self, cli: str, variables: dict[str, str]) -> None:
        flags = ["--memory-limit", f"{LIMIT_MIB}MiB", "--threads", "1", "--listen", "127.0.0.1:0"]
        command = [cli, "worker", *flags]
        self.child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables)
        assert self.child.stdout
        self.address = self.child.stdout.readline().split()[-1]


@contextmanager
def workers(cli: str, count: int, variables: Callable[[int], dict[str, str]] = lambda _: {}) -> Iterator[list[Worker]]:
    with ExitStack() as stack:
        started = [Worker(cli, variables(number)) for number in range(count)]
        for worker in started:
            stack.callback(worker.child.wait)
            stack.callback(worker.child.terminate)
        yield started


@contextmanager
def slowed(worker: Worker) -> Iterator[None]:
    """Lets a worker run for only a quarter of the time."""
    done = threading.Event()

    def stop_and_go() -> None:
        while not done.wait(0.1):
            worker.child.send_signal(signal.SIGSTOP)
            time.sleep(0.3)
            worker.child.send_signal(signal.SIGCONT)

    thread = threading.Thread(target=stop_and_go)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def flag(pool: list[Worker]) -> str:
    return "--workers=" + ",".join(worker.address for worker in pool)


@dataclass(frozen=True)
class Outcome:
    seconds: float
    coordinator_share: float
    # The highest of any process.
    peak_mib: int


def run_job(name: str, statement: str | None, fixture: Path, count: int, args: argparse.Namespace) -> Outcome:
    """Runs one of the large jobs through so many workers, perhaps by another statement, and checks its result."""
    with run.working_copy(fixture, args.data) as work, workers(args.cli, count) as pool:
        setup, _, usual = run.ask("sql", name, work).rpartition(";")
        sql = f"{setup}; {statement or usual}"
        run.warm(fixture)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        flags = ["--memory-limit", f"{LIMIT_MIB}MiB", "--format", "csv", flag(pool)]
        outcome = run.measure([args.cli, *flags, "-c", sql], work, 3600)
        own = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        expect("the error", outcome.error, None)
        theirs = sum(worker.cpu_seconds() for worker in pool)
        run.ask("check", name, work)
        return Outcome(outcome.seconds, own / (own + theirs), max(outcome.peak_mib, *map(Worker.peak_mib, pool)))


def compare(name: str, args: argparse.Namespace, statement: str | None = None) -> tuple[float, float, bool]:
    """The speed-up of two workers over one, the coordinator's share of CPU time, and whether memory held."""
    fixture = Path(run.ask("fixture", name, args.data, run.TARGETS[name][0] * args.scale))
    runs = [[run_job(name, statement, fixture, count, args) for count in (1, 2)] for _ in range(args.runs)]
    one, two = (statistics.median(pair[at].seconds for pair in runs) for at in (0, 1))
    share = statistics.median(pair[1].coordinator_share for pair in runs)
    peak = max(outcome.peak_mib for pair in runs for outcome in pair)
    print(f"{name:12} {one:6.2f} s, {two:6.2f} s: {one / two:.2f}x; coordinator {share:.1%}; {peak} MiB", flush=True)
    return one / two, share, peak <= LIMIT_MIB + run.OVERHEAD_MIB


def cores(args: argparse.Namespace) -> bool:
    found = {name: compare(name, args) for name in ("rewrite", "backfill", "scan")}
    return all(speed_up >= 1.6 and fits for speed_up, _, fits in found.values()) and found["rewrite"][1] < 0.05


def merge(args: argparse.Namespace) -> bool:
    """The target is for a MERGE of few keys into many rows. In `merge-files`, the log is much of the work."""
    _, share, fits = compare("delete", args, "MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN DELETE")
    return compare("merge-files", args)[2] and fits and share < 0.05


def bandwidth(args: argparse.Namespace) -> bool:
    """An update of 12 million rows, where each process moves only so many bytes a second to and from the store."""
    store, seconds = SlowStore(0.005, client_bytes_a_second=CAPPED_BYTES_A_SECOND), []

    def variables(number: int) -> dict[str, str]:
        return {name.upper(): value for name, value in store.options(f"worker-{number}").items()}

    with tempfile.TemporaryDirectory(dir=args.data) as folder:
        with Shell(args.cli) as shell:
            rows = "SELECT value AS id, value % 7 AS amount, md5(value::STRING) AS note FROM range(12000000)"
            shell.run(f"SET lake.target_file_size = 4000000; CREATE TABLE t LOCATION '{folder}' AS {rows}")
        for count in (1, 8):
            with workers(args.cli, count, variables) as pool, Shell(args.cli, flag(pool)) as shell:
                options = ", ".join(f"'{name}' '{value}'" for name, value in store.options().items())
                shell.run(attach(store.load(Path(folder)), options=f"OPTIONS ({options})"))
                taken, result = timed(lambda: shell.run("UPDATE t SET amount = amount + 1"))
                expect("the count", result, [["12000000"]])
                expect("the least amount", shell.run("SELECT min(amount) FROM t"), [["1"]])
                seconds.append(taken)
    print(f"{'bandwidth':12} {seconds[0]:6.2f} s, {seconds[1]:6.2f} s with eight: {seconds[0] / seconds[1]:.2f}x")
    return seconds[0] / seconds[1] >= 5


def feed(args: argparse.Namespace) -> bool:
    """A sum over 5.3 million files, which are a thousand real ones under many links to their folder."""
    folders, names = int(5300 * args.scale), [f"{number}.parquet" for number in range(1000)]
    with tempfile.TemporaryDirectory(dir=args.data) as folder:
        table = Path(folder)
        with Shell(args.cli) as shell:
            shell.run(f"CREATE TABLE t LOCATION '{table}' AS SELECT 1 AS n")
        real = next(table.glob("*.parquet"))
        (table / "files").mkdir()
        for name in names:
            (table / "files" / name).hardlink_to(real)
        add = {"partitionValues": {}, "size": real.stat().st_size, "modificationTime": 1, "dataChange": True}
        with (table / f"_delta_log/{1:020}.json").open("w") as commit:
            for link in range(folders):
                (table / str(link)).symlink_to("files")
                commit.writelines(json.dumps({"add": add | {"path": f"{link}/{name}"}}) + "\n" for name in names)
        with workers(args.cli, 2) as pool, Shell(args.cli, flag(pool)) as shell:
            taken, rows = timed(lambda: shell.run(f"SET lake.cache_percent = 0; SELECT sum(n) FROM '{table}'"))
            expect("the sum", rows, [[str(folders * len(names) + 1)]])
            peaks = [process.peak_mib() for process in (shell, *pool)]
    print(f"{'feed':12} {folders * len(names)} files in {taken:.1f} s; coordinator and workers: {peaks} MiB")
    return max(peaks) <= LIMIT_MIB + run.OVERHEAD_MIB


def slow(args: argparse.Namespace) -> bool:
    """A query that returns 2 GB, and a MERGE from those rows, through two workers of which one is slow."""
    rows = int(8_000_000 * args.scale)
    with tempfile.TemporaryDirectory(dir=args.data) as folder:
        with Shell(args.cli) as shell:
            ids = f"SELECT value AS id, 0 AS bytes FROM range({rows // 2}, {2 * rows})"
            notes = f"SELECT value AS id, repeat(md5(value::STRING), 8) AS note FROM range({rows})"
            shell.run(f"SET lake.target_file_size = 2000000; CREATE TABLE t LOCATION '{folder}/t' AS {ids}")
            shell.run(f"CREATE TABLE s LOCATION '{folder}/s' AS {notes}")
        with workers(args.cli, 2) as pool, slowed(pool[0]), Shell(args.cli, flag(pool)) as shell:
            shell.run(f"SET lake.min_distributed_bytes = 0; {attach(f'{folder}/t')}; {attach(f'{folder}/s', 's')}")
            taken, plan = timed(
                lambda: shell.run(
                    """EXPLAIN ANALYZE MERGE INTO t USING (SELECT * FROM s WHERE note <> '') s ON t.id = s.id
                    WHEN MATCHED THEN UPDATE SET bytes = length(note)
                    WHEN NOT MATCHED THEN INSERT VALUES (id, length(note))"""
                )
            )
            expect("the number of jobs on workers", plan[0][1].count(" tasks="), 2)
            expect("the totals", shell.run("SELECT count(*), sum(bytes) FROM t"), [[str(2 * rows), str(256 * rows)]])
            peaks = [process.peak_mib() for process in (shell, *pool)]
    print(f"{'slow':12} {taken:.1f} s; coordinator, slow worker and other: {peaks} MiB")
    return max(peaks) <= LIMIT_MIB + run.OVERHEAD_MIB


def main() -> int:
    parts = {part.__name__: part for part in (cores, merge, bandwidth, feed, slow)}
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="*", default=list(parts))
    arguments.add_argument("--scale", type=float, default=1.0, help="of the fixtures")
    arguments.add_argument("--runs", type=int, default=3)
    args = arguments.parse_args()
    args.data = args.data.resolve()
    args.data.mkdir(parents=True, exist_ok=True)
    missed = [name for name in args.parts if not parts[name](args)]
    print(f"missed: {', '.join(missed)}" if missed else "all hold")
    return len(missed)


if __name__ == "__main__":
    sys.exit(main())
