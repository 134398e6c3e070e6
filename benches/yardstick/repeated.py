"""Two queries on different columns of the `plan` table in one process, and one on a typed checkpoint of it."""

import resource
import sys
from functools import partial
from pathlib import Path

import fixtures
import jobs
import run
from shell import Shell, attach, expect, parser, timed
from step import facts_of

TYPED = "ALTER TABLE t SET TBLPROPERTIES ('delta.checkpoint.writeStatsAsStruct' = 'true')"


def ask(engine: jobs.Engine, sql: str) -> float:
    seconds, count = timed(partial(engine.query, sql))
    expect("the answer", count, fixtures.REAL_ROWS)
    return seconds


def main() -> int:
    args = parser(__doc__).parse_args()
    fixture = Path(run.ask("fixture", "plan", args.data.resolve(), 1.0))
    table, low = str(fixture / "table"), facts_of(fixture)["low"]
    queries = [f"SELECT count(*) FROM t WHERE {test}" for test in (f"id >= {low}", f"c0 >= {low} AND c1 >= {low}")]
    run.warm(fixture)

    with Shell(args.cli, limit="4GB") as shell:
        ours = jobs.Weir(shell, table, {})
        first = timed(ours.open)[0] + ask(ours, queries[0])
        before = shell.bytes_read()
        second, read = ask(ours, queries[1]), shell.bytes_read() - before
        print(f"weir, 4 GB  {first:6.2f} s, then {second:6.2f} s reading {read} bytes; peak {shell.peak_mib()} MiB")

    with run.working_copy(fixture, args.data.resolve()) as work:
        with Shell(args.cli) as shell:
            shell.run(f"{attach(work / 'table')}; {TYPED}")
            seconds, _ = timed(lambda: shell.run("SELECT * FROM lake_checkpoint('t')"))
            print(f"weir, 256 MiB: a typed checkpoint takes {seconds:.1f} s; peak {shell.peak_mib()} MiB")
        run.warm(work / "table")
        with Shell(args.cli) as shell:
            ours = jobs.Weir(shell, str(work / "table"), {})
            seconds = timed(ours.open)[0] + ask(ours, queries[0])
            print(f"weir, 256 MiB: a first query on it takes {seconds:.2f} s; peak {shell.peak_mib()} MiB", flush=True)

    run.warm(fixture)
    theirs = jobs.Deltalake(table, {})
    first, second = timed(theirs.open)[0] + ask(theirs, queries[0]), ask(theirs, queries[1])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"deltalake   {first:6.2f} s, then {second:6.2f} s; peak {peak} MiB")
    return 0 if read < 1 << 20 else 1


if __name__ == "__main__":
    sys.exit(main())
