"""TPC-H's 22 queries on Weir's tables, beside DataFusion on their Parquet files and deltalake on the tables.

These are not audited results, and cannot be compared with published ones.
"""

import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import duckdb
import duckdb_extensions
import pyarrow as pa
from datafusion import SessionContext
from deltalake import DeltaTable, QueryBuilder

from shell import Shell, attach, expect, parser, timed

TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]
RUNS = 5
Rows = Sequence[Sequence[object]]


def queries() -> list[str]:
    duck = duckdb.connect()
    duckdb_extensions.import_extension("tpch", con=duck)
    duck.load_extension("tpch")
    return [query.strip().rstrip(";") for (query,) in duck.sql("SELECT query FROM tpch_queries()").fetchall()]


def build(folder: Path, cli: str, scale: float) -> None:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "parquet", "-s", str(scale), "--output-dir", folder], check=True, capture_output=True)
    with Shell(cli) as shell:
        for name in TABLES:
            shell.run(f"CREATE EXTERNAL TABLE {name}_rows STORED AS PARQUET LOCATION '{folder}/{name}.parquet'")
            # deltalake's queries refuse a table that may have deletion vectors.
            plain = "TBLPROPERTIES ('delta.enableDeletionVectors' = 'false')"
            shell.run(f"CREATE TABLE {name} LOCATION '{folder}/{name}' {plain} AS SELECT * FROM {name}_rows")


def rows_of(table: pa.Table) -> Rows:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def is_same(found: Rows, wanted: Rows) -> bool:
    def is_close(a: object, b: object) -> bool:
        try:
            return math.isclose(float(str(a)), float(str(b)), rel_tol=1e-9)
        except ValueError:
            return str(a) == str(b)

    cells = ([cell for row in rows for cell in row] for rows in (found, wanted))
    return len(found) == len(wanted) and all(map(is_close, *cells))


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("--scale", type=float, default=1, help="the scale factor (default 1)")
    args = arguments.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.data.resolve()) as folder, Shell(args.cli) as shell:
        build(Path(folder), args.cli, args.scale)
        plain, delta = SessionContext(), QueryBuilder()
        for name in TABLES:
            shell.run(attach(f"{folder}/{name}", name))
            plain.register_parquet(name, f"{folder}/{name}/")
            delta.register(name, DeltaTable(f"{folder}/{name}"))
        engines: dict[str, Callable[[str], Rows]] = {
            "weir": shell.run,
            "datafusion": lambda sql: rows_of(plain.sql(sql).to_arrow_table()),
            "deltalake": lambda sql: rows_of(pa.table(delta.execute(sql).read_all())),
        }
        print(f"{'ms':6}", *(f"{name:>10}" for name in engines))
        totals = [0.0] * len(engines)
        for number, sql in enumerate(queries(), 1):
            runs = [[timed(partial(engine, sql)) for engine in engines.values()] for _ in range(RUNS)]
            expect(f"query {number} the same as DataFusion's", is_same(runs[0][0][1], runs[0][1][1]), True)
            times = [1000 * statistics.median(seconds for seconds, _ in each) for each in zip(*runs, strict=True)]
            totals = [total + time for total, time in zip(totals, times, strict=True)]
            print(f"q{number:<5}", *(f"{time:10.0f}" for time in times), flush=True)
        print(f"{'total':6}", *(f"{total:10.0f}" for total in totals), f"  Weir's peak: {shell.peak_mib()} MiB")
    return 0 if totals[0] <= 1.05 * totals[1] and totals[0] < totals[2] else 1


if __name__ == "__main__":
    sys.exit(main())
