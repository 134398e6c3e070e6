"""Changes each table of a corpus with Weir, and has other engines read the result.

The corpus is a folder with `index.tsv`, whose `name` and `expect` columns say which tables are to
be read, and with each table in `tables/NAME.tar.gz`. Each statement gets a fresh copy. It passes if
deltalake or DuckDB then reads the rows that it should, judged by what the same engine read before,
and neither reads others. It may instead be refused by the name of a feature that Weir lacks.
"""

from __future__ import annotations

import argparse
import csv
import multiprocessing
import re
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import deltalake
import duckdb
import duckdb_extensions
import pyarrow as pa

REFUSAL = re.compile(r"does not implement writing a table that uses ([^;]+);|(delta\.appendOnly)")

Rows = Counter[str]


def as_rows(table: pa.Table) -> Rows:
    """Each row as text. Times are numbers, since some are beyond Python's."""
    columns = [
        column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
        for column in table.columns
    ]
    return Counter(map(repr, zip(*(column.to_pylist() for column in columns), strict=True)))


def read_with_deltalake(table: Path) -> Rows:
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(table))
    return as_rows(pa.RecordBatchReader.from_stream(query.execute("SELECT * FROM t")).read_all())


def read_with_duckdb(table: Path) -> Rows:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.load_extension("delta")
        connection.execute("SET enable_progress_bar = false")
        query = "SELECT COLUMNS(*)::VARCHAR FROM delta_scan(?)"
        return Counter(map(repr, connection.execute(query, [str(table)]).fetchall()))


READERS: dict[str, Callable[[Path], Rows]] = {
    "deltalake": read_with_deltalake,
    "DuckDB": read_with_duckdb,
}


def read(table: Path) -> dict[str, Rows | str]:
    """What each engine reads, or its error."""
    found: dict[str, Rows | str] = {}
    for name, reader in READERS.items():
        try:
            found[name] = reader(table)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # noqa: BLE001 - a Rust panic is no Exception.
            found[name] = str(error)[:200]
    return found


@dataclass(frozen=True)
class Weir:
    path: str
    table: Path

    def run(self, sql: str) -> list[list[str]]:
        location = str(self.table).replace("'", "''")
        attach = f"CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION '{location}'"
        command = [self.path, "--format", "csv", "-c", attach, "-c", sql]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise RuntimeError(done.stderr.strip())
        return list(csv.reader(done.stdout.splitlines()))[1:]


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def delete(weir: Weir) -> Callable[[Rows, Rows], bool]:
    """Deletes the rows with the least value of a column, one that varies if there is one."""
    columns = [quote(name) for name, kind, _ in weir.run("DESCRIBE t") if is_plain(kind)]
    condition = "true"
    if columns:
        counts = weir.run(f"SELECT {', '.join(f'min({c}) < max({c})' for c in columns)} FROM t")[0]
        column = columns[counts.index("true") if "true" in counts else 0]
        condition = f"{column} = (SELECT min({column}) FROM t)"
    matching = int(weir.run(f"SELECT count(*) FROM t WHERE {condition}")[0][0])
    weir.run(f"DELETE FROM t WHERE {condition}")
    return lambda before, after: after <= before and after.total() == before.total() - matching


def is_plain(kind: str) -> bool:
    return kind.startswith(("Int", "Utf8", "Date", "Decimal", "Timestamp"))


def insert(weir: Weir) -> Callable[[Rows, Rows], bool]:
    try:
        weir.run("INSERT INTO t SELECT * FROM t")
    except RuntimeError as error:
        if not (numbered := re.search(r"'(.+)' is GENERATED ALWAYS", str(error).split(": ")[-1])):
            raise
        weir.run(f"INSERT INTO t BY NAME SELECT * EXCEPT ({quote(numbered[1])}) FROM t")
        return lambda before, after: before <= after and len(after) == 2 * before.total()
    return lambda before, after: after == before + before


def compact(weir: Weir) -> Callable[[Rows, Rows], bool]:
    weir.run("SELECT * FROM lake_compact('t')")
    return Counter.__eq__


def checkpoint(weir: Weir) -> Callable[[Rows, Rows], bool]:
    """Takes the older commits away too, so that a reader cannot do without the checkpoint."""
    version = weir.run("SELECT version FROM lake_checkpoint('t')")[0][0]
    for old in (weir.table / "_delta_log").glob("0*"):
        if old.name < version.zfill(20):
            old.unlink()
    return Counter.__eq__


STATEMENTS = [delete, insert, compact, checkpoint]


def judge(
    before: dict[str, Rows | str], after: dict[str, Rows | str], holds: Callable[[Rows, Rows], bool]
) -> str:
    verdicts = {}
    for engine, old in before.items():
        new = after[engine]
        if not isinstance(old, str):
            verdicts[engine] = new if isinstance(new, str) else holds(old, new) or "other rows"
    if failures := {engine: why for engine, why in verdicts.items() if why is not True}:
        return f"FAILED: {failures}"
    return "passed" if verdicts else "FAILED: no other engine reads it"


def check(weir: str, archive: Path) -> Iterator[tuple[str, str]]:
    before = None
    for statement in STATEMENTS:
        with tempfile.TemporaryDirectory() as scratch, tarfile.open(archive) as files:
            files.extractall(scratch, filter="data")
            table = Path(scratch, archive.name.removesuffix(".tar.gz"))
            before = before or read(table)
            try:
                holds = statement(Weir(weir, table))
                yield statement.__name__, judge(before, read(table), holds)
            except RuntimeError as error:
                named = REFUSAL.search(str(error))
                why = f"refused: {named[1] or named[2]}" if named else f"FAILED: {error}"
                yield statement.__name__, why


def check_all(weir: str, archive: Path) -> list[tuple[str, str]]:
    return list(check(weir, archive))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weir", required=True, help="the shell to run")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("names", nargs="*", help="tables to check (default: all)")
    args = parser.parse_args()
    with (args.corpus / "index.tsv").open(newline="") as index:
        cases = csv.DictReader(index, delimiter="\t")
        names = args.names or [case["name"] for case in cases if case["expect"] == "read"]
    duckdb_extensions.import_extension("delta")

    counts = Counter[str]()
    archives = [args.corpus / "tables" / f"{name}.tar.gz" for name in names]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        results = pool.map(partial(check_all, args.weir), archives)
        for name, outcomes in zip(names, results, strict=True):
            for statement, outcome in outcomes:
                counts[outcome.split(":")[0].lower()] += 1
                if outcome != "passed":
                    print(f"{name}, {statement}: {outcome}", flush=True)
    print(f"{counts['passed']} passed, {counts['refused']} refused, {counts['failed']} failed")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
