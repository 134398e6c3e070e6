"""Copies a DuckLake table to a new Delta table: `from_ducklake.py CATALOG TABLE LOCATION`."""

import sys

import duckdb

import datafusion_weir as weir


def copy(catalog: str, name: str, location: str) -> None:
    """DuckDB applies the table's deletes, and streams one snapshot of its rows."""
    with duckdb.connect(config={"memory_limit": "1GB"}) as source, weir.connect(memory_limit="256MiB") as lake:
        path = catalog.replace("'", "''")
        source.sql(f"ATTACH 'ducklake:{path}' AS old (READ_ONLY); USE old")
        lake.register("old", source.table(name))
        lake.sql("CREATE TABLE new LOCATION ? AS SELECT * FROM old", [location])


if __name__ == "__main__":
    copy(*sys.argv[1:])
