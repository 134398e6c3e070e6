"""The same jobs in the tools that users would pick instead, each given its own memory option if it has one.

A function does its untimed set-up and returns the step to time.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

Step = Callable[[], object]


def duck(work: Path, limit_mib: int | None = None) -> Any:
    import duckdb
    import duckdb_extensions

    connection = duckdb.connect(config={"temp_directory": str(work / "spill")})
    for extension in ("delta", "ducklake"):
        duckdb_extensions.import_extension(extension, con=connection)
        connection.load_extension(extension)
    connection.sql("SET enable_progress_bar = false; SET preserve_insertion_order = false")
    if limit_mib:
        connection.sql(f"SET memory_limit = '{limit_mib}MiB'")
    return connection


def duck_lake(work: Path, limit_mib: int | None = None) -> Any:
    connection = duck(work, limit_mib)
    connection.sql(f"ATTACH 'ducklake:{work}/lake.db' AS lake (DATA_PATH '{work}/lake'); USE lake")
    return connection


def adopt_into_ducklake(work: Path, backlog_rule: str | None, file_rows: int) -> None:
    """Registers the fixture's Parquet files as DuckLake table `t` and repeats its deletes."""
    lake, files = duck_lake(work), f"{work}/table/*.parquet"
    lake.sql(f"CREATE TABLE t AS FROM '{files}' LIMIT 0")
    lake.execute(f"CALL ducklake_add_data_files('lake', 't', '{files}')").fetchall()
    if backlog_rule:
        for f in range(json.loads((work / "facts.json").read_text())["files"]):
            lake.sql(f"DELETE FROM t WHERE id >= {f * file_rows} AND id < {(f + 1) * file_rows} AND {backlog_rule}")


def delta_query(table: Path, sql: str) -> list[tuple[Any, ...]]:
    import pyarrow as pa
    from deltalake import DeltaTable, QueryBuilder

    rows = pa.table(QueryBuilder().register("t", DeltaTable(table)).execute(sql).read_all())
    return list(zip(*(column.to_pylist() for column in rows.columns), strict=True))


def deltalake_query(work: Path, sql: str, limit_mib: int) -> Step:
    return lambda: delta_query(work / "table", sql)


def duckdb_query(work: Path, sql: str, limit_mib: int) -> Step:
    connection = duck(work, limit_mib)
    return lambda: connection.sql(sql.replace("FROM t", f"FROM delta_scan('{work}/table')")).fetchall()


def deltalake_checkpoint(work: Path, sql: str, limit_mib: int) -> Step:
    from deltalake import DeltaTable

    return lambda: DeltaTable(work / "table", without_files=True).create_checkpoint()


def deltalake_merge(work: Path, sql: str, limit_mib: int) -> Step:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from deltalake import DeltaTable

    def step() -> object:
        file = pq.ParquetFile(work / "source.parquet")
        source = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
        spill = limit_mib << 20 if limit_mib else None
        merge = DeltaTable(work / "table").merge(source, "t.id = s.id", "s", "t", max_spill_size=spill)
        if sql.startswith("DELETE"):
            return merge.when_matched_delete().execute()
        return merge.when_matched_update_all().when_not_matched_insert_all().execute()

    return step


def deltalake_backfill(work: Path, sql: str, limit_mib: int) -> Step:
    from deltalake import DeltaTable

    return lambda: DeltaTable(work / "table").update({"amount": "amount + customer % 100"})


def deltalake_compact(work: Path, sql: str, limit_mib: int) -> Step:
    from deltalake import DeltaTable, WriterProperties

    spill, snappy = limit_mib << 20 if limit_mib else None, WriterProperties(compression="SNAPPY")
    return lambda: DeltaTable(work / "table").optimize.compact(max_spill_size=spill, writer_properties=snappy)


def arrow_source(work: Path) -> Any:
    import pyarrow as pa

    file = pa.ipc.open_file(pa.OSFile(str(work / "source.arrow")))
    return pa.RecordBatchReader.from_batches(file.schema, map(file.get_batch, range(file.num_record_batches)))


def deltalake_append(work: Path, sql: str, limit_mib: int) -> Step:
    from deltalake import write_deltalake

    return lambda: write_deltalake(work / "table", arrow_source(work), mode="append")


def pyiceberg_append(work: Path, sql: str, limit_mib: int) -> Step:
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("c", uri=f"sqlite:///{work}/iceberg.db", warehouse=f"file://{work}/iceberg")
    catalog.create_namespace("n")
    table = catalog.create_table(
        "n.t", arrow_source(work).schema, properties={"write.parquet.compression-codec": "snappy"}
    )
    return lambda: table.append(arrow_source(work))


def ducklake_append(work: Path, sql: str, limit_mib: int) -> Step:
    lake = duck_lake(work, limit_mib)
    lake.register("s", arrow_source(work))
    return lambda: lake.sql("CREATE TABLE t AS FROM s")


def ducklake_sql(work: Path, sql: str, limit_mib: int) -> Step:
    lake = duck_lake(work, limit_mib)
    lake.sql(f"CREATE TEMP VIEW s AS FROM '{work}/source.parquet'")
    return lambda: lake.execute(sql).fetchall()


def ducklake_rewrite(work: Path, sql: str, limit_mib: int) -> Step:
    return ducklake_sql(work, "CALL ducklake_rewrite_data_files('lake', 't', delete_threshold => 0.1)", limit_mib)
