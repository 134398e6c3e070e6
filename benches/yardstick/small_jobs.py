"""Times small jobs on a local table of 32 files. Each opens the table first, on a fresh copy of it."""

import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jobs
from shell import Shell, expect, parser, timed

FILES, RUNS = 32, 41
ROWS = FILES * jobs.FILE_ROWS
# Each job, and the sum of `amount` after it.
JOBS: dict[str, tuple[Callable[[jobs.Engine], object], int]] = {
    "point query": (lambda t: expect("the answer", t.query("SELECT amount FROM t WHERE id = 12345"), 1), ROWS),
    "one-row append": (lambda t: t.append(ROWS), ROWS + 1),
    "100-row MERGE": (lambda t: t.merge(range(0, ROWS, ROWS // 100), 2), ROWS + 100),
}


def main() -> int:
    args, is_ahead = parser(__doc__).parse_args(), True
    args.data.mkdir(parents=True, exist_ok=True)
    print(f"{'open, and':16} {'weir ms':>9} {'deltalake ms':>13} {'ratio':>6}")
    with tempfile.TemporaryDirectory(dir=args.data) as folder, Shell(args.cli) as shell:
        fixture, table = Path(folder, "fixture"), str(Path(folder, "table").resolve())
        jobs.build(fixture, FILES)
        engines: list[jobs.Engine] = [jobs.Weir(shell, table, {}), jobs.Deltalake(table, {})]

        def run(engine: jobs.Engine, job: Callable[[jobs.Engine], object], total: int) -> float:
            shutil.rmtree(table, ignore_errors=True)
            shutil.copytree(fixture, table)
            seconds = timed(engine.open)[0] + timed(lambda: job(engine))[0]
            engines[1].open()
            expect("the total", engines[1].query("SELECT sum(amount) FROM t"), total)
            return seconds

        for name, (job, total) in JOBS.items():
            runs = [[run(engine, job, total) for engine in engines] for _ in range(RUNS)]
            ours, theirs = (1000 * statistics.median(times) for times in zip(*runs, strict=True))
            print(f"{name:16} {ours:9.1f} {theirs:13.1f} {theirs / ours:6.1f}")
            is_ahead &= ours <= theirs
    return 0 if is_ahead else 1


if __name__ == "__main__":
    sys.exit(main())
