"""The tables and the peers of iceberg.py. Each function runs in a process of its own."""

import copy
import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import fixtures
import peers

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests/iceberg"))
from builder import Table
from lake import Lake, connect_duckdb
from rest_server import Server
from values import field

MILLION = 1_000_000


def numbers(start: int, count: int, step: int = 1) -> pa.Array:
    return pa.arange(start, start + count * step, step)


def many_files(lake: Any, count: int) -> None:
    """One real file among `count`. A manifest of 10,000 others is listed again and again."""
    table = Table(lake.folder / "table", [field(n, f"c{n}", "long") for n in range(1, 6)])
    other = table.data_file({f"c{n}": [0] for n in range(1, 6)})
    paths = (other.uri.replace(".parquet", f"-{n}.parquet") for n in range(10_000))
    table.commit([replace(other, entry=other.entry | {"file_path": path}) for path in paths])
    table.manifests = [(copy.copy(listed), []) for listed, _ in table.manifests * (count // 10_000)]
    real = table.data_file({f"c{n}": [1, 2] for n in range(1, 6)})
    table.commit([real, table.position_deletes({real: [1]})])
    lake.register(table)


def delete_backlog(lake: Any, count: int) -> None:
    """`count` equality deletes by keys of 100 bytes, of which every tenth matches. Half of the rows stay."""
    table = Table(lake.folder / "table", [field(1, "key", "string")])

    def keys(start: int, step: int) -> dict[str, pa.Array]:
        return {"key": pc.utf8_lpad(numbers(start, 100_000, step).cast(pa.string()), 100, "0")}

    options = {"metrics": False, "compression": "zstd"}
    table.commit([table.data_file(keys(n, 10), **options) for n in range(0, 2 * count, MILLION)])
    table.commit([table.equality_deletes(keys(n, 1), [1], **options) for n in range(0, count, 100_000)])
    lake.register(table)


def few_deletes(lake: Any, count: int) -> None:
    """`count` equality deletes, spread evenly over ten times as many rows."""
    table = Table(lake.folder / "table", [field(1, "id", "long")])
    table.commit([table.data_file({"id": numbers(0, 10 * count)}, metrics=False)])
    table.commit([table.equality_deletes({"id": numbers(0, count, 10)}, [1], metrics=False)])
    lake.register(table)


def empty_profiles(lake: Any, _: int) -> None:
    """An empty table for `source.arrow`. Both engines use Snappy, with which PyIceberg is fastest."""
    properties = {"write.parquet.compression-codec": "snappy"}
    lake.catalog.create_table("n.t", peers.arrow_source(lake.folder).schema, properties=properties)


def orders(lake: Any, count: int) -> None:
    """Twenty times `count` rows, and a shuffled source of `count`, of which half are new."""
    rows, modes = 20 * count, {f"write.{own}.mode": "merge-on-read" for own in ["delete", "update", "merge"]}
    ids = np.concatenate([np.arange(0, rows, 40), np.arange(rows, rows + count // 2)])
    source = fixtures.orders(np.random.default_rng(1).permutation(ids), 7)
    pq.write_table(source, lake.folder / "source.parquet")
    table = lake.catalog.create_table("n.t", source.schema, properties=modes)
    for start in range(0, rows, 5 * count):
        table.append(fixtures.orders(np.arange(start, start + 5 * count), 1))


def pyiceberg_append(lake: Any, _: str) -> peers.Step:
    return lambda: lake.table().append(peers.arrow_source(lake.folder))


def pyiceberg_upsert(lake: Any, _: str) -> peers.Step:
    return lambda: lake.table().upsert(pq.read_table(lake.folder / "source.parquet"), join_cols=["id"])


def duckdb_sql(lake: Any, sql: str) -> peers.Step:
    """DuckDB writes only through a REST catalog."""
    connection, url = connect_duckdb(), Server(lake.catalog).url
    connection.execute(f"RESET threads; ATTACH '' AS ice (TYPE iceberg, ENDPOINT '{url}', AUTHORIZATION_TYPE 'none')")
    return lambda: connection.execute(sql).fetchall()


def chdb_sql(lake: Any, sql: str) -> peers.Step:
    import chdb

    chdb.query("SELECT 1")
    return lambda: chdb.query(sql.replace("ice.n.t", f"icebergLocal('{lake.folder}/table')"))


def main(name: str, folder: str, argument: str) -> None:
    """Makes a table of a size, or times a peer's run of a statement."""
    function: Callable[..., Any] = globals()[name]
    lake = Lake(Path(folder))
    if argument.isdigit():
        function(lake, int(argument))
    else:
        job = function(lake, argument)
        start = time.monotonic()
        job()
        print(json.dumps(time.monotonic() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
