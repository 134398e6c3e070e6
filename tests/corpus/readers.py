"""Has other engines read Weir's tables after each kind of statement.

Each kind of table goes through every statement in turn, and each engine reads a copy of every
result. It must read the rows that Weir does, unless the table has a feature that shuts it out.
"""

from __future__ import annotations

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import deltalake
import duckdb
import duckdb_extensions
import polars
import pyarrow as pa

import trino_server

Reader = Callable[[Path], Iterable[Iterable[Any]]]

ROWS = """SELECT value AS id, 'n' || value AS "the name", (value / 4.0)::DECIMAL(9, 2) AS price,
    DATE '2025-01-01' + (value % 40)::INT AS day,
    CASE value % 3 WHEN 0 THEN 'a, (b)+c' WHEN 1 THEN 'x:y@z/%' END AS p FROM range"""

VECTORS = "'delta.enableDeletionVectors' = 'true'"
NO_VECTORS = "'delta.enableDeletionVectors' = 'false'"

# The properties of each kind of table. All kinds but one are partitioned.
TABLES = {
    "plain": NO_VECTORS,
    "deletionVectors": VECTORS,
    "unpartitioned": VECTORS,
    "changeDataFeed": f"{NO_VECTORS}, 'delta.enableChangeDataFeed' = 'true'",
    "columnMapping": f"{NO_VECTORS}, 'delta.columnMapping.mode' = 'name'",
    "inCommitTimestamp": f"{NO_VECTORS}, 'delta.enableInCommitTimestamps' = 'true'",
    "rowTracking": f"{NO_VECTORS}, 'delta.enableRowTracking' = 'true'",
    "timestampNtz": f"{NO_VECTORS}, 'delta.feature.timestampNtz' = 'supported'",
    "typeWidening": f"{NO_VECTORS}, 'delta.enableTypeWidening' = 'true'",
    "v2Checkpoint": f"{NO_VECTORS}, 'delta.checkpointPolicy' = 'v2'",
    "variantType": f"{NO_VECTORS}, 'delta.feature.variantType' = 'supported'",
}

# The engines that each feature shuts out, as docs/engines.md lists them.
SHUT_OUT = {
    "deletionVectors": {"deltalake to_pandas", "Trino"},
    "unpartitioned": {"deltalake to_pandas"},
    "columnMapping": {"Polars", "DuckDB", "deltalake to_pandas"},
    "typeWidening": {"Polars", "deltalake SQL", "deltalake to_pandas", "Trino"},
    "v2Checkpoint": {"Polars", "Trino"},
    "variantType": {"Trino"},
}

STATEMENTS = [
    "CREATE TABLE t {layout} TBLPROPERTIES ({properties}) AS {rows}(3000)",
    "INSERT INTO t {rows}(3000, 3100)",
    "DELETE FROM t WHERE id % 50 = 0",
    "UPDATE t SET price = price + 1 WHERE id % 70 = 1",
    "SET lake.update_method = 'patch'; UPDATE t SET price = price + 1",
    """MERGE INTO t USING ({rows}(3050, 3150)) s ON t.id = s.id
       WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""",
    "SELECT * FROM lake_checkpoint('t')",
    "INSERT INTO t REPLACE WHERE id < 100 {rows}(50)",
    "ALTER TABLE t ADD COLUMN note STRING",
    "OPTIMIZE t ZORDER BY (id, day)",
    "RESTORE t TO VERSION AS OF 3",
    "DROP TABLE t; UNDROP TABLE t",
    "DELETE FROM t WHERE id % 50 = 2; SELECT * FROM lake_erase('t', force => true)",
    "INSERT OVERWRITE t {rows}(500)",
]
DROP_VECTORS = "DELETE FROM t WHERE id = 7; ALTER TABLE t DROP FEATURE deletionVectors"


def of_arrow(table: pa.Table) -> Iterable[Iterable[Any]]:
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


def query_with_deltalake(table: Path) -> Iterable[Iterable[Any]]:
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(table))
    return of_arrow(pa.RecordBatchReader.from_stream(query.execute("SELECT * FROM t")).read_all())


def read_with_duckdb(table: Path) -> Any:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.load_extension("delta")
        return connection.execute("FROM delta_scan(?)", [str(table)]).fetchall()


READERS: dict[str, Reader] = {
    "Polars": lambda table: polars.read_delta(str(table)).rows(),
    "DuckDB": read_with_duckdb,
    "deltalake SQL": query_with_deltalake,
    "deltalake to_pandas": lambda table: of_arrow(deltalake.DeltaTable(table).to_pyarrow_table()),
}


def as_text(rows: Iterable[Iterable[Any]]) -> Counter[tuple[str, ...]]:
    return Counter(tuple("" if value is None else str(value) for value in row) for row in rows)


def run_weir(weir: str, warehouse: Path, sql: str) -> list[list[str]]:
    command = [weir, "--warehouse", str(warehouse), "--format", "csv", "-c", sql]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return list(csv.reader(output.splitlines()))[1:]


def fault(reader: Reader, table: Path, rows: list[list[str]]) -> str | None:
    try:
        return None if as_text(reader(table)) == as_text(rows) else "other rows"
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # noqa: BLE001 - a Rust panic is no Exception.
        return " ".join(str(error).split())[:200]


def check(weir: str, kind: str, readers: dict[str, Reader], folder: Path) -> Counter[str]:
    """Counts the outcomes on one kind of table, and prints each failure."""
    counts = Counter[str]()
    last = [DROP_VECTORS] if TABLES[kind] == VECTORS else []
    layout = "" if kind == "unpartitioned" else "PARTITIONED BY (p)"
    for step, statement in enumerate(STATEMENTS + last):
        sql = statement.format(rows=ROWS, layout=layout, properties=TABLES[kind])
        run_weir(weir, folder / "lake", sql)
        rows = run_weir(weir, folder / "lake", "SELECT * FROM t")
        copy = shutil.copytree(folder / "lake/t", folder / str(step))
        for engine, reader in readers.items():
            why = fault(reader, copy, rows)
            is_shut_out = engine in SHUT_OUT.get(kind, ()) and statement != DROP_VECTORS
            outcome = "read" if why is None else "shut out" if is_shut_out else "FAILED"
            counts[f"{engine}: {outcome}"] += 1
            if outcome == "FAILED":
                print(f"{kind}, {statement[:30]}: {engine}: {why}", flush=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weir", required=True, help="the shell to run")
    parser.add_argument("--trino", required=True, type=Path, help="a prefix with trino-server")
    parser.add_argument("kinds", nargs="*", help=f"some of {', '.join(TABLES)} (default: all)")
    args = parser.parse_args()
    duckdb_extensions.import_extension("delta")

    counts = Counter[str]()
    with (
        tempfile.TemporaryDirectory() as scratch,
        trino_server.start(args.trino.absolute(), Path(scratch, "trino")) as trino,
    ):
        for kind in args.kinds or TABLES:
            counts += check(args.weir, kind, {**READERS, "Trino": trino.read}, Path(scratch, kind))
    for outcome, count in sorted(counts.items()):
        print(outcome, count)
    return 1 if any(outcome.endswith("FAILED") for outcome in counts) else 0


if __name__ == "__main__":
    sys.exit(main())
