"""How busy one input stream keeps the cores, how much of its work is serial, and what 64 threads overlap."""

import os
import re
import resource
import sys
from pathlib import Path

import jobs
import run
from shell import Shell, parser, timed
from slow_store import SlowStore

UNITS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}


def analyze(shell: Shell, statement: str) -> str:
    return shell.run(f"EXPLAIN ANALYZE {statement}")[0][1]


def peer_share(name: str, fixture: Path, data: Path) -> str:
    """The share of the cores that deltalake keeps busy, with its start-up counted as work."""
    if name == "rewrite":
        return "-"
    with run.working_copy(fixture, data) as work:
        run.warm(fixture)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        seconds, _ = timed(lambda: run.ask("peer", name, "deltalake", work, 0))
        return f"{(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / seconds / cores():.0%}"


def cores() -> int:
    return len(os.sched_getaffinity(0))


def shares(name: str, cli: str, fixture: Path, data: Path) -> tuple[float, float]:
    """The share of the cores that is busy, and the share of that work which is in serial tasks."""
    with run.working_copy(fixture, data) as work, Shell(cli) as shell:
        setup, _, statement = run.ask("sql", name, work).rpartition(";")
        shell.run(setup)
        run.warm(fixture)
        seconds, plan = timed(lambda: analyze(shell, statement))
        serial = sum(float(n) * UNITS[unit] for n, unit in re.findall(r"serial_time=([\d.]+)(\w+)", plan))
        return shell.cpu_seconds() / seconds / cores(), serial / shell.cpu_seconds()


def overlap(cli: str, fixture: Path) -> tuple[int, int]:
    """The most encodes and uploads at once, to a store that takes 4 MB a second on each connection."""
    store = SlowStore(0.03, 4e6)
    with Shell(cli, "--threads", "64", limit="8GiB") as shell:
        jobs.Weir(shell, store.load(fixture / "table"), store.options()).open()
        shell.run(f"CREATE EXTERNAL TABLE s STORED AS ARROW LOCATION '{fixture}/source.arrow'")
        plan = analyze(shell, "INSERT INTO t SELECT * FROM s")
    return max(map(int, re.findall(r"peak_encodes=(\d+)", plan))), store.peak_uploads


def main() -> int:
    args, holds = parser(__doc__).parse_args(), True
    data = args.data.resolve()
    print(f"{'workload':12} {'busy':>6} {'serial':>7} {'deltalake busy':>15}")
    for name in ("append", "merge-rows", "rewrite"):
        fixture = Path(run.ask("fixture", name, data, run.TARGETS[name][0]))
        busy, serial = shares(name, args.cli, fixture, data)
        print(f"{name:12} {busy:6.0%} {serial:7.1%} {peer_share(name, fixture, data):>15}", flush=True)
        holds &= busy >= 0.9 and (name != "append" or serial < 0.05)
    encodes, uploads = overlap(args.cli, Path(run.ask("fixture", "append", data, 0.3)))
    print(f"64 threads and 8 GiB: {encodes} encodes and {uploads} uploads at once")
    return 0 if holds and encodes >= 32 and uploads >= 8 else 1


if __name__ == "__main__":
    sys.exit(main())
