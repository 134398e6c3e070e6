"""What each writer does, and the rows that their acknowledged writes should leave."""

import json
import random
import re
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from processes import Failed, Killed, Process

HOT_KEYS = 40
ROWS_PER_APPEND = 5
CONFLICT = re.compile(r"committed version \d+ \((\w+)\).*, and (added|changed rows)")


@dataclass
class Ledger:
    """The table as the acknowledgements say it is, and what happened on the way."""

    hits: dict[int, int] = field(default_factory=dict)
    deletable: list[int] = field(default_factory=list)
    events: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def note(self, event: str, times: int = 1) -> None:
        with self.lock:
            self.events[event] += times


@dataclass
class Worker:
    """One writer. It repeats each write, under one application version, until it is answered."""

    number: int
    role: str
    process: Process
    ledger: Ledger
    random: random.Random
    version: int = 0

    def run(self, stop: threading.Event) -> None:
        roles: dict[str, Callable[[], None]] = {
            "append": self.append,
            "deltalake": self.append,
            "upsert": self.upsert,
            "delete": self.delete,
            "compact": self.compact,
            "checkpoint": self.checkpoint,
        }
        try:
            while not stop.wait(self.random.random() * (0.1 if self.role != "checkpoint" else 2)):
                self.version += 1
                roles[self.role]()
        except Exception as fault:  # noqa: BLE001
            self.ledger.faults.append(f"{self.role} {self.number}: {fault!r}")
            stop.set()

    def append(self) -> None:
        first = (self.number + 1) * 10**9 + self.version * ROWS_PER_APPEND
        ids = list(range(first, first + ROWS_PER_APPEND))
        if self.role == "deltalake":
            self.send(json.dumps([f"writer-{self.number}", self.version, ids]), len(ids))
        else:
            self.write(
                f"INSERT INTO t VALUES {', '.join(f'({id}, 0, {id % 2})' for id in ids)}", len(ids)
            )
        with self.ledger.lock:
            self.ledger.hits.update(dict.fromkeys(ids, 0))
            self.ledger.deletable += ids

    def upsert(self) -> None:
        keys = self.random.sample(range(HOT_KEYS), 2)
        self.write(
            f"MERGE INTO t USING (VALUES ({keys[0]}), ({keys[1]})) s(id) ON t.id = s.id "
            "WHEN MATCHED THEN UPDATE SET hits = hits + 1 "
            "WHEN NOT MATCHED THEN INSERT VALUES (s.id, 1, s.id % 2)",
            len(keys),
        )
        with self.ledger.lock:
            for key in keys:
                self.ledger.hits[key] = self.ledger.hits.get(key, 0) + 1

    def delete(self) -> None:
        with self.ledger.lock:
            rows = self.ledger.deletable
            ids = [rows.pop(self.random.randrange(len(rows))) for _ in range(min(2, len(rows)))]
        if ids:
            self.write(f"DELETE FROM t WHERE id IN ({', '.join(map(str, ids))})", len(ids))
        with self.ledger.lock:
            for id in ids:
                del self.ledger.hits[id]

    def compact(self) -> None:
        function = self.random.choice(["compact('t')", "rewrite_deletes('t', threshold => 0)"])
        self.send(f"SELECT 0 AS count FROM lake_{function};", 0)

    def checkpoint(self) -> None:
        self.send("SELECT 0 AS count FROM lake_checkpoint('t');", 0)

    def write(self, statement: str, rows: int) -> None:
        identity = (
            f"SET lake.app_id = 'writer-{self.number}'; SET lake.app_version = {self.version}"
        )
        self.send(f"{identity}; {statement};", rows)

    def send(self, line: str, rows: int) -> None:
        may_be_repeat = False
        while True:
            try:
                answer = self.process.ask(line)
                break
            except Killed:
                may_be_repeat = True
            except Failed as failure:
                # Only an upsert may lose, and only to the other upserter's rows.
                conflict = CONFLICT.search(str(failure))
                if not (conflict and self.role == "upsert" and conflict[1] == "MERGE"):
                    raise
                self.ledger.note(f"conflicts: upsert lost to a MERGE that {conflict[2]}")
        count = answer["count"]
        self.ledger.note(
            "appends that deltalake gave up, and was asked again", answer.get("retries", 0)
        )
        if count == rows:
            self.ledger.note(f"acknowledged: {self.role}")
        elif count == 0 and may_be_repeat:
            self.ledger.note(f"skipped as a repeat after a kill: {self.role}")
        else:
            raise Failed(f"a count of {count} for {line}")
