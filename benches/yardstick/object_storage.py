"""Counts and times the requests of small jobs, on 10,000 commits in a store that takes 30 ms over each."""

import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import jobs
from shell import Shell, expect, parser, timed
from slow_store import SlowStore

# Versions 0 to 10,000, so that neither engine is due to write a checkpoint.
COMMITS, SINCE_CHECKPOINT, RUNS = 10_001, 50, 3
ROWS = COMMITS * jobs.FILE_ROWS


def point_query(row: int) -> Callable[[jobs.Engine], None]:
    return lambda t: expect("the answer", t.query(f"SELECT amount FROM t WHERE id = {row}"), 1)


# In this order, on one open table.
JOBS: dict[str, Callable[[jobs.Engine], None]] = {
    "open": lambda t: t.open(),
    "first point query": point_query(1_234_567),
    "warm point query": point_query(7_654_321),
    "first append": lambda t: t.append(ROWS),
    "next append": lambda t: t.append(ROWS + 1),
    "MERGE into 10 files": lambda t: t.merge(range(0, 10 * jobs.FILE_ROWS, 100), 2),
}
CHECK = f"SELECT sum(amount) FROM t WHERE id < {10 * jobs.FILE_ROWS} OR id >= {ROWS}"


def do(engine: jobs.Engine, name: str | None) -> float:
    """Times a job, or else checks what all of them have left."""
    if name is None:
        return timed(lambda: expect("the total", engine.query(CHECK), 10 * jobs.FILE_ROWS + 102))[0]
    return timed(lambda: JOBS[name](engine))[0]


@cache
def peer(location: str, *options: tuple[str, str]) -> jobs.Deltalake:
    return jobs.Deltalake(location, dict(options))


def do_as_peer(location: str, options: dict[str, str], name: str | None) -> float:
    return do(peer(location, *options.items()), name)


def run(work: Callable[[str | None], float], store: SlowStore) -> list[tuple[float, int, int]]:
    """The milliseconds of each job, and its requests to the log and for data."""
    figures = []
    for name in JOBS:
        store.requests.clear()
        figures.append((1000 * work(name), store.requests["log"], store.requests["data"]))
    work(None)
    return figures


def main() -> int:
    args, store, runs = parser(__doc__).parse_args(), SlowStore(0.03), []
    with tempfile.TemporaryDirectory() as folder:
        jobs.build(Path(folder), COMMITS, COMMITS - 1 - SINCE_CHECKPOINT)
        for _ in range(RUNS):
            with Shell(args.cli) as shell:
                ours = run(partial(do, jobs.Weir(shell, store.load(Path(folder)), store.options())), store)
            # deltalake holds Python's lock while it waits, which the store's threads need.
            with get_context("spawn").Pool(1) as pool:
                theirs = partial(do_as_peer, store.load(Path(folder)), store.options())
                runs.append((ours, run(lambda name: pool.apply(theirs, (name,)), store)))  # noqa: B023
    print(f"{'':20} {'weir ms':>12} {'log':>5} {'data':>5} {'deltalake ms':>12} {'log':>5} {'data':>5}")
    totals = [0.0, 0.0]
    for job, name in enumerate(JOBS):
        print(f"{name:20}", end="")
        for engine in (0, 1):
            ms, log, data = map(statistics.median, zip(*(each[engine][job] for each in runs), strict=True))
            print(f" {ms:12.0f} {log:5.0f} {data:5.0f}", end="")
            totals[engine] += log + data
        print()
    return 0 if totals[0] < totals[1] else 1


if __name__ == "__main__":
    sys.exit(main())
