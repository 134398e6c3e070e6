"""Iceberg tables at a limit of 256 MiB, beside PyIceberg, DuckDB and chdb with no limit."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import run
from shell import Shell, expect, parser, timed

LIMIT_MIB = 256
MILLION = 1_000_000
UPSERT = """MERGE INTO ice.n.t AS t USING '{}/source.parquet' AS s ON t.id = s.id
    WHEN MATCHED THEN UPDATE SET amount = s.amount, customer = s.customer, price = s.price, region = s.region,
        note = s.note
    WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.amount, s.customer, s.price, s.region, s.note)"""


@dataclass(frozen=True)
class Job:
    """The table and the peers are functions of iceberg_jobs.py."""

    table: str
    size: int
    sql: str
    # A query to run afterwards, and its answer at a size.
    check: str
    answer: Callable[[int], int]
    # The least speed-up over each.
    peers: dict[str, float] = field(default_factory=dict)


COUNT = "SELECT count(*) FROM ice.n.t"
POINT, SUM = f"{COUNT} WHERE c1 >= 1", "SELECT sum(id) FROM ice.n.t"
APPEND, MAINTAIN = "INSERT INTO ice.n.t SELECT * FROM '{}/source.arrow'", "SELECT * FROM lake_maintain('ice.n.t')"
JOBS = {
    "point": Job("many_files", MILLION, POINT, POINT, lambda _: 1),
    "compact": Job("delete_backlog", 55 * MILLION, MAINTAIN, COUNT, lambda size: size // 10),
    "append": Job("empty_profiles", 1120, APPEND, COUNT, lambda size: size * 16_384, {"pyiceberg_append": 1.5}),
    "upsert": Job(
        "orders", 100_000, UPSERT, f"{COUNT} WHERE amount = 7", int, {"pyiceberg_upsert": 10, "duckdb_sql": 2}
    ),
    "scan": Job("few_deletes", 100_000, SUM, SUM, lambda size: 45 * size**2, {"chdb_sql": 1}),
}


def step(*words: object) -> list[str]:
    return [sys.executable, "-B", str(run.HERE / "iceberg_jobs.py"), *map(str, words)]


def attached(work: Path, args: argparse.Namespace) -> Shell:
    shell = Shell(args.cli, limit=f"{LIMIT_MIB}MiB")
    shell.run(f"ATTACH 'sqlite:///{work}/catalog.db' AS ice (TYPE iceberg)")
    return shell


def run_once(name: str, peer: str | None, args: argparse.Namespace) -> run.Outcome:
    """Runs a job on a new table, in Weir unless a peer is named. No engine's start-up is timed."""
    job, size = JOBS[name], int(JOBS[name].size * args.scale)
    with tempfile.TemporaryDirectory(dir=args.data) as folder:
        work, sql = Path(folder), job.sql.format(folder)
        if name == "append":
            (work / "source.arrow").hardlink_to(Path(run.ask("fixture", name, args.data, args.scale), "source.arrow"))
        subprocess.run(step(job.table, work, size), check=True)
        run.warm(work)
        if peer:
            outcome = run.measure(step(peer, work, sql), work, args.timeout)
            if outcome.error:
                return outcome
            outcome = replace(outcome, seconds=json.loads((work / "stdout").read_text()))
        else:
            with attached(work, args) as shell:
                outcome = run.Outcome(timed(lambda: shell.run(sql))[0], shell.peak_mib(), None)
        with attached(work, args) as shell:
            expect(f"the answer after {name}", shell.run(job.check), [[str(job.answer(size))]])
        return outcome


def judge(name: str, args: argparse.Namespace) -> bool:
    """Prints a job's times. A peer that fails runs once, and is beaten."""
    engines: dict[str | None, list[run.Outcome]] = {engine: [] for engine in [None, *JOBS[name].peers]}
    for _ in range(args.runs):
        for engine, outcomes in engines.items():
            if not any(own.error for own in outcomes):
                outcomes.append(run_once(name, engine, args))
    ours = run.median(engines[None])
    is_met = ours.peak_mib <= LIMIT_MIB + run.OVERHEAD_MIB
    print(f"{name:8} {'weir':17} {ours.seconds:7.2f} s {ours.peak_mib:6} MiB", flush=True)
    for peer, least in JOBS[name].peers.items():
        theirs = run.median(engines[peer])
        ratio = theirs.seconds / ours.seconds
        verdict = theirs.error or f"{ratio:.2f}x, and the target is {least}x"
        print(f"{name:8} {peer:17} {theirs.seconds:7.2f} s {theirs.peak_mib:6} MiB  {verdict}", flush=True)
        is_met &= bool(theirs.error) or ratio >= least
    return is_met


def main() -> int:
    options = parser(__doc__)
    options.add_argument("jobs", nargs="*", default=list(JOBS), help=" ".join(JOBS))
    options.add_argument("--scale", type=float, default=1.0)
    options.add_argument("--runs", type=int, default=3)
    options.add_argument("--timeout", type=float, default=900, help="a peer's, in seconds")
    args = options.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    missed = [name for name in args.jobs if not judge(name, args)]
    print(f"Missed: {', '.join(missed)}" if missed else "Every target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
