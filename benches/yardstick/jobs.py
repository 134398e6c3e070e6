"""Four small jobs, as Weir and deltalake each do them, and a table to do them on."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake

import delta_log as log
import fixtures
from shell import Shell, attach
from workloads import MERGE

FILE_ROWS = 1000
COLUMNS = ["id", "amount", "note"]


def rows(ids: Iterable[int], amount: int) -> pa.Table:
    numbers = np.fromiter(ids, np.int64)
    return pa.table([numbers, np.full(len(numbers), amount), fixtures.text(numbers)], names=COLUMNS)


def build(table: Path, files: int, checkpoint_at: int | None = None) -> None:
    """A commit for each file. deltalake writes the checkpoint, if there is to be one."""
    for version in range(files):
        part = rows(range(version * FILE_ROWS, (version + 1) * FILE_ROWS), 1)
        add = log.write_data_file(table, f"part-{version}.parquet", part, COLUMNS)
        log.write_commit(table, version, [*(log.header(part.schema) if version == 0 else []), {"add": add}])
        if version == checkpoint_at:
            DeltaTable(table).create_checkpoint()


class Weir:
    def __init__(self, shell: Shell, location: str, options: dict[str, str]) -> None:
        pairs = ", ".join(f"'{key}' '{value}'" for key, value in options.items())
        self.shell, self.opening = shell, attach(location, options=f"OPTIONS ({pairs})" if pairs else "")

    def open(self) -> None:
        self.shell.run(self.opening)

    def query(self, sql: str) -> int:
        return int(self.shell.run(sql)[0][0])

    def append(self, row: int) -> None:
        self.shell.run(f"INSERT INTO t VALUES ({row}, 1, '{row}')")

    def merge(self, ids: range, amount: int) -> None:
        source = f"SELECT value AS id, {amount} AS amount, CAST(value AS VARCHAR) AS note"
        self.shell.run(MERGE.replace("USING s", f"USING ({source} FROM range({ids.start}, {ids.stop}, {ids.step})) s"))


class Deltalake:
    """It brings an open table up to date before each job, as Weir does."""

    def __init__(self, location: str, options: dict[str, str]) -> None:
        self.location, self.options = location, options

    def open(self) -> None:
        self.table, self.is_fresh = DeltaTable(self.location, storage_options=self.options), True

    def newest(self) -> DeltaTable:
        if not self.is_fresh:
            self.table.update_incremental()
        self.is_fresh = False
        return self.table

    def query(self, sql: str) -> int:
        return int(pa.table(QueryBuilder().register("t", self.newest()).execute(sql).read_all())[0][0].as_py())

    def append(self, row: int) -> None:
        # It brings the table up to date itself.
        write_deltalake(self.table, rows([row], 1), mode="append")

    def merge(self, ids: range, amount: int) -> None:
        merge = self.newest().merge(rows(ids, amount), "t.id = s.id", "s", "t")
        merge.when_matched_update_all().when_not_matched_insert_all().execute()


Engine = Weir | Deltalake
