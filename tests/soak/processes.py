"""The processes that write to the table, each of which may be killed at any moment."""

import json
import subprocess
import tempfile
from dataclasses import dataclass


class Killed(Exception):
    """The process died before it answered, so its write may or may not be in the table."""


class Failed(Exception):
    """The process reported this error, and ended."""


@dataclass(frozen=True)
class Place:
    """Where the table is, and the environment variables that lead there."""

    location: str
    variables: dict[str, str]


class Process:
    """A program that answers each line with a line of JSON. It is started again when it ends."""

    def __init__(self, command: list[str], place: Place, greeting: str = "") -> None:
        self.command, self.place, self.greeting = command, place, greeting
        self.child: subprocess.Popen[str] | None = None
        self.errors = tempfile.TemporaryFile("a+")  # noqa: SIM115

    def ask(self, line: str) -> dict[str, int]:
        if self.child is None:
            self.errors.truncate(0)
            self.child = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.errors,
                env=self.place.variables,
                text=True,
            )
            line = self.greeting + line
        assert self.child.stdin and self.child.stdout
        try:
            print(line, file=self.child.stdin, flush=True)
            answer = self.child.stdout.readline()
        except BrokenPipeError:
            answer = ""
        if answer.endswith("\n"):
            return dict(json.loads(answer))

        status, self.child = self.child.wait(), None
        if status == -9:
            raise Killed
        self.errors.seek(0)
        raise Failed(f"status {status}: {self.errors.read().strip()[-2000:]}")

    def kill(self) -> bool:
        child = self.child
        if child is not None:
            child.kill()
        return child is not None
