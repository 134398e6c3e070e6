#!/usr/bin/env python3
"""Runs workloads in Weir and its peers, and prints the time and peak memory of each."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import disk

HERE = Path(__file__).resolve().parent
OVERHEAD_MIB = 128
KILL_AT_MIB = 16 * 1024
# How much more Parquet Weir may write than the peer that it is timed against.
MAX_SIZE_RATIO = 1.1
FAR_BEHIND = 1.5
# A job that takes no more than this many times the disk's time for its bytes needs no speed-up.
NEAR_THE_FLOOR = 1.2
# The scale of each workload, and the speed-up over the fastest peer that Weir aims for there.
TARGETS = {
    "plan": (1.0, 5.0),
    "checkpoint": (1.0, 4.0),
    "limit": (1.0, 3.0),
    "scan": (1.0, 1.1),
    "append": (1.0, 1.5),
    "merge-files": (0.1, 10.0),
    "merge-rows": (1.0, 2.0),
    "backfill": (1.0, 5.0),
    "delete": (0.1, 20.0),
    "rewrite": (0.1, 3.0),
    "compact": (0.1, 5.0),
}

# A name, and a memory limit in MiB or 0.
Engine = tuple[str, int]


@dataclass(frozen=True)
class Outcome:
    seconds: float
    peak_mib: int
    error: str | None
    written_bytes: int = 0
    runs: int = 1
    # The time of a sync after the job. Weir has synced its files by then, and the peers have not.
    sync_seconds: float = 0


def resident_mib(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def measure(command: list[str], work: Path, timeout: float) -> Outcome:
    """Runs one process. This one imports nothing heavy, because a child's peak starts at its parent's."""
    with (work / "stdout").open("w") as out, (work / "stderr").open("w") as err:
        start, error = time.monotonic(), None
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        while (ended := os.wait4(child.pid, os.WNOHANG))[0] == 0:
            if time.monotonic() - start > timeout:
                error = f"stopped after {timeout:.0f} s"
            elif resident_mib(child.pid) > KILL_AT_MIB:
                error = f"stopped above {KILL_AT_MIB >> 10} GiB"
            if error:
                os.kill(child.pid, 9)
            time.sleep(min(0.05, 0.001 + (time.monotonic() - start) / 200))
    if ended[1] and not error:
        lines = [line for line in (work / "stderr").read_text(errors="replace").splitlines() if line.strip()]
        blamed = [line for line in lines if "Error" in line or "Exception" in line] or lines or [f"status {ended[1]}"]
        error = blamed[-1][:140]
    return Outcome(time.monotonic() - start, ended[2].ru_maxrss >> 10, error)


def step(*words: object) -> list[str]:
    return [sys.executable, "-B", str(HERE / "step.py"), *map(str, words)]


def ask(*words: object) -> str:
    return subprocess.run(step(*words), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def run_weir(name: str, work: Path, args: argparse.Namespace) -> Outcome:
    command = [args.cli, "--memory-limit", f"{args.limit}MiB", "--format", "csv", "-c", ask("sql", name, work)]
    outcome = measure(command, work, args.timeout)
    if outcome.error:
        return outcome
    checked = subprocess.run(step("check", name, work), capture_output=True, text=True, check=False)
    error = (checked.stderr.strip() or "the check failed").splitlines()[-1][:140] if checked.returncode else None
    return Outcome(outcome.seconds, outcome.peak_mib, error)


def run_peer(name: str, peer: str, work: Path, limit: int, timeout: float) -> Outcome:
    outcome = measure(step("peer", name, peer, work, limit), work, timeout)
    if outcome.error:
        return outcome
    seconds, sync_seconds = json.loads((work / "seconds").read_text())
    return replace(outcome, seconds=seconds, sync_seconds=sync_seconds)


def written_bytes(work: Path, since: float) -> int:
    """The size of the Parquet files that an engine has made."""
    files = (Path(folder, name) for folder, _, names in os.walk(work) for name in names)
    found = (file.stat() for file in files if file.suffix == ".parquet")
    return sum(file.st_size for file in found if file.st_mtime >= since)


def warm(fixture: Path) -> None:
    """Reads a fixture, so that the first engine finds it in the page cache as the others do."""
    read = ["find", str(fixture), "-type", "f", "-exec", "cat", "{}", "+"]
    subprocess.run(read, stdout=subprocess.DEVNULL, check=True)
    os.sync()


@contextmanager
def working_copy(fixture: Path, data: Path) -> Iterator[Path]:
    """A private, hard-linked copy of a fixture."""
    with tempfile.TemporaryDirectory(dir=data) as folder:
        work = Path(folder)
        subprocess.run(["cp", "-al", f"{fixture}/.", work], check=True)
        (work / "before").symlink_to(fixture / "table")
        if (hint := fixture / "table/_delta_log/_last_checkpoint").exists():
            (work / hint.relative_to(fixture)).unlink()
            shutil.copy(hint, work / hint.relative_to(fixture))
        yield work


def run(name: str, engine: str, limit: int, fixture: Path, args: argparse.Namespace) -> Outcome:
    """Runs one engine on a copy of the fixture, and prints its row."""
    with working_copy(fixture, args.data) as work:
        if engine != "weir":
            ask("prepare", name, engine, work)
        warm(fixture)
        began = time.time()
        outcome = run_weir(name, work, args) if engine == "weir" else run_peer(name, engine, work, limit, args.timeout)
        outcome = replace(outcome, written_bytes=written_bytes(work, began))
    print_row(name, (engine, limit), outcome)
    return outcome


def median(outcomes: list[Outcome]) -> Outcome:
    """The median time and the highest peak, unless a run failed."""
    usual = replace(
        outcomes[0],
        runs=len(outcomes),
        seconds=statistics.median(outcome.seconds for outcome in outcomes),
        sync_seconds=statistics.median(outcome.sync_seconds for outcome in outcomes),
        peak_mib=max(outcome.peak_mib for outcome in outcomes),
    )
    return next((outcome for outcome in outcomes if outcome.error), usual)


def race(name: str, engines: list[Engine], scale: float, args: argparse.Namespace) -> dict[Engine, Outcome]:
    """Runs the engines in turn, several times. A peer that fails, or is far behind another, runs once."""
    fixture = Path(ask("fixture", name, args.data, scale))
    runs: dict[Engine, list[Outcome]] = {engine: [] for engine in engines}
    for _ in range(args.runs):
        for engine in engines:
            runs[engine].append(run(name, *engine, fixture, args))
        times = {e: runs[e][0].seconds for e in engines if e[0] != "weir" and not runs[e][0].error}
        engines = [e for e in engines if e[0] == "weir" or e in times and times[e] < FAR_BEHIND * min(times.values())]
    return {engine: median(outcomes) for engine, outcomes in runs.items()}


def report(name: str, ours: Outcome, peers: list[Outcome], speed_up: float, args: argparse.Namespace) -> str | None:
    """Prints how Weir compares with the peers and with the disk, and says how it fell short, if it did."""
    if ours.error:
        return ours.error
    if ours.peak_mib > args.limit + OVERHEAD_MIB:
        return f"peak {ours.peak_mib} MiB under a limit of {args.limit} MiB"
    if not (peers := [peer for peer in peers if not peer.error]):
        return None
    fastest = min(peers, key=lambda peer: peer.seconds)
    ratio = fastest.seconds / ours.seconds
    synced_ratio = min(peer.seconds + peer.sync_seconds for peer in peers) / ours.seconds
    floor = ours.written_bytes / args.disk_speed
    print(
        f"{name:12} {ratio:.2f}x the fastest peer, and {synced_ratio:.2f}x if they sync; "
        f"the disk's floor is {floor / ours.seconds:.0%} of Weir's time",
        flush=True,
    )
    if ours.written_bytes > MAX_SIZE_RATIO * fastest.written_bytes:
        return f"wrote {ours.written_bytes} bytes, against {fastest.written_bytes}"
    return f"{ratio:.2f}x the fastest peer" if ratio < speed_up and ours.seconds > NEAR_THE_FLOOR * floor else None


def judge(name: str, peers: list[str], args: argparse.Namespace) -> str | None:
    """Runs one workload and says how Weir fell short, if it did."""
    scale, speed_up = TARGETS[name] if args.targets else (args.scale, args.speed_up)
    engines = [("weir", args.limit)] if args.cli else []
    outcomes = race(name, engines + [(peer, limit) for peer in peers for limit in args.peer_limits], scale, args)
    if args.results:
        saved = json.loads(args.results.read_text()) if args.results.exists() else {}
        setting = {"scale": scale, "disk_bytes_per_second": round(args.disk_speed)}
        saved[name] = [{"engine": e, "limit_mib": limit} | setting | asdict(o) for (e, limit), o in outcomes.items()]
        args.results.write_text(json.dumps(saved, indent=1) + "\n")
    ours = outcomes.pop(("weir", args.limit), None)
    return report(name, ours, list(outcomes.values()), speed_up, args) if ours else None


def print_heading(args: argparse.Namespace) -> None:
    print(f"The disk writes and syncs {args.disk_speed / 1e6:.0f} MB a second.")
    figures = f"{'seconds':>9} {'synced':>9} {'peak MiB':>9} {'written MB':>10}"
    print(f"{'workload':12} {'engine':10} {'limit':>8} {figures}")


def print_row(name: str, engine: Engine, outcome: Outcome) -> None:
    cap = f"{engine[1]} MiB" if engine[1] else "none"
    synced = outcome.seconds + outcome.sync_seconds
    figures = f"{outcome.seconds:9.3f} {synced:9.3f} {outcome.peak_mib:9} {outcome.written_bytes / 1e6:10.1f}"
    print(f"{name:12} {engine[0]:10} {cap:>8} {figures}  {outcome.error or ''}", flush=True)


def conclude(verdicts: dict[str, str | None]) -> int:
    """Prints how each job fell short, and returns the exit status."""
    short = [f"{name}: {why}" for name, why in verdicts.items() if why]
    print("; ".join([f"{len(verdicts) - len(short)} of {len(verdicts)} hold", *short]))
    return 1 if short else 0


def main() -> int:
    catalogue: dict[str, list[str]] = json.loads(ask("list"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {' '.join(catalogue)}")
    parser.add_argument("--cli", help="a release build of weir; without it only the peers run")
    parser.add_argument("--scale", type=float, default=0.1, help="1 is full size; at least 0.02 (default 0.1)")
    parser.add_argument("--limit", type=int, default=256, help="memory limit in MiB (default 256)")
    parser.add_argument("--peers", nargs="*", help="the peers to run (default all; no name: none)")
    parser.add_argument(
        "--peer-limits", nargs="+", type=int, default=[0], help="limits to run peers at; 0 is none (default)"
    )
    parser.add_argument("--speed-up", type=float, default=0, help="fail below this ratio to the fastest peer")
    parser.add_argument("--targets", action="store_true", help="use each workload's own scale and speed-up")
    parser.add_argument("--runs", type=int, default=1, help="judge the median of so many runs (default 1)")
    parser.add_argument("--results", type=Path, help="a JSON file to keep the figures in, for chart.py")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one run")
    parser.add_argument(
        "--data", type=Path, default=Path(tempfile.gettempdir()) / "yardstick", help="where fixtures are kept"
    )
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(catalogue):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    args.data = args.data.resolve()
    args.data.mkdir(parents=True, exist_ok=True)
    args.disk_speed = disk.bytes_per_second(args.data)

    print_heading(args)
    names = args.workloads or list(catalogue)
    verdicts = {n: judge(n, [p for p in catalogue[n] if args.peers is None or p in args.peers], args) for n in names}
    return conclude(verdicts) if args.cli else 0


if __name__ == "__main__":
    sys.exit(main())
