"""Everyday jobs on TPC-H's and TPC-DS's data, in Weir and its peers. These are not audited results."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import disk
import run
from everyday_data import STATEMENTS
from everyday_jobs import Job, jobs
from run import HERE, Outcome
from shell import expect, parser

RUNS = 3
TIMEOUT_SECONDS = 600
# deltalake does not change a table that may have deletion vectors.
NO_VECTORS = "TBLPROPERTIES ('delta.enableDeletionVectors' = 'false')"


def run_once(name: str, job: Job, engine: str, work: Path, args: argparse.Namespace) -> tuple[Outcome, list[int]]:
    """Loads an engine's tables, and times the job in a new process. Also returns its answer."""

    def process(*command: object) -> tuple[Outcome, list[str]]:
        outcome = run.measure(list(map(str, command)), work, TIMEOUT_SECONDS)
        expect(f"the error of {engine} in {name}", outcome.error, None)
        return outcome, (work / "stdout").read_text().splitlines()

    def weir(statements: list[str]) -> tuple[Outcome, list[str]]:
        (script := work / "script.sql").write_text(";\n".join(statements))
        limit = f"{args.limit}MiB"
        return process(args.cli, "--warehouse", work, "--memory-limit", limit, "--format", "json", "-f", script)

    def peer(step: str) -> tuple[Outcome, list[str]]:
        return process(sys.executable, "-B", HERE / "everyday_jobs.py", args.data, name, engine, work, step)

    if engine == "ducklake":
        peer("load")
    else:
        weir(job.loads("" if engine == "weir" else NO_VECTORS))
    run.warm(work)
    began = time.time()
    if engine == "weir":
        outcome, rows = weir(job.statements)
        answer = [len(rows)]
    else:
        outcome, [*_, figures] = peer("job")
        seconds, sync_seconds, answer = json.loads(figures)
        outcome = replace(outcome, seconds=seconds, sync_seconds=sync_seconds)
    if job.check and engine != "ducklake":
        answer = list(json.loads(weir([job.check])[1][0]).values())
    return replace(outcome, written_bytes=run.written_bytes(work, began)), answer


def judge(name: str, job: Job, args: argparse.Namespace) -> str | None:
    """Runs the engines in turn, several times, and says how Weir fell short, if it did."""
    outcomes: dict[str, list[Outcome]] = {engine: [] for engine in ["weir", *job.peers()]}
    answers = []
    for _ in range(RUNS):
        for engine, own in outcomes.items():
            run.warm(args.data)
            with tempfile.TemporaryDirectory(dir=args.data.parent) as work:
                outcome, answer = run_once(name, job, engine, Path(work), args)
            own.append(outcome)
            answers.append(answer)
            expect(f"{engine}'s answer to {name}", answer, answers[0])
    ours, *theirs = medians = [run.median(own) for own in outcomes.values()]
    for engine, outcome in zip(outcomes, medians, strict=True):
        run.print_row(name, (engine, args.limit if engine == "weir" else 0), outcome)
    return run.report(name, ours, theirs, job.target, args)


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("jobs", nargs="*", metavar="JOB", help="default: all")
    arguments.add_argument("--limit", type=int, default=256, help="memory limit in MiB (default 256)")
    args = arguments.parse_args()
    args.data = args.data.resolve() / "everyday"
    if not (args.data / STATEMENTS).exists():
        args.data.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, HERE / "everyday_data.py", args.data], check=True)
    known = jobs(args.data)
    if unknown := set(args.jobs) - set(known):
        arguments.error(f"no such job: {', '.join(sorted(unknown))}")
    args.disk_speed = disk.bytes_per_second(args.data)
    run.print_heading(args)
    return run.conclude({name: judge(name, known[name], args) for name in args.jobs or known})


if __name__ == "__main__":
    sys.exit(main())
