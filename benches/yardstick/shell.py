"""A weir process that stays up, so that a statement is timed as a peer's call is: without start-up."""

import argparse
import csv
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

END = "end_of_answer"
T = TypeVar("T")


def parser(description: str | None) -> argparse.ArgumentParser:
    """The arguments that every benchmark takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cli", required=True, help="a release build of weir")
    data = Path(tempfile.gettempdir()) / "yardstick"
    parser.add_argument("--data", type=Path, default=data, help="where fixtures are kept")
    return parser


def timed(work: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"wrong result: {what} is {found}, expected {wanted}")


def attach(location: object, name: str = "t", options: str = "") -> str:
    """The SQL that opens a table afresh."""
    return f"DROP TABLE IF EXISTS {name}; CREATE EXTERNAL TABLE {name} STORED AS DELTA LOCATION '{location}' {options}"


class Process:
    """What the kernel has counted of a running process."""

    child: subprocess.Popen[str]

    def peak_mib(self) -> int:
        return self.figure("status", "VmHWM:") >> 10

    def bytes_read(self) -> int:
        return self.figure("io", "rchar:")

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.child.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def figure(self, file: str, label: str) -> int:
        words = Path(f"/proc/{self.child.pid}/{file}").read_text().split()
        return int(words[words.index(label) + 1])


class Shell(Process):
    def __init__(self, cli: str, *flags: str, limit: str = "256MiB") -> None:
        command = [cli, "--memory-limit", limit, "--format", "csv", *flags]
        self.child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.run("")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.communicate()

    def run(self, sql: str) -> list[list[str]]:
        """Runs statements, and returns the rows that they print after the first header."""
        assert self.child.stdin and self.child.stdout
        print(f"{sql}; SELECT 1 AS {END};", file=self.child.stdin, flush=True)
        lines: list[str] = []
        while (line := self.child.stdout.readline()) != f"{END}\n":
            if not line:
                raise SystemExit(f"weir failed on: {sql[:200]}")
            lines.append(line)
        self.child.stdout.readline()
        return list(csv.reader(lines))[1:]
